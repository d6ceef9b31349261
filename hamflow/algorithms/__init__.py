"""The algorithms, each a settings dataclass that builds its networks, its replay and its loss."""

from hamflow.algorithms.base import Settings, System
from hamflow.algorithms.baselines import DDPG, SAC, TD3
from hamflow.algorithms.ct_ddpg import CTDDPG, DAU
from hamflow.algorithms.ct_sac import CTSAC
from hamflow.algorithms.ct_td3 import CTTD3
from hamflow.algorithms.picard import Picard
from hamflow.algorithms.q_learning import QLearning

ALGORITHMS: dict[str, type[Settings]] = {
    "picard": Picard,
    "ct_sac": CTSAC,
    "ct_td3": CTTD3,
    "ct_ddpg": CTDDPG,
    "dau": DAU,
    "q_learning": QLearning,
    "sac": SAC,
    "td3": TD3,
    "ddpg": DDPG,
}

__all__ = [
    "ALGORITHMS",
    "CTDDPG",
    "CTSAC",
    "CTTD3",
    "DAU",
    "DDPG",
    "SAC",
    "TD3",
    "Picard",
    "QLearning",
    "Settings",
    "System",
]

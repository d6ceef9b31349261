"""The algorithms, each a settings dataclass that builds its networks and its loss."""

from hamflow.algorithms.base import Settings, System
from hamflow.algorithms.baselines import SAC, TD3
from hamflow.algorithms.ct_sac import CTSAC
from hamflow.algorithms.ct_td3 import CTTD3
from hamflow.algorithms.picard import Picard

ALGORITHMS: dict[str, type[Settings]] = {
    "picard": Picard,
    "ct_sac": CTSAC,
    "ct_td3": CTTD3,
    "sac": SAC,
    "td3": TD3,
}

__all__ = ["ALGORITHMS", "CTSAC", "CTTD3", "SAC", "TD3", "Picard", "Settings", "System"]

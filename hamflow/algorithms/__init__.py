"""The algorithms, each a settings dataclass that builds its networks, its replay and its loss."""

import inspect

from hamflow.algorithms.ct_ddpg import CTDDPG
from hamflow.algorithms.ct_sac import CTSAC
from hamflow.algorithms.ct_td3 import CTTD3
from hamflow.algorithms.picard import Picard
from hamflow.algorithms.q_learning import QLearning
from hamflow.algorithms.settings.actor import box_of
from hamflow.algorithms.settings.base import Settings, variant
from hamflow.algorithms.settings.system import System
from hamflow.errors import SettingError, require_known

__all__ = [
    "ALGORITHMS",
    "CTDDPG",
    "CTSAC",
    "CTTD3",
    "Picard",
    "QLearning",
    "Settings",
    "System",
    "box_of",
    "variant",
]

type Algorithm = str | type[Settings]

_PLAIN_AND_ONE_STEP = {
    "users": {"window": 0.0},
    "robot": {"window": 0.0, "smoothing": 0.0},
    "paper": {"twins": 1, "smoothing": 0.0, "actor_delay": 1},
}
DAU = variant("DAU", CTDDPG, window=0.0)
SAC = variant("SAC", CTSAC, target="backup")
TD3 = variant("TD3", CTTD3, target="backup")
DDPG = variant("DDPG", CTTD3, _PLAIN_AND_ONE_STEP, target="backup")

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


def kind_of(algorithm: Algorithm) -> type[Settings]:
    """The class that a name stands for, or a user's own."""
    if isinstance(algorithm, str):
        require_known("algorithm", algorithm, ALGORITHMS)
        return ALGORITHMS[algorithm]
    if not (isinstance(algorithm, type) and issubclass(algorithm, Settings)):
        raise SettingError(
            f"The algorithm is {algorithm!r}. Pass a name, or a subclass of"
            " hamflow.algorithms.Settings."
        )
    if inspect.get_annotations(algorithm) and "__dataclass_fields__" not in vars(algorithm):
        raise SettingError(
            f"{algorithm.__name__} has fields, but is no dataclass. Decorate it with"
            " @dataclass(frozen=True, kw_only=True)."
        )
    if algorithm.__abstractmethods__:
        missing = ", ".join(sorted(algorithm.__abstractmethods__))
        raise SettingError(f"{algorithm.__name__} lacks {missing}. Define each as a method.")
    return algorithm


def name_of(kind: type[Settings]) -> str:
    return next((name for name, each in ALGORITHMS.items() if each is kind), kind.__name__)

"""The algorithms, each a settings dataclass that builds its networks and its loss."""

from hamflow.algorithms.base import Settings, System
from hamflow.algorithms.picard import Picard

ALGORITHMS: dict[str, type[Settings]] = {"picard": Picard}

__all__ = ["ALGORITHMS", "Picard", "Settings", "System"]

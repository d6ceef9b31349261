"""DeepMind Control tasks on any clock. Importing this package needs `hamflow[dm-control]`."""

from hamflow.envs.control_suite.screen import optional_screen

with optional_screen():
    from hamflow.envs.control_suite.factory import NAMES, make

__all__ = ["NAMES", "make"]

"""A user's own Gymnasium or TorchRL environment, as a hamflow environment."""

from hamflow.envs.own.factory import from_gymnasium, from_torchrl
from hamflow.envs.own.simulator import OwnSimulator

__all__ = ["OwnSimulator", "from_gymnasium", "from_torchrl"]

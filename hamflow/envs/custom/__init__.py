"""A user's own Gymnasium or TorchRL environment, as a hamflow environment."""

from hamflow.envs.custom.factory import from_gymnasium, from_torchrl
from hamflow.envs.custom.simulator import OwnSimulator

__all__ = ["OwnSimulator", "from_gymnasium", "from_torchrl"]

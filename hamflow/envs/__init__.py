"""Batched TorchRL environments whose steps take time."""

from hamflow.envs.catalogue import from_sde, make
from hamflow.envs.custom import from_gymnasium, from_torchrl
from hamflow.envs.known import KnownEnv
from hamflow.envs.timed import TimedEnv

__all__ = ["KnownEnv", "TimedEnv", "from_gymnasium", "from_sde", "from_torchrl", "make"]

"""Batched TorchRL environments whose steps take time."""

from hamflow.envs.catalogue import from_sde, make
from hamflow.envs.own import from_gymnasium, from_torchrl
from hamflow.envs.timed import TimedEnv

__all__ = ["TimedEnv", "from_gymnasium", "from_sde", "from_torchrl", "make"]

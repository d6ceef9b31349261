"""Reinforcement learning in continuous time, on TorchRL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hamflow import clocks, objectives
    from hamflow.envs import from_sde, make
    from hamflow.training import Agent, evaluate, load, train
    from hamflow.training.recording import record

__all__ = [
    "Agent",
    "clocks",
    "evaluate",
    "from_sde",
    "load",
    "make",
    "objectives",
    "record",
    "train",
]

# Names are imported on first use, so that the command line can answer before torch has loaded.
_HOMES = {
    "envs": ("from_sde", "make"),
    "training": ("Agent", "evaluate", "load", "train"),
    "training.recording": ("record",),
}
_MODULES = (
    "actions",
    "algorithms",
    "clocks",
    "data",
    "errors",
    "keys",
    "objectives",
    "envs",
    "training",
)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"hamflow.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"hamflow.{home}"), name)
    raise AttributeError(f"module 'hamflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})

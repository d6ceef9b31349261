"""Reinforcement learning in continuous time, on TorchRL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hamflow.registration import register

if TYPE_CHECKING:
    from hamflow import clocks, objectives
    from hamflow.envs import from_gymnasium, from_sde, from_torchrl, make
    from hamflow.envs.checks import check_env
    from hamflow.envs.trading import backtest
    from hamflow.problems import Jump
    from hamflow.tables import read_log, read_prices
    from hamflow.training import Agent, evaluate, load, resume, train
    from hamflow.training.exporting import export
    from hamflow.training.recording import record
    from hamflow.training.residual import hjb_residual
    from hamflow.training.sweeping import sweep

__all__ = [
    "Agent",
    "Jump",
    "backtest",
    "check_env",
    "clocks",
    "evaluate",
    "export",
    "from_gymnasium",
    "from_sde",
    "from_torchrl",
    "hjb_residual",
    "load",
    "make",
    "objectives",
    "read_log",
    "read_prices",
    "record",
    "resume",
    "sweep",
    "train",
]

register()

# Names are imported on first use, so that the command line can answer before torch has loaded.
_HOMES = {
    "envs": ("from_gymnasium", "from_sde", "from_torchrl", "make"),
    "envs.checks": ("check_env",),
    "problems": ("Jump",),
    "tables": ("read_log", "read_prices"),
    "envs.trading": ("backtest",),
    "training": ("Agent", "evaluate", "load", "resume", "train"),
    "training.exporting": ("export",),
    "training.recording": ("record",),
    "training.residual": ("hjb_residual",),
    "training.sweeping": ("sweep",),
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

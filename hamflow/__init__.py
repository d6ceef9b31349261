"""Reinforcement learning in continuous time, on TorchRL."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from hamflow.registration import register

if TYPE_CHECKING:
    from hamflow import clocks, objectives
    from hamflow.agents.agent import Agent, load
    from hamflow.agents.exporting import export
    from hamflow.envs import from_gymnasium, from_sde, from_torchrl, make
    from hamflow.envs.checks import check_env
    from hamflow.envs.trading import backtest
    from hamflow.estimation.api import evaluate, fit_sde
    from hamflow.evaluation.recording import record
    from hamflow.evaluation.residual import hjb_residual
    from hamflow.parallel.comparison import compare
    from hamflow.parallel.sweeping import sweep
    from hamflow.problems import Jump
    from hamflow.report.trajectories import plot_trajectories
    from hamflow.tables import read_log, read_prices
    from hamflow.training import resume, train

register()

# Names are imported on first use, so that the command line can answer before torch has loaded.
_HOMES = {
    "agents.agent": ("Agent", "load"),
    "agents.exporting": ("export",),
    "envs": ("from_gymnasium", "from_sde", "from_torchrl", "make"),
    "envs.checks": ("check_env",),
    "envs.trading": ("backtest",),
    "estimation.api": ("evaluate", "fit_sde"),
    "evaluation.recording": ("record",),
    "evaluation.residual": ("hjb_residual",),
    "parallel.comparison": ("compare",),
    "parallel.sweeping": ("sweep",),
    "problems": ("Jump",),
    "report.trajectories": ("plot_trajectories",),
    "tables": ("read_log", "read_prices"),
    "training": ("resume", "train"),
}
__all__ = ["clocks", "objectives", *(name for names in _HOMES.values() for name in names)]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"hamflow.{home}"), name)
    if name.isalpha() and find_spec(f"hamflow.{name}"):
        return import_module(f"hamflow.{name}")
    raise AttributeError(f"module 'hamflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

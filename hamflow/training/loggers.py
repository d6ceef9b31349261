"""Sending progress to TensorBoard or Weights & Biases, through TorchRL's loggers."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hamflow.agents.agent import Agent
from hamflow.errors import SettingError, import_extra, require_known

LoggerLike = Any
"""None, "tensorboard", "wandb", or one of `torchrl.record.loggers`."""


def require_logger(logger: LoggerLike, out: object) -> None:
    """Refuse a logger that could not be opened, before a run has claimed its folder."""
    if logger is None or hasattr(logger, "log_scalar"):
        return
    require_known("logger", logger, ("tensorboard", "wandb"))
    import_extra(logger, logger)
    if out is None:
        raise SettingError(f"{logger} writes into the run's folder. Pass out= as well.")


@contextmanager
def logging_to(
    logger: LoggerLike, folder: Path | None, agent: Agent, axis: str
) -> Iterator[Callable[[dict[str, float]], None]]:
    """A function that logs a row of progress against its `axis`. A named logger is closed."""
    if logger is None:
        yield lambda row: None
        return
    from torchrl.record.loggers import TensorboardLogger, WandbLogger

    opened = logger
    if isinstance(logger, str):
        assert folder
        if logger == "tensorboard":
            opened = TensorboardLogger("tensorboard", str(folder))
        else:
            config = {"algorithm": agent.algorithm, **dataclasses.asdict(agent.settings)}
            # TorchRL would also upload the list of installed packages, with their paths.
            opened = WandbLogger(
                folder.resolve().name, save_dir=folder, log_env_packages=False, config=config
            )
    try:
        yield lambda row: opened.log_metrics(row, step=int(row[axis]))
    finally:
        if isinstance(logger, str):
            (opened.experiment.close if logger == "tensorboard" else opened.experiment.finish)()

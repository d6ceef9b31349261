"""Keeping a run in its folder: progress, checkpoints, and how it ended."""

import dataclasses
import math
import sys
import time
from pathlib import Path
from typing import Any

from hamflow.errors import RunFolderError
from hamflow.report.files import read_status
from hamflow.training import archive
from hamflow.training.learner import Learner
from hamflow.training.referee import Referee
from hamflow.training.run_folder import STATE, SUMMARY, write_progress
from hamflow.training.saving import (
    CONFIG,
    read_agent,
    read_config,
    reading_options,
    write_config,
    write_json,
    write_weights,
)

RAREST_SHARE = 0.02
"""An evaluation also writes a checkpoint, unless saving would take over this share of the time."""


class Keeper:
    """Writes the run of `learner` to a folder that the caller holds. Without one, it keeps time."""

    def __init__(self, folder: Path | None, learner: Learner, referee: Referee) -> None:
        self.folder, self.learner, self.agent = folder, learner, learner.agent
        self.referee = referee
        self._started = self._saved = time.perf_counter()
        self._cost = 0.0
        self._first_update: int | None = learner.update.count
        """The count of updates at this start, until one more has shown which kernels work."""

    @property
    def _kernels(self) -> str:
        return f"{self.learner.update.mode}, {self.learner.update.precision}"

    @property
    def seconds(self) -> float:
        """The time that the run has taken, over all of its starts."""
        return time.perf_counter() - self._started

    def begin(self, is_standard: bool) -> None:
        if self.folder:
            # The config comes last, so that a folder that has one can always be resumed.
            self.checkpoint()
            how = {"device": str(self.agent.device), "update_mode": self._kernels}
            write_config(self.folder, self.agent, **how, standard_parts=is_standard)

    def resume(self) -> None:
        assert self.folder
        saved, agent = read_agent(self.folder, self.agent.networks), self.agent
        now, then = (dataclasses.asdict(each.settings) for each in (agent, saved))
        if saved.algorithm != agent.algorithm or now != then:
            changed = [name for name in now if now[name] != then.get(name)] or ["algorithm"]
            raise RunFolderError(
                f"{self.folder} was begun with another {', '.join(changed)}. Resume it with the"
                " same settings, or choose a new folder."
            )
        (source := self.learner.source).require_fit(saved)
        if _essence(begun := saved.environment) != _essence(source.description):
            raise RunFolderError(
                f"{self.folder} was begun on {begun}, but this is {source.description}. Pass"
                f" that one, or train further on this one with hamflow train {self.folder}"
            )
        state = archive.read(self.folder / STATE)
        with archive.blaming(self.folder / STATE):
            self.learner.restore(state)
            self.referee.restore(state)
            self._started -= state["seconds"]
        self._first_update = self.learner.update.count
        write_progress(self.folder, self.learner.rows)
        (self.folder / SUMMARY).unlink(missing_ok=True)

    def note_kernels(self) -> None:
        """Record the kernels of the first update, or say that an earlier start had others."""
        if not self.folder or self._first_update in (None, self.learner.update.count):
            return
        config, is_resumed = read_config(self.folder), bool(self._first_update)
        self._first_update = None
        if (kernels := config.get("update_mode")) == self._kernels:
            return
        if is_resumed:
            print(
                f"Updates ran as '{kernels}' and now run as '{self._kernels}', so they round"
                " differently from an unbroken run's.",
                file=sys.stderr,
            )
        else:
            write_json(self.folder / CONFIG, config | {"update_mode": self._kernels})

    def log(self) -> None:
        """Record the learner's newest row."""
        if self.folder:
            write_progress(self.folder, self.learner.rows, only_last=True)
            is_cheap = self._cost < RAREST_SHARE * (time.perf_counter() - self._saved)
            if is_cheap and self.learner.reported < self.agent.settings.evaluations:
                self.checkpoint()
            else:
                write_weights(self.folder, self.agent)

    def checkpoint_if_due(self) -> None:
        if 0 < self.agent.settings.checkpoint_seconds < time.perf_counter() - self._saved:
            self.checkpoint()

    def checkpoint(self) -> None:
        if self.folder:
            began = time.perf_counter()
            if self.agent.settings.checkpoint_seconds:
                state = (
                    self.learner.snapshot() | self.referee.snapshot() | {"seconds": self.seconds}
                )
                archive.write(self.folder / STATE, state)
            write_weights(self.folder, self.agent)
            self._saved = time.perf_counter()
            self._cost = self._saved - began

    def end(self, status: str, **more: Any) -> None:
        """Record how the run ended. Only one that has finished gives up its training state."""
        if self.folder:
            last = self.learner.rows[-1] if self.learner.rows else {}
            # JSON has no NaN, which stands for the returns of a run on a log.
            plain = {name: None if math.isnan(x) else x for name, x in last.items()}
            if verdict := self.agent.verdict:
                more["verdict"] = dataclasses.asdict(verdict)
                if verdict.restored_from is not None:
                    write_weights(self.folder, self.agent)
            write_json(self.folder / SUMMARY, {"status": status, **more, **plain})
            if status == "finished":
                (self.folder / STATE).unlink(missing_ok=True)


def _essence(environment: dict[str, Any]) -> dict[str, Any]:
    """A user's episodes restart anyway, so they may be run elsewhere and cut differently."""
    if "checksum" in environment:
        return {"checksum": environment["checksum"]}
    options = reading_options(environment)
    return {name: options[name] for name in ("reward_is", "dt")} if options else environment


def is_finished(folder: Path) -> bool:
    with archive.blaming(folder / SUMMARY):
        return read_status(folder) == "finished"


def require_resumable(folder: Path) -> None:
    read_config(folder)
    if not (folder / STATE).exists():
        raise RunFolderError(
            f"{folder / STATE} does not exist, as after a finished run, agent.save or"
            f" checkpoint_seconds=0. To train its agent further, run hamflow train {folder}"
        )

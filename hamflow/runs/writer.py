"""Writing a run to its folder as it goes: progress, checkpoints, and how it ended."""

import dataclasses
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

from hamflow.errors import RunFolderError, SettingError
from hamflow.plumbing import files
from hamflow.plumbing.files import write_json
from hamflow.plumbing.resumable import Resumable
from hamflow.runs.environments import essence
from hamflow.runs.record import Record, read_config, read_stamped, write_stamped
from hamflow.runs.run_folder import CONFIG, STATE, SUMMARY, WEIGHTS, write_progress

RAREST_SHARE = 0.02
"""An evaluation also writes a checkpoint, unless saving would take over this share of the time."""


class RunWriter:
    """Saves `agent` and the `training` state to a folder that the caller holds.

    Without a folder it only keeps the time.
    """

    def __init__(self, folder: Path | None, agent: Record, training: Resumable) -> None:
        # Resolved, because a user's code may change the working folder.
        self._folder, self.agent, self.training = folder and folder.resolve(), agent, training
        self._identity = self._folder and self._folder.stat()
        self._started = self._saved = time.perf_counter()
        self._cost = 0.0
        self._config: dict[str, Any] = {}

    @property
    def folder(self) -> Path | None:
        """Where to write. After a move, the old path would get files that belong to no run."""
        folder, identity = self._folder, self._identity
        if (
            folder
            and identity
            and not (folder.exists() and os.path.samestat(folder.stat(), identity))
        ):
            raise RunFolderError(
                f"{folder} was moved or deleted while its run went on. A moved folder has its last"
                " checkpoint: go on with hamflow resume and the new name."
            )
        return folder

    @property
    def seconds(self) -> float:
        """The time that the run has taken, over all of its starts."""
        return time.perf_counter() - self._started

    def begin(self, **how: Any) -> None:
        if folder := self.folder:
            self._config = self.agent.config() | {"stamp": self.agent.stamp()} | how
            # The config comes last, so that a folder that has one can always be resumed.
            self.checkpoint()
            write_json(folder / CONFIG, self._config)

    def resume(self, environment: dict[str, Any]) -> None:
        """Restore the training state, if the run began with these settings on this environment."""
        agent, folder = self.agent, self.folder
        assert folder
        saved = Record.read(folder, agent.networks, type(agent.settings))
        now, then = (dataclasses.asdict(each.settings) for each in (agent, saved))
        if saved.algorithm != agent.algorithm or now != then:
            changed = [name for name in now if now[name] != then.get(name)] or ["algorithm"]
            raise RunFolderError(
                f"{folder} was begun with another {', '.join(changed)}. Resume it with the same"
                " settings, or choose a new folder."
            )
        saved.require_like(*agent.system.spaces)
        if essence(saved.environment) != essence(environment):
            raise RunFolderError(
                f"{folder} was begun on {saved.environment}, but this is {environment}. Pass that"
                f" one, or train further on this one with hamflow train {folder}"
            )
        self._config = read_config(folder)
        state = read_stamped(folder / STATE, self._config.get("stamp"))
        with files.blaming(folder / STATE):
            self.training.restore(state)
            self._started -= state["seconds"]
        write_progress(folder, state["rows"])
        (folder / SUMMARY).unlink(missing_ok=True)

    def note_kernels(self, kernels: str, *, is_first_update: bool) -> None:
        """Record the kernels that work here, or say that an earlier start had others."""
        if not self.folder or (earlier := self._config.get("update_mode")) == kernels:
            return
        if is_first_update:
            write_json(self.folder / CONFIG, self._config | {"update_mode": kernels})
        else:
            print(
                f"Updates ran as '{earlier}' and now run as '{kernels}', so they round differently"
                " from an unbroken run's.",
                file=sys.stderr,
            )

    def log(self, rows: list[dict[str, float]], *, is_last: bool) -> None:
        """Record the newest of `rows`."""
        if self.folder:
            write_progress(self.folder, rows, only_last=True)
            if self._cost < RAREST_SHARE * (time.perf_counter() - self._saved) and not is_last:
                self.checkpoint()
            else:
                self._write(WEIGHTS, self.agent.weights())

    def checkpoint_if_due(self) -> None:
        if 0 < self.agent.settings.checkpoint_seconds < time.perf_counter() - self._saved:
            self.checkpoint()

    def checkpoint(self) -> None:
        if self.folder:
            began = time.perf_counter()
            if self.agent.settings.checkpoint_seconds:
                self._write(STATE, self.training.snapshot() | {"seconds": self.seconds})
            self._write(WEIGHTS, self.agent.weights())
            self._saved = time.perf_counter()
            self._cost = self._saved - began

    def end(self, status: str, rows: list[dict[str, float]], **more: Any) -> None:
        """Record how the run ended. Only one that has finished gives up its training state."""
        if self.folder:
            # JSON has no NaN, which stands for the returns of a run on a log.
            last = {k: None if math.isnan(x) else x for row in rows[-1:] for k, x in row.items()}
            if verdict := self.agent.verdict:
                more["verdict"] = dataclasses.asdict(verdict)
                if verdict.restored_from is not None or self.agent.harness or verdict.imitates:
                    self._write(WEIGHTS, self.agent.weights())
            write_json(self.folder / SUMMARY, last | {"status": status, **more})
            if status == "finished":
                (self.folder / STATE).unlink(missing_ok=True)

    def _write(self, name: str, state: dict[str, Any]) -> None:
        assert self.folder
        write_stamped(self.folder / name, state, self._config.get("stamp"))


def require_resumable(folder: str | Path | None) -> None:
    if folder is None:
        raise SettingError("There is no run to resume. Pass its folder as out.")
    read_config(folder := Path(folder))
    if not (folder / STATE).exists():
        raise RunFolderError(
            f"{folder / STATE} does not exist, as after a finished run, agent.save or"
            f" checkpoint_seconds=0. To train its agent further, run hamflow train {folder}"
        )

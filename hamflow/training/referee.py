"""Following a run's evaluations, so that it ends with a verdict and the best policy it had."""

import dataclasses
import sys
from typing import Any

from hamflow.training import findings, judging
from hamflow.training.judging import Earlier
from hamflow.training.learner import Learner
from hamflow.training.sources import Simulated
from hamflow.training.trial import weights_of


class Referee:
    """Sets `agent.verdict` and tells the user. A log has nothing to act in, and gets none."""

    def __init__(self, learner: Learner, name: str | None, progress: bool) -> None:
        self.learner, self.agent = learner, learner.agent
        self._source = learner.source if isinstance(learner.source, Simulated) else None
        self._prefix, self._progress = "" if name is None else f"{name}: ", progress
        self.earlier: Earlier | None = None
        self.agent.verdict = None

    def consider(self, integrated_return: float, episodes: int) -> None:
        """Keep the present weights if no evaluation before has been better."""
        if self._source and not (
            self.earlier and self.earlier.integrated_return > integrated_return
        ):
            weights = weights_of(self.agent.model)
            self.earlier = Earlier(self.learner.decisions, integrated_return, episodes, weights)

    def conclude(self, *, is_final: bool) -> None:
        """Judge the agent. One that may yet be resumed keeps its weights."""
        learner = self.learner
        excess = learner.watchdog.excess(learner.outputs) if is_final else None
        more = (findings.impossible_value(excess),) if excess else ()
        if self._source:
            earlier = self.earlier if is_final else None
            source = self._source
            verdict = judging.judge(self.agent, source.env, learner.decisions, source.last, earlier)
            if verdict.restored_from is None:
                verdict = dataclasses.replace(verdict, findings=verdict.findings + more)
            self.agent.verdict = verdict
            self._tell()
        elif more:
            print(self._prefix + more[0], file=sys.stderr)

    def rescue(self, cause: str) -> bool:
        """After a divergence, go back to an earlier policy. False if there is no good one."""
        if self._source and self.earlier:
            self.agent.verdict = judging.rescue(self.agent, self._source.env, self.earlier, cause)
            self._tell()
        return self.agent.verdict is not None

    def snapshot(self) -> dict[str, Any]:
        return {"earlier": self.earlier and vars(self.earlier)}

    def restore(self, state: dict[str, Any]) -> None:
        # Checkpoints of release 0.1.0 have none.
        self.earlier = Earlier(**saved) if (saved := state.get("earlier")) else None

    def _tell(self) -> None:
        verdict = self.agent.verdict
        if verdict and (self._progress or not verdict.ok or verdict.restored_from is not None):
            print(f"{self._prefix}{verdict}", file=sys.stderr)

"""Following a run's evaluations, so that it ends with a verdict and the best policy it had."""

import dataclasses
import sys
from typing import Any

from hamflow.agents.agent import Agent
from hamflow.evaluation import findings, judging
from hamflow.evaluation.judging import Earlier
from hamflow.evaluation.trial import weights_of
from hamflow.runs.verdict import Verdict
from hamflow.training.sources.base import Source


class Referee:
    """Sets `agent.verdict`. A source with nothing to act in gives its own."""

    def __init__(self, agent: Agent, source: Source) -> None:
        self.agent, self.source = agent, source
        self.earlier: Earlier | None = None
        agent.verdict = None

    def consider(self, decisions: int, earned: float, episodes: int) -> None:
        """Keep the present weights if no evaluation before has been better."""
        is_best = not (self.earlier and self.earlier.integrated_return > earned)
        env = self.source.env
        # Under a limit a higher return may only have cost more, and a rig has no steps to spare.
        is_comparable = self.agent.settings.cost_limit is None
        if is_best and is_comparable and env is not None and not env.simulator.is_single:
            self.earlier = Earlier(decisions, earned, episodes, weights_of(self.agent.model))

    def conclude(self, decisions: int, excess: str | None, *, is_final: bool) -> None:
        """Judge the agent. One that may yet be resumed keeps its weights."""
        more = (findings.impossible_value(excess),) if excess and is_final else ()
        verdict: Verdict | None
        if (env := self.source.env) is None:
            verdict = self.source.verdict(self.agent)
        else:
            earlier = self.earlier if is_final else None
            verdict = judging.judge(
                self.agent, env, decisions, self.source.last, earlier, is_final=is_final
            )
        if verdict and verdict.restored_from is None:
            verdict = dataclasses.replace(verdict, findings=verdict.findings + more)
        elif more and not verdict:
            print(*more, file=sys.stderr)
        self.agent.verdict = verdict

    def rescue(self, cause: str) -> bool:
        """After a divergence, go back to an earlier policy. False if there is no good one."""
        env, earlier = self.source.env, self.earlier
        if env is None:
            verdict = self.source.verdict(self.agent, cause)
        else:
            verdict = judging.rescue(self.agent, env, earlier, cause) if earlier else None
        self.agent.verdict = verdict or Verdict.diverged(cause)
        return verdict is not None

    def snapshot(self) -> dict[str, Any]:
        return {"earlier": self.earlier and vars(self.earlier)}

    def restore(self, state: dict[str, Any]) -> None:
        # Checkpoints of release 0.1.0 have none.
        self.earlier = Earlier(**saved) if (saved := state.get("earlier")) else None

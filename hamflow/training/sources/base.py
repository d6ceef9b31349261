"""What the training loop asks of an environment or a log."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from tensordict import TensorDictBase

from hamflow.actions import ActionSet
from hamflow.agents.agent import Agent
from hamflow.agents.guides import StartFrom
from hamflow.algorithms import Settings, System
from hamflow.envs import TimedEnv
from hamflow.envs.harness import Plan
from hamflow.errors import SettingError
from hamflow.evaluation.pricing import first_price
from hamflow.evaluation.trial import Measurement
from hamflow.layouts import Layout
from hamflow.modules.layers import ActionScale
from hamflow.runs.verdict import Verdict


class Source(ABC):
    """It tells what an agent has to be like, gives it transitions, and measures it."""

    description: dict[str, Any]
    """What a run folder records of it."""
    total: int
    """How many transitions it gives, once it is open."""
    env: TimedEnv | None = None
    """Where a policy can be tried, if anywhere."""
    last: Measurement | None = None
    """The newest episodes there, which the verdict goes on from."""
    start_from: StartFrom | None = None
    """Makes the user's controller, if learning begins there."""
    is_resumable = True
    """Whether its `snapshot` is all of its state."""
    is_fixed = False
    """Whether it gives everything in its first batch, and the same each time."""
    score, axis = "integrated_return", "decisions"
    """The columns of progress.csv that show how good the agent is, and how far the run has come."""

    @abstractmethod
    def settings(
        self, kind: type[Settings], earlier: Agent | None, given: dict[str, Any]
    ) -> Settings:
        """The `given` settings over the usual ones here, or over those of an `earlier` agent."""

    @abstractmethod
    def system(self, asked: Settings, earlier: Agent | None) -> tuple[System, TensorDictBase]:
        """What an algorithm may know of the problem, and some typical transitions."""

    def prime(self, agent: Agent, earlier: Agent | None, typical: TensorDictBase) -> None:
        """Give a new agent what it knows before training."""
        if earlier is None:
            if agent.harness and (limit := agent.settings.cost_limit) is not None:
                spread = agent.system.scales.reward_spread
                agent.harness.price_unit.fill_(first_price(typical, spread, limit))
            return
        # A log knows the bounds of the actions only as far as it has them, so those stay.
        bounds = {
            f"{path}.{name}": bound
            for path, part in agent.model.named_modules(remove_duplicate=False)
            if isinstance(part, ActionScale) and not path.endswith(".logged")
            for name, bound in part.named_buffers()
        }
        agent.model.load_state_dict(earlier.model.state_dict() | bounds)
        if agent.harness:
            agent.harness.share.fill_(1)

    @abstractmethod
    def open(self, agent: Agent) -> None:
        """Get ready to give transitions to `agent`."""

    @abstractmethod
    def __iter__(self) -> Iterator[TensorDictBase]:
        """Batches of `[lanes, steps]`."""

    @abstractmethod
    def measure(self, agent: Agent, episodes: int) -> dict[str, float]:
        """The figures of a row of progress.csv."""

    def finish(self, agent: Agent) -> None:  # noqa: B027 (a log has nothing to settle)
        """Settle what depends on the final networks, before they are measured."""

    def verdict(self, agent: Agent, divergence: str | None = None) -> Verdict | None:
        """Where there is no `env` to judge `agent` on, judge it and make it act accordingly."""
        return None

    def snapshot(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any], seed: int) -> None:  # noqa: B027 (a log has no state)
        """Go on from a `snapshot`. What that lacks starts afresh from `seed`."""

    def close(self) -> None:  # noqa: B027 (a log holds nothing open)
        """Release what it holds."""


def planned(
    asked: Settings,
    earlier: Agent | None,
    spaces: tuple[Layout, ActionSet],
    hold: float,
    *,
    is_guided: bool = False,
) -> Plan | None:
    """The harness that `asked` calls for, or that the networks of an `earlier` agent expect."""
    if earlier is None:
        if asked.parts > 1 and (asked.action_rate_limit or asked.cost_limit is not None):
            raise SettingError(
                f"parts is {asked.parts}, but action_rate_limit and cost_limit each give the"
                " networks an input that belongs to no one part. Pass parts=1, or leave the limit"
                " out."
            )
        return asked.plan(*spaces, hold, is_guided=is_guided)
    plan = earlier.system.plan
    return plan and dataclasses.replace(plan, layout=spaces[0], actions=spaces[1])

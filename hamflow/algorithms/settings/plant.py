"""What a real plant asks of an agent, whatever its algorithm: memory and limits."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from hamflow.actions import ActionSet, Box
from hamflow.algorithms.settings.fields import NonNegative, Role
from hamflow.envs.harness import Plan
from hamflow.errors import SettingError, require_positive
from hamflow.layouts import Layout

QUICKEST = 0.7
"""The time constant of the quickest filter, in mean holds."""
OBSERVATION_STEP, MOST_OBSERVATION_FILTERS = 4.0, 3
ACTION_STEP, MOST_ACTION_FILTERS = 2.0, 6
"""Time constants lie about that factor apart. Actions are few, and a delay needs them sharply."""


def _require_rates(name: str, value: Any) -> None:
    for each in value if isinstance(value, list | tuple) else [value]:
        require_positive(name, each)


@dataclass(frozen=True, kw_only=True)
class PlantOptions:
    """Each gives the agent a `hamflow.envs.harness.Harness`."""

    memory: Annotated[NonNegative, Role.BUILT_IN] = 0.0
    """How far back the agent remembers observations and actions, in time units. Pass about twice
    the longest delay, or the time over which hidden state shows."""
    cost_limit: Annotated[NonNegative | None, Role.BUILT_IN, Role.NEEDS_AN_ENV] = None
    """The most that the mean cost per unit of time may be."""
    action_rate_limit: Annotated[Any | None, _require_rates, Role.BUILT_IN, Role.NEEDS_AN_ENV] = (
        None
    )
    """How fast an action may change, per unit of time. In Python, also a list with one for each."""

    def plan(
        self, layout: Layout, actions: ActionSet, hold: float, *, is_guided: bool = False
    ) -> Plan | None:
        """For a plant whose mean hold lasts `hold`, or None if it needs no harness."""
        has_price, limit = self.cost_limit is not None, self.action_rate_limit
        if not (self.memory or has_price or limit or is_guided):
            return None
        if self.memory and not hold / 2 <= self.memory <= 1e6 * hold:
            raise SettingError(
                f"memory is {self.memory:g}, but a decision lasts {hold:.3g}. Pass the time of"
                " several decisions, in the clock's unit."
            )
        rates: tuple[float, ...] = ()
        offsets: tuple[float, ...] = ()
        if limit:
            box = _continuous("action_rate_limit", actions)
            if np.size(limit) not in (1, box.size):
                raise SettingError(
                    f"action_rate_limit has {np.size(limit)} entries for {box.size} actions. Pass"
                    " one number, or one for each."
                )
            rates = tuple(np.full(box.size, limit, float).tolist())
        if is_guided:
            box = _continuous("start_from", actions)
            offsets = tuple((np.subtract(box.high, box.low) / 2).tolist())
        observed = self._times(hold, OBSERVATION_STEP, MOST_OBSERVATION_FILTERS)
        acted = self._times(hold, ACTION_STEP, MOST_ACTION_FILTERS)
        rest = (
            np.clip(0.0, actions.low, actions.high).tolist() if isinstance(actions, Box) else [0.0]
        )
        return Plan(layout, actions, observed, acted, rates, offsets, has_price, tuple(rest))

    def _times(self, hold: float, step: float, most: int) -> tuple[float, ...]:
        if not self.memory:
            return ()
        # A filter still shows what happened two of its time constants ago.
        quickest, slowest = QUICKEST * hold, max(2 * hold, self.memory / 2)
        count = min(most, 1 + math.ceil(math.log(slowest / quickest, step)))
        return tuple(np.geomspace(quickest, slowest, count).tolist())


def _continuous(name: str, actions: ActionSet) -> Box:
    if not isinstance(actions, Box) or not actions.is_continuous:
        raise SettingError(
            f"{name} needs continuous actions, but some here are discrete. Leave it out, or give"
            " the environment a Box."
        )
    return actions

"""The mathematics of a harness, once for training, for a deployed controller and for the export."""

import torch
from torch import Tensor, nn

from hamflow.actions import Box
from hamflow.envs.harness.plan import Plan

ROUNDING = 4 * torch.finfo(torch.float32).eps
FORGOTTEN = 1e-7
"""A filter's weight on the past below which float32 shows nothing of it."""


class Harness(nn.Module):
    """A decision is `observe`, then the policy, then `command`.

    They pass on a state `[rows, state_size]`, which is all zeros when an episode begins. `elapsed`
    is the time since the last decision, `[rows, 1]`, and `base` is what the user's controller does,
    within the bounds.

    Each filter is dm/dt = (input − m)/τ, solved exactly for an action that is held and for an
    observation that moves in a straight line between readings. Of an observation it keeps the lead
    over m, which is τ times the speed whatever the clock.
    """

    share: Tensor
    """1, or 0 where the user's controller was not beaten and acts alone."""
    price_unit: Tensor
    """A first guess at the price, in reward for each unit of cost."""
    price_level: Tensor
    """The logarithm of the price in that unit."""
    rates: Tensor
    is_lead: Tensor
    low: Tensor
    high: Tensor
    rest: Tensor
    rate_limit: Tensor

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan, actions = plan, plan.actions
        self.register_buffer("share", torch.ones(()))
        self.register_buffer("price_unit", torch.zeros(()))
        self.register_buffer("price_level", torch.zeros(()))
        leads = torch.tensor(plan.observation_times).repeat_interleave(plan.layout.size)
        means = torch.tensor(plan.action_times).repeat_interleave(actions.size)
        bounds = [actions.low, actions.high] if isinstance(actions, Box) else [[0.0], [1.0]]
        low, high = torch.tensor(bounds)
        constants = {
            "rates": 1 / torch.cat([leads, means]),
            "is_lead": torch.arange(plan.filters) < len(leads),
            "low": low,
            "high": high,
            "rest": torch.tensor(plan.rest),
            "rate_limit": torch.tensor(plan.rate_limit),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        # Whether the episode has begun, the last observation, the last action, and the filters.
        self._parts = [1, plan.layout.size, actions.size, plan.filters]
        self.state_size = sum(self._parts)

    @property
    def price(self) -> float:
        """What a unit of cost is charged, in reward."""
        return (self.price_unit * self.price_level.exp()).item()

    def price_at(self, seen: Tensor) -> Tensor:
        """The price, `[..., 1]`, that `observe` has told the policy."""
        return self.price_unit.item() * seen[..., -self.plan.layout.size - 1, None].exp()

    def observe(
        self,
        state: Tensor,
        observation: Tensor,
        elapsed: Tensor,
        base: Tensor | None = None,
        price_level: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """What the policy sees, and the state. The plant's observation comes last, so that a
        horizon's elapsed time still does."""
        plan, seen = self.plan, []
        begun, before, held, filters = state.split(self._parts, -1)
        elapsed = begun * elapsed
        if plan.filters:
            decay, push = self._filtering(begun * (observation - before), held, elapsed)
            seen.append(filters := decay * filters + push)
        if plan.rate_limit:
            seen += [torch.where(begun > 0, held, self.rest), elapsed]
        if base is not None:
            seen.append(base)
        if plan.has_price:
            seen.append(self.price_level.expand_as(begun) if price_level is None else price_level)
        state = torch.cat([begun, observation, held, filters], -1)
        return torch.cat([*seen, observation], -1), state

    def command(
        self, state: Tensor, action: Tensor, elapsed: Tensor, base: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """What the plant gets for the policy's `action`, and the state."""
        begun, observation, held, filters = state.split(self._parts, -1)
        if base is not None:
            action = base + self.share * action
        if isinstance(self.plan.actions, Box):
            action = action.clamp(self.low, self.high)
        if self.plan.rate_limit:
            reach = self.rate_limit * elapsed
            # A little less, so that the limit holds after rounding too.
            reach = (reach - ROUNDING * (reach + held.abs())).clamp(min=0)
            action = torch.where(begun > 0, action.clamp(held - reach, held + reach), action)
        state = torch.cat([torch.ones_like(begun), observation, self._numbers(action), filters], -1)
        return action, state

    def recall(self, observation: Tensor, action: Tensor, duration: Tensor) -> Tensor:
        """What `observe` gives at every row of a log, where only memory is planned.

        `duration`, `[rows, 1]`, is the time to the next row, and 0 where an episode ends.
        """
        before, held, elapsed = (x.roll(1, 0) for x in (observation, action, duration))
        goes_on = elapsed > 0
        change = goes_on * (observation - before)
        decay, filters = self._filtering(change, self._numbers(held), elapsed)
        decay, span = goes_on * decay, 1
        # Each pass doubles the number of rows that have been folded into each.
        while decay.max() > FORGOTTEN:
            filters[span:] += decay[span:] * filters[:-span]
            decay[span:] = decay[span:] * decay[:-span]
            span *= 2
        return torch.cat([filters, observation], -1)

    def resumed(self, observation: Tensor, filters: Tensor) -> Tensor:
        """The state after `observe`, where `recall` gave these."""
        begun, _, held, _ = filters.new_zeros(len(filters), self.state_size).split(self._parts, -1)
        return torch.cat([begun + 1, observation, held, filters], -1)

    def _filtering(self, change: Tensor, held: Tensor, elapsed: Tensor) -> tuple[Tensor, Tensor]:
        """The factor on the filters over a hold, and what is added to them."""
        plan, age = self.plan, elapsed * self.rates
        inputs = [change] * len(plan.observation_times)
        inputs += [held - self.rest] * len(plan.action_times)
        gain = -torch.expm1(-age)
        gain = torch.where(self.is_lead, gain / age.clamp(min=1e-30), gain)
        return torch.exp(-age), gain * torch.cat(inputs, -1)

    def _numbers(self, action: Tensor) -> Tensor:
        """A choice is remembered one-hot."""
        if isinstance(actions := self.plan.actions, Box):
            return action
        return (action[:, None] == torch.arange(actions.size, device=action.device)).float()

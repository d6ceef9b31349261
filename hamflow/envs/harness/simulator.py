"""A plant inside its harness, which to every algorithm is a simulator like any other."""

import copy
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Generator, Tensor

from hamflow.envs.harness.harness import Harness
from hamflow.envs.simulator import Hold, Simulator
from hamflow.envs.timed import TimedEnv
from hamflow.errors import SettingError

PRICE_SPREAD = 0.8
"""A training episode's price lies up to this far from the agent's, in its logarithm. The policy
then knows the prices nearby, so replay stays valid as the price moves, and a search at the end can
meet the limit without more training."""
GUIDED_LANES = 64
"""The user's controller acts for one lane at a time, so more lanes would be no cheaper."""
SHARED = (
    *("regular_duration", "episode_duration", "horizon", "common_end", "most_lanes", "keeps_time"),
    *("is_single", "has_equations", "has_impacts", "reward_spread", "is_resumable"),
    "pays_amounts",
)


class Guides(Protocol):
    """The user's controller, once for each lane."""

    def __call__(self, observation: Tensor, restarted: Tensor | None = None) -> Tensor:
        """The actions of all lanes. With `restarted`, only those lanes decide, and afresh."""


class Harnessed(Simulator):
    """With `charges`, as in training, the reward is less the price of the cost."""

    saved = ("_state", "_seen", "_elapsed", "_levels")

    def __init__(
        self, plant: Simulator, harness: Harness, guides: Callable[[], Guides] | None, charges: bool
    ) -> None:
        self.plant, self.harness, self._new_guides, plan = plant, harness, guides, harness.plan
        self.observation_size, self.actions = plan.policy_layout.size, plan.policy_actions
        self.shows_cost, self._charges = plan.has_price, charges and plan.has_price
        for name in SHARED:
            setattr(self, name, getattr(plant, name))
        if guides is not None:
            self.most_lanes = plant.most_lanes or GUIDED_LANES
            self.has_equations = self.is_resumable = False

    def allocate(self, lanes: int, generator: Generator) -> None:
        self.plant, self.generator = copy.copy(self.plant), generator
        self.plant.allocate(lanes, generator)
        self._guides = self._new_guides and self._new_guides()
        self._base: Tensor | None = None
        self._state = torch.zeros(lanes, self.harness.state_size)
        self._seen = torch.zeros(lanes, self.observation_size)
        self._elapsed, self._levels = torch.zeros(2, lanes, 1)

    def restart(self, mask: Tensor) -> Tensor:
        observation, chosen = self.plant.restart(mask).float(), mask[:, None]
        levels = self.harness.price_level.cpu().expand_as(self._levels)
        if self._charges:
            shares = torch.rand(levels.shape, generator=self.generator)
            levels = levels + PRICE_SPREAD * (2 * shares - 1)
        self._levels = torch.where(chosen, levels, self._levels)
        if self._guides is not None:
            self._base = self._guides(observation, mask)
        seen, state = self._observe(torch.zeros_like(self._state), observation)
        self._state = torch.where(chosen, state, self._state)
        self._seen = torch.where(chosen, seen, self._seen)
        return self._seen

    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        self._command, state = self._call(
            self.harness.command, self._state, action, self._elapsed, self._base
        )
        hold = self.plant.hold(self._command, duration)
        observation, self._elapsed = hold.observation.float(), hold.duration.float()[:, None]
        if self._guides is not None:
            self._base = self._guides(observation)
        self._seen, self._state = self._observe(state, observation)
        if self.harness.plan.has_state:
            # No decision is made at a midpoint, so the policy has no view of it.
            nothing = torch.zeros_like(hold.duration)
            hold = hold._replace(midpoint=self._seen, midpoint_duration=nothing)
        else:
            hold = hold._replace(midpoint=self._observe(state, hold.midpoint.float())[0])
        return self._charged(hold._replace(observation=self._seen))

    def as_seen(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        return observation[:, -self.harness.plan.layout.size :], self._command

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"plant": self.plant.snapshot()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.plant.restore(state["plant"])

    def close(self) -> None:
        self.plant.close()

    def _observe(self, state: Tensor, observation: Tensor) -> list[Tensor]:
        given = state, observation, self._elapsed, self._base, self._levels
        return self._call(self.harness.observe, *given)

    def _call(self, method: Callable[..., tuple[Tensor, ...]], *rows: Any) -> list[Tensor]:
        """The harness is part of the model, and goes with that to a GPU."""
        if (share := self.harness.share).is_cpu:
            return list(method(*rows))
        return [x.cpu() for x in method(*(x if x is None else x.to(share.device) for x in rows))]

    def _charged(self, hold: Hold) -> Hold:
        if hold.cost is None and self.shows_cost:
            raise SettingError(
                'cost_limit needs a cost, but the environment reported none. Report info["cost"] at'
                " every step, also where it is 0, or pass cost_rate= to from_sde."
            )
        if hold.cost is None or not self._charges:
            return hold
        charge = self.harness.price_at(self._seen)[:, 0] * hold.cost
        rate = charge / hold.duration
        return hold._replace(
            reward=hold.reward - charge,
            reward_rate=hold.reward_rate - rate,
            midpoint_reward=hold.midpoint_reward - rate * hold.midpoint_duration,
        )


def harnessed(
    env: TimedEnv,
    harness: Harness,
    guides: Callable[[], Guides] | None = None,
    *,
    charges: bool = False,
) -> TimedEnv:
    """`env` as a policy in `harness` meets it. Any harness that it had is replaced."""
    plant = env.simulator.plant if isinstance(env.simulator, Harnessed) else env.simulator
    return TimedEnv(Harnessed(plant, harness, guides, charges), env.clock, 1, 0, env.origin)

"""The first episodes on a plant that exists once: its scales, and how far it is safe to explore."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import torch
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.actions import ActionSet, Box
from hamflow.algorithms import Settings
from hamflow.envs import TimedEnv
from hamflow.envs.harness import Plan
from hamflow.errors import SettingError
from hamflow.modules.exploration import WarmUp
from hamflow.plumbing import seeds
from hamflow.plumbing.threads import undisturbed

LEAST_EPISODES = 20
"""Episodes are cut so that the budget holds this many."""
RANDOM_SHARE = 0.05
"""Without a controller to begin at, this share of the budget goes to uniform actions."""
WIDTHS = (0.02, 0.06, 0.18, 0.54)
"""The offsets that are tried in turn on the user's controller, as shares of half the range."""
AFFORDABLE = 0.4
"""The offsets may be so wide that uniform ones would lose this share of the controller's return."""
LOSS_POWER = 1.3
"""A loss grows as about this power of the width: between those of |error| and its square."""


def longest_episode(settings: Settings) -> int:
    return max(1, settings.decisions // LEAST_EPISODES)


def episode(env: TimedEnv, policy: Callable[..., TensorDictBase], longest: int) -> TensorDictBase:
    """`[1, steps]` from a reset to the end, which comes after `longest` decisions at the latest."""
    env.cut_short(torch.tensor([longest]))
    with torch.no_grad(), undisturbed():
        steps, state = list[TensorDictBase](), env.reset()
        while not (steps and steps[-1].get(("next", keys.DONE))):
            steps.append(step := env.step(policy(state)))
            state = step.get("next").exclude(keys.REWARD)
    return torch.stack(steps, 1)


class Opening:
    """`harnessed` puts the plant into the harness of a plan."""

    def __init__(self, asked: Settings, harnessed: Callable[[Plan | None], TimedEnv]) -> None:
        self._asked, self._harnessed = asked, harnessed
        self._seed = seeds.stream(asked.seed, "opening")
        self.episodes: list[TensorDictBase] = []
        """Those that can be learned from, which is all but the first."""

    def begin(self, plan: Plan | None) -> float:
        """An episode of the user's controller, or else of uniform actions. Gives the mean hold."""
        env = self._harnessed(plan)
        still = _scaled(env.actions, 1e-30) if plan and plan.offsets else env.actions
        first = self._episode(env, still, self._seed, 0.0).get("next")
        self.length, self.earned = first.numel(), first.get(keys.REWARD).sum().item()
        if env.simulator.horizon and not first.get(keys.TERMINATED).any():
            raise SettingError(
                f"An episode takes over {self.length:,} decisions to reach the horizon, and the"
                f" budget has to hold {LEAST_EPISODES} of them. Raise decisions."
            )
        self._hold = first.get(keys.DURATION).mean().item()
        return self._hold

    def explore(self, plan: Plan | None) -> TimedEnv:
        """Gather `episodes`. Returns the plant in a harness whose offsets it can bear."""
        env = self._harnessed(plan)
        if plan and plan.offsets:
            width = self._bearable_width(env)
            return self._harnessed(replace(plan, offsets=tuple(width * x for x in plan.offsets)))
        while sum(map(TensorDictBase.numel, self.episodes)) <= RANDOM_SHARE * self._asked.decisions:
            self._keep(self._episode(env, env.actions, self._seed + 1 + len(self.episodes), 0.0))
        return env

    def _bearable_width(self, env: TimedEnv) -> float:
        """Each try has the first episode's seed, so that a simulator shows its loss exactly."""
        time = max(self._hold, 0.05 / (self._asked.discount_rate + 1 / (self.length * self._hold)))
        for width in WIDTHS:
            self._keep(tried := self._episode(env, _scaled(env.actions, width), self._seed, time))
            lost = self.earned - tried.get(("next", keys.REWARD)).sum().item()
            if lost > (affordable := AFFORDABLE * abs(self.earned)) / 3:
                return min(1.0, width * max(0.1, (affordable / lost) ** (1 / LOSS_POWER)))
        return 1.0

    def _keep(self, batch: TensorDictBase) -> None:
        action = batch.get(keys.ACTION).reshape(1, batch.numel(), -1)
        self.episodes.append(batch.set(keys.NEW_DRAW, (action != action.roll(1, 1)).any(-1, True)))
        self.length = max(self.length, batch.numel())

    def _episode(self, env: TimedEnv, actions: ActionSet, seed: int, time: float) -> TensorDictBase:
        longest = longest_episode(self._asked)
        policy = WarmUp(None, actions, longest, time)
        with closing(env.spawn(1, seed).without_fingerprint()) as one:
            return episode(one, policy, longest)


def _scaled(box: ActionSet, width: float) -> Box:
    assert isinstance(box, Box)
    return Box(tuple(width * x for x in box.low), tuple(width * x for x in box.high))

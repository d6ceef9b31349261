"""The returns of an agent, or of any other controller, over whole episodes."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, cast

import numpy as np

from hamflow import clocks
from hamflow.agents.agent import Agent
from hamflow.agents.controller import Controller as AgentController
from hamflow.data.trajectories import MOST_NUMBERS, Trajectories
from hamflow.envs import TimedEnv
from hamflow.envs.opening import as_timed
from hamflow.errors import SettingError, require_count, require_positive
from hamflow.evaluation import controllers
from hamflow.evaluation.controllers import Controller
from hamflow.evaluation.rollouts import Actor, roll_out
from hamflow.plumbing.threads import threads

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Evaluation:
    """The returns of some episodes. The same seed gives every policy the same episodes."""

    integrated_returns: tuple[float, ...]
    reward_sums: tuple[float, ...]
    discounted_returns: tuple[float, ...] = ()
    """Empty where no discount rate is known."""
    discount_rate: float | None = None
    times: tuple[float, ...] = ()
    """How long each episode lasted, in time units."""
    costs: tuple[float, ...] = ()
    """Each episode's integral of the cost rate. Empty where the environment reports no cost."""
    recorded: Trajectories | None = field(default=None, compare=False, repr=False)

    @property
    def integrated_return(self) -> float:
        """The mean of ∫ r dt plus lumps, in reward × time. It means the same on every clock."""
        return fmean(self.integrated_returns)

    @property
    def standard_error(self) -> float:
        """That of `integrated_return`. A single episode has NaN."""
        return standard_error(self.integrated_returns)

    @property
    def discounted_return(self) -> float:
        """The mean of ∫ e^(−βt) r dt plus discounted lumps, up to the end of the episode."""
        return fmean(self._discounted())

    @property
    def discounted_standard_error(self) -> float:
        return standard_error(self._discounted())

    @property
    def reward_sum(self) -> float:
        """The mean sum of the rewards that your environment returned, rates or amounts. For any
        other, of the reward rates at the ends of holds, whatever their durations."""
        return fmean(self.reward_sums)

    @property
    def cost_rate(self) -> float | None:
        """The cost of all episodes per unit of their time, or None if no cost is reported."""
        return math.fsum(self.costs) / math.fsum(self.times) if self.costs else None

    @cached_property
    def trajectories(self) -> "pd.DataFrame":
        """One row for each decision: its `episode`, its `time` and the `duration` of its hold, the
        entries of the observation and the action, the hold's `reward` as an amount, its mean
        `reward_rate` without lumps, and any `cost` as an amount.

        Beyond ten million numbers it has only the first episodes, and warns of that.
        """
        if (recorded := self.recorded) is None:
            raise SettingError("This result has no decisions. Take one from hamflow.evaluate.")
        if recorded.kept < recorded.episodes:
            warnings.warn(
                f"trajectories has only the first {recorded.kept:,} of {recorded.episodes:,}"
                f" episodes, since at most {MOST_NUMBERS:,} numbers are kept. For more, evaluate"
                " fewer episodes at a time, each time with another seed.",
                stacklevel=3,
            )
        return recorded.frame()

    def _discounted(self) -> tuple[float, ...]:
        if self.discount_rate is None:
            raise SettingError(
                "Neither this policy nor its environment has a discount rate. Pass discount_rate to"
                " hamflow.evaluate."
            )
        return self.discounted_returns


def standard_error(figures: Sequence[float] | np.ndarray) -> float:
    """That of the mean of independent `figures`, or NaN for a single one."""
    if len(figures) < 2:
        return math.nan
    return float(np.std(figures, ddof=1)) / math.sqrt(len(figures))


def checked_policy(policy: object) -> Agent | Controller:
    if isinstance(policy, AgentController):
        # Only the agent is told how long each hold lasted.
        return cast(Agent, policy.agent)
    if not isinstance(policy, Agent) and (not callable(policy) or isinstance(policy, type)):
        raise SettingError(
            f"The policy is {policy!r}. Pass an agent from hamflow.train or hamflow.load, a"
            " function of one observation, or a callable object that also has reset()."
        )
    return policy


def acting(policy: Agent | Controller, env: TimedEnv) -> tuple[Actor, TimedEnv, bool]:
    """The `actor`, the `env` and the `in_turn` with which `roll_out` runs `policy`."""
    if isinstance(policy, Agent):
        return controllers.of_model(policy.model, policy.device), policy.harnessed(env), False
    copied = controllers.has_state(policy) and controllers.can_be_copied(policy)
    actor = controllers.of_controller(policy, env, copied=copied)
    return actor, env, controllers.has_state(policy) and not copied


def evaluate(
    policy: Agent | Controller,
    env: TimedEnv | None,
    episodes: int = 20,
    seed: int = 0,
    clock: clocks.Clock | None = None,
    discount_rate: float | None = None,
) -> Evaluation:
    """`hamflow.evaluate` on an environment."""
    policy, env = checked_policy(policy), as_timed(env)
    require_count("episodes", episodes)
    require_count("seed", seed, least=0)
    recorded = Trajectories(env.layout, env.actions, episodes, seed)
    usual_rate = env.origin.defaults.get("discount_rate")
    if isinstance(policy, Agent):
        usual_rate = policy.settings.discount_rate
    actor, env, in_turn = acting(policy, env)
    if (rate := usual_rate if discount_rate is None else discount_rate) is not None:
        require_positive("discount_rate", rate, or_zero=True)
    # Threads that share such small steps wait for each other, and for long if a core is busy.
    with threads(policy.settings.threads if isinstance(policy, Agent) else 1):
        found = roll_out(
            actor,
            env,
            episodes,
            seed,
            rate or 0.0,
            clock=clock,
            in_turn=in_turn,
            trajectories=recorded,
        )
    return Evaluation(
        tuple(found.integrated.tolist()),
        tuple(found.reward_sum.tolist()),
        () if rate is None else tuple(found.discounted.tolist()),
        rate,
        tuple(found.time.tolist()),
        () if np.isnan(found.cost).all() else tuple(np.nan_to_num(found.cost).tolist()),
        recorded,
    )

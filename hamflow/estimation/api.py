"""`evaluate`, on an environment or a log, and `fit_sde`."""

import sys
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from hamflow import clocks
from hamflow.agents.agent import Agent
from hamflow.data import logged
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError, require_count, require_positive
from hamflow.estimation import doubts
from hamflow.estimation.estimate import Estimate, Estimator
from hamflow.estimation.fit import LOOKAHEADS, Fit
from hamflow.estimation.report import Report
from hamflow.estimation.simulator import FittedSimulator
from hamflow.evaluation import returns
from hamflow.evaluation.controllers import Controller
from hamflow.evaluation.returns import Evaluation
from hamflow.layouts import Layout
from hamflow.plumbing.threads import threads

if TYPE_CHECKING:
    from hamflow.tables import Log

MOST_EPISODE_HOLDS = 500


class FittedEnv(TimedEnv):
    """The result of `fit_sde`."""

    report: Report


@overload
def evaluate(
    policy: Agent | Controller | None = None, env: TimedEnv | None = None, *more: Any, **named: Any
) -> Evaluation: ...
@overload
def evaluate(policy: Agent | Controller, env: "Log", *more: Any, **named: Any) -> Estimate: ...
def evaluate(
    policy: Agent | Controller | None = None,
    env: "TimedEnv | Log | None" = None,
    episodes: int = 20,
    seed: int = 0,
    clock: clocks.Clock | None = None,
    discount_rate: float | None = None,
    *,
    agent: Agent | None = None,
) -> Evaluation | Estimate:
    """Run `episodes` on a copy of `env`, on a random stream that training never uses. From a log,
    estimate the discounted return with a 95% interval.

    Args:
        policy: An agent; or a function from one observation to one action, both as your environment
            has them; or a callable object that also has `reset()`, such as a PID. Each episode gets
            a deep copy of that object, which is reset first.
        env: The result of `hamflow.make`, `from_sde`, `from_gymnasium`, `from_torchrl`, `fit_sde`
            or `read_log`. An agent that was trained on that log is judged on the part held out.
        episodes: How many. An estimate chooses that for itself.
        seed: With the same seed and count, every policy meets the same starts and noise, so their
            returns can be subtracted episode by episode.
        clock: Replaces the environment's own.
        discount_rate: Per unit of time. By default the agent's, or else a built-in task's.
        agent: Another name for `policy`.
    """
    if agent is not None and policy is not None:
        raise SettingError("agent is another name for policy. Pass only one of them.")
    policy = returns.checked_policy(agent if policy is None else policy)
    if not logged.is_log(env):
        return returns.evaluate(policy, env, episodes, seed, clock, discount_rate)
    if clock is not None:
        raise SettingError("A log shows only its own clock. Leave clock out.")
    return _estimate(policy, env, seed, discount_rate)


def _estimate(policy: Agent | Controller, log: "Log", seed: int, rate: float | None) -> Estimate:
    require_count("seed", seed, least=0)
    share = 1.0
    if isinstance(policy, Agent):
        policy.require_like(Layout.vector(len(log.observation_columns)), logged.actions_of(log))
        policy.require_order(log.options)
        rate = policy.settings.discount_rate if rate is None else rate
        if policy.environment.get("checksum") == log.checksum:
            share = policy.settings.held_out
    if rate is None:
        raise SettingError(
            "A log has no discount rate. Pass discount_rate: 1 over the time ahead that matters."
        )
    require_positive("With a log, discount_rate", rate)
    if not share:
        return Estimate.unknown(rate, (doubts.ALL_USED,))
    with threads(1):
        return Estimator(Fit.of(log, share, seed), rate)(policy)[0]


def fit_sde(
    log: "Log",
    *,
    discount_rate: float | None = None,
    episode_duration: float | None = None,
    lanes: int = 64,
    seed: int = 0,
    quiet: bool = False,
) -> FittedEnv:
    """An environment whose drift, diffusion, reward and ends are fitted to a log.

    It has the log's first states and durations. Each lane follows one member of an ensemble, and
    its cost is the time spent in states or actions that the log lacks.

    Args:
        log: The result of `hamflow.read_log`.
        discount_rate: For the check against held-out returns. By default 4 over an episode.
        episode_duration: By default the log's longest, up to 500 mean holds.
        lanes: How many episodes run side by side.
        seed: Of the fit and of the noise.
        quiet: Whether to leave out `env.report`. One that is not ok is always shown.
    """
    if not logged.is_log(log):
        raise SettingError(f"fit_sde got {log!r}. Pass the result of hamflow.read_log.")
    require_count("seed", seed, least=0)
    if episode_duration is None:
        episodes = np.add.reduceat(log.duration, logged.first_rows(log))
        longest = min(episodes.max(), MOST_EPISODE_HOLDS * episodes.sum() / log.transitions)
        episode_duration = float(longest)
    require_positive("episode_duration", episode_duration)
    rate = LOOKAHEADS / episode_duration if discount_rate is None else discount_rate
    require_positive("discount_rate", rate)
    if (fit := Fit.of(log, 1.0, seed)).scarcity:
        raise SettingError(fit.scarcity)
    with threads(1):
        env = FittedEnv(fit.simulator(FittedSimulator, episode_duration), fit.clock, lanes, seed)
        env.report = Report.of(fit, log.options, rate)
    if not (quiet and env.report.ok):
        print(env.report, file=sys.stderr)
    return env

"""What random actions show of a system's rewards, clock and observations."""

import dataclasses
import math

import torch
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.algorithms import Settings, System
from hamflow.data import Scales
from hamflow.data.hidden_state import hidden_state, in_order
from hamflow.data.long_holds import without_long_holds
from hamflow.data.scales import require_finite_value, require_rate
from hamflow.envs import TimedEnv
from hamflow.envs.harness import Harnessed, Plan
from hamflow.envs.runaway import Runaway
from hamflow.envs.simulator import Simulator
from hamflow.training.sources.random_actions import typical_transitions

UNEVEN_PARTS = 2
"""Events end the holds if an entry moves this many times as much after the midpoint as before."""
UNSEEN_SHARE = 0.25
"""How much of a level reward is taken to hang on an end that random actions seldom reach."""
MOST_COUNTS = 16
"""More whole numbers than this are an image or the like, and none is treated as a count."""


def extrapolates(transitions: TensorDictBase, simulator: Simulator) -> bool:
    """Whether holds have midpoints, and their ends are like any other moment.

    An event that ends a hold always falls in its second part. Richardson's estimate would give it
    a weight of −1.
    """
    if simulator.has_impacts:
        return False
    after = transitions.get("next")
    duration, part = after.get(keys.DURATION), after.get(keys.MIDPOINT_DURATION)
    rows = ((part > 0) & ~after.get(keys.DONE))[:, 0]
    if not rows.any() or not simulator.keeps_time or duration[rows].std() < 1e-3 * duration.mean():
        return bool(rows.any())
    middle = after.get(keys.MIDPOINT)
    first = (middle - transitions.get(keys.OBSERVATION)).square() / part
    second = (after.get(keys.OBSERVATION) - middle).square() / (duration - part)
    return bool((second[rows].mean(0) <= UNEVEN_PARTS * first[rows].mean(0)).all())


def has_events(transitions: TensorDictBase, simulator: Simulator) -> bool:
    """Whether it sets its own durations, and they vary as the waits between random events do."""
    durations = transitions.get(("next", keys.DURATION))
    return simulator.keeps_time and bool(durations.std() > durations.mean() / 2)


def counts(transitions: TensorDictBase) -> tuple[int, ...]:
    """The entries of the observation that are whole numbers, from a range of 2 to 1,000."""
    seen = transitions.get(keys.OBSERVATION)
    span = seen.amax(0) - seen.amin(0)
    found = ((seen == seen.round()).all(0) & (span >= 2) & (span <= 1_000)).nonzero()[:, 0]
    return tuple(found.tolist()) if len(found) <= MOST_COUNTS else ()


def is_fleeting(transitions: TensorDictBase) -> bool:
    """Whether most of the entries that vary lose most of their correlation within one hold."""
    seen = transitions.get(keys.OBSERVATION)
    change, variance = transitions.get(("next", keys.OBSERVATION)) - seen, seen.var(0)
    lost = (change.square().mean(0) / (2 * variance))[variance > 0]
    return bool(2 * (lost > 0.7).sum() > len(lost))


def hides_state(transitions: TensorDictBase, simulator: Simulator) -> bool:
    """Whether the past clearly tells more of what comes next than the present does."""
    steps = in_order(transitions, transitions.get(keys.LANE))
    return hidden_state(steps, simulator.actions) is not None


def regular_duration(transitions: TensorDictBase) -> float | None:
    """How long every hold lasts, if they are alike. An episode's last may have been cut."""
    after = transitions.get("next")
    durations = after.get(keys.DURATION)[~after.get(keys.DONE, torch.tensor(False))]
    is_regular = len(durations) and durations.max() <= 1.001 * durations.min()
    return durations.median().item() if is_regular else None


def plan_of(simulator: Simulator, transitions: TensorDictBase) -> Plan | None:
    if not isinstance(simulator, Harnessed):
        return None
    plan = simulator.harness.plan
    return dataclasses.replace(plan, regular_duration=regular_duration(transitions))


def measured(env: TimedEnv, asked: Settings) -> tuple[System, TensorDictBase]:
    """What random actions show of `env`, and its typical transitions."""
    require_finite_value(asked.discount_rate, env.simulator.horizon)
    typical, runaway = typical_transitions(env, asked.discount_rate, asked.seed, asked.decisions)
    return shown_by(typical, env, asked, runaway)


def shown_by(
    typical: TensorDictBase, env: TimedEnv, asked: Settings, runaway: Runaway | None = None
) -> tuple[System, TensorDictBase]:
    """What some flat transitions show of `env`, and those of them that are fit to learn from."""
    simulator = env.simulator
    typical = without_long_holds(typical, asked.discount_rate)
    scales = Scales.measure(typical, asked.discount_rate, simulator.horizon, simulator.common_end)
    require_rate(asked.discount_rate, scales.mean_duration)
    # The entropy bonus is a reward too, and may be the larger one.
    bonus = asked.fixed_temperature * max(1.0, abs(env.actions.uniform_entropy))
    # With a level reward, a user's problem is about an end that random actions seldom reach.
    rates = typical.get(("next", keys.REWARD_RATE))
    level_share = torch.isclose(rates, rates.median(), atol=0).float().mean().item()
    is_level = simulator.keeps_time and level_share > 0.99
    unseen = is_level * UNSEEN_SHARE * abs(scales.reward_mean)
    spread = simulator.reward_spread or max(scales.reward_spread, bonus, unseen)
    scales = dataclasses.replace(scales, reward_spread=spread)
    episode = env.decision_cap or math.ceil(simulator.episode_duration / scales.mean_duration)
    system = System(
        env.layout,
        env.actions,
        scales,
        episode,
        runaway,
        simulator.most_lanes,
        extrapolates=extrapolates(typical, simulator),
        has_events=has_events(typical, simulator),
        counts=counts(typical),
        has_equations=simulator.has_equations,
        is_fleeting=is_fleeting(typical),
        hides_state=hides_state(typical, simulator),
        is_single=simulator.is_single,
        plan=plan_of(simulator, typical),
    )
    return system, typical

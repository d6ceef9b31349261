"""The price at which a policy keeps to its `cost_limit`: the multiplier of a Lagrangian."""

import math

import numpy as np
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.agents.agent import Agent
from hamflow.envs import TimedEnv
from hamflow.envs.harness import Harness
from hamflow.envs.harness.simulator import PRICE_SPREAD
from hamflow.evaluation import controllers
from hamflow.evaluation.returns import standard_error
from hamflow.evaluation.rollouts import Episodes, roll_out
from hamflow.plumbing import seeds

FURTHEST_LEVEL = 7.0
"""The price stays within this of its first guess, in its logarithm."""
SLIPS, LEAST_BANNING_LEVEL = 0.01, -2.4
"""Under a limit of 0, training allows this share of the cost of random actions, at a price no lower
than that. A higher price would not end a learner's slips, but would drown the reward."""
PROBES, SEARCH_SHARE = 5, 0.25
"""The last search tries so many prices, with this share of the run's decisions."""
LEAST_EPISODES, MOST_EPISODES = 8, 1_024
TOLERANCE = 0.05


def first_price(typical: TensorDictBase, reward_spread: float, limit: float) -> float:
    """The price at which the cost would matter as much as the reward."""
    after = typical.get("next")
    rates = after.get(keys.COST).double() / after.get(keys.DURATION)
    return reward_spread / ((rates - limit).square().mean().sqrt().item() or 1.0)


def cost_rate(episodes: Episodes) -> tuple[float, float]:
    """The mean cost per unit of time, and its standard error."""
    cost, time = np.nan_to_num(episodes.cost), episodes.time
    rate = cost.sum() / time.sum()
    return float(rate), standard_error((cost - rate * time) / time.mean())


def breaks_limit(episodes: Episodes, limit: float) -> bool:
    """Whether the cost lies clearly over `limit`. A limit of 0 allows none."""
    rate, error = cost_rate(episodes)
    return rate > (limit and (1 + TOLERANCE) * limit + 2 * np.nan_to_num(error))


def charged(episodes: Episodes, agent: Agent) -> np.ndarray:
    """The returns, less the agent's price for their excess cost if they break its limit."""
    if (limit := agent.settings.cost_limit) is None or agent.harness is None:
        return episodes.integrated
    if not breaks_limit(episodes, limit):
        return episodes.integrated
    excess = np.nan_to_num(episodes.cost) - limit * episodes.time
    return episodes.integrated - agent.harness.price * excess.clip(min=0)


def steer(harness: Harness, rate: float, limit: float, reward_spread: float) -> None:
    """Move the price against the error in the cost, no further than the policy has been trained."""
    aim = limit or SLIPS * reward_spread / harness.price_unit.item()
    error = math.log(rate / aim) if min(rate, aim) > 0 else math.copysign(1, rate - aim)
    level = harness.price_level.add_(max(-PRICE_SPREAD, min(PRICE_SPREAD, error)))
    level.clamp_(-FURTHEST_LEVEL if limit else LEAST_BANNING_LEVEL, FURTHEST_LEVEL)


def settle(agent: Agent, env: TimedEnv, harness: Harness, limit: float) -> None:
    """Search for the lowest price nearby at which the trained policy keeps to `limit`."""
    settings, level = agent.settings, harness.price_level
    affordable = int(SEARCH_SHARE * settings.decisions / PROBES / agent.system.episode_decisions)
    count = max(LEAST_EPISODES, MOST_EPISODES if env.simulator.has_equations else affordable)
    actor, seed = controllers.of_model(agent.model, agent.device), settings.seed
    low, high = level.item() - 1.5 * PRICE_SPREAD, level.item() + 1.5 * PRICE_SPREAD
    excess: dict[float, float] = {}
    for _ in range(PROBES):
        level.fill_(middle := (low + high) / 2)
        found = roll_out(actor, env, min(count, MOST_EPISODES), seeds.stream(seed, "price"), 0.0)
        rate, error = cost_rate(found)
        # It aims lower only by as much as its error could take the cost beyond the tolerance.
        excess[middle] = rate + max(0.0, 2 * error - TOLERANCE * limit) - limit
        low, high = (middle, high) if excess[middle] > 0 else (low, middle)
    if low in excess and high in excess:
        high = float(np.interp(0, [excess[high], excess[low]], [high, low]))
    level.fill_(high)

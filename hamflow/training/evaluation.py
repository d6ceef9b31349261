"""Running an agent's deterministic policy for whole episodes."""

from contextlib import closing
from dataclasses import dataclass
from statistics import fmean

import torch

from hamflow import clocks, keys, seeds
from hamflow.envs import TimedEnv
from hamflow.envs.opening import require_env
from hamflow.errors import SettingError, require_count
from hamflow.modules.policy import Policy, Repeated
from hamflow.training.agent import ROWS_AT_ONCE, Agent
from hamflow.training.threads import threads


@dataclass(frozen=True)
class Evaluation:
    """The undiscounted returns of some episodes."""

    integrated_returns: tuple[float, ...]
    reward_sums: tuple[float, ...]

    @property
    def integrated_return(self) -> float:
        """The mean of ∫ r dt plus lumps, in reward × time. It means the same on every clock."""
        return fmean(self.integrated_returns)

    @property
    def reward_sum(self) -> float:
        """The mean sum of the reward rates at the ends of holds, whatever their durations."""
        return fmean(self.reward_sums)


@torch.no_grad()
def evaluate(
    agent: Agent,
    env: TimedEnv,
    episodes: int = 20,
    seed: int = 0,
    clock: clocks.Clock | None = None,
) -> Evaluation:
    """Run `episodes` on a copy of `env`, on a random stream that training never uses.

    `clock` replaces the environment's own.
    """
    if not isinstance(agent, Agent):
        raise SettingError(f"The agent is {agent!r}. Pass one from hamflow.train or hamflow.load.")
    require_env(env)
    require_count("episodes", episodes)
    require_count("seed", seed, least=0)
    agent.require_fit(env)
    most, totals = env.simulator.most_lanes or episodes, []
    # Threads that share such small steps wait for each other, and for long if a core is busy.
    with threads(agent.settings.threads):
        for first in range(0, episodes, most):
            stream = seeds.stream(seed, f"evaluation {first}" if first else "evaluation")
            with closing(env.spawn(min(most, episodes - first), stream, clock)) as lanes:
                totals.append(_one_episode_each(agent, lanes))
    return Evaluation(*(tuple(column.tolist()) for column in torch.cat(totals).T))


def _one_episode_each(agent: Agent, env: TimedEnv) -> torch.Tensor:
    state, act = env.reset(), Repeated(Policy(agent.model, for_user=False))
    running = torch.ones(env.lanes, 1, dtype=torch.bool)
    totals = torch.zeros(env.lanes, 2, dtype=torch.float64)
    while running.any():
        parts = state.get(keys.OBSERVATION).to(agent.device).split(ROWS_AT_ONCE)
        state.set(keys.ACTION, torch.cat([act(part) for part in parts]).cpu())
        step, state = env.step_and_maybe_reset(state)
        after = step.get("next")
        totals += running * torch.cat([after.get(keys.REWARD), after.get(keys.REWARD_RATE)], -1)
        running &= ~after.get(keys.DONE)
    return totals

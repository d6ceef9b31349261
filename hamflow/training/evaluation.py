"""Running an agent's deterministic policy for whole episodes."""

from dataclasses import dataclass
from statistics import fmean

import torch

from hamflow import clocks, keys, seeds
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError, require_count
from hamflow.training.agent import Agent
from hamflow.training.preparation import require_env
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
    trained = (agent.system.observation_size, agent.system.actions)
    if trained != (given := (env.simulator.observation_size, env.actions)):
        raise SettingError(
            f"The agent has (observation size, actions) {trained}, but the environment has {given}."
            " Evaluate it on the system that it was trained on."
        )
    env = env.spawn(episodes, seeds.stream(seed, "evaluation"), clock)
    state = env.reset()
    running = torch.ones(episodes, 1, dtype=torch.bool)
    totals = torch.zeros(episodes, 2, dtype=torch.float64)
    # Threads that share such small steps wait for each other, and for long if a core is busy.
    with threads(agent.settings.threads):
        while running.any():
            state.set(keys.ACTION, agent.act(state.get(keys.OBSERVATION)))
            step, state = env.step_and_maybe_reset(state)
            after = step.get("next")
            totals += running * torch.cat([after.get(keys.REWARD), after.get(keys.REWARD_RATE)], -1)
            running &= ~after.get(keys.DONE)
    return Evaluation(*(tuple(column.tolist()) for column in totals.T))

"""How far an agent is from the exact solution of a built-in task."""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Generator, Tensor

from hamflow import reference
from hamflow.agents.agent import Agent
from hamflow.envs.sde import SDESimulator
from hamflow.problems import Task
from hamflow.reference.quotes import QuoteSolution

STATES = 16_384
EPISODES = 4_096


class Judge:
    """Compares agents with the reference solution of `task` at one temperature."""

    def __init__(self, task: Task, temperature: float) -> None:
        self.task, self.temperature = task, temperature
        self.solution = reference.solve(task, temperature)
        self.states = task.value_states(STATES, Generator().manual_seed(0))
        self.observations = self.observe(self.states)
        self.values = self.solution.value(self.states)
        low, high = self.values.quantile(torch.tensor([task.value_tail, 1 - task.value_tail]))
        self.value_range = (high - low).item()

    def measure(self, agent: Agent) -> dict[str, float]:
        """Every figure that applies to `agent`."""
        figures = {"value_error": self.value_error(agent), "return_gap": self.return_gap(agent)}
        figures["start_error"] = self.start_error(agent)
        if self.temperature > 0:
            figures["total_variation"] = self.total_variation(agent)
        return figures

    def value_error(self, agent: Agent) -> float:
        """The root mean square of V − V_ref, as a share of the range of V_ref."""
        error = agent.value(self.observations) - self.values
        return error.square().mean().sqrt().item() / self.value_range

    def start_error(self, agent: Agent) -> float:
        """The root mean square of V − V_ref where episodes begin, as a share of that of V_ref."""
        starts = self.task.return_states(EPISODES, Generator().manual_seed(0))
        starts = self._timed(starts, torch.zeros(EPISODES))
        exact = self.solution.value(starts)
        return ((agent.value(self.observe(starts)) - exact).norm() / exact.norm()).item()

    def rate_error(self, agent: Agent) -> float:
        """The root mean square of q − q_ref at uniform actions, as a share of q_ref's deviation."""
        actions = self.task.problem.actions.random(STATES, Generator().manual_seed(1))
        exact = self.solution.advantage_rate(self.states, actions)
        error = agent.advantage_rate(self.observations, actions) - exact
        return (error.square().mean().sqrt() / exact.std()).item()

    def return_gap(self, agent: Agent) -> float:
        """|J_ref − J|/(J_ref − J_zero), all three under the same noise."""
        best, idle = self.yardsticks
        earned = self.discounted_return(lambda x: agent.act(self.observe(x)))
        return abs(best - earned) / (best - idle)

    def total_variation(self, agent: Agent) -> float:
        """The mean total variation between the agent's and the exact Boltzmann policy."""
        # ½∫|π − π_ref| = E_π max(0, 1 − π_ref/π), which needs no grid in any dimension.
        states, observations = self.states.repeat(2, 1), self.observations.repeat(2, 1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            actions = agent.sample(observations)
        log_ratio = self.solution.log_prob(states, actions) - agent.log_prob(observations, actions)
        return (1 - log_ratio.exp()).clamp(min=0).mean().item()

    @cached_property
    def yardsticks(self) -> tuple[float, float]:
        """The returns of the exact policy and of the task's baseline."""
        best = self.discounted_return(self.solution.act)
        if isinstance(self.solution, QuoteSolution):
            return best, self.solution.best_constant_return()
        idle = torch.zeros(EPISODES, self.task.problem.actions.size)
        return best, self.discounted_return(self.task.baseline or (lambda _: idle))

    @torch.inference_mode()
    def discounted_return(self, policy: Callable[[Tensor], Tensor]) -> float:
        """What a `policy` of states earns. Every one meets the same noise."""
        if isinstance(self.solution, QuoteSolution):
            return self.solution.policy_return(policy)
        starts, (span, length) = self.task.return_states, self.task.judged_clock
        problem = dataclasses.replace(self.task.problem, initial_state=starts, reward_noise=None)
        horizon, beta = self.task.horizon, self.task.discount_rate
        length = horizon or length
        system = SDESimulator(problem, span, length, terminates=horizon is not None)
        system.allocate(EPISODES, Generator().manual_seed(2))
        system.restart(torch.ones(EPISODES, dtype=torch.bool))
        duration, total = torch.full((EPISODES,), span, dtype=torch.float64), 0.0
        for step in range(math.ceil(length / span - 1e-6)):
            hold = system.hold(policy(self._timed(system.state, system.elapsed)), duration)
            middle = step * span + hold.duration[0].item() / 2
            total += (hold.reward - hold.lump).mean().item() * math.exp(-beta * middle)
        return total + hold.lump.mean().item() * math.exp(-beta * length)

    def _timed(self, state: Tensor, elapsed: Tensor) -> Tensor:
        """With a horizon, the elapsed time is part of the reference's state."""
        return torch.cat([state, elapsed[:, None].to(state)], -1) if self.task.horizon else state

    def observe(self, state: Tensor) -> Tensor:
        """What an agent sees of the reference's states."""
        if self.task.horizon is None:
            return self.task.problem.observe(state)
        return self._timed(self.task.problem.observe(state[:, :-1]), state[:, -1])

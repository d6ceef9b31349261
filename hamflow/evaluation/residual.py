"""How nearly a learned V solves the HJB equation. It needs the coefficients, and no reference."""

import math
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor, nn

from hamflow import keys
from hamflow.agents.agent import Agent
from hamflow.envs import TimedEnv
from hamflow.envs.known import coefficients, equations_of
from hamflow.envs.opening import require_env
from hamflow.envs.sde import SDESimulator
from hamflow.errors import SettingError, require_count
from hamflow.formulas import hamiltonians
from hamflow.modules.grid import ActionGrid, fits_grid
from hamflow.modules.layers import ActionScale
from hamflow.objectives.generator import exact_rate
from hamflow.plumbing import seeds
from hamflow.plumbing.threads import threads

JUMP_DRAWS, POLICY_DRAWS, ASCENT_STEPS, ASCENT_PROBES = 128, 16, 30, 4
PASSES_AT_ONCE = 32_768


@dataclass(frozen=True, eq=False)
class Residual:
    """H(V), which is 0 at the optimum, in reward per unit of time."""

    observations: np.ndarray
    residuals: np.ndarray
    """One for each observation. Above 0, some action earns more than V promises."""
    terminal_rms: float | None
    """With a horizon, the root mean square of V less the terminal reward there."""

    @property
    def rms(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))


def hjb_residual(agent: Agent, env: TimedEnv, states: int = 512, seed: int = 0) -> Residual:
    """The Hamiltonian of the agent's V under the exact generator, where its policy goes.

    Up to two actions are searched on a grid. More are found by ascent from the agent's own or, for
    a soft agent, drawn from its policy, and the result is then a lower bound.
    """
    require_env(env)
    require_count("states", states, most=1_000_000)
    agent.require_fit(env)
    if agent.harness:
        raise SettingError(
            "With memory, a limit or start_from, V is not that of the equations alone, so it has no"
            " residual in them. Judge the agent with hamflow.evaluate."
        )
    system = equations_of(env)
    if any(isinstance(part, nn.ReLU) for part in agent.model.modules()):
        raise SettingError(
            "The residual needs second derivatives of V, which ReLU layers lack. Train picard or"
            " ct_ddpg with their default network."
        )
    stream = seeds.stream(seed, "residual")
    with threads(agent.settings.threads), seeds.seeded(seed, "residual"), torch.no_grad():
        with closing(env.spawn(states, stream)) as lanes:
            state, elapsed, terminal = _visited(agent, lanes)
        draws = JUMP_DRAWS if _has_random_jumps(system, state) else 1
        rows = max(1, PASSES_AT_ONCE // (draws * state.shape[1]))
        parts = zip(state.split(rows), elapsed.split(rows), strict=True)
        residuals = torch.cat([_hamiltonian(agent, system, *part, draws) for part in parts])
    return Residual(system.observe(state, elapsed).float().numpy(), residuals.numpy(), terminal)


def _visited(agent: Agent, env: TimedEnv) -> tuple[Tensor, Tensor, float | None]:
    """One state from each lane's episode, at evenly spread times, and the error at the horizon."""
    system, observation = equations_of(env), env.reset().get(keys.OBSERVATION)
    moments = system.episode_duration * torch.arange(env.lanes) / env.lanes
    state, elapsed, miss = system.state, system.elapsed, torch.full((env.lanes,), math.nan)
    while miss.isnan().any():
        is_early = system.elapsed <= moments
        state = torch.where(is_early[:, None], system.state, state)
        elapsed = torch.where(is_early, system.elapsed, elapsed)
        after = env.advance(agent.model.act(observation))
        observation = after[keys.OBSERVATION]
        error = agent.model.value(observation) - after[keys.LUMP][:, 0]
        miss = torch.where(after[keys.DONE][:, 0] & miss.isnan(), error.nan_to_num(math.inf), miss)
    return state, elapsed, miss.square().mean().sqrt().item() if system.terminates else None


def _has_random_jumps(system: SDESimulator, state: Tensor) -> bool:
    generator = Generator().manual_seed(0)
    action = system.allowed(system.actions.random(len(state), generator))
    sizes = ([jump.size(state, action, generator) for _ in "12"] for jump in system.problem.jumps)
    return not all(torch.equal(*pair) for pair in sizes)


def _hamiltonian(
    agent: Agent, system: SDESimulator, state: Tensor, elapsed: Tensor, draws: int
) -> Tensor:
    model, alpha, seen = (
        agent.model,
        agent.model.temperature,
        system.observe(state, elapsed).float(),
    )

    def rate(action: Tensor, probes: int | None = None) -> Tensor:
        here, *rest = (x.repeat_interleave(draws, 0) for x in (seen, state, elapsed, action))
        # Every action meets the same draws, so that a search cannot pick the lucky ones.
        known = coefficients(
            system, rest[0], rest[1], system.allowed(rest[2]), probes, Generator().manual_seed(0)
        )
        exact = exact_rate(model.value, here, known, agent.settings.discount_rate)
        return exact.reshape(-1, draws).mean(1)

    if fits_grid(system.actions):
        grid = ActionGrid(system.actions)
        rates = torch.stack([rate(node.expand(len(seen), *node.shape)) for node in grid.nodes], -1)
        if alpha:
            return hamiltonians.soft(rates, alpha, grid.log_weight)
        start = grid.peak(rates)[1]
        return torch.stack([hamiltonians.hard(rates), rate(start), rate(model.act(seen))]).amax(0)
    if alpha:
        actions = [model.sample(seen) for _ in range(POLICY_DRAWS)]
        gains = [hamiltonians.sampled(rate(a), model.log_prob(seen, a), alpha) for a in actions]
        return torch.stack(gains).mean(0)

    scale, start = ActionScale(system.actions), model.act(seen)  # type: ignore[arg-type]
    unit = scale.to_unit(start).requires_grad_()
    # Rprop keeps a step size for each entry, so every state is climbed on its own, in any unit.
    ascent = torch.optim.Rprop([unit], lr=0.02, maximize=True)
    for _ in range(ASCENT_STEPS):
        try:
            with torch.enable_grad():
                height = rate(scale.from_unit(unit), ASCENT_PROBES).sum()
                (unit.grad,) = torch.autograd.grad(height, unit)
        except RuntimeError as error:
            raise SettingError(
                f"Over two actions are searched by gradient, which failed ({error}). Write the"
                " coefficients in torch's operations."
            ) from error
        ascent.step()
        unit.clamp_(-1, 1)
    return torch.maximum(rate(start), rate(scale.from_unit(unit)))

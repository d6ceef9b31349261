"""The soft value and policy of the double well tend to the hard ones as the temperature falls."""

import math

import plotting
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from hamflow import problems, reference
from hamflow.formulas import flow, hamiltonians, integrators, rates

TEMPERATURES = (1.0, 0.3, 0.1, 0.03, 0.01)
DURATION = 0.01
FLOW_TIME = 12.0
SHOWN_STATE = 0.05

torch.set_default_dtype(torch.float64)
task = problems.double_well()
problem, beta = task.problem, task.discount_rate
# No node lies at 0 or ±1, where two actions tie and the hard policy is not unique.
states = torch.linspace(-2.45, 2.45, 50)
# The midpoint rule over the actions' box.
edges = torch.linspace(problem.actions.low[0], problem.actions.high[0], 151)
actions, width = (edges[1:] + edges[:-1]) / 2, (edges[1] - edges[0]).item()


def mean_hold() -> tuple[Tensor, Tensor]:
    """For each state and action, the mean discounted reward, and the table's weights in E V(X)."""
    state, action = torch.cartesian_prod(states, actions).split(1, -1)
    duration = torch.full_like(state, DURATION)
    spline = CubicSpline(states.numpy(), torch.eye(len(states)).numpy())
    reward, weights = 0.0, 0.0
    # Three-point Gauss–Hermite quadrature over the Brownian increment.
    for node, share in ((-math.sqrt(3), 1 / 6), (0.0, 2 / 3), (math.sqrt(3), 1 / 6)):
        diffusion, increment = problem.diffusion(state, action), node * duration.sqrt()
        end = integrators.heun_step(problem.drift, diffusion, state, action, duration, increment)
        rate = (problem.reward_rate(state, action) + problem.reward_rate(end, action)) / 2
        reward += share * rates.discounted_reward(rate * DURATION, duration[:, 0], beta)
        weights += share * torch.from_numpy(spline(end[:, 0].numpy()))
    return reward.view(len(states), -1), weights.view(len(states), len(actions), -1)


def run_flow(reward: Tensor, weights: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """V and q after the flow has run from V = 0, with τ = u."""
    value, duration = torch.zeros_like(states), torch.tensor(DURATION)
    for _ in range(round(FLOW_TIME / DURATION)):
        rate = rates.plain(reward, value[:, None], weights @ value, duration, beta)
        if temperature > 0:
            hamiltonian = hamiltonians.soft(rate, temperature, math.log(width))
        else:
            hamiltonian = hamiltonians.hard(rate)
        value = flow.euler_step(value, hamiltonian, DURATION)
    return value, rate


def main() -> None:
    hold = mean_hold()
    inside = states.abs() < 2
    compared, shown = states[inside, None], (states[inside] - SHOWN_STATE).abs().argmin()
    hard = reference.solve(task)
    hard_value, hard_action = hard.value(compared), hard.act(compared)
    value_range = hard_value.max() - hard_value.min()

    def distances(value: Tensor, log_density: Tensor) -> tuple[float, float]:
        away = (log_density.exp() * width * (actions - hard_action).abs()).sum(-1)
        return (value - hard_value).abs().mean().item(), away.mean().item()

    figure, (left, middle, right) = plotting.panels(3)
    measured, expected = [], []
    for index, temperature in enumerate((*TEMPERATURES, 0.0)):
        value, rate = (table[inside] for table in run_flow(*hold, temperature))
        exact = reference.solve(task, temperature) if temperature > 0 else hard
        error = (value - exact.value(compared)).abs().max() / value_range
        print(f"α = {temperature:g}: V is within {error:.2%} of its range from the reference")
        if temperature == 0:
            break
        log_density = hamiltonians.boltzmann(rate, temperature, math.log(width))
        pairs = torch.cartesian_prod(compared[:, 0], actions).split(1, -1)
        measured.append(distances(value, log_density))
        expected.append(distances(exact.value(compared), exact.log_prob(*pairs).view_as(rate)))
        for name, *both in zip(("value", "action"), measured[-1], expected[-1], strict=True):
            print("  distance to the hard {}: {:.4f} (reference {:.4f})".format(name, *both))
        colour = plotting.shade(index, len(TEMPERATURES))
        left.plot(compared, value, c=colour)
        middle.plot(actions, log_density[shown].exp(), c=colour, label=f"α = {temperature:g}")

    left.plot(compared, hard_value, **plotting.EXPECTED)
    left.set(xlabel="state x", ylabel="V", title="Value")
    middle.axvline(hard_action[shown].item(), **plotting.EXPECTED, label="hard, reference")
    middle.set(xlabel="action a", ylabel="density", title=f"Policy at x = {SHOWN_STATE}")
    right.loglog(TEMPERATURES, measured, "o", label=["mean |V − hard V|", "mean |a − hard a|"])
    right.loglog(TEMPERATURES, expected, **plotting.EXPECTED, label=["reference", "_"])
    right.set(xlabel="temperature α", ylabel="distance", title="Distance to the hard solution")
    right.set_ylim(0.01, 1)
    plotting.save(figure, "soft_to_hard")


if __name__ == "__main__":
    main()

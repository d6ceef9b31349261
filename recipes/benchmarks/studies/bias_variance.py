"""Bias and variance of the plain and Richardson estimates of q, against the hold's duration."""

import dataclasses
import math

import numpy as np
import plotting
import torch
from scipy.integrate import quad
from torch import Tensor

from hamflow import problems, reference
from hamflow.envs.sde import SDESimulator
from hamflow.objectives.holds import Holds

STATE, ACTION = 1.0, 0.7
DURATIONS = 0.2 / 2.0 ** np.arange(7)
LANES = 200_000

torch.set_default_dtype(torch.float64)
task = problems.lq()
solution = reference.solve(task)
state, action = torch.tensor([[STATE]]), torch.tensor([[ACTION]])
growth, noise = task.structure.dynamics.item(), task.structure.noise.item()


def estimates(values: Tensor, reward: Tensor, part_reward: Tensor, duration: float) -> Tensor:
    """The plain estimates and Richardson's, from V at the start, the end and the midpoint."""
    whole, zero = torch.full_like(reward, duration), torch.zeros_like(reward)
    holds = Holds(
        values, whole, reward, zero, whole / 2, part_reward, zero.bool(), task.discount_rate
    )
    plain = holds.plain(values)
    return torch.stack([plain, plain + holds.correction(values, torch.zeros_like(values))])


def exact_means(duration: float) -> Tensor:
    """The estimates are linear in V and in the reward, so their means need only those means."""

    def points(time: float) -> Tensor:
        # X is Gaussian, and V and r are quadratic: the mean ± one deviation averages them exactly.
        rest = -task.structure.control.item() * ACTION / growth
        mean = rest + (STATE - rest) * math.exp(growth * time)
        deviation = noise * math.sqrt(math.expm1(2 * growth * time) / (2 * growth))
        return torch.tensor([[mean - deviation], [mean + deviation]])

    def reward(time: float) -> Tensor:
        total, _ = quad(lambda s: task.problem.reward_rate(points(s), action).mean(), 0, time)
        return torch.tensor([total])

    values = torch.stack([solution.value(points(t)).mean() for t in (0, duration, duration / 2)])
    return estimates(values[:, None], reward(duration), reward(duration / 2), duration)[:, 0]


def simulated(duration: float, generator: torch.Generator) -> Tensor:
    """The estimates from one hold in each lane."""
    problem = dataclasses.replace(task.problem, initial_state=lambda n, _: state.repeat(n, 1))
    simulator = SDESimulator(problem, duration, episode_duration=1.0, max_step=0.01)
    simulator.allocate(LANES, generator)
    start = simulator.restart(torch.ones(LANES, dtype=torch.bool))
    hold = simulator.hold(action.repeat(LANES, 1), torch.full((LANES,), duration))
    values = torch.stack([solution.value(x) for x in (start, hold.observation, hold.midpoint)])
    return estimates(values, hold.reward, hold.midpoint_reward, duration)


def main() -> None:
    generator = torch.Generator().manual_seed(0)
    means = torch.stack([exact_means(u) for u in DURATIONS])
    samples = torch.stack([simulated(u, generator) for u in DURATIONS])
    bias, variance = (means - solution.advantage_rate(state, action)).abs(), samples.var(-1)
    # To leading order the plain estimate's noise is σV′(x)W(u)/u.
    shake = noise * torch.autograd.functional.jacobian(solution.value, state).item()

    figure, (left, right) = plotting.panels(2)
    for column, (name, factor) in enumerate([("plain", 1), ("Richardson", 5)]):
        order = plotting.slope(DURATIONS, bias[:, column])
        print(
            f"{name}: bias slope {order:.2f},"
            f" variance slope {plotting.slope(DURATIONS, variance[:, column]):.2f};"
            f" at u = {DURATIONS[-1]:g}, bias {bias[-1, column]:.2g} and variance × u"
            f" {variance[-1, column] * DURATIONS[-1]:.3f} (predicted {factor * shake**2:.3f})"
        )
        left.loglog(DURATIONS, bias[:, column], "o-", label=f"{name}, slope {order:.2f}")
        right.loglog(DURATIONS, variance[:, column], "o", label=name)
        label = "(σV′)²/u, and five times that" if column else None
        right.loglog(DURATIONS, factor * shake**2 / DURATIONS, **plotting.EXPECTED, label=label)
    miss = (samples.mean(-1) - means).abs() / (variance / LANES).sqrt()
    print(f"Ratio of the variances at the shortest hold: {variance[-1, 1] / variance[-1, 0]:.2f}")
    print(f"Simulated means are within {miss.max():.1f} standard errors of the exact ones")
    left.set(xlabel="duration u (s)", ylabel="|bias|", title="Bias, from exact means")
    right.set(xlabel="duration u (s)", ylabel="variance", title="Variance, from simulated holds")
    plotting.save(figure, "bias_variance")


if __name__ == "__main__":
    main()

"""How well one small linear model ranks actions when it is fitted to Q, and when to the rate q.

The exact Q = V + uq and the exact q rank actions alike, so any difference comes from the fit.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import plotting
import torch
from torch import Generator, Tensor

from hamflow import problems, reference
from hamflow.formulas import integrators, rates

DURATIONS = np.array([0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4])
STATES, ACTIONS = 41, 21
FEATURES, DRAWS = 32, 20
SAMPLES = 10
"""Noisy holds for each state and action."""

torch.set_default_dtype(torch.float64)
task = problems.lq()
problem, beta, exact_value = task.problem, task.discount_rate, reference.solve(task).value
pairs = torch.cartesian_prod(torch.linspace(-2, 2, STATES), torch.linspace(-2, 2, ACTIONS))
state, action = pairs.split(1, -1)


def backups(
    value: Callable[[Tensor], Tensor], duration: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Q and q at every pair, averaged over the standard normal `noise`, `[holds, pairs, 1]`."""
    diffusion, increment = problem.diffusion(state, action), noise * duration.sqrt()
    end = integrators.heun_step(problem.drift, diffusion, state, action, duration, increment)
    rate = (problem.reward_rate(state, action) + problem.reward_rate(end, action)) / 2
    reward = rates.discounted_reward(rate * duration, duration, beta)
    discrete = reward + rates.discount(duration, beta) * value(end)
    advantage_rate = rates.plain(reward, value(state), value(end), duration, beta)
    return discrete.mean(0), advantage_rate.mean(0)


def agreement(fitted: Tensor, exact: Tensor) -> float:
    """The share of pairs of actions, within a state, that `fitted` puts in the exact order."""
    first, second = torch.triu_indices(ACTIONS, ACTIONS, 1)
    tables = torch.stack([fitted, exact]).view(2, STATES, ACTIONS)
    order = tables[..., first] > tables[..., second]
    return (order[0] == order[1]).double().mean().item()


def trial(generator: Generator) -> tuple[dict[str, list[float]], float]:
    """For one draw of the features, the agreement at each duration, and the error in fitting V."""
    mix = torch.randn(3, FEATURES, generator=generator) * torch.tensor([[0.5], [0.5], [1.0]])

    def features(x: Tensor, a: Tensor | float) -> Tensor:
        return torch.tanh(x * mix[0] + a * mix[1] + mix[2])

    design = features(state, action)
    regress = torch.linalg.pinv(design)
    value_weights = regress @ exact_value(state)

    def fitted_value(x: Tensor) -> Tensor:
        return features(x, 0.0) @ value_weights

    # Increments of ±√u give the exact mean of a quadratic.
    balanced = torch.tensor([1.0, -1.0]).view(2, 1, 1)
    scores = defaultdict(list)
    for duration in torch.from_numpy(DURATIONS):
        noise = torch.randn(SAMPLES, *state.shape, generator=generator)
        exact = backups(exact_value, duration, balanced)[0]
        # Q is given the exact V. The rate gets only what the features can make of it.
        targets = {
            "Q, mean targets": exact,
            "q, mean targets": backups(fitted_value, duration, balanced)[1],
            "Q, sampled targets": backups(exact_value, duration, noise)[0],
            "q, sampled targets": backups(fitted_value, duration, noise)[1],
        }
        for name, target in targets.items():
            scores[name].append(agreement(design @ (regress @ target), exact))
    error = (design @ value_weights - exact_value(state)).square().mean().sqrt()
    return scores, (error / (exact_value(state).max() - exact_value(state).min())).item()


def main() -> None:
    generator = Generator().manual_seed(0)
    scores, errors = zip(*(trial(generator) for _ in range(DRAWS)), strict=True)
    print(f"The features fit V to {np.median(errors):.2%} of its range (median RMS error)")
    print(f"{'u':20}" + "".join(f"{u:8g}" for u in DURATIONS))
    figure, (axes,) = plotting.panels(1)
    for name in scores[0]:
        low, median, high = np.percentile([draw[name] for draw in scores], [25, 50, 75], axis=0)
        print(f"{name:20}" + "".join(f"{share:8.1%}" for share in median))
        colour = "C0" if name.startswith("q") else "C1"
        axes.semilogx(DURATIONS, median, "o-" if "mean" in name else "x:", c=colour, label=name)
        axes.fill_between(DURATIONS, low, high, color=colour, alpha=0.12, linewidth=0)
    axes.axhline(0.5, **plotting.EXPECTED, label="chance")
    axes.set(xlabel="duration u (s)", ylabel="share of action pairs in the right order")
    axes.set(title=f"The same {FEATURES} features, fitted to Q and to q")
    axes.legend(loc="center right")
    plotting.save(figure, "action_ranking")


if __name__ == "__main__":
    main()

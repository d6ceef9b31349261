"""Minimising the squared TD residual fits the noise; a fixed target finds the true value.

Both fit V = −px² − c to the same holds of the linear-quadratic task, with the action at zero.
"""

import numpy as np
import plotting
import torch
from torch import Tensor

from hamflow import problems
from hamflow.envs.sde import SDESimulator
from hamflow.formulas import flow, rates

DURATIONS = np.array([0.1, 0.03, 0.01, 0.003, 0.001])
LANES = 1_000_000
FLOW_TIME = 12.0

torch.set_default_dtype(torch.float64)
task = problems.lq()
beta = task.discount_rate


def features(state: Tensor) -> Tensor:
    return -torch.cat([state.square(), torch.ones_like(state)], -1)


def curvatures(duration: float, generator: torch.Generator) -> tuple[float, float]:
    """The p that minimises the squared residual, and the p at which a fixed target settles."""
    simulator = SDESimulator(task.problem, duration, episode_duration=1.0)
    simulator.allocate(LANES, generator)
    start = features(simulator.restart(torch.ones(LANES, dtype=torch.bool)))
    hold = simulator.hold(torch.zeros(LANES, 1), torch.full((LANES,), duration))
    reward = rates.discounted_reward(hold.reward, hold.duration, beta)[:, None]
    # The residual over u is the plain estimate, which is offset + gradient @ weights.
    held, zero = torch.tensor(duration), torch.tensor(0.0)
    offset = rates.plain(reward, zero, zero, held, beta)
    gradient = rates.plain(zero, start, features(hold.observation), held, beta)

    both_ends = torch.linalg.lstsq(gradient, -offset).solution

    # Regressing V on the fixed target V + τq moves the weights by τ times the regression of q.
    fitted_offset, fitted_gradient = (
        torch.linalg.lstsq(start, part).solution for part in (offset, gradient)
    )
    weights = torch.zeros(2, 1)
    for _ in range(round(FLOW_TIME / duration)):
        weights = flow.euler_step(weights, fitted_offset + fitted_gradient @ weights, duration)
    return both_ends[0].item(), weights[0].item()


def main() -> None:
    generator = torch.Generator().manual_seed(0)
    both_ends, fixed_target = np.array([curvatures(u, generator) for u in DURATIONS]).T
    decay, variance = beta - 2 * task.structure.dynamics.item(), task.structure.noise.item() ** 2
    truth = 1 / decay
    # The minimiser to leading order in u, for standard normal starts. The noise gives the σ²s.
    predicted = DURATIONS * (decay - variance) / (decay**2 * DURATIONS + 2 * variance)

    print(f"True curvature {truth:.4f}")
    for row in zip(DURATIONS, fixed_target, both_ends, predicted, strict=True):
        print("u = {:g}: fixed target {:.4f}, both ends {:.4f} (predicted {:.4f})".format(*row))
    figure, (axes,) = plotting.panels(1)
    axes.semilogx(DURATIONS, fixed_target, "o", ms=6, label="fixed target")
    axes.semilogx(DURATIONS, both_ends, "s", ms=6, label="squared residual, through both ends")
    axes.axhline(truth, **plotting.EXPECTED, label="true curvature")
    axes.plot(DURATIONS, predicted, "k:", lw=0.9, label="its minimiser, to leading order")
    axes.set(xlabel="duration u (s)", ylabel="fitted curvature p", title="Fitting V = −px² − c")
    plotting.save(figure, "squared_residual")


if __name__ == "__main__":
    main()

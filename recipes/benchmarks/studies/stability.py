"""The largest stable flow step of three tabular flows, and the error at their resting points.

The state is an angle, dX = (speed + a) dt + noise dW, and the reward rate is cos X. The policy is
fixed, so a step of each flow is an affine map of the table.
"""

import math
from typing import NamedTuple

import numpy as np
import plotting
import torch
from torch import Tensor

from hamflow.formulas import flow
from hamflow.objectives.holds import Holds

DISCOUNT_RATE = 0.8
CELLS = 127
DURATIONS = np.geomspace(0.01, 0.3, 12)
ERROR_DURATIONS = 0.04 / 2.0 ** np.arange(5)
SCHEMES = ("plain", "literal Richardson", "default, V + D")

torch.set_default_dtype(torch.float64)
wave = torch.exp(2j * math.pi * torch.arange(CELLS) / CELLS)
modes = torch.fft.fftfreq(CELLS, 1 / CELLS)


class Ring(NamedTuple):
    speed: float
    noise: float
    actions: tuple[float, ...] = (0.0,)
    """The policy draws one of these at random for each hold."""

    def generator(self, mode: Tensor | int, action: float = 0.0) -> Tensor | complex:
        """The generator's eigenvalue for e^(i·mode·x)."""
        return 1j * mode * (self.speed + action) - (self.noise * mode) ** 2 / 2

    def mean_after(self, table: Tensor, time: float) -> Tensor:
        """E V(X) after `time`, exact for the table's trigonometric interpolant."""
        factor = sum(torch.exp(time * self.generator(modes, a)) for a in self.actions)
        return torch.fft.ifft(torch.fft.fft(table) * factor / len(self.actions)).real

    def mean_reward(self, time: float) -> Tensor:
        exponents = torch.tensor([self.generator(1, a) for a in self.actions])
        return (wave * (torch.expm1(time * exponents) / exponents).mean()).real


SYSTEMS = {"Pure diffusion": Ring(0.0, 1.0), "Undamped oscillation": Ring(10.0, 0.0)}


def step(ring: Ring, scheme: str, tables: Tensor, duration: float, flow_step: float) -> Tensor:
    """One step of the flow. Each row of `tables` is V, followed in the default scheme by D."""
    points = [
        torch.stack([table, ring.mean_after(table, duration), ring.mean_after(table, duration / 2)])
        for table in tables.split(CELLS, -1)
    ]
    values, whole, zero = points[0], torch.full((CELLS,), duration), torch.zeros(CELLS)
    reward, part_reward = ring.mean_reward(duration), ring.mean_reward(duration / 2)
    holds = Holds(values, whole, reward, zero, whole / 2, part_reward, zero.bool(), DISCOUNT_RATE)
    rate = holds.plain(values)
    if scheme == "literal Richardson":
        rate = rate + holds.correction(values, torch.zeros_like(values))
    stepped = [flow.euler_step(values[0], rate, flow_step)]
    if scheme == "default, V + D":
        stepped.append(flow.euler_step(points[1][0], holds.correction(*points), flow_step / 2))
    return torch.cat(stepped, -1)


def affine_map(ring: Ring, scheme: str, duration: float, flow_step: float) -> tuple[Tensor, Tensor]:
    """The matrix and the offset of a step."""
    identity = torch.eye(CELLS * (2 if scheme == "default, V + D" else 1))
    offset = step(ring, scheme, torch.zeros(len(identity)), duration, flow_step)
    return (step(ring, scheme, identity, duration, flow_step) - offset).T, offset


def largest_step(ring: Ring, scheme: str, duration: float) -> float:
    """The τ at which a step's first eigenvalue, 1 + τλ, leaves the unit circle."""
    spectrum = torch.linalg.eigvals(affine_map(ring, scheme, duration, 1.0)[0]) - 1
    limit = (-2 * spectrum.real / spectrum.abs().square()).min().item()
    for share in (0.98, 1.02):
        matrix, _ = affine_map(ring, scheme, duration, share * limit)
        fades = bool(torch.linalg.matrix_power(matrix, 2**16).norm() < 1)
        assert fades == (share < 1), "errors must fade just under the limit and grow just over it"
    return limit


def resting_error(ring: Ring, scheme: str, duration: float) -> float:
    """The largest error of the reported value at the fixed point, as a share of V's range."""
    # With nothing to hold, the plain flow has no first-order error to correct.
    matrix, offset = affine_map(ring._replace(actions=(-2.0, 2.0)), scheme, duration, duration)
    value = torch.linalg.solve(torch.eye(len(offset)) - matrix, offset).view(-1, CELLS).sum(0)
    exact = (wave / (DISCOUNT_RATE - ring.generator(1))).real
    return ((value - exact).abs().max() / (exact.max() - exact.min())).item()


def main() -> None:
    figure, (*maps, accuracy) = plotting.panels(3)
    predictions = [
        ("2/3", np.full_like(DURATIONS, 2 / 3)),
        ("√(βu/2)", np.sqrt(DISCOUNT_RATE * DURATIONS / 2)),
    ]
    for axes, (title, ring), (formula, predicted), line in zip(
        maps, SYSTEMS.items(), predictions, "-:", strict=True
    ):
        print(title)
        limits = {}
        axes.axhspan(0, 1, color="0.93", label="τ ≤ u")
        for scheme, marker, size in zip(SCHEMES, "osx", (8, 4, 4), strict=True):
            limits[scheme] = np.array([largest_step(ring, scheme, u) / u for u in DURATIONS])
            errors = [resting_error(ring, scheme, u) for u in ERROR_DURATIONS]
            print(
                f"  {scheme}: largest τ/u {limits[scheme].min():.3f} to {limits[scheme].max():.3f};"
                f" error slope {plotting.slope(ERROR_DURATIONS, errors):.2f},"
                f" error {errors[2]:.2g} at u = {ERROR_DURATIONS[2]:g}"
            )
            style = {"marker": marker, "markersize": size, "fillstyle": "none"}
            (dots,) = axes.semilogx(DURATIONS, limits[scheme], ls="", **style, label=scheme)
            label = title.lower() if scheme == "plain" else None
            accuracy.loglog(ERROR_DURATIONS, errors, line, c=dots.get_color(), **style, label=label)
        plain, literal, default = limits.values()
        for name, ratio in {
            f"literal limit over {formula}": literal / predicted,
            "default limit over the plain one": default / plain,
        }.items():
            print(f"  {name}: {ratio.min():.3f} to {ratio.max():.3f}")
        axes.plot(DURATIONS, predicted, **plotting.EXPECTED, label=formula)
        axes.set(xlabel="duration u (s)", ylabel="largest stable τ/u", ylim=(0, 2.2), title=title)
        axes.legend(loc="upper left", bbox_to_anchor=(0, 0.86))
    accuracy.set(xlabel="duration u (s)", ylabel="error / range of V", title="Resting point")
    accuracy.set_xticks(ERROR_DURATIONS, [f"{u:g}" for u in ERROR_DURATIONS])
    accuracy.set_xticks([], minor=True)
    plotting.save(figure, "stability")


if __name__ == "__main__":
    main()

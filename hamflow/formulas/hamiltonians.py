"""Hamiltonians of advantage rates given at action nodes, which lie along the last axis.

`log_weight` is the log of each node's measure: its quadrature weight for continuous actions, and
0 for discrete ones. Rates and temperatures are in reward per unit of time.
"""

import torch
from torch import Tensor


def hard(rate: Tensor) -> Tensor:
    """max q."""
    return rate.amax(-1)


def parabola_peak(left: Tensor, centre: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Height and place of the maximum on [−1, 1] of the parabola through rates at −1, 0 and 1."""
    slope, bend = (right - left) / 2, left + right - 2 * centre
    place = torch.where(bend < 0, -slope / bend, torch.where(slope < 0, -1, 1)).clamp(-1, 1)
    return centre + place * (slope + bend * place / 2), place


def soft(rate: Tensor, temperature: Tensor | float, log_weight: Tensor | float = 0.0) -> Tensor:
    """α log ∫ exp(q/α) da. A tensor of temperatures holds one for each row."""
    per_node = temperature.unsqueeze(-1) if isinstance(temperature, Tensor) else temperature
    return temperature * torch.logsumexp(rate / per_node + log_weight, -1)


def boltzmann(rate: Tensor, temperature: float, log_weight: Tensor | float = 0.0) -> Tensor:
    """Log-density at each node of π ∝ exp(q/α), the policy that attains the soft Hamiltonian."""
    return (rate - soft(rate, temperature, log_weight).unsqueeze(-1)) / temperature


def sampled(rate: Tensor, log_density: Tensor, temperature: Tensor | float) -> Tensor:
    """q − α log π at an action drawn from π: its mean is at most the soft Hamiltonian."""
    return rate - temperature * log_density

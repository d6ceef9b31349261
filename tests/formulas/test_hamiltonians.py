import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hamflow.errors import SettingError
from hamflow.formulas import flow, hamiltonians

rate_lists = st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=8).map(
    lambda rates: torch.tensor(rates, dtype=torch.float64)
)
temperatures = st.floats(1e-3, 10)


@given(rate_lists, temperatures)
def test_soft_is_within_the_entropy_of_hard(rate, temperature):
    excess = (hamiltonians.soft(rate, temperature) - hamiltonians.hard(rate)).item()
    assert -1e-9 <= excess <= temperature * math.log(len(rate)) + 1e-9


@given(rate_lists, temperatures)
def test_the_boltzmann_policy_attains_the_soft_hamiltonian(rate, temperature):
    log_policy = hamiltonians.boltzmann(rate, temperature)
    assert log_policy.exp().sum().item() == pytest.approx(1)
    attained = (log_policy.exp() * hamiltonians.sampled(rate, log_policy, temperature)).sum()
    assert attained.item() == pytest.approx(hamiltonians.soft(rate, temperature).item(), abs=1e-6)


def test_a_quadratic_rate_gives_the_gaussian_integral_at_each_row_s_temperature():
    action = torch.linspace(-6, 6, 1201, dtype=torch.float64)
    temperature = torch.tensor([0.2, 0.7], dtype=torch.float64)
    soft = hamiltonians.soft((1 - 0.5 * action**2).expand(2, -1), temperature, math.log(0.01))
    torch.testing.assert_close(soft, 1 + temperature / 2 * torch.log(2 * math.pi * temperature))


@given(st.tuples(*[st.floats(-10, 10)] * 3))
def test_the_parabola_s_peak_agrees_with_brute_force(heights):
    left, centre, right = torch.tensor(heights, dtype=torch.float64)

    def parabola(t):
        return left * t * (t - 1) / 2 + centre * (1 - t**2) + right * t * (t + 1) / 2

    height, place = hamiltonians.parabola_peak(left, centre, right)
    best = parabola(torch.linspace(-1, 1, 20_001, dtype=torch.float64)).max().item()
    assert height.item() == pytest.approx(parabola(place).item(), abs=1e-9)
    assert height.item() == pytest.approx(best, abs=1e-6)


def test_euler_steps_follow_the_flow():
    value = torch.tensor(0.0, dtype=torch.float64)
    for _ in range(1_000):
        value = flow.euler_step(value, 1 - 0.5 * value, 0.002)
    assert value.item() == pytest.approx(2 * (1 - math.exp(-1)), rel=1e-3)


def test_only_the_effective_step_is_limited():
    flow.require_stable_step(1.0, 0.05, 0.06)
    with pytest.raises(SettingError, match=r"above the mean duration 0\.06.*allow_unstable"):
        flow.require_stable_step(1.0, 0.07, 0.06)

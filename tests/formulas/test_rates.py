import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from hamflow.formulas import rates

# dX = (−X/2 + a) dt + 0.6 dW and r = −(x² + a²/2), from x = 1 under a = 0.7.
BETA, CURVATURE, CONSTANT, X, ACTION = 0.8, 0.38815273, 0.17466873, 1.0, 0.7
REWARD = -(X**2 + 0.5 * ACTION**2)
EXACT = (
    REWARD
    - 2 * CURVATURE * X * (-0.5 * X + ACTION)
    - 0.36 * CURVATURE
    + BETA * (CURVATURE * X**2 + CONSTANT)
)


def f64(x):
    return torch.tensor(x, dtype=torch.float64)


def second_moment(t):
    mean = 2 * ACTION + (X - 2 * ACTION) * math.exp(-t / 2)
    return mean**2 + 0.36 * (1 - math.exp(-t))


def mean_plain(u, integrated=False):
    reward = REWARD * u
    if integrated:
        reward = quad(lambda t: -math.exp(-BETA * t) * (second_moment(t) + ACTION**2 / 2), 0, u)[0]
    start, end = (f64(-CURVATURE * second_moment(t) - CONSTANT) for t in (0, u))
    return rates.plain(f64(reward), start, end, f64(u), BETA)


def mean_richardson(u, split=0.5, integrated=False):
    return rates.richardson(mean_plain(split * u, integrated), mean_plain(u, integrated), split)


def slope_of_bias(estimate):
    holds = 0.01 / 2 ** np.arange(5)
    biases = [abs(estimate(u).item() - EXACT) for u in holds]
    return np.polyfit(np.log(holds), np.log(biases), 1)[0]


@pytest.mark.parametrize(
    ("u", "plain", "richardson"),
    [(0.1, -1.07619764, -1.08907302), (0.025, -1.08610091, -1.08969504)],
)
def test_the_means_are_the_known_ones(u, plain, richardson):
    assert mean_plain(u).item() == pytest.approx(plain, abs=1e-7)
    assert mean_richardson(u).item() == pytest.approx(richardson, abs=1e-7)


@pytest.mark.parametrize("integrated", [False, True])
def test_the_plain_bias_is_first_order(integrated):
    assert slope_of_bias(lambda u: mean_plain(u, integrated)) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("integrated", [False, True])
@pytest.mark.parametrize("split", [0.5, 1 / 3, 0.8])
def test_the_richardson_bias_is_second_order_at_any_split(split, integrated):
    slope = slope_of_bias(lambda u: mean_richardson(u, split, integrated))
    assert slope == pytest.approx(2, abs=0.1)


@given(st.floats(1e-7, 50), st.sampled_from([0.0, 1e-3, 0.5, 30.0]))
def test_hold_weight_is_the_integral_of_the_discount_even_in_float32(u, beta):
    exact = -math.expm1(-beta * u) / beta if beta else u
    assert rates.hold_weight(torch.tensor(u), beta).item() == pytest.approx(exact, rel=1e-5)


@given(st.floats(1e-4, 5), st.floats(0.01, 5), st.floats(-100, 100))
def test_a_constant_rate_is_worth_rate_over_beta_at_any_duration(u, beta, rate):
    u, value = f64(u), f64(rate / beta)
    earned = rates.discounted_reward(rate * u, u, beta)
    assert rates.plain(earned, value, value, u, beta).item() == pytest.approx(0, abs=1e-9)


@given(st.floats(0.01, 3), st.floats(0.05, 0.95))
def test_splitting_a_hold_leaves_its_worth_unchanged(u, split):
    first, second = f64(u * split), f64(u * (1 - split))
    parts = rates.discounted_reward(first, first, BETA)
    parts += rates.discounted_reward(second, second, BETA, start=first)
    assert parts.item() == pytest.approx((1 - math.exp(-BETA * u)) / BETA)

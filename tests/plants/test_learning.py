"""Against the Kalman filter and a linear program, at a fraction of the default budgets."""

import importlib
from pathlib import Path

import pytest

import hamflow

pytestmark = pytest.mark.slow


@pytest.fixture
def small(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "recipes" / "benchmarks")
    return importlib.import_module("common.hidden_plants")


def test_memory_nears_the_kalman_filter_under_a_delay_and_an_irregular_clock(small):
    env = hamflow.from_gymnasium(small.Oscillator, reward_is="rate")
    settings = {"discount_rate": 0.5, "decisions": 100_000, "updates": 4_000}
    agent = hamflow.train("picard", env, memory=2.0, **settings)
    found, best = (
        small.mean_return(each, small.Oscillator(), 30)
        for each in (agent.controller(), small.Kalman(0.5))
    )
    # Doing nothing costs over three times as much.
    assert found > 1.15 * best


def test_a_budget_on_effort_is_met_near_its_optimum(small):
    env, limit = small.tank("effort"), small.BUDGETS["effort"][2]
    settings = {"discount_rate": 0.5, "decisions": 200_000, "updates": 3_000}
    agent = hamflow.train("picard", env, cost_limit=limit, **settings)
    found = hamflow.evaluate(agent, env, 300)
    best = hamflow.evaluate(small.constrained_optimum("effort", limit), env, 300)
    assert agent.verdict.ok and found.cost_rate == pytest.approx(limit, rel=0.05)
    assert found.integrated_return > 1.05 * best.integrated_return

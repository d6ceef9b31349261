import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "naive", "best"),
    [
        ("quotes", 47.3, 65.5),
        ("sell", -55.1, -49.47),
        ("hedge", -9.48, -0.189),
        ("merton", -5_234, -3_267),
    ],
)
def test_the_finance_tasks_own_policies_score_their_marks(monkeypatch, name, naive, best):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "recipes" / "benchmarks")
    task = importlib.import_module("suite_tasks").TASKS[name]
    market = task.make_env()
    scores = task.score(market.naive), task.score(market.best)
    assert scores == pytest.approx((naive, best), rel=2e-3)
    assert scores == pytest.approx((task.marks["naive"], task.marks["best"]), rel=2e-3)
    assert task.is_met({"score": task.marks["best"]})
    assert not task.is_met({"score": task.marks["naive"]})

import pytest

import hamflow
from hamflow.algorithms import ALGORITHMS
from hamflow.problems import TASKS
from hamflow.training.defaults import starting_settings

BUDGET = {"decisions", "updates", "decisions_per_update"}


@pytest.mark.parametrize("name", sorted({*TASKS, "Pendulum-v1", "trading"} - {"hjb-100"}))
def test_a_task_brings_only_a_discount_rate_and_a_budget(name):
    env = hamflow.make(name)
    allowed = {"discount_rate", *BUDGET} | ({"parts"} if name == "trading" else set())
    for kind in ALGORITHMS.values():
        brought = starting_settings(kind, env, None, {})
        assert "discount_rate" in brought
        assert {setting for setting, value in brought.items() if value} <= allowed


def test_the_robot_preset_sets_only_picard_s_size_and_pace():
    size = {"width", "depth", "batch_size", "lanes", "precision"}
    pace = {"decisions_per_update", "learning_rate", "weight_decay"}
    assert ALGORITHMS["picard"].presets(hamflow.make("lq"))["robot"].keys() <= size | pace

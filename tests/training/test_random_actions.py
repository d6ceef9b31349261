import pytest
import torch

from hamflow.training.sources.random_actions import typical_transitions


@pytest.mark.parametrize(
    ("changes", "unstable"),
    [
        ({}, False),
        ({"drift": lambda x, a: 0.5 * x + a}, True),
        ({"drift": lambda x, a: 0.5 * x + a, "reward_rate": lambda x, a: x.abs()}, False),
        (
            {
                "drift": lambda x, a: 1 + a,
                "reward_rate": lambda x, a: -1e3 * (x > 5) - 0.1 * a**2,
                "initial_state": lambda count, generator: torch.zeros(count, 1),
            },
            False,
        ),
    ],
    ids=["stable", "unstable", "better far out", "fixed penalty far out"],
)
def test_only_a_system_that_gets_ever_worse_is_cut_off(sde, changes, unstable):
    transitions, runaway = typical_transitions(sde(episode_duration=10.0, **changes), 0.8, seed=0)
    assert (runaway is not None) == unstable
    assert not transitions["next", "terminated"].any()

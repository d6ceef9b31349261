import pytest
import torch
from hypothesis import settings

import hamflow

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

TINY = {"decisions": 4_096, "lanes": 32, "updates": 40, "batch_size": 64, "evaluations": 2}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def tiny():
    """Settings for a run that only has to happen."""
    return dict(TINY)


@pytest.fixture
def sde():
    """`hamflow.from_sde` with the one-state linear system as its defaults."""

    def build(**changes):
        arguments = {
            "drift": lambda x, a: -0.5 * x + a,
            "diffusion": lambda x, a: torch.full_like(x, 0.6),
            "reward_rate": lambda x, a: -(x**2 + 0.5 * a**2)[:, 0],
            "initial_state": lambda n, generator: torch.randn(n, 1, generator=generator),
            "action_low": [-3.0],
            "action_high": [3.0],
            "episode_duration": 2.0,
            "clock": hamflow.clocks.Uniform(0.02, 0.1),
        }
        return hamflow.from_sde(**(arguments | changes))

    return build

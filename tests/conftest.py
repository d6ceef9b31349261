import os
import signal

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import settings

import hamflow
from hamflow.algorithms import ALGORITHMS

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

TINY = {"decisions": 4_096, "lanes": 32, "updates": 40, "batch_size": 64, "evaluations": 2}
TINY |= {"compile": False}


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


@pytest.fixture(params=list(ALGORITHMS))
def algorithm(request):
    return request.param


@pytest.fixture(params=["picard", "ct_sac", "ct_ddpg"])
def family(request):
    """One algorithm for each loss. That is enough for the machinery that all of them share."""
    return request.param


class Plant(gymnasium.Env):
    """dX = (a − X/2) dt + 0.6 dW at irregular times, whose reward is a rate."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-3.0, 3.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.normal(), 0.0
        return self.observe(), {}

    def step(self, action):
        push, dt = float(np.sum(action)), self.np_random.uniform(0.02, 0.1)
        rate = -(self.x**2 + 0.5 * push**2)
        self.x += (push - self.x / 2) * dt + 0.6 * dt**0.5 * self.np_random.normal()
        self.time += dt
        return self.observe(), rate, False, self.time >= 2, {"dt": dt}

    def observe(self):
        return np.array([self.x])


@pytest.fixture
def plant():
    """`Plant`, with the attributes given. `edit(env, *results)` changes what its step returns."""

    def build(edit=None, **attributes):
        if edit:
            attributes["step"] = lambda env, action: edit(env, *Plant.step(env, action))
        return type("Variant", (Plant,), attributes)

    return build


@pytest.fixture
def die_once(tmp_path):
    """A callback that notes each row's decisions in the file "rows", and is killed at the second.

    A run that started over would note the first row again."""

    def callback(agent, row):
        with (tmp_path / "rows").open("a") as file:
            print(row["decisions"], file=file)
        if len((tmp_path / "rows").read_text().split()) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    return callback

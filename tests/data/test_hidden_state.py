import collections
import re

import gymnasium
import numpy as np
import pytest
import torch

import hamflow
from hamflow.actions import Box, Choices
from hamflow.data.hidden_state import Steps, hidden_state
from hamflow.evaluation.judging import judge
from hamflow.training import new_agent


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=60)


def without_speed():
    space = gymnasium.spaces.Box(-1, 1, (2,))
    return gymnasium.wrappers.TransformObservation(pendulum(), lambda x: x[:2], space)


class Late(gymnasium.Wrapper):
    def reset(self, **options):
        self.waiting = collections.deque(np.zeros((4, 1), np.float32))
        return self.env.reset(**options)

    def step(self, action):
        self.waiting.append(action.copy())
        return self.env.step(self.waiting.popleft())


class Irregular(gymnasium.Wrapper):
    def step(self, action):
        self.unwrapped.dt = dt = self.np_random.uniform(0.01, 0.15)
        return *self.env.step(action)[:4], {"dt": dt}


def advice(make_env):
    findings = hamflow.check_env(make_env, reward_is="rate")
    return next((each for each in findings if each.name == "hidden state"), None)


def oscillator(sde, **changes):
    return sde(
        drift=lambda x, a: torch.stack([x[:, 1], a[:, 0] - x[:, 0] - x[:, 1] / 2], 1),
        diffusion=lambda x, a: torch.tensor([0.0, 0.3]).expand_as(x),
        initial_state=lambda n, generator: torch.randn(n, 2, generator=generator),
        **changes,
    )


def walk(rows=2_000, size=2, **changes):
    """A random walk of which the observation is the state."""
    path = torch.randn(rows + 1, size).cumsum(0)
    is_last = torch.arange(rows) % 100 == 99
    steps = Steps(
        path[:-1], torch.rand(rows, 1), torch.ones(rows), torch.randn(rows), path[1:], is_last
    )
    return steps._replace(**changes)


@pytest.mark.parametrize("clock", [lambda env: env, Irregular])
def test_a_pendulum_hides_state_only_without_its_speed(clock):
    assert advice(lambda: clock(pendulum())) is None
    assert not advice(lambda: clock(without_speed())).is_problem


def test_the_advice_names_the_entry_and_covers_a_delay():
    message = advice(lambda: Late(pendulum())).message
    assert "observation[2]" in message
    assert 0.2 < float(re.search(r"memory=(.*)\.$", message)[1]) <= 0.8


def test_a_noisy_sensor_is_found(plant):
    noisy = plant(observe=lambda env: np.array([env.x + 0.4 * env.np_random.normal()]))
    assert advice(noisy) and not advice(plant())


@pytest.mark.parametrize("hides", [False, True])
def test_the_verdict_advises_memory_unless_there_is_some(hides, sde, tmp_path):
    env = oscillator(sde, observe=lambda x: x[:, : 2 - hides])
    new_agent("td3", env, discount_rate=0.5, evaluation_episodes=4).save(tmp_path)
    agent = hamflow.load(tmp_path)
    assert agent.system.hides_state == bool(advice(env)) == hides
    assert any("memory=" in each for each in judge(agent, env, 100).findings) == hides
    object.__setattr__(agent.settings, "memory", 1.0)
    assert not any("memory=" in each for each in judge(agent, env, 100).findings)


@pytest.mark.parametrize("name", ["pendulum", "double-well", "merton", "market-making"])
def test_built_in_tasks_hide_nothing(name):
    assert not new_agent("picard", hamflow.make(name)).system.hides_state


def test_a_price_on_changing_the_action_is_found_without_a_random_draw():
    steps = walk()
    steps = steps._replace(reward=-(steps.action - steps.action.roll(1, 0))[:, 0].square())
    before = torch.get_rng_state()
    found = hidden_state(steps, Box((0.0,), (1.0,)))
    assert found.entry is None and found.share > 0.9
    assert torch.equal(torch.get_rng_state(), before)


def test_odd_data_gives_no_finding():
    still, clock = torch.ones(2_000, 2), 1e3 + 0.1 * torch.arange(2_001.0)[:, None]
    for steps in [
        walk(0),
        walk(5),
        walk(size=500),
        walk(is_last=torch.ones(2_000, dtype=torch.bool)),
        walk(observation=still, next_observation=still),
        walk(observation=still, next_observation=still, reward=torch.zeros(2_000)),
        walk(observation=clock[:-1], next_observation=clock[1:]),
        walk(observation=still * torch.nan, reward=torch.full((2_000,), torch.inf)),
        walk(duration=torch.zeros(2_000)),
    ]:
        assert hidden_state(steps, Box((0.0,), (1.0,))) is None
    for count in (1, 3, 500):
        assert hidden_state(walk(action=torch.randint(count, (2_000,))), Choices(count)) is None

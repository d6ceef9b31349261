"""Faults that users of other libraries have met, tried on every loss through a user's env."""

import gc
import json
import math
import pickle
import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import hamflow
from hamflow.algorithms import ALGORITHMS
from hamflow.algorithms.settings.soft import Soft
from hamflow.errors import DivergenceError, RunFolderError
from hamflow.runs.run_folder import STATE
from hamflow.training import api, new_agent
from hamflow.training.sources.lanes import Lanes

QUICK = {"decisions": 512, "lanes": 4, "updates": 8, "batch_size": 32, "evaluations": 2}
QUICK |= {"evaluation_episodes": 2, "compile": False, "discount_rate": 0.5, "width": 16}


class Timer(gymnasium.Env):
    """Pays 1 for each unit of time. It shows the time, and a mark that no other episode has."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))
    start, length, terminates, marked, lump = 0.0, 1.0, False, False, 0.0

    def hold(self):
        return min(self.np_random.choice([0.01, 0.1, 0.5]), self.start + self.length - self.time)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.mark = self.start, self.marked * self.np_random.random()
        return self.observe(), {}

    def step(self, action):
        self.time += (dt := self.hold())
        over = self.time >= self.start + self.length - 1e-7
        ends = over and self.terminates, over and not self.terminates
        return self.observe(), 1.0, *ends, {"dt": dt, "lump": over * self.lump}

    def observe(self):
        return np.array([self.time * (self.terminates or self.marked), self.mark])


def timer(reward_is="rate", **attributes):
    return hamflow.from_gymnasium(type("Variant", (Timer,), attributes), reward_is=reward_is)


def value_at_start(algorithm, env, **settings):
    """With no entropy to speak of. V begins where the mean reward puts it, so it is moved away."""
    if algorithm == "q_learning" or (
        issubclass(ALGORITHMS[algorithm], Soft) and "sac" in algorithm
    ):
        settings["temperature"] = 1e-4
    budget = {"decisions": 8_192, "updates": 700, "batch_size": 128, "evaluations": 1, "width": 16}
    budget |= {"discount_rate": 0.5, "learning_rate": 0.02, "polyak_rate": 0.3}
    env.simulator.reward_spread = 0.5
    agent = new_agent(algorithm, env, **budget | settings)
    for name, buffer in agent.model.named_buffers():
        if name.endswith("baseline.means"):
            buffer.mul_(0.7)
    return api._fit(agent, Lanes(env), agent.device, None).value([0.0, 0.0])


@pytest.fixture
def stored(monkeypatch):
    """The replay buffers of the runs that follow."""
    buffers, fit = [], api.fit

    def spy(agent, collector, replay, loss, **options):
        buffers.append(replay)
        return fit(agent, collector, replay, loss, **options)

    monkeypatch.setattr(api, "fit", spy)
    return buffers


EACH_TARGET = pytest.mark.parametrize(
    "algorithm", ["picard", "ct_sac", "td3", "ct_ddpg", "q_learning"]
)
"""The other algorithms combine these five's parts."""


@EACH_TARGET
def test_a_constant_rate_is_worth_two_though_a_time_limit_cuts_it(algorithm):
    assert value_at_start(algorithm, timer()) == pytest.approx(2, rel=0.01)


@EACH_TARGET
def test_it_is_worth_less_where_the_problem_ends(algorithm):
    value = value_at_start(algorithm, timer(terminates=True))
    assert value == pytest.approx(2 * (1 - math.exp(-0.5)), rel=0.03)


@pytest.mark.parametrize("algorithm", ["picard", "ct_td3", "ct_ddpg", "td3"])
def test_values_are_right_where_events_set_the_durations(algorithm):
    # Each event pays 1 and they come five times in a unit of time, so a short hold pays well.
    env = timer("amount", hold=lambda env: env.np_random.exponential(0.2), length=5.0)
    exact = math.log(1.1) / 0.1 / (1 - 1 / 1.1)
    assert value_at_start(algorithm, env, response_time=0.4) == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("hold", [Timer.hold, lambda env: 0.05, lambda env: 2.5])
def test_rates_integrate_and_lumps_do_not_scale(family, hold):
    env = timer(length=10.0, lump=5.0, hold=hold)
    agent = new_agent(family, env, **QUICK)
    assert hamflow.evaluate(agent, env, 2).integrated_return == pytest.approx(15)


@pytest.mark.parametrize("resumed", [False, True])
def test_no_sample_crosses_a_reset_a_lane_or_the_ring_s_seam(family, resumed, stored, tmp_path):
    steps = 25 if resumed else 3
    env = timer(marked=True, hold=lambda env: 1.0, length=steps)
    windows = {"window": 9.0, "replay_capacity": 50, "lanes": 2, "decisions": 64}
    hamflow.train(family, env, out=tmp_path, callback=lambda *_: resumed, **QUICK | windows)
    hamflow.resume(tmp_path, env)
    rows = stored[-1].sample(500)
    moved = rows["next", "observation"] - rows["observation"]
    assert torch.equal(moved[:, 0], rows["next", "duration"][:, 0]) and not moved[:, 1].any()
    assert moved[:, 0].max() >= 3 and rows["observation"][:, 0].min() == 0
    assert rows["observation"][:, 0].max() < steps


def test_float64_times_near_a_million_seconds_keep_exact_durations(family, stored):
    env = timer(start=1e6, length=0.05, marked=True, hold=lambda env: 0.001)
    agent = hamflow.train(family, env, **QUICK | {"discount_rate": 50.0})
    assert (stored[0].storage[:]["next", "duration"] == torch.tensor(0.001)).all()
    assert np.isfinite(agent.value(np.array([1e6, 0.5])))


@pytest.mark.parametrize("what", ["an observation", "a reward"])
def test_a_nan_is_not_stored_and_the_user_is_told_where(family, what, plant, stored):
    def spoil(env, x, rate, *rest):
        if stored and len(stored[0]) and env.time > 1.5:
            x, rate = (x * np.nan, rate) if what == "an observation" else (x, np.nan)
        return x, rate, *rest

    with pytest.raises(DivergenceError, match=rf"Step \d+ of lane \d gave {what} .* at time 1\.5"):
        hamflow.train(family, plant(spoil), reward_is="rate", **QUICK)
    assert stored[0].storage[:].isfinite().all()


def test_a_stranger_s_checkpoint_runs_no_code(family, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    hamflow.train(family, "lq", out=tmp_path, callback=lambda *_: True, **QUICK)
    (tmp_path / STATE).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(RunFolderError, match=r"training\.safetensors"):
        hamflow.resume(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["environment"]["name"] = "this:s"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(RunFolderError, match="There is no environment"):
        hamflow.resume(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_memory_is_flat_over_ten_times_the_replay_capacity(family, plant):
    held = []

    def measure(agent, row):
        gc.collect()
        # tracemalloc sees Python's objects and NumPy's arrays, and not torch's tensors.
        tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor)
        held.append(tracemalloc.get_traced_memory()[0] + sum(each.nbytes for each in tensors))

    long = {"decisions": 2_560, "replay_capacity": 256, "evaluations": 5}
    tracemalloc.start()
    try:
        hamflow.train(family, plant(), reward_is="rate", callback=measure, **QUICK | long)
    finally:
        tracemalloc.stop()
    # Keeping the 1,536 transitions in between would take 48 bytes each or more. The best weights
    # are held from the first row on.
    assert len(held) == 5 and held[-1] - held[1] < 1_536 * 48 / 2


def test_the_same_seed_gives_the_same_run_on_separate_streams(family, plant):
    seeds, base = [], plant()

    class Watched(base):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    env = hamflow.from_gymnasium(Watched, reward_is="rate")
    values = []
    for seed in (1, 2, 1):
        seeds.clear()
        agent = hamflow.train(family, env, seed=seed, **QUICK | {"evaluations": 1})
        values.append(agent.value([0.5]))
        assert len(set(seeds)) == len(seeds) > 20
    assert values[0] == values[2] != values[1]

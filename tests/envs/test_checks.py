import runpy
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import hamflow

SYSTEMS = Path(__file__).parents[2] / "recipes" / "own_systems"


def problems(make_env, **options):
    return {each.name for each in hamflow.check_env(make_env, **options) if each.is_problem}


def in_one_buffer(env):
    vars(env).setdefault("buffer", np.zeros(1))[:] = env.x
    return env.buffer


def unseeded(env, *, seed=None):
    env.x, env.time = np.random.default_rng().normal(), 0.0
    return env.observe(), {}


def from_the_global_generator(env, *, seed=None):
    np.random.seed(seed)
    env.np_random, env.x, env.time = np.random, 0.0, 0.0
    return env.observe(), {}


def counted(env, x, rate, ended, cut, info):
    env.count = 1 if env.time == info["dt"] else env.count + 1
    return x, rate, env.count == 30 or abs(env.x) > 1.5, False, info


FAULTS = {
    "no duration": ("refused", {"edit": lambda env, *step: (*step[:4], {})}),
    "the time in place of the step": ("duration", {"edit": lambda e, *s: (*s[:4], {"dt": e.time})}),
    "a nominal step": ("duration", {"edit": lambda env, *step: (*step[:4], {}), "dt": 0.06}),
    "another unit": ("duration", {"edit": lambda e, *s: (*s[:4], {"dt": 1e3 * s[4]["dt"]})}),
    "amounts": ("reward_is", {"edit": lambda e, x, r, *s: (x, r * s[2]["dt"], *s)}),
    "a time limit": ("time limit", {"edit": lambda e, x, r, _, cut, i: (x, r, cut, False, i)}),
    "both flags": ("time limit", {"edit": lambda e, x, r, _, cut, i: (x, r, cut, cut, i)}),
    "a step limit among crashes": ("time limit", {"edit": counted}),
    "one buffer": ("reused buffer", {"observe": in_one_buffer}),
    "no seeding": ("seed", {"reset": unseeded}),
    "a global generator": ("shared state", {"reset": from_the_global_generator}),
    "a large offset": ("precision", {"observe": lambda env: np.array([1e9 + env.x])}),
    "a NaN": ("refused", {"observe": lambda env: np.array([np.nan if env.time > 1 else env.x])}),
    "no control": ("actions", {"edit": lambda e, x, r, *s: (np.array([e.time]), 1.0, *s)}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_and_nothing_else(plant, fault):
    name, changes = FAULTS[fault]
    assert problems(plant(**changes), reward_is="rate") == {name}


def test_a_wrapped_environment_is_checked_through_its_source(plant):
    env = hamflow.from_gymnasium(plant(observe=in_one_buffer), reward_is="rate")
    assert problems(lambda: env) == problems(env) == {"reused buffer"}


@pytest.mark.parametrize(
    ("show", "expected"),
    [
        (lambda time: [2 - time, 0], set()),
        (lambda time: [np.cos(3 * time), np.sin(3 * time)], set()),
        (lambda time: [time > 0.5, 1 + np.exp(-20 * time)], {"time limit"}),
    ],
)
def test_a_horizon_is_no_fault_if_the_observation_shows_it(plant, show, expected):
    horizon = plant(
        lambda env, x, rate, _, cut, info: (x, rate, cut, False, info),
        observe=lambda env: np.array([env.x, *show(env.time)]),
        observation_space=gymnasium.spaces.Box(-np.inf, np.inf, (3,)),
    )
    assert problems(horizon, reward_is="rate") == expected


def test_what_may_be_meant_is_only_a_note(plant):
    def crash(env, x, rate, ended, cut, info):
        env.t = vars(env).get("t", 0.0) + 1.0
        return x, rate, abs(env.x) > 1.5, False, info | {"now": time.time()}

    findings = hamflow.check_env(plant(crash), reward_is="rate")
    assert {each.name: each.is_problem for each in findings} == {"duration": 0, "no time limit": 0}


@pytest.mark.parametrize(("lead", "expected"), [(0, set()), (60, {"duration"})])
def test_a_simulated_clock_near_the_machine_s_uptime_is_still_checked(plant, lead, expected):
    def stamp(env, x, rate, ended, cut, info):
        return x, rate, ended, cut, info | {"time": time.monotonic() + lead}

    assert problems(plant(stamp), reward_is="rate") == expected


@pytest.mark.parametrize(
    ("name", "dt"), [("CartPole-v1", 0.02), ("Hopper-v5", None), ("FrozenLake-v1", 1.0)]
)
def test_gymnasium_s_own_environments_are_sound(name, dt):
    assert not problems(name, reward_is="amount", dt=dt)


@pytest.mark.parametrize(
    ("file", "name", "reward_is"),
    [("thermal", "Room", "rate"), ("service_desk", "Desks", "amount"), ("servo", "Servo", "rate")],
)
def test_the_manual_s_systems_are_sound(file, name, reward_is):
    make_env = runpy.run_path(str(SYSTEMS / f"{file}.py"))[name]
    assert hamflow.check_env(make_env, reward_is=reward_is) == []

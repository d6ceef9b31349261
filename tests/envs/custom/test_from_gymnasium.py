import multiprocessing
import os

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from torchrl.envs import check_env_specs

import hamflow
from hamflow.agents import inputs
from hamflow.envs.custom import reader
from hamflow.envs.custom.spaces import actions_of, layout_of
from hamflow.errors import DivergenceError, SettingError, WorkerError
from hamflow.registration import TASKS, VERSIONED_TASKS
from hamflow.training import new_agent

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
LEAVES = st.one_of(
    st.builds(spaces.Box, st.just(0), st.just(9), SHAPES, st.sampled_from(["uint8", "float64"])),
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-2, 2)),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.dictionaries(st.sampled_from(["b", "a", "observation"]), inner, min_size=1).map(
            spaces.Dict
        )
        | st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)
    ),
    max_leaves=4,
)


def walk(env, steps=40):
    def policy(tensordict):
        return tensordict.set("action", env.actions.random(env.lanes, env.generator))

    return env.rollout(steps, policy, break_when_any_done=False)


@given(SPACES)
def test_an_observation_becomes_the_vector_that_gymnasium_makes_of_it(space):
    space.seed(0)
    raw = space.sample()
    rows, batch, _ = inputs.observations(layout_of(space), raw)
    assert batch == ()
    assert rows[0] == pytest.approx(spaces.flatten(space, raw))


@given(st.floats(-1e6, 1e6), st.floats(1.0, 1e3))
def test_float32_bounds_lie_within_float64_ones(low, width):
    box = actions_of(spaces.Box(low, low + width, (1,), np.float64))
    assert low <= box.low[0] <= low + 0.1 and low + width - 0.1 <= box.high[0] <= low + width


@pytest.mark.parametrize(("reward_is", "earned"), [("rate", 0.5), ("amount", 2.0)])
def test_rewards_durations_lumps_and_midpoints_are_read(plant, reward_is, earned):
    info = {"dt": np.array([0.25]), "lump": 5, "midpoint": [7.0], "midpoint_dt": 0.05}
    make_env = plant(lambda env, x, rate, *ends: (x, 2.0, *ends[:2], info))
    env = hamflow.from_gymnasium(make_env, reward_is=reward_is, lanes=2)
    check_env_specs(env)
    expected = {"duration": 0.25, "reward": earned + 5, "lump": 5, "reward_rate": 4 * earned}
    expected |= {"midpoint": 7, "midpoint_duration": 0.05, "midpoint_reward": earned / 5}
    after = walk(env, 1)["next"][0, 0]
    assert {key: after[key].item() for key in expected} == pytest.approx(expected)
    assert new_agent("picard", env, discount_rate=1.0).settings.richardson


def test_a_duration_comes_from_info_then_the_argument_then_the_attribute(plant):
    silent = plant(lambda env, *step: (*step[:4], {}), dt=0.3)
    telling = plant(lambda env, *step: (*step[:4], {"dt": 0.1}), dt=0.3)
    for make_env, dt, expected in ((telling, 0.2, 0.1), (silent, 0.2, 0.2), (silent, None, 0.3)):
        wrapped = lambda make_env=make_env: gymnasium.Wrapper(make_env())  # noqa: E731
        env = hamflow.from_gymnasium(wrapped, reward_is="rate", dt=dt, lanes=1)
        assert walk(env, 1)["next", "duration"].item() == pytest.approx(expected)


def test_other_processes_give_the_same_transitions_and_end_with_the_environment(plant):
    here, there = (
        hamflow.from_gymnasium(plant(), reward_is="rate", lanes=5, processes=count, seed=1)
        for count in (0, 2)
    )
    assert (walk(here) == walk(there)).all()
    assert len(multiprocessing.active_children()) == 2
    there.close()
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fault", "cause"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(1), "has died")]
)
def test_a_fault_in_another_process_is_reported(plant, fault, cause):
    with pytest.raises(WorkerError, match=cause):
        hamflow.from_gymnasium(plant(lambda *_: fault()), reward_is="rate", processes=1)


def test_a_buffer_that_all_copies_share_is_read_in_time(plant):
    buffer = np.zeros(1)

    def observe(env):
        buffer[:] = env.x
        return buffer

    clean, shared = (
        hamflow.from_gymnasium(make_env, reward_is="rate", lanes=3)
        for make_env in (plant(), plant(observe=observe))
    )
    assert (walk(clean) == walk(shared)).all()


def test_no_more_copies_are_stepped_than_lanes_allows_and_all_are_closed(plant, tiny):
    alive, most = set(), []

    def join(env):
        alive.add(env)
        most.append(len(alive))

    make_env = plant(__init__=join, close=lambda env: alive.remove(env))
    env = hamflow.from_gymnasium(make_env, reward_is="rate", lanes=3)
    budget = {"lanes": 0, "discount_rate": 1.0, "compile": False}
    agent = hamflow.train("picard", env, **tiny | budget)
    assert len(set(hamflow.evaluate(agent, env, episodes=7).integrated_returns)) == 7
    assert max(most) == 6 and not alive


@pytest.mark.parametrize(
    "space",
    [spaces.Box(0.1, 0.3, (2, 2), np.float64), spaces.Box(-1, 1, ()), spaces.Discrete(3, start=-1)],
)
def test_the_environment_gets_and_the_agent_gives_actions_of_its_own_space(plant, space, tiny):
    inner = plant(action_space=space)

    class Strict(inner):
        def step(self, action):
            assert space.contains(action)
            return super().step(action)

    budget = {"discount_rate": 1.0, "temperature": 0.1, "compile": False}
    agent = hamflow.train("picard", Strict, reward_is="rate", **tiny | budget)
    for action in (agent.act([0.5]), agent.sample([0.5]), agent.act(np.full((4, 1), 99.0))[0]):
        assert space.contains(np.asarray(action))
        assert np.isfinite(
            [agent.advantage_rate([0.5], action), agent.log_prob([0.5], action)]
        ).all()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"edit": lambda env, *step: (*step[:4], {})}, "has no duration"),
        ({"edit": lambda env, *step: (*step[:4], {"dt": 0.0})}, r'info\["dt"\] = 0.0, but'),
        ({"edit": lambda env, *step: (*step[:4], {"dt": "soon"})}, "a single number"),
        ({"edit": lambda env, *s: (*s[:4], {} if s[3] else s[4]), "dt": 1e-4}, "lacks info"),
        ({"edit": lambda env, *step: step[1:]}, "step returned 4 values"),
        ({"edit": lambda env, *s: (*s[:4], s[4] | {"midpoint": [0], "midpoint_dt": 9})}, "= 9"),
        ({"edit": lambda env, *step: (*step[:3], False, step[4])}, "has not ended after 500"),
        ({"observe": lambda env: np.zeros(2)}, r"of shape \(1,\)"),
        ({"observation_space": spaces.Discrete(2), "observe": lambda env: 2}, "outside its 2"),
        ({"observation_space": spaces.Text(3)}, "Use Box"),
        ({"action_space": spaces.Box(-np.inf, 1.0, (1,))}, "finite bounds"),
        ({"action_space": spaces.Text(3)}, "Dict or Tuple of them"),
        ({"reset": lambda env, seed: np.zeros(1)}, r"Return \(observation, info\)"),
    ],
)
def test_a_faulty_environment_is_refused_with_the_cause(plant, changes, cause, monkeypatch):
    monkeypatch.setattr(reader, "MOST_STEPS", 500)
    with pytest.raises(SettingError, match=cause):
        hamflow.from_gymnasium(plant(**changes), reward_is="rate")


def test_bad_arguments_are_refused_with_the_cause(plant):
    for make_env, reward_is, cause in (
        (plant(), None, "has no default"),
        (3, "rate", "Pass an environment"),
        ("Nothing-v0", "rate", "cannot make"),
    ):
        with pytest.raises(SettingError, match=cause):
            hamflow.from_gymnasium(make_env, reward_is=reward_is)
    with pytest.raises(SettingError, match="no other clock"):
        hamflow.from_gymnasium(plant(), reward_is="rate").spawn(1, 0, hamflow.clocks.Regular(1))


def test_a_reward_too_large_for_float32_is_not_stored(plant):
    with pytest.raises(DivergenceError, match="a reward that is not finite"):
        hamflow.from_gymnasium(plant(lambda env, x, r, *rest: (x, 1e60, *rest)), reward_is="rate")


def test_an_endless_environment_is_cut_at_episode_duration(plant):
    endless = plant(lambda env, *step: (*step[:3], False, {"dt": 0.1}))
    env = hamflow.from_gymnasium(endless, reward_is="rate", episode_duration=1.0, lanes=1)
    assert walk(env, 25)["next", "truncated"].flatten().nonzero().flatten().tolist() == [9, 19]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["pendulum-v0", "cheetah-run-v0", "Hopper-v5"])
def test_built_in_tasks_pass_gymnasium_s_own_check(name):
    check_env(gymnasium.make(f"hamflow/{name}").unwrapped, skip_render_check=True)


def test_every_task_is_registered():
    from hamflow.envs.control_suite.timing import BENCHMARKS

    assert set(TASKS) == {*hamflow.problems.TASKS, *BENCHMARKS, "trading"}
    assert set(VERSIONED_TASKS) == set(hamflow.envs.gym_tasks.GYM_TASKS)


def test_a_task_keeps_its_rewards_and_midpoints_through_gymnasium():
    still = {"clock": hamflow.clocks.Regular(0.1), "episode_duration": 1.0}
    env = hamflow.from_gymnasium(
        lambda: gymnasium.make("hamflow/lq-v0", **still), reward_is="amount", lanes=8
    )
    steps = walk(env, 10)
    points = torch.stack([steps["observation"], *steps["next"].select("midpoint").values()])
    rates = -(points.square().sum(-1) + 0.5 * steps["action"].square().sum(-1))
    assert torch.allclose(steps["next", "midpoint_reward"][..., 0], 0.05 * rates.mean(0), rtol=1e-4)
    assert steps["next", "truncated"][:, -1].all()


def costs(env, steps):
    env.reset()
    holds = [env.advance(torch.zeros(env.lanes, 1)) for _ in range(steps)]
    return [hold["cost"][0].item() if "cost" in hold else None for hold in holds]


@pytest.mark.parametrize(("reward_is", "amount"), [("rate", 1.5), ("amount", 3.0)])
def test_a_cost_is_read_as_the_reward_is_from_its_first_report(plant, reward_is, amount):
    reports = iter([{}, {"cost": np.array([3])}, {}])
    make_env = plant(lambda env, *step: (*step[:4], {"dt": 0.5} | next(reports)))
    env = hamflow.from_gymnasium(make_env(), reward_is=reward_is)
    assert costs(env, 3) == [None, amount, 0.0]


@pytest.mark.parametrize("other", ["7", None, {"fuel": 1.0}, [1.0, 2.0], [[1.0], [1.0, 2.0]]])
def test_a_cost_that_is_no_single_number_is_not_a_report(plant, other):
    make_env = plant(lambda env, *step: (*step[:4], step[4] | {"cost": other}))
    assert costs(hamflow.from_gymnasium(make_env, reward_is="rate", lanes=2), 1) == [None]


def test_a_cost_that_is_not_finite_is_not_stored(plant):
    make_env = plant(lambda env, *step: (*step[:4], step[4] | {"cost": np.nan}))
    with pytest.raises(DivergenceError, match="a cost that is not finite"):
        hamflow.from_gymnasium(make_env, reward_is="rate")

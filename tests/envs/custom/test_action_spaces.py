import dataclasses
import itertools
import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from hypothesis import assume, given
from hypothesis import strategies as st

import hamflow
from hamflow.action_forms import Form, list_parts, map_parts
from hamflow.actions import Box, Choices, in_user_form
from hamflow.agents import inputs
from hamflow.envs.custom.spaces import actions_of, batched_actions, lane_actions
from hamflow.errors import SettingError
from hamflow.training import new_agent

pytestmark = pytest.mark.filterwarnings("error:.*Casting input x")

QUICK = {"decisions": 1_024, "lanes": 8, "updates": 8, "batch_size": 32, "evaluations": 2}
QUICK |= {"evaluation_episodes": 2, "compile": False, "discount_rate": 1.0}
MIXED = spaces.Dict(
    gear=spaces.Discrete(3, start=-1),
    more=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-1.0, 2.0, ())]),
)
GAINS = np.array([1.0, -1.0, 0.0])
SHAPES = st.lists(st.integers(1, 2), max_size=2).map(tuple)


@st.composite
def boxes(draw):
    shape, dtype = draw(SHAPES), draw(st.sampled_from(["float32", "float64", "int16"]))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    low = random.uniform(-9, 9, shape)
    high = low + random.choice([0, 1.3, 40], shape)
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)


@st.composite
def multi_discretes(draw):
    counts = draw(st.lists(st.sampled_from([1, 2, 3, 5, 30]), min_size=1, max_size=3))
    return spaces.MultiDiscrete(counts, np.int32, start=[draw(st.integers(-2, 2)) for _ in counts])


SPACES = st.recursive(
    boxes()
    | multi_discretes()
    | st.builds(spaces.Discrete, st.integers(1, 20), start=st.integers(-2, 2))
    | st.builds(spaces.MultiBinary, st.integers(1, 8) | st.just((2, 2))),
    lambda inner: (
        st.dictionaries(st.sampled_from(["b", "a", "0"]), inner, min_size=1).map(spaces.Dict)
        | st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
    ),
    max_leaves=4,
)


def accepted(space):
    try:
        return actions_of(space)
    except SettingError as error:
        assume("nothing to choose" not in str(error))
        raise


@pytest.fixture
def strict(plant):
    """A plant with these actions, that fails on any action outside them."""

    def build(space):
        def step(env, action):
            assert space.contains(action), action
            return plant().step(env, spaces.flatten(space, action)[-1])

        return plant(action_space=space, step=step)

    return build


class Gearbox(gymnasium.Env):
    """The actions do not move x, so the best is that with the highest reward: the gear whose gain
    is nearest to 1.5x, the valve open where x > 0, and a push of −x."""

    observation_space = spaces.Box(-1.0, 1.0, (1,), np.float64)
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=1),
        rest=spaces.Tuple([spaces.MultiBinary(1), spaces.Box(-1.0, 1.0, (1,))]),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1, 1), 0
        return self.x, {}

    def step(self, action):
        rate = sum(self.rates(self.x[0], action))
        self.x, self.steps = self.np_random.uniform(-1, 1, 1), self.steps + 1
        return self.x, rate, False, self.steps == 10, {"dt": 0.1}

    @staticmethod
    def rates(x, action):
        valve, push = (part[..., 0] for part in action["rest"])
        return -((GAINS[action["gear"] - 1] - 1.5 * x) ** 2), 2 * valve * x, -((push + x) ** 2)


@given(SPACES)
def test_every_row_becomes_an_action_of_the_space(space):
    actions = accepted(space)
    rows = actions.random(5, torch.Generator().manual_seed(0)).numpy()
    if isinstance(actions, Box):
        rows[:2] = actions.low, actions.high
    for action in lane_actions(actions, space, rows):
        assert space.contains(np.asarray(action) if isinstance(space, spaces.Box) else action)
    assert batch_space(space, 5).contains(batched_actions(actions, space, rows))


@given(SPACES)
def test_an_action_survives_the_trip_through_a_row(space):
    actions = accepted(space)
    space.seed(0)
    for _ in range(4):
        row = inputs.one_action(actions, action := space.sample())
        if isinstance(actions, Box):
            assert (np.abs(row.clip(actions.low, actions.high) - row) < 1e-5).all()
        (back,) = lane_actions(actions, space, row[None])
        assert spaces.flatten(space, back) == pytest.approx(spaces.flatten(space, action), abs=1e-5)


@given(SPACES)
def test_a_form_survives_json(space):
    assume(form := accepted(space).form)
    assert Form.from_json(json.loads(json.dumps(dataclasses.asdict(form)))) == form


def test_few_combinations_are_searched_and_others_are_decoded_from_a_box():
    few = actions_of(spaces.MultiDiscrete([2, 3], start=[5, -1]))
    assert isinstance(few, Choices)
    listed = in_user_form(few, torch.arange(few.size)).tolist()
    assert listed == list(map(list, itertools.product([5, 6], [-1, 0, 1])))
    many = actions_of(spaces.MultiBinary(40))
    assert many.size == 40 and not many.is_continuous
    assert actions_of(spaces.Dict(a=spaces.Box(0, 1), b=spaces.Box(0, 1))).is_continuous


def test_uniform_rows_are_uniform_choices():
    actions = actions_of(spaces.MultiDiscrete([2, 5, 20]))
    for entry in in_user_form(actions, actions.random(40_000)).T:
        counts = entry.bincount().numpy()
        assert counts == pytest.approx(counts.mean(), rel=0.1)


def test_a_mixed_action_is_learned_shown_and_saved(tmp_path):
    env = hamflow.from_gymnasium(Gearbox, reward_is="rate")
    x = np.linspace(-1, 1, 201)
    best = [-((GAINS[:, None] - 1.5 * x) ** 2).min(0), 2 * x.clip(0), 0 * x]

    def regrets(agent):
        return np.subtract(best, Gearbox.rates(x, agent.act(x[:, None]))).mean(1)

    budget = {"decisions": 8_000, "lanes": 32, "updates": 600, "batch_size": 128}
    budget |= {"evaluation_episodes": 16, "discount_rate": 4.0}
    agent = hamflow.train("picard", env, **QUICK | budget)
    assert (regrets(agent) < 0.1).all()
    assert (regrets(new_agent("picard", env, discount_rate=1.0)) > 0.1).all()
    assert agent.verdict.ok
    constant = agent.verdict.constant_action
    assert constant["gear"] in (1, 2, 3) and constant["rest"][0] in ([0], [1])
    rates = agent.advantage_rate([0.9], {"gear": [1, 2, 3], "rest": ([1], [-0.9])})
    assert rates[0] > rates[2] > rates[1]
    agent.save(tmp_path)
    loaded = hamflow.load(tmp_path)
    assert loaded.verdict == agent.verdict
    assert np.array_equal(regrets(loaded), regrets(agent))


def test_a_controller_gives_actions_in_the_form_of_the_space():
    def optimal(x):
        gear = 1 + np.abs(GAINS - 1.5 * x).argmin()
        return {"gear": gear, "rest": (x > 0, -x)}

    env = hamflow.from_gymnasium(Gearbox, reward_is="rate")
    # The valve earns 1/2, and the gear loses 1/12.
    earned = hamflow.evaluate(optimal, env, 200).integrated_return
    assert earned == pytest.approx(5 / 12, abs=0.05)


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [
        ("ct_sac", MIXED),
        ("picard", spaces.MultiDiscrete([2, 3])),
        ("ct_ddpg", spaces.Box(np.array([0.1, -1]), np.array([0.1, 1]), dtype=np.float64)),
    ],
)
def test_a_run_is_resumed_and_acts_within_the_space(algorithm, space, strict, tmp_path):
    def stop(agent, row):
        raise KeyboardInterrupt

    env = hamflow.from_gymnasium(strict(space), reward_is="rate")
    with pytest.raises(KeyboardInterrupt):
        hamflow.train(algorithm, env, **QUICK, out=tmp_path, callback=stop)
    agent = hamflow.resume(tmp_path, env=env)
    for action in (agent.act([0.3]), agent.sample([0.3])):
        assert space.contains(map_parts(np.asarray, action))
    seen = torch.randn(4, 3, 1)
    actions = agent.act(seen)
    assert all(part.shape[:2] == (4, 3) for part in list_parts(actions))
    rates = agent.advantage_rate(seen, actions)
    one = map_parts(lambda part: part[2, 1], actions)
    assert torch.allclose(rates[2, 1], agent.advantage_rate(seen[2, 1], one), atol=1e-4)
    assert agent.advantage_rate(seen[:0], agent.act(seen[:0])).shape == (0, 3)


def test_other_processes_and_check_env_give_actions_of_the_space(strict):
    assert not [f for f in hamflow.check_env(strict(MIXED), reward_is="rate") if f.is_problem]
    env = hamflow.from_gymnasium(strict(MIXED), reward_is="rate", lanes=2, processes=1)
    assert env.rollout(3)["next", "reward"].isfinite().all()
    env.close()


@pytest.mark.parametrize(
    ("algorithm", "counts"), [("ct_sac", [3, 2, 20]), ("picard", [100]), ("picard", [3, 2])]
)
def test_log_prob_gives_how_often_an_action_is_sampled(algorithm, counts, strict):
    env = hamflow.from_gymnasium(strict(spaces.MultiDiscrete(counts)), reward_is="rate")
    agent = new_agent(algorithm, env, discount_rate=1.0, temperature=0.5)
    with torch.no_grad():
        for weights in agent.model.parameters():
            weights.add_(0.05 * torch.randn_like(weights))
    chances = np.exp(agent.log_prob([0.5], list(itertools.product(*map(range, counts)))))
    drawn = np.ravel_multi_index(agent.sample(np.full((20_000, 1), 0.5)).T, counts)
    shares = np.bincount(drawn, minlength=len(chances)) / len(drawn)
    assert chances.max() > 1.3 * chances.min()
    assert chances.sum() == pytest.approx(1, abs=0.02)
    assert (np.abs(shares - chances) < 4.5 * np.sqrt(chances / len(drawn)) + 1e-4).all()


def test_log_prob_of_a_mixed_action_sums_and_integrates_to_one(strict):
    space = spaces.Tuple([spaces.Discrete(3), spaces.Box(0.0, 4.0, ())])
    env = hamflow.from_gymnasium(strict(space), reward_is="rate")
    agent = new_agent("ct_sac", env, discount_rate=1.0)
    pushes = 2 + 2 * np.tanh(np.linspace(-5, 5, 41))
    densities = np.exp(agent.log_prob([0.5], (np.arange(3)[:, None], pushes)))
    assert np.trapezoid(densities.sum(0), pushes) == pytest.approx(1, abs=0.03)
    assert agent.log_prob([0.5], (1, 4.5)) == -np.inf


def test_an_equation_gets_its_fixed_action(sde):
    def drift(x, a):
        assert (a[:, 0] == 0.25).all()
        return a[:, 1:] - x

    cost = lambda x, a: -(x**2 + a**2).sum(1)  # noqa: E731
    env = sde(drift=drift, reward_rate=cost, action_low=[0.25, -1], action_high=[0.25, 1])
    agent = hamflow.train("picard", env, generator=True, **QUICK)
    actions = agent.act([[-1.0], [1.0]])
    assert actions[:, 0].tolist() == [0.25, 0.25] and actions[0, 1] != actions[1, 1]


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (spaces.Dict(a=spaces.Text(3)), "action.a is Text"),
        (spaces.Tuple([spaces.Discrete(2), spaces.Dict()]), "action.1 is Dict"),
        (spaces.Dict({0: spaces.Discrete(2)}), "Use strings"),
        (spaces.Dict(a=spaces.Box(0, np.inf)), "action.a .* finite bounds"),
        (spaces.Box(1.0, 1.0), "nothing to choose"),
        (spaces.MultiDiscrete([10**7]), "too large"),
    ],
)
def test_an_unfit_space_is_refused_with_the_cause(space, cause):
    with pytest.raises(SettingError, match=cause):
        actions_of(space)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (np.zeros(4), "Pass a dictionary"),
        ({"gear": 0}, r"has the keys \['gear'\]"),
        ({"gear": 0, "more": ([0, 1],)}, "action.more is a tuple of 1"),
        ({"gear": 2, "more": ([0, 1], 0)}, "integers from -1 to 1"),
        ({"gear": 0, "more": ([0, 0.5], 0)}, "action.more.0 is discrete"),
        ({"gear": 0, "more": ([0, 1, 1], 0)}, r"Pass shape \[2\]"),
        ({"gear": 0, "more": ([0, 1], np.nan)}, "NaN"),
        ({"gear": [0, 0], "more": ([0, 1], [0, 0, 0])}, "batch shapes"),
    ],
)
def test_an_action_of_another_form_is_refused_with_the_cause(action, cause):
    with pytest.raises(SettingError, match=cause):
        inputs.one_action(actions_of(MIXED), action)

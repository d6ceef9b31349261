import multiprocessing
import threading
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

import hamflow
from hamflow.errors import SettingError

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
SEEN, PUSH = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1.0, 1.0, (1,))


class Cart(gymnasium.Env):
    """It shows its position and its count of steps, and falls at random or is cut at the sixth."""

    observation_space, action_space = SEEN, PUSH

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.normal(), 0.0])
        return self.state.astype(np.float32), {"dt": 0.0, "lump": 99.0}

    def step(self, action):
        dt, fell = self.np_random.uniform(0.1, 0.2), self.np_random.random() < 0.2
        self.state += [dt * action[0], 1]
        info = {"dt": dt} | ({"lump": -5.0, "cost": 2.0} if fell else {})
        return self.state.astype(np.float32), self.state[0], fell, self.state[1] == 6, info


class Carts(VectorEnv):
    """`Cart` in whole arrays. Only without autoreset does its reset know of masks."""

    single_observation_space, single_action_space = SEEN, PUSH

    def __init__(self, mode, num_envs=3):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode}
        self.state, self.ended = np.zeros((2, num_envs)), np.zeros(num_envs, bool)

    def begin(self, mask):
        self.state[0, mask], self.state[1, mask] = self.np_random.normal(size=mask.sum()), 0
        self.ended[mask] = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        is_masked = options and self.metadata["autoreset_mode"] is DISABLED
        self.begin(options["reset_mask"] if is_masked else np.ones(self.num_envs, bool))
        return self.state.T.copy(), {}

    def step(self, actions):
        mode, live = self.metadata["autoreset_mode"], ~self.ended
        assert live.all() or mode is NEXT
        dt = self.np_random.uniform(0.1, 0.2, self.num_envs)
        fell = (self.np_random.random(self.num_envs) < 0.2) & live & (self.state[1] > 3)
        self.state += [dt * actions[:, 0], live]
        self.begin(~live)
        reward, cut = self.state[0].copy(), self.state[1] == 6
        info = {"dt": dt, "_dt": live, "lump": np.full(self.num_envs, -5.0), "_lump": fell}
        info |= {"cost": np.full(self.num_envs, 2.0), "_cost": fell}
        self.ended = fell | cut
        if mode is SAME:
            info["final_obs"] = self.state.T.copy()
            self.begin(self.ended.copy())
        return self.state.T.copy(), reward, fell, cut, info


KINDS = {
    "sync": lambda mode: SyncVectorEnv([Cart] * 3, autoreset_mode=mode),
    "async": lambda mode: AsyncVectorEnv([Cart] * 2, autoreset_mode=mode, context="fork"),
    "native": Carts,
}


def require_true_transitions(lanes, longest=6):
    seen, ends = lanes.reset()["observation"], 0
    for _ in range(30):
        action = lanes.actions.random(lanes.lanes, lanes.generator)
        after = lanes.advance(action)
        duration, fell, done = after["duration"], after["terminated"], after["done"]
        moved = seen + torch.cat([duration * action, torch.ones_like(action)], 1)
        assert torch.allclose(after["observation"], moved, atol=1e-5)
        assert torch.allclose(after["reward"], moved[:, :1] * duration - 5 * fell, atol=1e-5)
        assert torch.allclose(after.get("cost", torch.zeros(1)), 2 * duration * fell)
        assert moved[:, 1].max() <= longest and (done[:, 0] | (moved[:, 1] < 6)).all()
        seen = torch.where(done, lanes.simulator.restart(done[:, 0]), after["observation"])
        assert not seen[done[:, 0], 1].any()
        ends += fell.sum()
    lanes.close()
    return ends


@pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED])
@pytest.mark.parametrize("kind", KINDS)
def test_every_transition_is_a_true_one_for_any_count_of_lanes(kind, mode):
    vector = KINDS[kind](mode)
    env = hamflow.from_gymnasium(vector, reward_is="rate")
    assert env.lanes == env.simulator.most_lanes == vector.num_envs
    assert sum(require_true_transitions(env.spawn(count, 0)) for count in (1, 5))
    if kind != "async":
        cut = hamflow.from_gymnasium(vector, reward_is="rate", episode_duration=0.4)
        require_true_transitions(cut, longest=4)
    assert not vector.closed
    vector.close()
    assert not multiprocessing.active_children()


def test_a_batch_of_copies_gives_the_transitions_of_plain_ones(plant):
    def steps(given, **options):
        env = hamflow.from_gymnasium(given, reward_is="rate", **options)
        push = lambda tensordict: tensordict.set("action", torch.ones(4, 1))  # noqa: E731
        rollout = env.rollout(50, push, break_when_any_done=False)
        env.close()
        return rollout

    halved = plant(lambda env, x, *rest: (x, *rest[:3], rest[3] | {"midpoint": [env.x / 2]}))
    plain = steps(halved, lanes=4)
    assert (steps(lambda: SyncVectorEnv([halved] * 4)) == plain).all()
    assert (steps(lambda: SyncVectorEnv([halved] * 2), processes=2) == plain).all()


@pytest.mark.parametrize("count", [4, 9])
def test_gymnasium_s_own_batch_is_restarted_in_part(count):
    vector = gymnasium.make_vec("CartPole-v1", count)
    env = hamflow.from_gymnasium(vector, reward_is="amount", dt=0.02)
    steps = env.rollout(60, break_when_any_done=False)
    seen, after = steps["observation"], steps["next", "observation"]
    assert torch.allclose(after[..., ::2], seen[..., ::2] + 0.02 * seen[..., 1::2], atol=1e-6)
    assert (steps["next", "reward"] == 1).all() and steps["next", "done"].sum() >= count


def test_a_batch_whose_state_is_out_of_reach_is_refused_with_the_remedy():
    class Hidden(Carts):
        state = property(lambda self: self.engine.state, lambda self, new: None)

        def reset(self, **arguments):
            self.engine = SimpleNamespace(state=np.zeros((2, 3)))
            return super().reset(**arguments)

    env = hamflow.from_gymnasium(partial(Hidden, NEXT), reward_is="rate")
    with pytest.raises(SettingError, match="reset_mask"):
        env.rollout(30, break_when_any_done=False)


def test_an_object_with_no_copies_is_rebuilt_or_refused_or_used_alone():
    def locked(env):
        env.lock = threading.Lock()
        return env

    rebuilt = SyncVectorEnv([lambda: locked(Cart())] * 2)
    assert require_true_transitions(hamflow.from_gymnasium(rebuilt, reward_is="rate"))
    with pytest.raises(SettingError, match="Pass a function that builds a new one"):
        hamflow.from_gymnasium(locked(Carts(SAME)), reward_is="rate")
    alone = hamflow.from_gymnasium(locked(Carts(DISABLED)), reward_is="rate", lanes=1)
    assert alone.simulator.is_single and require_true_transitions(alone)


def test_dictionaries_and_the_attribute_dt_are_read_in_a_batch(plant):
    make_env = plant(
        lambda env, *step: (*step[:4], {}),
        observation_space=spaces.Dict(late=spaces.Discrete(2), x=spaces.Box(-99, 99, (1,))),
        observe=lambda env: {"late": int(env.time >= 2), "x": np.float32([env.x])},
        dt=0.25,
    )
    vector = SyncVectorEnv([make_env] * 2, autoreset_mode=SAME)
    env = hamflow.from_gymnasium(vector, reward_is="rate")
    after = env.rollout(45, break_when_any_done=False)["next"]
    assert (after["duration"] == 0.25).all() and after["done"].any()
    assert torch.equal(after["observation"][..., 1:2].bool(), after["done"])


def test_it_is_checked_and_trained_on_with_all_of_its_lanes():
    vector = Carts(NEXT, 48)
    assert not [each for each in hamflow.check_env(vector, reward_is="rate") if each.is_problem]
    budget = {
        "decisions": 3_000,
        "updates": 100,
        "batch_size": 64,
        "evaluations": 2,
        "compile": False,
    }
    agent = hamflow.train("picard", vector, reward_is="rate", discount_rate=1.0, **budget)
    assert agent.settings.lanes == 48 and agent.verdict is not None
    assert agent.act([0.0, 0.0]).item() > 0.5


def test_a_batch_takes_a_dictionary_of_actions():
    class Geared(Cart):
        action_space = spaces.Dict(push=PUSH, gear=spaces.Discrete(2, start=1))

        def step(self, action):
            assert self.action_space.contains(action)
            return super().step(action["gear"] * action["push"])

    def policy(seen):
        return {"push": -np.tanh(seen[:1]), "gear": 2}

    batched, plain = (
        hamflow.evaluate(policy, hamflow.from_gymnasium(each, reward_is="rate", lanes=3), 3)
        for each in (SyncVectorEnv([Geared] * 3), Geared)
    )
    assert batched.integrated_returns == pytest.approx(plain.integrated_returns)


def test_workers_that_draw_from_numpys_global_generator_follow_seeds_of_their_own(plant):
    noisy = plant(observe=lambda env: np.random.rand(1))
    make_env = partial(AsyncVectorEnv, [noisy] * 2, context="fork")
    env = hamflow.from_gymnasium(make_env, reward_is="rate")

    def seen(seed):
        with closing(env.spawn(2, seed)) as lanes:
            return lanes.rollout(3)["observation"]

    first, other = seen(0), seen(1)
    assert torch.cat([first, other]).unique().numel() == 12
    assert torch.equal(first, seen(0))

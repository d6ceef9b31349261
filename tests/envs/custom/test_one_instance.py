import gc
import pickle
import threading

import gymnasium
import pytest

import hamflow
from hamflow.envs.opening import open_env
from hamflow.errors import SettingError


@pytest.fixture
def rig(plant):
    """A plant that holds a lock while it is open, and notes what is done to it."""

    class Rig(plant()):
        lock, calls = threading.Lock(), []

        def __init__(self):
            if not self.lock.acquire(blocking=False):
                self.calls.append("refused")
                raise OSError("The port is busy.")
            self.calls.append("open")

        def reset(self, *, seed=None, options=None):
            self.calls.append("reset")
            return super().reset(seed=seed)

        def close(self):
            self.calls.append("close")
            self.lock.release()

    return Rig


def still(observation):
    return [0.0]


@pytest.mark.parametrize("opening", [hamflow.from_gymnasium, open_env])
@pytest.mark.parametrize("form", ["object", "same object", "second raises", "one lane"])
def test_it_is_neither_tried_nor_opened_twice_and_only_its_maker_closes_it(rig, form, opening):
    one = rig() if "object" in form else None
    given = {"object": one, "same object": lambda: gymnasium.Wrapper(one)}.get(form, rig)
    env = opening(given, reward_is="rate", **{"lanes": 1} if form == "one lane" else {})
    assert rig.calls == ["open"] + ["refused"] * (form == "second raises")
    assert env.simulator.is_single and env.lanes == env.simulator.most_lanes == 1
    assert env.origin.defaults == {"decisions": 20_000, "richardson": False}
    first, again = (hamflow.evaluate(still, env, episodes=3) for _ in range(2))
    assert first == again and len(set(first.integrated_returns)) == 3
    assert hamflow.check_env(env) == []
    assert rig.calls.count("open") == 1 and "close" not in rig.calls
    env.close()
    assert rig.lock.locked() == ("object" in form)


def test_it_is_closed_with_the_last_reference_and_opened_again_after_a_close(rig):
    env = hamflow.from_gymnasium(rig, reward_is="rate", lanes=1)
    env.close()
    hamflow.evaluate(still, env, episodes=1)
    assert rig.lock.locked()
    del env
    assert hamflow.from_gymnasium(rig, reward_is="rate", lanes=1).simulator.is_single
    gc.collect()
    assert not rig.lock.locked()


def test_one_batch_steps_it_at_a_time(rig):
    env = hamflow.from_gymnasium(rig(), reward_is="rate", dt=0.05, episode_duration=3.0)
    assert (env.mean_duration, env.simulator.episode_duration) == pytest.approx((0.05, 3.0))
    with pytest.raises(SettingError, match="cannot fill 2 lanes"):
        env.spawn(2, 0)
    start, first, second = env.reset(), env.spawn(1, 0), env.spawn(1, 0)
    first.reset()
    for use in (second.reset, env.reset):
        with pytest.raises(SettingError, match="another batch is stepping it"):
            use()
    assert [each.name for each in hamflow.check_env(env)] == ["refused"]
    first.close()
    with pytest.raises(SettingError, match="Call reset"):
        env.rand_step(start)
    assert second.rollout(3).shape == (1, 3)


def test_an_object_is_checked_as_it_is_and_cannot_go_to_other_processes(rig):
    assert hamflow.check_env(rig, reward_is="rate") == [] and not rig.lock.locked()
    one = rig()
    assert hamflow.check_env(one, reward_is="rate") == [] and rig.lock.locked()
    with pytest.raises(SettingError, match="Leave processes out"):
        hamflow.from_gymnasium(one, reward_is="rate", processes=2)


def test_a_refused_environment_is_let_go(rig):
    rig.action_space = gymnasium.spaces.Text(3)
    with pytest.raises(SettingError, match="space of the action"):
        hamflow.from_gymnasium(rig, reward_is="rate", lanes=1)
    assert not rig.lock.locked()


def test_a_pickled_one_opens_its_own():
    env = hamflow.from_gymnasium("Pendulum-v1", reward_is="amount", lanes=1)
    env.spawn(1, 0).reset()
    other = pickle.loads(pickle.dumps(env.simulator.recipe.make_env))
    assert other.env is None and other().spec.id == "Pendulum-v1"

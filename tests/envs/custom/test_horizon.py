import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import hamflow
from hamflow.errors import HamflowError, SettingError
from hamflow.runs.environments import load_env


@pytest.mark.parametrize("is_vector", [False, True])
def test_the_step_that_reaches_it_terminates_and_the_time_is_observed(plant, is_vector):
    given = gymnasium.vector.SyncVectorEnv([plant()] * 3) if is_vector else plant()
    env = hamflow.from_gymnasium(given, reward_is="rate", horizon=0.5, lanes=3)
    steps = env.rollout(30, break_when_any_done=False)
    time = steps["observation"][..., 1:] + steps["next", "duration"]
    assert torch.allclose(steps["next", "observation"][..., 1:], time.clamp(max=0.5), atol=1e-6)
    assert torch.equal(steps["next", "terminated"], time >= 0.5)
    assert torch.equal(steps["observation"][:, 1:, 1:] == 0, time[:, :-1] >= 0.5)
    assert env.simulator.horizon == 0.5 and not steps["next", "truncated"].any()


@pytest.mark.parametrize(
    ("space", "own", "expected"),
    [
        (spaces.Box(0, 9, (2,)), np.ones(2), "array([1., 1., 0.], dtype=float32)"),
        (spaces.Discrete(3), 2, "(2, array(0., dtype=float32))"),
        (spaces.Tuple([spaces.Discrete(3)]), (2,), "(2, array(0., dtype=float32))"),
        (
            spaces.Dict(a=spaces.Discrete(3)),
            {"a": 2},
            "{'a': 2, 'elapsed_time': array(0., dtype=float32)}",
        ),
    ],
)
def test_a_policy_gets_the_time_after_its_own_observation(plant, space, own, expected):
    make_env, seen = plant(observation_space=space, observe=lambda env: own), []
    env = hamflow.from_gymnasium(make_env(), reward_is="rate", horizon=0.1)
    hamflow.evaluate(lambda observation: seen.append(observation) or [0.0], env, episodes=1)
    assert repr(seen[0]) == expected


def test_one_that_cannot_be_reached_is_refused(plant):
    for options, cause in (
        ({"horizon": 5.0}, "never reach the horizon 5"),
        ({"horizon": 1.0, "episode_duration": 1.0}, "only one"),
        ({"horizon": -1.0}, "horizon"),
    ):
        with pytest.raises(SettingError, match=cause):
            hamflow.from_gymnasium(plant(), reward_is="rate", **options)


def test_it_trains_undiscounted_and_is_kept_by_the_run(plant, tiny, tmp_path):
    make_env = plant(lambda env, x, _, *rest: (x, 1.0, *rest[:2], {"dt": 0.1}))
    options = {"reward_is": "rate", "horizon": 1.0, "discount_rate": 0, "out": tmp_path}
    budget = tiny | {"updates": 300}
    hamflow.train("picard", make_env, callback=lambda agent, row: True, **options, **budget)
    assert load_env(tmp_path, make_env).simulator.horizon == 1.0
    with pytest.raises(HamflowError, match="horizon"):
        hamflow.resume(tmp_path, env=hamflow.from_gymnasium(make_env, reward_is="rate", horizon=2))
    agent = hamflow.resume(tmp_path, env=make_env)
    assert agent.value([[0.0, 0.0], [0.0, 0.7]]) == pytest.approx([1.0, 0.3], abs=0.1)

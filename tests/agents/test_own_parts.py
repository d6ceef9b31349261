import copy
import json

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn

import hamflow
from hamflow.errors import RunFolderError, SettingError
from hamflow.training import new_agent

QUICK = {"decisions": 1_024, "lanes": 8, "updates": 8, "batch_size": 32, "evaluations": 2}
QUICK |= {"evaluation_episodes": 2, "compile": False}
LEARNED = -0.95
"""On the linear system, the best policy earns −0.77 and doing nothing −1.27."""
NESTED = spaces.Dict(
    level=spaces.Box(-np.inf, np.inf, (1, 2), np.float64),
    more=spaces.Dict(sign=spaces.Discrete(2, start=1)),
)


def network(inputs, outputs):
    frozen = nn.Linear(inputs, 24).requires_grad_(False)
    hidden = nn.Linear(24, 24), nn.SiLU(), nn.Dropout(0.5)
    return nn.Sequential(frozen, *hidden, nn.Linear(24, outputs))


def nested(env):
    return {"level": [[500 + 30 * env.x, env.time]], "more": {"sign": 1 + (env.x > 0)}}


def run_exported(file, feed):
    if file.suffix == ".onnx":
        return onnxruntime.InferenceSession(file).run(["action"], feed)[0]
    return torch.export.load(file).module()(*map(torch.from_numpy, feed.values())).numpy()


def test_raw_observations_give_the_same_answers_after_saving(algorithm, plant, tmp_path):
    make_env = plant(observation_space=NESTED, observe=nested)
    agent = hamflow.train(algorithm, make_env, reward_is="rate", discount_rate=1.0, **QUICK)
    agent.save(tmp_path)
    loaded = hamflow.load(tmp_path)
    seen = {"more": {"sign": [1, 2, 2]}, "level": [[[470, 0]], [[500, 1]], [[540, 2]]]}
    actions = agent.act(seen)
    assert len(np.unique(actions)) > 1
    assert np.array_equal(loaded.act(seen), actions)
    assert np.array_equal(loaded.value(seen), agent.value(seen))
    assert np.array_equal(loaded.advantage_rate(seen, [1.0]), agent.advantage_rate(seen, [1.0]))
    one = loaded.act({"level": [[540, 2]], "more": {"sign": 2}})
    assert one == pytest.approx(actions[2], abs=1e-3)
    if agent.model.temperature:
        assert np.isfinite(loaded.log_prob(seen, loaded.sample(seen))).all()
    else:
        assert np.array_equal(loaded.sample(seen), actions)
    with pytest.raises(RunFolderError, match="never overwritten"):
        agent.save(tmp_path)


@pytest.mark.parametrize(
    ("algorithm", "actions", "suffix"),
    [
        ("picard", spaces.Box(10.0, 12.0, (1,)), ".onnx"),
        ("picard", spaces.Discrete(5, start=-2), ".onnx"),
        ("ct_sac", spaces.Box(-1.0, 5.0, (2, 2)), ".onnx"),
        ("ct_ddpg", spaces.Box(-1.0, 5.0, (1,)), ".onnx"),
        ("picard", spaces.Box(-1.0, 5.0, (2,)), ".pt2"),
        ("td3", spaces.Box(-1.0, 5.0, (1,)), ".pt2"),
    ],
)
def test_an_exported_policy_takes_raw_observations(algorithm, actions, suffix, plant, tmp_path):
    make_env = plant(observation_space=NESTED, observe=nested, action_space=actions)
    agent = new_agent(
        algorithm, hamflow.from_gymnasium(make_env, reward_is="rate"), discount_rate=1
    )
    hamflow.export(agent, file := tmp_path / f"policy{suffix}")
    level = np.random.default_rng(0).normal([500, 1], [30, 1], (50, 1, 2)).astype(np.float32)
    sign = np.float32(1 + (level[:, 0, 0] > 500))
    expected = agent.act({"level": level, "more": {"sign": sign}})
    assert len(np.unique(expected)) > 1
    for rows in (1, 50):
        got = run_exported(file, {"level": level[:rows], "more.sign": sign[:rows]})
        assert got == pytest.approx(expected[:rows], abs=2e-3)
    assert b"hamflow/modules" not in file.read_bytes()
    with pytest.raises(RunFolderError, match="exists"):
        hamflow.export(agent, file)


def test_an_observation_may_have_an_entry_called_action(plant, tmp_path):
    space = spaces.Dict(action=spaces.Box(-9, 9, (1,)))
    make_env = plant(observation_space=space, observe=lambda env: {"action": [env.x]})
    agent = new_agent("td3", hamflow.from_gymnasium(make_env, reward_is="rate"), discount_rate=1)
    hamflow.export(agent, tmp_path / "policy.onnx")
    got = run_exported(tmp_path / "policy.onnx", {"observation.action": np.float32([[0.5]])})
    assert got[0] == pytest.approx(agent.act({"action": [0.5]}), abs=1e-4)


def test_a_policy_with_a_horizon_is_exported(tmp_path):
    agent = new_agent("dau", hamflow.make("Pendulum-v1"))
    hamflow.export(agent, tmp_path / "policy.onnx")
    seen = np.float32([[1, 0, 0.5, 0], [0, 1, -2, 9.9]])
    got = run_exported(tmp_path / "policy.onnx", {"observation": seen})
    assert got == pytest.approx(agent.act(seen), abs=1e-4)


def test_one_observation_is_answered_by_the_present_weights(family):
    seen, answers = np.float32([[0.3]] * 2), []

    def compare(agent, row):
        answers.append(agent.act(seen[0]))
        assert answers[-1] == pytest.approx(agent.act(seen)[0], abs=1e-3)

    agent = hamflow.train(family, "lq", callback=compare, **QUICK)
    assert answers[0] != answers[1] == pytest.approx(copy.deepcopy(agent).act(seen[0]), abs=1e-4)


@pytest.mark.parametrize("algorithm", ["picard", "ct_sac", "ct_ddpg"])
def test_a_user_s_networks_learn_and_are_needed_to_load(algorithm, sde, tmp_path):
    budget = {"decisions": 20_000, "updates": 1_000, "batch_size": 128, "learning_rate": 0.005}
    budget |= {"discount_rate": 0.8, "evaluations": 1}
    agent = hamflow.train(algorithm, sde(), networks=network, out=tmp_path, **budget)
    assert hamflow.evaluate(agent, sde(), 500).integrated_return > LEARNED
    assert hamflow.load(tmp_path, network).act([1.0]) == agent.act([1.0])
    with pytest.raises(SettingError, match="Pass the same networks"):
        hamflow.load(tmp_path)
    with pytest.raises(RunFolderError, match="does not fit"):
        hamflow.load(tmp_path, nn.Linear)


@pytest.mark.parametrize(
    ("networks", "cause"),
    [
        (nn.Linear(1, 1), "Pass a function"),
        ({"critics": network}, "Did you mean 'critic'"),
        ({"actor": network}, "has no actor"),
        (lambda inputs, outputs: nn.Linear(inputs, 7), r"returned shape \[3, 7\]"),
    ],
)
def test_unusable_networks_are_refused(networks, cause):
    with pytest.raises(SettingError, match=cause):
        hamflow.train("picard", "lq", temperature=0.2, networks=networks)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["picard", "ct_td3", "ct_ddpg"])
def test_training_goes_on_from_a_loaded_agent_even_on_another_clock(algorithm, sde, tmp_path):
    budget = {"decisions": 20_000, "updates": 600, "batch_size": 128, "evaluations": 1}
    hamflow.train(algorithm, sde(), discount_rate=0.8, out=tmp_path, **budget)
    loaded, seen = hamflow.load(tmp_path), [[-1.0], [1.0]]
    before = loaded.value(seen)
    # Too few updates to learn anything from nothing.
    further = hamflow.train(loaded, sde(clock=hamflow.clocks.Regular(0.04)), **QUICK)
    assert hamflow.evaluate(further, sde(), 500).integrated_return > LEARNED
    assert np.array_equal(loaded.value(seen), before)
    assert 0 < np.abs(further.value(seen) - before).max() < 0.2
    with pytest.raises(SettingError, match=r"were trained for 0\.8"):
        hamflow.train(loaded, sde(), discount_rate=0.1)


def test_tensorboard_gets_the_rows_of_the_progress_table(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    hamflow.train("picard", "lq", out=tmp_path, logger="tensorboard", **QUICK)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("integrated_return")
    final = json.loads((tmp_path / "summary.json").read_text())["integrated_return"]
    assert [event.step for event in events] == [512, 1_024]
    assert events[-1].value == pytest.approx(final)


def test_wandb_gets_them_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    import wandb

    hamflow.train("picard", "lq", out=tmp_path, logger="wandb", **QUICK)
    wandb.teardown()
    final = json.loads((tmp_path / "summary.json").read_text())["integrated_return"]
    (record,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert repr(final).encode() in record.read_bytes()

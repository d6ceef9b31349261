import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import hamflow
from hamflow.errors import DivergenceError, RunFolderError, SettingError
from hamflow.runs.environments import load_env
from hamflow.training import new_agent, training_lanes


@pytest.fixture
def run(tmp_path, tiny):
    env = hamflow.make("pendulum", clock=hamflow.clocks.Uniform(0.05, 0.2))
    return hamflow.train("picard", env, temperature=0.5, out=tmp_path, **tiny), tmp_path


def weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.model.parameters())


def test_the_same_seed_gives_the_same_run_and_disturbs_nothing(tiny):
    env, state = hamflow.make("lq", states=6), torch.get_rng_state()
    first = hamflow.train("picard", env, temperature=0.2, seed=3, **tiny)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(99)
    # Evaluating more often must not change what is learned.
    again = hamflow.train("picard", env, temperature=0.2, seed=3, **tiny | {"evaluations": 5})
    other = hamflow.train("picard", env, temperature=0.2, seed=np.int64(4), **tiny)
    assert torch.equal(weights(first), weights(again))
    assert not torch.equal(weights(first), weights(other))
    assert hamflow.evaluate(first, env, seed=1) == hamflow.evaluate(again, env, seed=1)


def test_lanes_and_evaluation_draw_from_separate_streams(sde):
    starts = []

    def start(count, generator):
        starts.append(torch.randn(count, 1, generator=generator))
        return starts[-1]

    env = sde(initial_state=start)
    agent = new_agent("picard", env, discount_rate=1.0, lanes=8)
    starts.clear()
    training_lanes(agent, env).reset()
    hamflow.evaluate(agent, env, episodes=8, seed=0)
    assert torch.cat(starts[:2]).unique().numel() == 16


def test_a_run_folder_holds_its_settings_progress_and_summary(run):
    agent, folder = run
    config = json.loads((folder / "config.json").read_text())
    assert config["format_version"] == 2 and config["settings"]["temperature"] == 0.5
    rows = list(csv.DictReader((folder / "progress.csv").read_text().splitlines()))
    # The first 3% of the decisions come before any update.
    assert [(row["decisions"], row["updates"]) for row in rows] == [("2048", "19"), ("4096", "40")]
    env = load_env(folder)
    assert env.clock == hamflow.clocks.Uniform(0.05, 0.2)
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["status"] == "finished"
    assert summary["integrated_return"] == hamflow.evaluate(agent, env).integrated_return


def test_a_loaded_agent_answers_as_the_trained_one(run):
    agent, loaded = run[0], hamflow.load(run[1])
    observations, actions = 3 * torch.randn(9, 3), torch.rand(9, 1)
    for method in ("act", "value"):
        assert torch.equal(*(getattr(each, method)(observations) for each in (agent, loaded)))
    for method in ("advantage_rate", "log_prob"):
        answers = (getattr(each, method)(observations, actions) for each in (agent, loaded))
        assert torch.equal(*answers)


def test_a_run_is_never_overwritten(run, tiny):
    files = {file: file.read_bytes() for file in run[1].rglob("*.*")}
    with pytest.raises(RunFolderError, match="never overwritten"):
        hamflow.train("picard", hamflow.make("lq"), out=run[1], **tiny)
    assert {file: file.read_bytes() for file in run[1].rglob("*.*")} == files


@pytest.mark.parametrize("name", ["config.json", "checkpoints/agent.safetensors"])
def test_a_damaged_or_pickled_file_is_named_and_never_run(run, name):
    file, trace = run[1] / name, run[1] / "ran"

    class Trap:
        def __reduce__(self):
            return Path.touch, (trace,)

    for content in (file.read_bytes()[:100], pickle.dumps(Trap()), b"[]"):
        file.write_bytes(content)
        with pytest.raises(RunFolderError, match=file.name):
            hamflow.load(run[1])
    assert not trace.exists()


def test_a_newer_format_asks_for_an_upgrade(run):
    (run[1] / "config.json").write_text('{"format_version": 3}')
    with pytest.raises(RunFolderError, match="Upgrade hamflow"):
        hamflow.load(run[1])


def test_a_run_that_diverges_stops_and_says_why(tmp_path, tiny):
    reckless = {"flow_step": 50.0, "polyak_rate": 1.0, "learning_rate": 0.3, "updates": 2_000}
    # Normalised layers cannot run away.
    reckless["network"] = "gated"
    with pytest.raises(DivergenceError, match=r"diverged by update.*Lower the flow step"):
        hamflow.train(
            "picard", hamflow.make("lq"), allow_unstable=True, out=tmp_path, **tiny | reckless
        )
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["status"] == "diverged" and "rewards seen allow" in summary["cause"]


def test_training_runs_without_a_compiler(monkeypatch, tiny, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    hamflow.train(
        "picard", hamflow.make("lq"), out=tmp_path, **tiny | {"compile": True, "depth": 1}
    )
    assert "No C++ compiler" in capsys.readouterr().err
    assert json.loads((tmp_path / "config.json").read_text())["update_mode"].startswith("graph")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "discount_rate is missing"),
        ({"discount_rate": -1}, "discount_rate is -1"),
        ({"discount_rate": 1e-6}, "updates to settle"),
        ({"discount_rate": 1, "richardson": "no"}, "True or False"),
        ({"discount_rate": 0}, "value is not finite"),
        ({"discount_rate": 1, "temperature": -0.1}, "temperature is -0.1"),
        ({"discount_rate": 1, "decisions": -5}, "decisions is -5"),
        ({"discount_rate": 1, "temprature": 1}, "Did you mean 'temperature'"),
        ({"discount_rate": 1, "flow_step": 1.0, "polyak_rate": 0.1}, "effective flow step is 0.1"),
        ({"discount_rate": 1, "decisions": 10**12, "replay_capacity": 10**11}, "GiB"),
    ],
)
def test_bad_settings_fail_before_anything_is_written(sde, tmp_path, settings, cause):
    with pytest.raises(SettingError, match=cause):
        hamflow.train("picard", sde(), out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_the_agent_returns_the_like_of_what_it_is_given():
    agent = new_agent("picard", hamflow.make("pendulum"), temperature=0.5)
    batch = torch.randn(3, 2_000, 3)
    actions = agent.act(batch)
    assert isinstance(actions, torch.Tensor) and actions.shape == (3, 2_000, 1)
    one = agent.act(batch[2, -1].double().numpy())
    assert isinstance(one, np.ndarray) and one == pytest.approx(actions[2, -1].numpy(), abs=0.01)
    assert torch.equal(agent.act({"observation": batch}), actions)
    assert np.ndim(agent.value([1, 0, 0])) == 0
    assert agent.sample(batch[0].numpy()).shape == (2_000, 1)
    assert agent.advantage_rate([1, 0, 0], np.zeros((7, 1))).shape == (7,)
    assert agent.log_prob([1, 0, 0], [2.5]) == -np.inf


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda agent: agent.act([1.0, 2.0]), "has 3 entries"),
        (lambda agent: agent.act([1.0, 2.0, np.nan]), "NaN"),
        (lambda agent: agent.log_prob([1.0, 2.0, 3.0], [0.0]), "positive temperature"),
        (lambda agent: agent.advantage_rate(np.ones((2, 3)), np.ones((5, 1))), "one action for"),
        (lambda agent: hamflow.evaluate(agent, hamflow.make("lq")), "trained on"),
    ],
)
def test_a_bad_call_of_the_agent_is_refused_with_its_cause(call, cause):
    with pytest.raises(SettingError, match=cause):
        call(new_agent("picard", hamflow.make("pendulum")))

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hamflow
from hamflow.cli import main
from hamflow.data import logged
from hamflow.errors import RunFolderError, SettingError

NAMES = {"time": "time", "observation": "x", "action": "a", "reward": "r", "episode": "run"}
QUICK = {"discount_rate": 0.8, "updates": 30, "batch_size": 32, "evaluations": 2, "compile": False}


def plant_rows(noise, runs=1_000, steps=50):
    """dX = (a − X/2) dt + 0.6 dW, stepped exactly, under a = −0.2 x plus noise."""
    random, rows = np.random.default_rng(0), []
    x, time = random.normal(size=runs), np.zeros(runs)
    for _ in range(steps):
        a, hold = -0.2 * x + noise * random.normal(size=runs), random.uniform(0.02, 0.1, runs)
        rows.append(pd.DataFrame({"run": range(runs), "time": time, "x": x, "a": a}))
        kept = np.exp(-hold / 2)
        x = kept * x + 2 * a * (1 - kept) + 0.6 * np.sqrt(1 - kept**2) * random.normal(size=runs)
        time = time + hold
    return pd.concat(rows, ignore_index=True).eval("r = -(x**2 + 0.5 * a**2)")


def plant_log(noise=0.5, runs=20, **options):
    return hamflow.read_log(plant_rows(noise, runs), **NAMES, reward_is="rate", **options)


@pytest.fixture(scope="module")
def improved():
    return hamflow.train(
        "picard",
        plant_log(runs=1_000, action_low=[-100], action_high=[100]),
        discount_rate=0.8,
        updates=2_000,
    )


def test_the_logged_value_and_a_better_policy(improved):
    # Under a = −0.2 x: V = −P x² − c, with P = 1.02/2.2 and 0.8 c = 0.36 P + 0.5 × 0.5².
    x = np.array([[-1.0], [0.0], [1.0]])
    assert improved.logged_value(x) == pytest.approx(-0.4636 * x[:, 0] ** 2 - 0.365, abs=0.06)
    assert improved.act(x) == pytest.approx(-0.776 * x, abs=0.2)


def test_without_variety_the_policy_is_the_logged_one():
    agent = hamflow.train("picard", plant_log(0.001, 300), discount_rate=0.8, updates=600)
    x = np.linspace(-1.5, 1.5, 7)[:, None]
    assert agent.act(x) == pytest.approx(-0.2 * x, abs=0.01)


@pytest.mark.slow
def test_further_training_online_leaves_the_log_s_actions():
    offline = hamflow.train("picard", plant_log(0.001, 100), discount_rate=0.8, updates=250)
    online = hamflow.train(offline, "lq", decisions=200_000, updates=2_500, evaluations=1)
    assert offline.act([1.0])[0] == pytest.approx(-0.2, abs=0.05)
    assert online.act([1.0])[0] == pytest.approx(-0.776, abs=0.2)
    assert online.logged_value([1.0]) == offline.logged_value([1.0])


def test_an_agent_from_a_log_is_exported_and_evaluated(improved, tmp_path):
    hamflow.export(improved, tmp_path / "policy.onnx")
    assert hamflow.evaluate(improved, hamflow.make("lq"), 200).integrated_return > -1.2
    with pytest.raises(SettingError, match="size 1"):
        hamflow.evaluate(improved, hamflow.make("pendulum"))


def test_every_family_resumes_on_a_log_and_goes_on_online(family, tmp_path, tiny):
    log, quick = plant_log(), QUICK | {"batch_size": 2_048, "updates": 32, "compile": False}
    whole = hamflow.train(family, log, **quick)
    hamflow.train(family, log, out=tmp_path, callback=lambda *_: True, **quick)
    with pytest.raises(RunFolderError, match="begun on"):
        hamflow.resume(tmp_path, plant_log(0.4))
    resumed = hamflow.resume(tmp_path, log)
    assert resumed.act([1.0]) == whole.act([1.0]) == hamflow.load(tmp_path).act([1.0])
    assert resumed.value([1.0]) == whole.value([1.0])
    further = hamflow.train(resumed, "lq", **tiny)
    assert further.system.actions.high == (5.0,) and further.model.support.freedom == 1


@pytest.mark.parametrize("temperature", [0.0, 0.05])
def test_a_discrete_policy_takes_only_actions_that_the_log_has_there(temperature):
    random = np.random.default_rng(0)
    x = random.choice([-1.0, 1.0], 4_000)
    a = random.integers(0, np.where(x > 0, 3, 2))
    columns = {"time": np.arange(4_000), "x": x, "a": a, "r": a, "run": 0 * a}
    log = hamflow.read_log(columns, **NAMES, reward_is="amount", action_count=4)
    agent = hamflow.train("picard", log, discount_rate=0.5, updates=400, temperature=temperature)
    assert agent.act([[-1.0], [1.0]]).tolist() == [1, 2]


def test_a_soft_policy_s_density_integrates_to_one():
    agent = hamflow.train("ct_sac", plant_log(), held_out=0, **QUICK)
    actions = np.linspace(-3, 3, 20_001)
    density = np.exp(agent.log_prob([0.3], actions[:, None]))
    assert np.trapezoid(density, actions) == pytest.approx(1, abs=0.02)


@given(
    rows=st.lists(
        st.tuples(st.floats(0.1, 2), st.floats(-3, 3), st.sampled_from("....ct")), max_size=12
    ),
    doublings=st.integers(0, 3),
)
def test_returns_equal_a_plain_sum(rows, doublings):
    holds, rewards, ends = zip((1.0, 1.0, "."), (1.0, 1.0, "."), *rows, strict=True)
    columns = {"time": np.cumsum(holds), "x": range(len(ends)), "a": holds, "r": rewards}
    columns |= {"run": np.cumsum([e == "c" for e in ends]), "end": [e == "t" for e in ends]}
    log = hamflow.read_log(columns, **NAMES, reward_is="rate", terminated="end")
    for row in logged.returns(logged.transitions(log), 0.5, doublings):
        at, worth, discount = int(row["observation"]), 0.0, 1.0
        for _ in range(2**doublings):
            if hold := log.duration[at]:
                worth += discount * rewards[at] * (1 - math.exp(-0.5 * hold)) / 0.5
                at, discount = at + 1, discount * math.exp(-0.5 * hold) * (ends[at + 1] != "t")
        found = [row[key].item() for key in ("worth", "discount", ("next", "observation"))]
        assert found == pytest.approx([worth, discount, at], abs=1e-4)


def test_an_amount_on_the_last_row_of_a_process_is_a_lump():
    columns = {
        "time": [0, 2],
        "x": [0, 1],
        "a": [0, 1],
        "r": [3, -10],
        "run": [0, 0],
        "end": [0, 1],
    }
    after = logged.transitions(
        hamflow.read_log(columns, **NAMES, reward_is="amount", terminated="end")
    )["next"]
    assert [after[key].item() for key in ("reward", "lump", "reward_rate")] == [-7, -10, 1.5]


def test_the_command_line_from_a_file_to_further_training(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plant_rows(0.5, 20).to_csv("log.csv", index=False)
    read = (
        "log.csv --time time --observation x --action a --reward r --reward-is rate --episode run"
    )
    assert main(f"check-log {read}".split()) == 0
    assert "1,000 rows in 20 episode(s)" in capsys.readouterr().out
    assert (
        main(f"train picard --discount-rate 0.8 --updates 40 --out run --log {read}".split()) == 0
    )
    same = hamflow.train(
        "picard", log="log.csv", **NAMES, reward_is="rate", discount_rate=0.8, updates=40
    )
    assert hamflow.load("run").act([1.0]) == same.act([1.0])
    assert hamflow.load("run").value([1.0]) == same.value([1.0])
    assert json.loads(Path("run/summary.json").read_text())["integrated_return"] is None
    assert main(["eval", "run"]) == 1 and "trained on a log" in capsys.readouterr().err
    for command in (
        "eval run --env lq",
        "plot run",
        "train run --updates 10 --out again --log log.csv",
        "train run --env lq --decisions 2048 --updates 10 --evaluations 1 --out online",
    ):
        assert main(command.split()) == 0


def test_a_run_reads_its_file_again_to_resume(tmp_path):
    plant_rows(0.5, 20).to_parquet(file := tmp_path / "log.parquet")
    log = hamflow.read_log(file, **NAMES, reward_is="rate", longest_gap=math.inf)
    settings = QUICK | {"batch_size": 2_048, "updates": 32}
    hamflow.train("picard", log, out=tmp_path / "run", callback=lambda *_: True, **settings)
    assert main(["resume", str(tmp_path / "run")]) == 0
    whole = hamflow.train("picard", log, **settings)
    assert hamflow.load(tmp_path / "run").act([1.0]) == whole.act([1.0])
    assert hamflow.load(tmp_path / "run").value([1.0]) == whole.value([1.0])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"decisions": 100}, "budget is updates"),
        ({"generator": True}, "needs an environment"),
        ({"shortest_episode": 1.0}, "needs an environment"),
        ({"discount_rate": 0.0}, "must be positive"),
        ({"discount_rate": 800.0}, "time unit"),
    ],
)
def test_a_setting_that_a_log_cannot_have(settings, cause):
    with pytest.raises(SettingError, match=cause):
        hamflow.train("picard", plant_log(), **QUICK | settings)


def test_the_logged_behaviour_is_left_as_it_was_fitted():
    log, states = plant_log(), []

    def note(agent, row):
        states.append(torch.cat([p.flatten() for p in agent.model.behaviour.parameters()]))

    hamflow.train(
        "ct_td3", log, callback=note, **QUICK | {"batch_size": 2_048, "weight_decay": 0.1}
    )
    assert len(states) == 2 and torch.equal(*states)


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_log_with_more_episodes_than_transitions(adaptive):
    rows = plant_rows(0.5, runs=700, steps=3).query("time == 0 or run < 100")
    log = hamflow.read_log(rows, **NAMES, reward_is="rate")
    assert np.isfinite(hamflow.train("picard", log, adaptive=adaptive, **QUICK).value([0.0]))


@pytest.mark.slow
def test_a_swing_up_is_learned_from_a_controller_that_never_swings_up(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "recipes" / "benchmarks")
    import logs

    row = logs.learn("pendulum", 200_000, "dithered", seed=0)
    assert row["is_improved"]
    assert row["learned"] - row["controller"] > 0.5 * (row["best"] - row["controller"])

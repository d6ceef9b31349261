import json
import math
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import hamflow
from hamflow.cli import main
from hamflow.data import logged
from hamflow.errors import DivergenceError, SettingError
from hamflow.estimation.blocks import blocks_of, is_held_out
from hamflow.report import ranking
from hamflow.training.sources.logs import Logged

NAMES = {"time": "time", "observation": "x", "action": "a", "reward": "r", "episode": "run"}
BRIEF = {"discount_rate": 0.8, "updates": 30, "batch_size": 32, "evaluations": 1, "compile": False}


def tank_rows(runs, dither=0.7, disturbance=0.0, memory=1.0, cancelled=1.0):
    """dX = (a + d − X/2) dt + 0.6 dW, stepped exactly, under a = −0.2 x plus dither. The controller
    has `cancelled` that share of d, which is not logged and forgets itself in the time `memory`."""
    random, rows = np.random.default_rng(0), []
    x, d, time = *random.normal(size=(2, runs)), np.zeros(runs)
    for _ in range(50):
        a = -0.2 * x - cancelled * disturbance * d + dither * random.normal(size=runs)
        rows.append(pd.DataFrame({"run": range(runs), "time": time, "x": x, "a": a}))
        hold = random.uniform(0.05, 0.15, runs)
        kept, stays, noise = (
            np.exp(-hold / 2),
            np.exp(-hold / memory),
            random.normal(size=(2, runs)),
        )
        x = (
            kept * x
            + 2 * (a + disturbance * d) * (1 - kept)
            + 0.6 * (1 - kept**2) ** 0.5 * noise[0]
        )
        d, time = stays * d + (1 - stays**2) ** 0.5 * noise[1], time + hold
    return pd.concat(rows, ignore_index=True).eval("r = -(x**2 + 0.5 * a**2)")


def read(rows, **options):
    return hamflow.read_log(rows, **NAMES, reward_is="rate", quiet=True, **options)


def exact_return(gain, log):
    """Of a = −gain x in the tank, by iterating the mean square of x over holds of 0.1."""
    square, total = np.square(log.observation(logged.first_rows(log))).mean(), 0.0
    kept = math.exp(-0.05)
    for step in range(300):
        total -= (1 + 0.5 * gain**2) * square * math.exp(-0.08 * step) * -math.expm1(-0.08) / 0.8
        square = (kept - 2 * gain * (1 - kept)) ** 2 * square + 0.36 * (1 - kept**2)
    return total


@pytest.fixture(scope="module")
def tank():
    return read(tank_rows(160))


def test_the_interval_holds_the_exact_return_and_excludes_the_log_s_own(tank):
    found = hamflow.evaluate(lambda x: -0.7 * x, tank, discount_rate=0.8)
    assert found.low < exact_return(0.7, tank) < found.high
    # The dither alone costs 0.5 × 0.7²/0.8.
    assert found.low > exact_return(0.2, tank) - 0.3 and found.high - found.low < 0.25


def test_a_policy_that_leaves_the_log_gets_no_estimate(tank):
    found = hamflow.evaluate(lambda x: x * 0 + 6, tank, discount_rate=0.8)
    assert math.isnan(found.discounted_return) and (found.low, found.high) == (-math.inf, math.inf)
    assert found.outside > 0.9 and "log lacks" in str(found)


def test_a_policy_that_only_passes_beyond_the_log_gets_none_either(tank):
    class Kick:
        """Far too hard at the first decision, and then as the log."""

        def reset(self):
            self.decisions = 0

        def __call__(self, x):
            self.decisions += 1
            return -0.2 * x + 6 * (self.decisions == 1)

    found = hamflow.evaluate(Kick(), tank, discount_rate=0.3)
    assert found.outside < 0.25 and math.isnan(found.discounted_return)


def test_the_fitted_simulator_has_the_drift_the_diffusion_and_the_reward(tank, tiny):
    env = hamflow.fit_sde(tank, discount_rate=0.8, quiet=True)
    assert env.report.ok and not env.report.has_memory and env.report.explained["reward"] > 0.98
    result = hamflow.evaluate(lambda x: 0.5 - 0.2 * x, env, 100)
    rows = result.trajectories
    x, a = (rows[name].to_numpy() for name in rows.columns[3:5])
    goes_on, hold = rows.episode.diff().to_numpy()[1:] == 0, rows.duration.to_numpy()[:-1]
    surprise = (np.diff(x) - hold * (a - x / 2)[:-1])[goes_on] / hold[goes_on] ** 0.5
    assert surprise.mean() == pytest.approx(0, abs=0.04)
    assert surprise.std() == pytest.approx(0.6, rel=0.07)
    assert np.abs(rows.reward_rate + x**2 + 0.5 * a**2).mean() < 0.03
    assert result.cost_rate < 0.1 < hamflow.evaluate(lambda x: x * 0 + 6, env, 8).cost_rate
    assert np.isfinite(hamflow.train("picard", env, discount_rate=0.8, **tiny).value([0.0]))
    with pytest.raises(SettingError, match="Use a clock within"):
        hamflow.evaluate(lambda x: x, env, clock=hamflow.clocks.Regular(1.0))


@pytest.mark.parametrize(
    ("memory", "cancelled", "cause"), [(1.0, 0.7, "many rows at a time"), (1e-3, 1.0, "to follow")]
)
def test_nothing_is_claimed_where_actions_answered_something_unlogged(memory, cancelled, cause):
    log = read(tank_rows(80, dither=0.0, disturbance=1.5, memory=memory, cancelled=cancelled))
    verdict = hamflow.train("picard", log, **BRIEF).verdict
    assert not verdict.ok and verdict.imitates and verdict.discounted_return is None
    assert cause in verdict.findings[0] and "keep your controller" in str(verdict)


def test_rare_long_holds_that_earn_everything_are_counted():
    random = np.random.default_rng(0)
    is_long = random.random(6_000) < 0.05
    holds = np.where(is_long, 1.0, 0.01)
    columns = {"time": holds.cumsum() - holds, "x": random.normal(size=6_000), "r": 1.0 * is_long}
    columns |= {"a": random.integers(2, size=6_000), "run": np.zeros(6_000)}
    log = read(columns, longest_gap=math.inf, action_count=2)
    # V = 0.05 (1 − e^(−β))/β + E[e^(−βu)] V, at β = 2.
    exact = 0.05 * -math.expm1(-2) / 2 / (1 - 0.05 * math.exp(-2) - 0.95 * math.exp(-0.02))
    found = hamflow.evaluate(lambda x: 0, log, discount_rate=2.0)
    assert found.low < exact < found.high < 1.5 * found.low


def test_the_safe_action_is_returned_where_the_commoner_one_crashes():
    random, rows, run = np.random.default_rng(0), [], 0
    for time in range(0, 6_000, 2):
        a = int(random.random() < 0.6)
        rows.append((time, random.normal(), a, 1.0, run, 0))
        if a and random.random() < 0.5:
            rows.append((time + 2, random.normal(), 0, -5.0, run, 1))
            run += 1
    frame = pd.DataFrame(rows, columns=["time", "x", "a", "r", "run", "end"])
    ends = {"terminated": "end", "terminated_by": "state"}
    log = hamflow.read_log(frame, **NAMES, **ends, reward_is="amount", action_count=2)
    agent = hamflow.train("picard", log, discount_rate=0.1, updates=200, compile=False)
    assert agent.verdict.ok and agent.act([[-1.0], [1.0]]).tolist() == [0, 0]
    # A rate of 1/2 for ever.
    assert agent.verdict.low < 5 < agent.verdict.high
    assert hamflow.evaluate(agent, log).discounted_return == agent.verdict.discounted_return


def test_a_small_log_gives_the_logged_behaviour_also_when_loaded(tmp_path):
    log, x = read(tank_rows(10)), np.array([[-1.0], [0.0], [1.0]])
    agent = hamflow.train("picard", log, discount_rate=0.8, updates=300, out=tmp_path / "run")
    assert agent.verdict.imitates and "too few" in agent.verdict.findings[0]
    assert agent.act(x) == pytest.approx(-0.2 * x, abs=0.25)
    agent.save(tmp_path / "saved")
    for folder in ("run", "saved"):
        assert np.array_equal(hamflow.load(tmp_path / folder).act(x), agent.act(x))
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert "policy_value" not in summary and summary["verdict"]["is_improved"] is False
    (rank,) = ranking.rank({("log", "picard"): [tmp_path / "run"]}, tmp_path)
    assert rank.score == agent.verdict.logged_return
    (tmp_path / "run" / "summary.json").unlink()
    assert np.array_equal(hamflow.load(tmp_path / "run").act(x), agent.act(x))


def test_a_run_that_diverges_gives_the_logged_behaviour(tmp_path):
    def spoil(agent, row):
        for weight in agent.model.actor_network.module.body[1].parameters():
            weight.data.fill_(math.nan)

    log, settings = read(tank_rows(10)), BRIEF | {"batch_size": 4_096, "evaluations": 3}
    agent = hamflow.train("picard", log, callback=spoil, out=tmp_path, **settings)
    imitation = hamflow.train("picard", log, reach=0, **settings).act([1.0])
    assert agent.verdict.divergence and hamflow.load(tmp_path).act([1.0]) == imitation
    with pytest.raises(DivergenceError):
        hamflow.train("picard", log, callback=spoil, held_out=0, **settings)


@pytest.mark.parametrize("runs", [1, 40])
def test_training_is_not_shown_the_rows_that_judge_it(runs):
    rows = tank_rows(40).sort_values(["run", "time"]).assign(x=np.arange(2_000.0))
    log = read(rows if runs > 1 else rows.assign(run=0, time=0.1 * rows.x))
    (source := Logged(log)).open(hamflow.train("picard", log, **BRIEF | {"discount_rate": 0.01}))
    (batch,) = source
    judged = logged.transitions(log)[is_held_out(blocks_of(log), 0.35)]["observation"]
    assert not torch.isin(judged, batch["observation"]).any()
    assert len(judged) == log.transitions - batch.numel() == pytest.approx(700, rel=0.12)
    # No window may run across what was taken out.
    is_cut = batch["next", "observation"][0, :-1] != batch["observation"][0, 1:]
    assert torch.equal(is_cut, batch["next", "done"][0, :-1])


def test_an_agent_is_not_judged_by_rows_that_it_was_trained_on():
    log = read(tank_rows(20))
    agent = hamflow.train("picard", log, held_out=0, **BRIEF)
    assert agent.verdict is None and "all of this log" in str(hamflow.evaluate(agent, log))
    assert hamflow.train(agent, log, updates=4).verdict is None
    with pytest.raises(SettingError, match="train a new agent"):
        hamflow.train(agent, log, held_out=0.3)


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, x):
        return x

    def reset(self):
        pass


def test_what_cannot_be_estimated_is_refused(tank, tmp_path):
    for cause, call in {
        "Pass discount_rate": lambda: hamflow.evaluate(abs, tank),
        "own clock": lambda: hamflow.evaluate(abs, tank, clock=hamflow.clocks.Regular(0.1)),
        "cannot be copied": lambda: hamflow.evaluate(Locked(), tank, discount_rate=0.8),
        "read_log": lambda: hamflow.fit_sde("log.csv"),
        "Log more": lambda: hamflow.fit_sde(read(tank_rows(5))),
        "nothing to train on": lambda: hamflow.train("picard", tank, held_out=1, **BRIEF),
        "each discount_rate": lambda: hamflow.sweep(
            "picard", tank, out=tmp_path, vary={"discount_rate": [0.1, 1]}
        ),
    }.items():
        with pytest.raises(SettingError, match=cause):
            call()
    assert "Log for longer" in str(hamflow.evaluate(abs, tank, discount_rate=1e-3))


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (rows := tank_rows(20)).to_csv("log.csv", index=False)
    Path("gentle.py").write_text("def make():\n    return lambda x: -0.4 * x\n")
    flags = "log.csv --reward-is rate --discount-rate 0.8 "
    flags += " ".join(f"--{role} {name}" for role, name in NAMES.items())
    assert main(f"estimate gentle:make --json --log {flags}".split()) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["low"] < exact_return(0.4, read(rows)) < found["high"] < 0
    assert main(f"fit-sde {flags}".split()) == 0 and "held-out" in capsys.readouterr().err
    assert main(f"train picard --updates 10 --no-compile --out run --log {flags}".split()) == 0
    assert main(["estimate", "run"]) == 0 and "too few" in capsys.readouterr().out

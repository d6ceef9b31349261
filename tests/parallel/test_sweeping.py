import argparse
import csv
import json
import subprocess
import sys
import time
import types
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hamflow
from hamflow.cli import main
from hamflow.errors import RunFolderError, SettingError, WorkerError
from hamflow.parallel import sweeping
from hamflow.parallel.identity import contents
from hamflow.parallel.plan import groups_of
from hamflow.report import ranking


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_the_command_ranks_its_runs_and_does_not_repeat_them(tmp_path, tiny, capsys):
    flags = [f"--{name}={value}" for name, value in tiny.items()]
    command = ["sweep", "sac", "--env", "lq", "--width", "8", "16", "--out", str(tmp_path), *flags]
    assert main([*command, "--workers", "1", "--seeds", "0", "1"]) == 0
    with (tmp_path / "sweep.csv").open() as file:
        rows = {row["label"]: row for row in csv.DictReader(file)}
    alone = [hamflow.train("sac", "lq", width=16, seed=seed, **tiny) for seed in (0, 1)]
    scores = [
        hamflow.evaluate(agent, hamflow.make("lq"), seed=seed).integrated_return
        for seed, agent in enumerate(alone)
    ]
    assert rows.keys() == {"sac,width=8", "sac,width=16"}
    found = [float(rows["sac,width=16"][name]) for name in ("low", "score", "high")]
    assert found == pytest.approx([min(scores), np.mean(scores), max(scores)])
    assert (tmp_path / "sweep.png").stat().st_size > 10_000
    assert "[4/4]" in capsys.readouterr().err

    assert main([word for word in command if word != "8"] + ["--seeds", "1"]) == 0
    assert capsys.readouterr().err == ""
    assert main([*command, "--depth", "1"]) == 1
    assert "have another depth" in capsys.readouterr().err


def test_a_killed_worker_s_run_resumes_and_a_failure_spares_the_others(tmp_path, tiny, die_once):
    settings = tiny | {"callback": die_once, "seeds": [0], "workers": 1, "checkpoint_seconds": 1e-6}
    with pytest.raises(WorkerError, match=r"1 of 2 runs failed.*width is -1"):
        hamflow.sweep("sac", "lq", vary={"width": [8, -1]}, out=tmp_path, **settings)
    assert (tmp_path / "rows").read_text().split() == ["2048", "4096", "4096"]
    resumed = hamflow.load(tmp_path / "sac,width=8,lq" / "seed-0")
    assert resumed.value([0.5]) == hamflow.train("sac", "lq", width=8, **tiny).value([0.5])
    assert "width=8" in (tmp_path / "sweep.csv").read_text()


def test_the_workers_end_with_a_killed_sweep(tmp_path):
    code = (
        "import pathlib, sys, time; from hamflow.parallel.jobs import completed;"
        "list(completed({'a': lambda: (pathlib.Path('began').touch(), time.sleep(300))}))"
    )
    program = psutil.Popen([sys.executable, "-c", code], cwd=tmp_path, stderr=subprocess.DEVNULL)
    while program.poll() is None and not (tmp_path / "began").exists():
        time.sleep(0.05)
    workers = [each for each in program.children() if "LokyProcess" in " ".join(each.cmdline())]
    program.kill()
    _, left = psutil.wait_procs(workers, timeout=5)
    assert workers and all(each.status() == "zombie" for each in left)


def test_runs_on_one_system_never_stand_for_another_s(tmp_path, sde):
    pole, longer = (
        partial(hamflow.from_gymnasium, name, reward_is="amount", dt=0.02)
        for name in ("CartPole-v0", "CartPole-v1")
    )

    def homes(env):
        (home,) = sweeping._homes(groups_of("picard", env, [0], {}, {}), tmp_path).values()
        (home / "seed-0").mkdir(exist_ok=True)
        (home / "seed-0" / "config.json").touch()
        return home

    assert homes(pole()) == homes(pole()) != homes(longer())
    assert homes(sde()) == homes(sde())
    with pytest.raises(RunFolderError, match="another env"):
        homes(sde(drift=lambda x, a: a - x))


def test_a_worker_that_cannot_see_the_folder_sends_its_run_back(tmp_path, tiny):
    arguments = {"algorithm": "sac", "env": "lq"} | tiny
    files = sweeping._run(arguments, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    sweeping._put(files, tmp_path / "run")
    assert summary(tmp_path / "run")["status"] == "finished"
    assert hamflow.load(tmp_path / "run").algorithm == "sac"


def test_a_diverged_run_counts_against_its_settings(tmp_path, tiny):
    folders = [tmp_path / name for name in ("calm", "wild")]
    for folder, rate in zip(folders, (1e-3, 1e4), strict=True):
        sweeping._finish({"algorithm": "sac", "env": "lq", "learning_rate": rate} | tiny, folder)
    calm, both = ranking.rank({("", "both"): folders, ("", "calm"): folders[:1]}, tmp_path)
    assert (calm.label, calm.score) == ("calm", summary(folders[0])["integrated_return"])
    assert (both.runs, both.diverged, both.score) == (2, 1, -np.inf)
    restored = {"verdict": {"restored_from": 2_048, "integrated_return": 123.0}}
    (folders[0] / "summary.json").write_text(json.dumps(summary(folders[0]) | restored))
    assert ranking.rank({("", "calm"): folders[:1]}, tmp_path)[0].score == 123


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vary": {"widht": [8, 16]}}, "Did you mean 'width'"),
        ({"vary": {"width": 8}}, "list of values"),
        ({"vary": {"width": [8]}, "width": 8}, "fixed and varied"),
        ({"vary": {"networks": [lambda *_: 0, lambda *_: 1]}}, "same name"),
        ({"seeds": [1, 1]}, "each of them once"),
        ({"seeds": range(10**9)}, "above the limit"),
        ({"seed": 1}, "Pass seeds"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_starts(changes, cause, tmp_path):
    with pytest.raises(SettingError, match=cause):
        hamflow.sweep("sac", "lq", out=tmp_path / "sweep", **changes)
    assert not (tmp_path / "sweep").exists()


def test_flags_take_numbers_words_switches_and_columns(monkeypatch):
    calls = []
    monkeypatch.setattr(
        hamflow, "sweep", lambda *_, **given: calls.append(given) or [], raising=False
    )
    words = "--window auto 1e-2 --no-decay --twins=2 --compile true False --action 1 b --env 007"
    assert main(["sweep", "sac", *words.split(), "--workers", "1", "--out", "x"]) == 0
    fixed = {"decay": False, "twins": 2, "action": ["1", "b"], "env": "007", "workers": 1}
    vary = {"window": ["auto", 0.01], "compile": [True, False]}
    assert calls == [fixed | {"out": "x", "vary": vary}]
    with pytest.raises(SystemExit):
        main(["sweep", "sac", "--out", "x", "--learning-rate"])


@given(st.lists(st.floats(-1e6, 1e6), min_size=4, max_size=20))
def test_the_interquartile_mean_ignores_how_extreme_the_best_run_is(scores):
    scores = np.sort(scores)
    score, low, high = ranking.interval(scores)
    scores[-1] += 1e9
    assert ranking.interval(scores)[0] == pytest.approx(score, abs=1e-6)
    assert low - 1e-6 <= score <= high + 1e-6


def test_the_interval_is_scipy_s_percentile_bootstrap():
    scores = np.random.default_rng(1).normal(size=30)
    middle = partial(stats.trim_mean, proportiontocut=0.25)
    expected = stats.bootstrap([scores], middle, method="percentile", random_state=0)
    assert ranking.interval(scores)[1:] == pytest.approx(expected.confidence_interval, abs=0.03)


def test_a_sweep_is_refused_once_the_data_behind_its_arguments_has_changed(tmp_path, plant, sde):
    def begin(env, **settings):
        groups = groups_of("picard", env, [0], {}, settings)
        for home in sweeping._homes(groups, tmp_path / "sweep").values():
            (home / "seed-0").mkdir(exist_ok=True)
            (home / "seed-0" / "config.json").touch()

    def make_env():
        return plant(gain=gain["value"])()

    gain, log = {"value": np.ones(2)}, tmp_path / "log.csv"
    equations = sde(
        episode_duration=None, horizon=1.0, terminal_reward=lambda x: gain["value"][0] * x
    )
    log.write_text("t,x\n0,1\n")
    sweeps = [partial(begin, make_env), partial(begin, equations), partial(begin, None, log=log)]
    for each in 2 * sweeps:
        each()
    gain["value"] = np.array([2.0, 1.0])
    log.write_text("t,x\n0,2\n")
    for each in sweeps:
        with pytest.raises(RunFolderError, match="has changed since"):
            each()


def test_workers_know_an_id_that_was_registered_at_run_time(tmp_path, tiny, monkeypatch):
    spec = EnvSpec("Own-v0", lambda: gymnasium.make("Pendulum-v1", max_episode_steps=20))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    own = {"reward_is": "rate", "discount_rate": 1.0, "seeds": [0]}
    (rank,) = hamflow.sweep("td3", "Own-v0", out=tmp_path, **own, **tiny)
    assert np.isfinite(rank.score)


@pytest.mark.parametrize(
    "reader",
    [
        "def make(): return config.MASS",
        "def make(): return lambda: MASS",
        "def make(): return flags.mass",
        "class make:\n size: int = 1\n @property\n def mass(self): return MASS",
        "class make:\n @staticmethod\n def mass(): return MASS",
    ],
)
def test_the_values_that_code_reads_count_and_nothing_else_does(reader):
    def checksum(mass, other):
        (config := types.ModuleType("config")).MASS = mass
        flags = argparse.Namespace(mass=mass, workers=other)
        names = {"__name__": "__own__", "config": config, "flags": flags, "MASS": mass, "X": other}
        exec("\n" * other + reader, names)
        return contents("env", names["make"])

    assert checksum(1.0, 1) == checksum(1.0, 2) != checksum(3.0, 1)

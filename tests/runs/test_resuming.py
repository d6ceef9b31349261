import errno
import json
import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hamflow
from hamflow.errors import RunFolderError
from hamflow.plumbing import archive
from hamflow.runs import run_folder, writer
from hamflow.runs.run_folder import STATE, read_progress

# The ring wraps, and the stop comes while the statistics still move.
BUDGET = {"decisions": 1_024, "lanes": 4, "updates": 32, "batch_size": 32, "evaluations": 8}
BUDGET |= {"replay_capacity": 300, "evaluation_episodes": 1, "compile": False, "width": 16}


def stop(agent, row):
    return True


def same_weights(first, second):
    ours, theirs = first.model.state_dict(), second.model.state_dict()
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def figures(folder):
    columns = read_progress(folder).items()
    return {name: column.tolist() for name, column in columns if name != "wall_seconds"}


def status(folder):
    return json.loads((folder / "summary.json").read_text())["status"]


def check_resuming(algorithm, env, folder, **settings):
    whole = hamflow.train(algorithm, env, out=folder / "whole", **settings)
    part = hamflow.train(algorithm, env, out=folder / "parts", callback=stop, **settings)
    assert status(folder / "parts") == "stopped" and not same_weights(whole, part)
    hamflow.resume(folder / "parts", callback=lambda agent, row: row["decisions"] >= 500)
    assert same_weights(whole, hamflow.resume(folder / "parts"))
    assert same_weights(whole, hamflow.load(folder / "parts"))
    assert figures(folder / "parts") == figures(folder / "whole")
    assert status(folder / "parts") == "finished" and not (folder / "parts" / STATE).exists()


def test_every_family_resumes_bit_for_bit(family, tmp_path):
    check_resuming(family, hamflow.make("lq", episode_duration=0.7), tmp_path, **BUDGET)


@pytest.mark.parametrize(
    ("algorithm", "name", "options", "settings"),
    [
        ("ct_sac", "cheetah-run", {"force_noise": 0.1}, {"actor_delay": 3, "compile": None}),
        ("picard", "quadruped-run", {}, {"warmup": 100}),
        ("ct_td3", "reacher-easy", {}, {"evaluations": 3}),
        ("ct_ddpg", "Hopper-v5", {"noise": 0.1}, {"shortest_episode": 0.1}),
        ("dau", "Pendulum-v1", {"noise": 1.0}, {}),
    ],
)
def test_every_simulator_resumes_bit_for_bit(algorithm, name, options, settings, tmp_path):
    env = hamflow.make(name, episode_duration=0.35, **options)
    check_resuming(algorithm, env, tmp_path, **BUDGET | settings)


def test_a_user_s_environment_restarts_its_episodes_and_says_so(plant, tmp_path, capsys):
    own = {"reward_is": "rate", "discount_rate": 1.0, "out": tmp_path}
    hamflow.train("ct_ddpg", plant(), callback=stop, **own, **BUDGET)
    with pytest.raises(RunFolderError, match="--env module:function"):
        hamflow.resume(tmp_path)
    with pytest.raises(RunFolderError, match="was begun on"):
        hamflow.resume(tmp_path, hamflow.from_gymnasium(plant(), reward_is="amount"))
    hamflow.resume(tmp_path, plant())
    assert "episodes restart" in capsys.readouterr().err
    assert figures(tmp_path)["updates"] == list(range(4, 33, 4))


def test_a_user_s_environment_that_fails_loses_no_whole_round(plant, tmp_path):
    steps, rows = [], []

    def fail_late(env, *step):
        steps.extend(rows[:1])
        if len(steps) == 70:
            raise BrokenPipeError
        return step

    own = {"reward_is": "rate", "discount_rate": 1.0, "callback": lambda _, row: rows.append(row)}
    with pytest.raises(BrokenPipeError):
        hamflow.train("picard", plant(fail_late), out=tmp_path, **own, **BUDGET)
    assert archive.read(tmp_path / STATE)["decisions"] == 128 + 64
    hamflow.resume(tmp_path, hamflow.from_gymnasium(plant(), reward_is="rate", episode_duration=1))
    assert status(tmp_path) == "finished"


@pytest.mark.parametrize("fault", ["full disk", "Ctrl-C", "callback", "exit"])
def test_a_run_goes_on_after_a_fault(fault, tmp_path, monkeypatch):
    def fill_the_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def strike(agent, row):
        if row["updates"] == 12:
            if fault == "full disk":
                monkeypatch.setattr(archive, "save_file", fill_the_disk)
            elif fault == "Ctrl-C":
                signal.raise_signal(signal.SIGINT)
            else:
                raise raised.get(fault, ZeroDivisionError)

    raised = {"full disk": RunFolderError, "Ctrl-C": KeyboardInterrupt, "exit": SystemExit}
    if fault == "exit":
        # Nothing saves on the way out, so the run goes on from an evaluation's checkpoint.
        monkeypatch.setattr(writer, "RAREST_SHARE", 1e9)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(raised.get(fault, ZeroDivisionError)):
        hamflow.train("ct_sac", "lq", out=tmp_path, callback=strike, **BUDGET)
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    monkeypatch.undo()
    assert not list(tmp_path.rglob("*partial*"))
    if fault != "full disk":
        assert archive.read(tmp_path / STATE)["update"]["count"] == 12
    assert same_weights(hamflow.resume(tmp_path), hamflow.train("ct_sac", "lq", **BUDGET))


@pytest.mark.slow
def test_twenty_kills_lose_nothing_past_the_last_checkpoint(tmp_path):
    settings = BUDGET | {"decisions": 12_800, "updates": 400, "checkpoint_seconds": 1e-6}
    hamflow.train("ct_sac", "lq", out=tmp_path, callback=stop, **settings)
    chance, reached, torn = random.Random(0), [0], 0
    for kill in range(20):
        written = [(tmp_path / STATE).stat().st_mtime_ns]
        run = multiprocessing.get_context("fork").Process(target=hamflow.resume, args=(tmp_path,))
        run.start()
        # A resumed run's first checkpoint repeats the last, so some runs get to write another.
        while run.is_alive() and len(set(written)) < 2 + (kill == 10):
            written.append((tmp_path / STATE).stat().st_mtime_ns)
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 0.03))
        while kill % 2 and run.is_alive() and not list(tmp_path.glob("checkpoints/*partial*")):
            pass
        run.kill()
        run.join()
        assert run.exitcode == -signal.SIGKILL
        torn += any(tmp_path.glob("checkpoints/*partial*"))
        hamflow.load(tmp_path)
        reached.append(archive.read(tmp_path / STATE)["decisions"])
    assert torn >= 3 and reached == sorted(reached) and reached[-1] > reached[1]
    whole = hamflow.train("ct_sac", "lq", **settings)
    assert same_weights(hamflow.resume(tmp_path), whole)
    assert figures(tmp_path)["updates"] == list(range(50, 401, 50))
    assert not list(tmp_path.rglob("*partial*"))


def test_one_process_writes_a_folder_at_a_time(tmp_path):
    hamflow.train("picard", "lq", out=tmp_path, callback=stop, **BUDGET)
    with run_folder.held(tmp_path, new=False), pytest.raises(RunFolderError, match="Another"):
        hamflow.resume(tmp_path)


@pytest.mark.parametrize("name", [STATE, "checkpoints/agent.safetensors"])
def test_one_flipped_bit_is_noticed(name, tmp_path):
    hamflow.train("picard", "lq", out=tmp_path, callback=stop, **BUDGET)
    content = bytearray((tmp_path / name).read_bytes())
    content[-40] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RunFolderError, match=rf"{Path(name).name} is missing or damaged"):
        hamflow.resume(tmp_path)


LEAVES = st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)
LEAVES |= st.lists(st.integers(0, 9), max_size=3).flatmap(
    lambda numbers: st.sampled_from([np.array(numbers), torch.tensor(numbers) > 4])
)
NAMES = st.text("ab/", max_size=3)


@given(
    st.dictionaries(NAMES, st.recursive(LEAVES, lambda x: st.dictionaries(NAMES, x), max_leaves=6))
)
def test_an_archive_gives_back_what_it_was_given(tmp_path_factory, state):
    file = tmp_path_factory.getbasetemp() / "state.safetensors"
    archive.write(file, state)
    assert repr(archive.read(file)) == repr(state)

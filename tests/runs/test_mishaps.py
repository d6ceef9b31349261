"""What can happen to a run's files, and around a run, in ordinary use."""

import csv
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import hamflow
from hamflow.cli import main
from hamflow.errors import RunFolderError, SettingError
from hamflow.plumbing import seeds
from hamflow.runs.run_folder import STATE, WEIGHTS, read_progress, read_status

QUICK = {"decisions": 512, "lanes": 4, "updates": 8, "batch_size": 32, "evaluations": 4}
QUICK |= {"evaluation_episodes": 1, "compile": False, "width": 8, "episode_duration": 0.5}


def train(out=None, **changes):
    return hamflow.train("td3", "lq", out=out, **QUICK | changes)


@pytest.mark.parametrize("name", [STATE, WEIGHTS])
def test_a_checkpoint_of_another_run_is_refused(name, tmp_path):
    for seed in (0, 1):
        train(tmp_path / str(seed), seed=seed, callback=lambda *_: True)
    shutil.copy(tmp_path / "1" / name, tmp_path / "0" / name)
    with pytest.raises(RunFolderError, match="written by another run"):
        hamflow.resume(tmp_path / "0")


@pytest.mark.skipif(sys.platform == "win32", reason="It has no such modes.")
def test_files_get_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    train(tmp_path / "run", callback=lambda *_: True)
    found = [tmp_path / "run" / name for name in (STATE, WEIGHTS, "config.json", "progress.csv")]
    assert {stat.S_IMODE(file.stat().st_mode) for file in found} == {
        stat.S_IMODE((tmp_path / "usual").stat().st_mode)
    }


def test_a_second_thread_is_refused_and_leaves_a_run_its_seeded_result(monkeypatch):
    def meanwhile(agent, row):
        with ThreadPoolExecutor(1) as pool, pytest.raises(SettingError, match="Another thread"):
            pool.submit(train, seed=2).result()

    monkeypatch.setattr(seeds, "LONGEST_WAIT", 0.01)
    assert train(callback=meanwhile).value([1.0]) == train().value([1.0])


def test_a_thread_waits_for_a_run_that_is_about_to_end(monkeypatch):
    def value(seed):
        return train(seed=seed, compile=None).value([1.0])

    monkeypatch.setattr(seeds, "LONGEST_WAIT", 600)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(value, (1, 2))) == [value(1), value(2)]


def test_help_reaches_a_pipe_that_has_no_greek():
    command = [sys.executable, "-m", "hamflow", "train", "picard", "--help"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True
    )
    assert b"--flow-step" in done.stdout and b"TAU" in done.stdout


def test_a_probe_s_name_stays_text(tmp_path):
    train(tmp_path, probe=lambda agent: {"=1+1": 2.0, "'": 3.0})
    assert next(csv.reader((tmp_path / "progress.csv").read_text().splitlines()))[-2] == "'=1+1"
    assert [read_progress(tmp_path)[name][-1] for name in ("=1+1", "'")] == [2, 3]


@pytest.mark.parametrize("command", ["export run out/p.pt2", "plot run --out out/curves.png"])
def test_a_full_disk_leaves_a_message_and_no_broken_file(command, tmp_path, monkeypatch, capsys):
    resource = pytest.importorskip("resource")
    monkeypatch.chdir(tmp_path)
    train("run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Python ignores the signal, so a write past this size fails as on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, limits[1]))
    try:
        status = main(command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "Make room on the disk" in capsys.readouterr().err
    assert not list((tmp_path / "out").iterdir())


def test_a_folder_that_is_renamed_in_mid_run_stays_whole(tmp_path):
    def rename(agent, row):
        (tmp_path / "old").rename(tmp_path / "new")

    with pytest.raises(RunFolderError, match="was moved or deleted"):
        train(tmp_path / "old", callback=rename)
    assert not (tmp_path / "old").exists()
    assert hamflow.resume(tmp_path / "new").value([1.0]) == train().value([1.0])


def test_a_run_keeps_its_folder_when_the_working_one_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    train("run", callback=lambda *_: os.chdir(tmp_path / "elsewhere"))
    assert read_status(tmp_path / "run") == "finished"

import multiprocessing
import os
import signal
import sys
import time

import psutil
import pytest

from hamflow.errors import SettingError, WorkerError, require_count
from hamflow.parallel.jobs import in_background
from hamflow.plumbing.interruption import postponed_signals


def test_the_result_and_the_error_come_from_another_process():
    with in_background(os.getppid) as result:
        assert result() == os.getpid()
    with (
        in_background(lambda: require_count("lanes", -1)) as result,
        pytest.raises(SettingError, match="lanes is -1"),
    ):
        result()


def test_an_error_that_cannot_be_pickled_keeps_its_message():
    class Stuck(Exception):
        pass

    def job():
        raise Stuck("valve 3")

    with in_background(job) as result, pytest.raises(WorkerError, match="Stuck: valve 3"):
        result()


def test_ctrl_c_leaves_the_other_run_its_one_signal_to_save_on():
    def job():
        with postponed_signals() as heard:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
            return [heard.pop() for _ in list(heard)]

    with in_background(job) as result:
        assert result() == [signal.SIGTERM]


def test_a_killed_process_is_reported():
    with (
        in_background(lambda: signal.raise_signal(signal.SIGKILL)) as result,
        pytest.raises(WorkerError, match="has died"),
    ):
        result()


def test_a_fault_here_stops_the_other_process():
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyError), in_background(lambda: time.sleep(3_600)):
        (process,) = set(multiprocessing.active_children()) - before
        raise KeyError
    assert process.exitcode == -signal.SIGTERM


HUNG = """
import ctypes, pathlib, sys, time, gymnasium, hamflow, numpy as np

class Stuck(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1), {}

    def step(self, action):
        if pathlib.Path("run/config.json").exists():
            pathlib.Path("hung").touch()
            ctypes.PyDLL(None).sleep(600)  # It keeps the interpreter's lock, as a simulator may.
        self.steps += 1
        return action, action[0], False, self.steps > 9, {"dt": 1.0}

env = hamflow.from_gymnasium(Stuck, reward_is="rate", processes=2)
hamflow.train("td3", env, discount_rate=0.1, decisions=2_000, lanes=2, out="run")
"""


@pytest.mark.skipif(
    sys.platform != "linux", reason="Only Linux can end a process that is so stuck."
)
@pytest.mark.parametrize("number", [pytest.param(15, marks=pytest.mark.slow), 9])
def test_no_process_outlives_a_run_whose_environment_hangs(number, tmp_path):
    program = psutil.Popen([sys.executable, "-c", HUNG], cwd=tmp_path)
    while program.poll() is None and not (tmp_path / "hung").exists():
        time.sleep(0.05)
    workers = program.children()
    program.send_signal(number)
    assert program.wait(60) == -number
    _, left = psutil.wait_procs(workers, timeout=2)
    assert len(workers) >= 2 and all(each.status() == "zombie" for each in left)

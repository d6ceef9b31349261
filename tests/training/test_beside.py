import multiprocessing
import os
import signal
import time

import pytest

from hamflow.errors import SettingError, WorkerError, require_count
from hamflow.plumbing.interruption import postponed_signals
from hamflow.training.beside import beside


def test_the_result_and_the_error_come_from_another_process():
    with beside(os.getppid) as result:
        assert result() == os.getpid()
    with (
        beside(lambda: require_count("lanes", -1)) as result,
        pytest.raises(SettingError, match="lanes is -1"),
    ):
        result()


def test_an_error_that_cannot_be_pickled_keeps_its_message():
    class Stuck(Exception):
        pass

    def job():
        raise Stuck("valve 3")

    with beside(job) as result, pytest.raises(WorkerError, match="Stuck: valve 3"):
        result()


def test_ctrl_c_leaves_the_other_run_its_one_signal_to_save_on():
    def job():
        with postponed_signals() as heard:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
            return [heard.pop() for _ in list(heard)]

    with beside(job) as result:
        assert result() == [signal.SIGTERM]


def test_a_killed_process_is_reported():
    with (
        beside(lambda: signal.raise_signal(signal.SIGKILL)) as result,
        pytest.raises(WorkerError, match="has died"),
    ):
        result()


def test_a_fault_here_stops_the_other_process():
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyError), beside(lambda: time.sleep(3_600)):
        (process,) = set(multiprocessing.active_children()) - before
        raise KeyError
    assert process.exitcode == -signal.SIGTERM

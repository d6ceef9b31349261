import multiprocessing
import os
import signal
import time

import pytest

from hamflow.errors import SettingError, WorkerError, require_count
from hamflow.training.beside import beside


def test_the_result_and_the_error_come_from_another_process():
    with beside(os.getppid) as result:
        assert result() == os.getpid()
    with (
        beside(lambda: require_count("lanes", -1)) as result,
        pytest.raises(SettingError, match="lanes is -1"),
    ):
        result()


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

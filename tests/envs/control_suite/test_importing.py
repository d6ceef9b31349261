"""Machines without a screen, and without dm_control."""

import os
import subprocess
import sys

import pytest

import hamflow
from hamflow.errors import SettingError

SCRIPT = """
import os, sys, hamflow
hamflow.make("pendulum")
assert "dm_control" not in sys.modules
for name in ("cheetah-run", "quadruped-escape"):
    hamflow.make(name, lanes=1).rollout(2)
assert "MUJOCO_GL" not in os.environ
"""


def test_no_screen_is_needed_and_nothing_is_printed_or_written(tmp_path):
    hidden = ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir())


def test_the_error_without_dm_control_names_the_extra(monkeypatch):
    for name in list(sys.modules):
        if name.startswith("hamflow.envs.control_suite"):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "dm_control", None)
    with pytest.raises(SettingError, match=r"hamflow\[dm-control\]"):
        hamflow.make("cheetah-run")

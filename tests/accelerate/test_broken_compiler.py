import json
import shutil

import pytest
import torch
from torch import _inductor

import hamflow

SMALL = {"decisions": 256, "lanes": 4, "updates": 4, "batch_size": 16, "width": 8, "depth": 1}
SMALL |= {"evaluations": 2, "evaluation_episodes": 1, "progress": False}
NO_HEADER = """#!/bin/sh
case "$*" in *.cpp*) echo "main.cpp:1:10: fatal error: Python.h: No such file" >&2; exit 1;; esac
exec g++ "$@"
"""


def train(**settings):
    return hamflow.train("td3", hamflow.make("lq", episode_duration=0.3), **SMALL | settings)


def about_kernels(capsys):
    lines = capsys.readouterr().err.splitlines()
    return [line for line in lines if "C++ compiler" in line or "Updates ran" in line]


@pytest.fixture
def unlinkable(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("C++ compile error\n\nOutput:\ncollect2: error: ld returned 1\nand more")

    monkeypatch.setattr(_inductor, "compile", fail)


@pytest.mark.skipif(not shutil.which("g++"), reason="it wraps g++")
def test_a_compiler_without_python_s_headers_costs_one_line_and_no_result(tmp_path, capsys):
    (compiler := tmp_path / "g++").write_text(NO_HEADER)
    compiler.chmod(0o755)
    with _inductor.config.patch({"cpp.cxx": (str(compiler),), "force_disable_caches": True}):
        agent = train(compile=True, out=tmp_path / "run")
    (line,) = about_kernels(capsys)
    assert "cannot build" in line and "python3-dev" in line
    assert agent.value([0.5]) == train().value([0.5])
    assert json.loads((tmp_path / "run/config.json").read_text())["update_mode"].startswith("graph")


@pytest.mark.parametrize(
    ("home", "cause"), [("my env", "a path without spaces"), ("env", "ld returned 1")]
)
def test_a_failed_link_is_explained(home, cause, unlinkable, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(torch, "__file__", str(tmp_path / home / "torch" / "__init__.py"))
    train(compile=True)
    (line,) = about_kernels(capsys)
    assert cause in line


def test_resuming_tells_of_other_kernels_only_where_they_differ(unlinkable, tmp_path, capsys):
    train(compile=True, out=tmp_path / "same", callback=lambda *_: True)
    config = shutil.copytree(tmp_path / "same", tmp_path / "other") / "config.json"
    config.write_text(config.read_text().replace('"graph, ', '"native, '))
    for name, told in {"same": 0, "other": 1}.items():
        capsys.readouterr()
        hamflow.resume(tmp_path / name)
        assert capsys.readouterr().err.count("Updates ran as 'native") == told

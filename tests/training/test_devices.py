"""Training away from the processor: on a stand-in for a GPU, and on a real one if there is one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import hamflow
from hamflow.errors import SettingError


@pytest.mark.slow
def test_a_run_on_another_device_resumes_and_ends_where_the_processor_s_does():
    script = Path(__file__).with_name("on_a_device.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    results = json.loads(done.stdout.splitlines()[-1])
    assert len(results) == 9
    simulators = {"jumps": "cpu", "robot": "cpu", "constant": "cpu", "harness": "cpu", "log": None}
    for name, found in results.items():
        assert "error" not in found, found["error"]
        assert found["networks"] == "standin", name
        assert found.get("simulator") == simulators.get(name, "standin"), name
        assert found["waits"] == 0, name
        # Adam moves each weight by about the learning rate, which is 0.001 or more.
        assert found["difference"] < 1e-4, name
    assert "Your equations do not run on standin" in done.stderr
    assert "no usable gradient" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="It reads /proc.")
def test_tracing_starts_no_threads_for_gpus_that_are_not_there():
    code = """
import pathlib, torch
from hamflow.accelerate.compiler import compiled
weight = torch.ones(3, requires_grad=True)
compiled(lambda x: torch.autograd.grad(weight @ x, weight), [torch.ones(3)], False, "float32")
print(*(name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "python" in done.stdout and "pt_autograd" not in done.stdout


@pytest.mark.parametrize(("device", "cause"), [("cuda:99", "finds"), ("gpu", "Pass 'cpu'")])
def test_a_missing_device_is_refused_before_anything_is_written(device, cause, tmp_path):
    with pytest.raises(SettingError, match=cause):
        hamflow.train("picard", "lq", device=device, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
def test_a_cuda_graph_trains_as_plain_torch_does(algorithm, tiny):
    settings = tiny | {"device": "cuda", "updates": 8}
    graphed, plain = (
        hamflow.train(algorithm, "lq", **settings | {"compile": c}) for c in (None, False)
    )
    seen = torch.linspace(-2, 2, 9)[:, None]
    torch.testing.assert_close(graphed.value(seen), plain.value(seen), atol=0.02, rtol=0.02)

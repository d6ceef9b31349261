import re
from pathlib import Path

import torch
from tensordict import TensorDict

import hamflow

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "hamflow").rglob("*.py"))


def test_no_folder_has_over_fifteen_files():
    for top in ("hamflow", "tests", "recipes", "docs"):
        for folder, _, names in (ROOT / top).walk():
            assert len(names) <= 15 or "__pycache__" in folder.parts, folder


def test_private_parts_of_torch_are_used_behind_one_door():
    private = re.compile(
        r"torch(\.\w+)*\._[a-z]|torch\.(fx|ops)\b|import _[a-z]|_new_unsafe|_carrier"
    )
    users = {file.parent.name for file in SOURCES if private.search(file.read_text("utf-8"))}
    assert users == {"accelerate"}
    assert not any("unittest" in file.read_text("utf-8") for file in SOURCES)


def test_without_them_a_run_ends_where_it_would_have(monkeypatch, tiny, capsys):
    def weights():
        agent = hamflow.train("td3", "lq", **tiny | {"precision": "float32", "compile": None})
        return torch.nn.utils.parameters_to_vector(agent.model.parameters())

    expected = weights()
    monkeypatch.delattr(torch, "_fused_adam_")
    monkeypatch.setattr("hamflow.accelerate.compiler.make_fx", None)
    monkeypatch.setattr("hamflow.envs.timed.unchecked_tensordict", TensorDict)
    torch.testing.assert_close(weights(), expected, atol=1e-5, rtol=1e-3)
    assert "cannot be recorded" in capsys.readouterr().err

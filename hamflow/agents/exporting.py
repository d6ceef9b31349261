"""An agent's policy as a file that runs without hamflow."""

import copy
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hamflow import keys
from hamflow.action_forms import list_parts
from hamflow.actions import ActionSet
from hamflow.agents.agent import Agent
from hamflow.agents.policy import Policy, unless_invalid
from hamflow.errors import HamflowError, RunFolderError, SettingError, import_extra, require_known
from hamflow.layouts import Layout
from hamflow.plumbing import files
from hamflow.plumbing.threads import start_autograd

CHECKED_ROWS = 256
TOLERANCE = 1e-3
"""How far an exported action may lie from the agent's, as a share of its range."""
TIES = 0.02
"""The share of rows that may differ by more, because rounding decides between equal actions."""


class RawPolicy(nn.Module):
    """From each entry of a batch of raw observations to the actions."""

    def __init__(self, policy: Policy, layout: Layout) -> None:
        super().__init__()
        self.policy, self.layout = policy, layout

    def forward(self, *entries: Tensor) -> Any:
        return unless_invalid(entries, self.policy(self.layout.join(entries, torch).nan_to_num()))


def export(agent: Agent, file: str | Path, *, overwrite: bool = False) -> None:
    """Write `agent.act` as ONNX (.onnx) or as a `torch.export` program (.pt2).

    It takes a float32 batch `[rows, *shape]` for each entry of a raw observation, and returns
    "action". The file is kept only if running it gives the agent's own actions.

    For a dictionary or a tuple of actions, ONNX has an output for each part, such as "action.gear"
    or "action.0", and a program returns them nested. Discrete parts are int64. A row whose
    observation is not finite gives NaN in every continuous part, and −2⁶³ in every discrete one.
    """
    if not isinstance(agent, Agent):
        raise SettingError(f"The agent is {agent!r}. Pass one from hamflow.train or hamflow.load.")
    file, layout = Path(file), agent.system.layout
    require_known("kind of export", file.suffix.lower(), (".onnx", ".pt2"))
    if file.exists() and not overwrite:
        raise RunFolderError(f"{file} exists. Choose another name, or pass overwrite.")
    policy = RawPolicy(Policy(copy.deepcopy(agent.model)), layout).eval().requires_grad_(False)
    example = _typical_entries(agent)
    rows = torch.export.Dim("rows")
    start_autograd()
    with torch.no_grad():
        program = torch.export.export(
            policy,
            tuple(entry[:2].clone() for entry in example),
            dynamic_shapes=(tuple({0: rows} for _ in example),),
        )
    for node in program.graph.nodes:
        # It holds the paths of this machine.
        node.meta.pop("stack_trace", None)

    def write(partial: Path) -> None:
        if file.suffix.lower() == ".onnx":
            outputs = output_names(agent.system.actions)
            actions = _write_onnx(program, input_names(layout, outputs), outputs, partial, example)
        else:
            # In memory first, because torch aborts the process when a write of its own fails.
            torch.export.save(program, content := io.BytesIO())
            partial.write_bytes(content.getvalue())
            actions = list_parts(program.module()(*example))
        _require_same(agent, actions, list_parts(policy(*example)))

    files.replace(file, write)


def output_names(actions: ActionSet) -> list[str]:
    """What ONNX calls each part of an action."""
    return [part.name for part in actions.form.parts] if actions.form else [keys.ACTION]


def input_names(layout: Layout, outputs: list[str]) -> list[str]:
    """What ONNX calls each entry. It allows no input with the name of an output."""
    names = (entry.name for entry in layout.entries)
    return [f"{keys.OBSERVATION}.{name}" if name in outputs else name for name in names]


def _write_onnx(
    program: Any, names: list[str], outputs: list[str], file: Path, example: list[Tensor]
) -> list[np.ndarray]:
    """Write the file, and return what onnxruntime makes of `example`."""
    import_extra("onnxscript", "export")
    runtime = import_extra("onnxruntime", "export")
    # The exporter remarks on operators of torchvision, and on its own deprecations.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        model: Any = torch.onnx.export(
            program, input_names=names, output_names=outputs, verbose=False
        )
    model.rename_axes({model.model.graph.inputs[0].shape[0]: "rows"})
    file.write_bytes(model.model_proto.SerializeToString())
    session = runtime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return session.run(None, {n: x.numpy() for n, x in zip(names, example, strict=True)})


def _typical_entries(agent: Agent) -> list[Tensor]:
    normalizer, entries = agent.model.normalizer, agent.system.layout.entries
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(CHECKED_ROWS, len(normalizer.mean), generator=generator)
    columns = (normalizer.mean + noise / normalizer.scale).split([e.size for e in entries], -1)
    return [
        entry.start + part.argmax(-1).float()
        if entry.choices
        else part.reshape(-1, *entry.shape).contiguous()
        for entry, part in zip(entries, columns, strict=True)
    ]


def _require_same(agent: Agent, exported: list[Any], own: list[Any]) -> None:
    actions = agent.system.actions
    reach = np.subtract(getattr(actions, "high", 1), getattr(actions, "low", 0))
    if form := actions.form:
        reach = np.concat([np.subtract(p.high, p.low) * (not p.is_discrete) for p in form.parts])
    theirs, ours = (
        np.hstack([np.asarray(part).reshape(len(part), -1) for part in parts])
        for parts in (exported, own)
    )
    is_near = (np.abs(theirs - ours) <= TOLERANCE * reach).all(-1)
    if (share := 1 - is_near.mean()) > TIES:
        raise HamflowError(
            f"The exported policy differs from the agent's on {share:.0%} of typical observations,"
            " so it was not written. If the networks are your own, keep them free of randomness and"
            " of branches on values."
        )

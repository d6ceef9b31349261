"""An agent's policy as a file that runs without hamflow."""

import copy
import dataclasses
import io
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hamflow import keys
from hamflow.action_forms import list_parts
from hamflow.agents.agent import Agent
from hamflow.agents.policy import Policy, StatefulPolicy
from hamflow.errors import HamflowError, RunFolderError, SettingError, import_extra, require_known
from hamflow.layouts import Entry
from hamflow.plumbing import files
from hamflow.plumbing.threads import start_autograd

CHECKED_ROWS = 256
TOLERANCE = 1e-3
"""How far an exported action may lie from the agent's, as a share of its range."""
TIES = 0.02
"""The share of rows that may differ by more, because rounding decides between equal actions."""
STATE, NEXT_STATE, DT, START_ACTION = "state", "next_state", "dt", "start_action"


def export(agent: Agent, file: str | Path, *, overwrite: bool = False) -> None:
    """Write `agent.act` as ONNX (.onnx) or as a `torch.export` program (.pt2).

    It takes a float32 batch `[rows, *shape]` for each entry of a raw observation, and returns
    "action". The file is kept only if running it gives the agent's own actions.

    For a dictionary or a tuple of actions, ONNX has an output for each part, such as "action.gear"
    or "action.0", and a program returns them nested. Discrete parts are int64. A row whose
    observation is not finite gives NaN in every continuous part, and −2⁶³ in every discrete one.

    With memory, a rate limit or `start_from`, it also takes "state", which is zeros when an episode
    begins, and "dt", the time since the last decision. It then returns "next_state" as well. Your
    `start_from` controller is not in the file: run it beside, and pass on its "start_action".
    """
    if not isinstance(agent, Agent):
        raise SettingError(f"The agent is {agent!r}. Pass one from hamflow.train or hamflow.load.")
    file = Path(file)
    require_known("kind of export", file.suffix.lower(), (".onnx", ".pt2"))
    if file.exists() and not overwrite:
        raise RunFolderError(f"{file} exists. Choose another name, or pass overwrite.")
    own = dataclasses.replace(agent, model=copy.deepcopy(agent.model))
    policy: nn.Module = Policy(own.model, own.system.spaces[0], own.harness)
    example = _typical_entries(agent)
    if own.harness and own.harness.plan.has_state:
        policy = StatefulPolicy(own.model, own.harness)
        example = _with_state(policy, example, agent.system.scales.mean_duration)
    policy.eval().requires_grad_(False)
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
            shapes, outputs = signature(agent)
            actions = _write_onnx(program, list(shapes), outputs, partial, example)
        else:
            # In memory first, because torch aborts the process when a write of its own fails.
            torch.export.save(program, content := io.BytesIO())
            partial.write_bytes(content.getvalue())
            actions = list_parts(program.module()(*example))
        _require_same(agent, actions, list_parts(policy(*example)))

    files.replace(file, write)
    if agent.system.is_guided:
        print(
            f"{file} holds only the correction to your controller. Run that controller beside it,"
            f" and pass its action as {START_ACTION}.",
            file=sys.stderr,
        )


def signature(agent: Agent) -> tuple[dict[str, tuple[int, ...]], list[str]]:
    """What ONNX calls the inputs, with the shape of a row of each, and the outputs."""
    (layout, actions), harness = agent.system.spaces, agent.harness
    outputs = [part.name for part in actions.form.parts] if actions.form else [keys.ACTION]
    more: dict[str, tuple[int, ...]] = {}
    if harness and harness.plan.has_state:
        outputs.append(NEXT_STATE)
        more = {STATE: (harness.state_size,), DT: ()}
        more |= {START_ACTION: (actions.size,)} if harness.plan.offsets else {}

    def name(entry: Entry) -> str:
        # No two may have the same.
        is_taken = entry.name in (*outputs, *more)
        return f"{keys.OBSERVATION}.{entry.name}" if is_taken else entry.name

    return {name(entry): entry.shape for entry in layout.entries} | more, outputs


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
    normalizer, entries = agent.model.normalizer, (layout := agent.system.spaces[0]).entries
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(CHECKED_ROWS, len(normalizer.mean), generator=generator)
    seen = normalizer.mean + noise / normalizer.scale
    columns = seen[:, -layout.size :].split([e.size for e in entries], -1)
    return [
        entry.start + part.argmax(-1).float()
        if entry.choices
        else part.reshape(-1, *entry.shape).contiguous()
        for entry, part in zip(entries, columns, strict=True)
    ]


@torch.no_grad()
def _with_state(policy: StatefulPolicy, entries: list[Tensor], dt: float) -> list[Tensor]:
    """The inputs of a second decision."""
    plan, rest = policy.harness.plan, [torch.full([CHECKED_ROWS], dt)]
    if plan.offsets:
        rest.append(plan.actions.random(CHECKED_ROWS, torch.Generator().manual_seed(0)))
    earlier = [entry.roll(1, 0) for entry in entries]
    state = policy(*earlier, torch.zeros(CHECKED_ROWS, policy.harness.state_size), *rest)[1]
    return [*entries, state, *rest]


def _require_same(agent: Agent, exported: list[Any], own: list[Any]) -> None:
    actions = agent.system.spaces[1]
    reach = np.subtract(getattr(actions, "high", 1), getattr(actions, "low", 0))
    if form := actions.form:
        reach = np.concat([np.subtract(p.high, p.low) * (not p.is_discrete) for p in form.parts])
    theirs, ours = (
        np.hstack([np.asarray(part).reshape(len(part), -1) for part in parts])
        for parts in (exported, own)
    )
    # Any further columns are the next state.
    reach = np.append(reach, np.abs(ours[:, np.size(reach) :]).max(0))
    is_near = (np.abs(theirs - ours) <= TOLERANCE * reach).all(-1)
    if (share := 1 - is_near.mean()) > TIES:
        raise HamflowError(
            f"The exported policy differs from the agent's on {share:.0%} of typical observations,"
            " so it was not written. If the networks are your own, keep them free of randomness and"
            " of branches on values."
        )

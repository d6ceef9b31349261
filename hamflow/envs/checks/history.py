"""The check on whether an observation holds all of the state."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tensordict import TensorDictBase

from hamflow.actions import ActionSet
from hamflow.data.hidden_state import Steps, hidden_state, in_order
from hamflow.envs.checks.findings import Finding
from hamflow.envs.checks.recorder import Episode
from hamflow.layouts import Layout


def of_episodes(
    episodes: Sequence[Episode], reward_is: str | None, layout: Layout, actions: ActionSet
) -> Iterator[Finding]:
    def joined(name: str, part: slice = slice(None)) -> torch.Tensor:
        return torch.from_numpy(np.concatenate([getattr(each, name)[part] for each in episodes]))

    duration = joined("durations")
    steps = Steps(
        joined("observations", slice(-1)),
        torch.cat([action for each in episodes for action in each.actions]),
        duration,
        joined("rewards").double() * (duration if reward_is == "rate" else 1),
        joined("observations", slice(1, None)),
        torch.cat([torch.arange(len(each.durations)).flip(0) == 0 for each in episodes]),
    )
    return _findings(steps, layout, actions)


def of_rollout(rollout: TensorDictBase, layout: Layout, actions: ActionSet) -> Iterator[Finding]:
    """`rollout` is `[lanes, steps]`."""
    lanes, steps = rollout.batch_size
    lane = torch.arange(lanes).repeat_interleave(steps)
    return _findings(in_order(rollout.reshape(-1), lane), layout, actions)


def _findings(steps: Steps, layout: Layout, actions: ActionSet) -> Iterator[Finding]:
    if (found := hidden_state(steps, actions)) is None:
        return
    what = "the reward" if found.entry is None else _name(layout, found.entry)
    yield Finding(
        "hidden state",
        f"Earlier observations and actions remove {found.share:.0%} of the squared error in"
        f" predicting {what}, so the observation hides some state, such as a speed, a delay or a"
        f" sensor's noise. Add that to the observation, or train with memory={found.memory:.2g}.",
        # A real plant may have no more to show.
        is_problem=False,
    )


def _name(layout: Layout, column: int) -> str:
    for entry in layout.entries:
        if column < entry.size:
            break
        column -= entry.size
    return entry.name if entry.choices or entry.size == 1 else f"{entry.name}[{column}]"

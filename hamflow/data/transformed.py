"""Transitions that a TorchRL transform has put into other units.

A transform of the observation knows nothing of the midpoint, nor one of the reward of the lump. So
hamflow's environments add a fingerprint of their entries, which shows those that were left behind.
"""

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from hamflow import keys
from hamflow.errors import SettingError

MARKED = (
    keys.OBSERVATION,
    keys.MIDPOINT,
    keys.REWARD,
    keys.LUMP,
    keys.MIDPOINT_REWARD,
    keys.REWARD_RATE,
)


def fingerprint(entries: Mapping[str, Tensor]) -> Tensor:
    """One number for each of `MARKED`."""
    columns = (entries[key] for key in MARKED)
    return torch.cat([x if x.shape[-1] == 1 else x.sum(-1, keepdim=True) for x in columns], -1)


def consistent(
    after: TensorDictBase, *, extrapolates: bool = False, names: Any = None
) -> TensorDictBase:
    """The entries under "next", with what is still in the old units marked as absent.

    Where a loss `extrapolates`, it needs those, and they are refused. `names` are its keys.
    """
    if (before := after.get(keys.FINGERPRINT, None)) is None:
        return after
    own = {
        key: getattr(names, key, key) for key in (*MARKED, keys.DURATION, keys.MIDPOINT_DURATION)
    }
    old = dict(zip(MARKED, before.split(1, -1), strict=True))
    now = fingerprint({key: after.get(own[key], old[key]) for key in MARKED})
    # Sums round differently in another order, so changes count against the size of their column.
    change, size = (x.abs().reshape(-1, len(MARKED)).amax(0) for x in (now - before, before))
    kept = dict(zip(MARKED, (change <= 1e-4 * size).tolist(), strict=True))
    stale = [
        key
        for first, others in ((MARKED[0], MARKED[1:2]), (MARKED[2], MARKED[3:]))
        for key in others
        if not kept[first] and kept[key] and old[key].any()
    ]
    after = after.exclude(keys.FINGERPRINT)
    if keys.DRIFT in after and not (kept[keys.OBSERVATION] and kept[keys.REWARD]):
        raise SettingError(
            "A transform changed the observation or the reward, and the exact generator cannot"
            " follow it. Write that change into the equations, or leave generator out."
        )
    if {keys.MIDPOINT, keys.MIDPOINT_REWARD} & set(stale):
        if extrapolates:
            raise SettingError(
                f"A transform changed the observation or the reward, and left {stale} in the old"
                " units. Add those to its in_keys, or pass richardson=False."
            )
        stale += [keys.MIDPOINT_DURATION, keys.MIDPOINT_REWARD]
    rate = after.get(own[keys.REWARD]) / after.get(own[keys.DURATION])
    for key in set(stale) - {keys.MIDPOINT}:
        after.set(own[key], rate if key == keys.REWARD_RATE else torch.zeros_like(rate))
    if keys.MIDPOINT in stale:
        after.set(own[keys.MIDPOINT], after.get(own[keys.OBSERVATION]))
    return after

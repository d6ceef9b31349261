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
PRIME = 2**24 - 3


def fingerprint(entries: Mapping[str, Tensor]) -> Tensor:
    """For each of `MARKED`, a hash of its bits. It is 0 for zeros, and exact in float32."""
    hashes = []
    for key in MARKED:
        bits = entries[key].float().view(torch.int32)
        if (size := bits.shape[-1]) > 1:
            bits = (bits * torch.arange(1, 1 + size, device=bits.device)).sum(-1, keepdim=True)
        hashes.append(bits)
    return (torch.cat(hashes, -1) % PRIME).float()


def consistent(
    after: TensorDictBase, *, extrapolates: bool = False, names: Any = None
) -> TensorDictBase:
    """The entries under "next", with those that are still in the old units marked as absent.

    Where a loss `extrapolates`, it is refused if that leaves few midpoints. `names` are its keys.
    """
    if (before := after.get(keys.FINGERPRINT, None)) is None:
        return after
    after = after.exclude(keys.FINGERPRINT)
    own = {
        key: getattr(names, key, key) for key in (*MARKED, keys.DURATION, keys.MIDPOINT_DURATION)
    }
    nothing = torch.zeros_like(before[..., :1])
    now = fingerprint({key: after.get(own[key], nothing) for key in MARKED})
    if (is_same := now == before).all():
        return after
    if keys.DRIFT in after and not is_same[..., [0, 2]].all():
        raise SettingError(
            "A transform changed the observation or the reward, and the exact generator cannot"
            " follow it. Write that change into the equations, or leave generator out."
        )
    # Each entry should have changed wherever its observation or its reward did.
    is_stale = is_same & ~is_same[..., [0, 0, 2, 2, 2, 2]] & (before != 0)
    stale = dict(zip(MARKED, is_stale.split(1, -1), strict=True))
    no_midpoint = stale[keys.MIDPOINT] | stale[keys.MIDPOINT_REWARD]
    if extrapolates and own[keys.MIDPOINT] in after and no_midpoint.float().mean() > 0.1:
        raise SettingError(
            f"A transform changed the observation or the reward, and left"
            f" {[key for key in MARKED if stale[key].any()]} in the old units. If it is linear, add"
            " those to its in_keys. Otherwise pass richardson=False."
        )
    rate = after.get(own[keys.REWARD]) / after.get(own[keys.DURATION])
    for key, rows, value in (
        (keys.LUMP, stale[keys.LUMP], 0.0),
        (keys.REWARD_RATE, stale[keys.REWARD_RATE], rate),
        (keys.MIDPOINT_DURATION, no_midpoint, 0.0),
        (keys.MIDPOINT_REWARD, no_midpoint, 0.0),
    ):
        if own[key] in after:
            after.set(own[key], torch.where(rows, value, after.get(own[key])))
    return after

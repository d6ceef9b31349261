"""Holds so long that the discount hides their end."""

import torch
from tensordict import TensorDictBase

from hamflow import keys

LONGEST = 10
"""In units of 1/β. What follows is worth e⁻¹⁰ of what it would be now."""


def without_long_holds(transitions: TensorDictBase, discount_rate: float) -> TensorDictBase:
    """`transitions`, with any hold beyond `LONGEST` cut to that at the same reward rate.

    Its value is the same, but replay is drawn by duration, and it would crowd out all the others.
    """
    after = transitions.get("next")
    duration = after.get(keys.DURATION)
    if discount_rate * duration.max() <= LONGEST:
        return transitions
    kept = (LONGEST / (discount_rate * duration)).clamp(max=1)
    lump = after.get(keys.LUMP, torch.zeros_like(kept))
    shorter = {keys.REWARD: torch.lerp(lump, after.get(keys.REWARD), kept)}
    shorter[keys.DURATION] = kept * duration
    for key in {keys.MIDPOINT_DURATION, keys.MIDPOINT_REWARD} & set(after.keys()):
        shorter[key] = after.get(key) * (kept == 1)
    return transitions.clone(recurse=False).update({"next": shorter})

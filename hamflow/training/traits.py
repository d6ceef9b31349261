"""What a survey's transitions show of a system's clock and of its observations."""

from tensordict import TensorDictBase

from hamflow import keys
from hamflow.envs.simulator import Simulator

UNEVEN_PARTS = 2
"""Events end the holds if an entry moves this many times as much after the midpoint as before."""
MOST_COUNTS = 16
"""More whole numbers than this are an image or the like, and none is treated as a count."""


def extrapolates(transitions: TensorDictBase, simulator: Simulator) -> bool:
    """Whether holds have midpoints, and their ends are like any other moment.

    An event that ends a hold always falls in its second part. Richardson's estimate would give it
    a weight of −1.
    """
    if simulator.has_impacts:
        return False
    after = transitions.get("next")
    duration, part = after.get(keys.DURATION), after.get(keys.MIDPOINT_DURATION)
    rows = ((part > 0) & ~after.get(keys.DONE))[:, 0]
    if not rows.any() or not simulator.keeps_time or duration[rows].std() < 1e-3 * duration.mean():
        return bool(rows.any())
    middle = after.get(keys.MIDPOINT)
    first = (middle - transitions.get(keys.OBSERVATION)).square() / part
    second = (after.get(keys.OBSERVATION) - middle).square() / (duration - part)
    return bool((second[rows].mean(0) <= UNEVEN_PARTS * first[rows].mean(0)).all())


def has_events(transitions: TensorDictBase, simulator: Simulator) -> bool:
    """Whether it sets its own durations, and they vary as the waits between random events do."""
    durations = transitions.get(("next", keys.DURATION))
    return simulator.keeps_time and bool(durations.std() > durations.mean() / 2)


def counts(transitions: TensorDictBase) -> tuple[int, ...]:
    """The entries of the observation that are whole numbers, from a range of 2 to 1,000."""
    seen = transitions.get(keys.OBSERVATION)
    span = seen.amax(0) - seen.amin(0)
    found = ((seen == seen.round()).all(0) & (span >= 2) & (span <= 1_000)).nonzero()[:, 0]
    return tuple(found.tolist()) if len(found) <= MOST_COUNTS else ()


def is_fleeting(transitions: TensorDictBase) -> bool:
    """Whether most of the entries that vary lose most of their correlation within one hold."""
    seen = transitions.get(keys.OBSERVATION)
    change, variance = transitions.get(("next", keys.OBSERVATION)) - seen, seen.var(0)
    lost = (change.square().mean(0) / (2 * variance))[variance > 0]
    return bool(2 * (lost > 0.7).sum() > len(lost))

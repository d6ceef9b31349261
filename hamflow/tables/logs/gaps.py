"""Which long waits are gaps in a record, and which are holds of the process."""

import math

import numpy as np

from hamflow.errors import SettingError
from hamflow.tables.times import usual_gap

LEAST_WAITS = 10
UNLIKE = 5
"""How many times larger or smaller the rewards of long waits must be to set them apart."""


def default_gap(duration: np.ndarray, reward: np.ndarray) -> float:
    """The usual gap, unless the waits beyond it earn far more than other rows do.

    An outage comes whatever the reward is, so leaving it out changes no value. Waits that go with
    the reward are a part of the process, as the calm between bursts of events is.
    """
    if not duration.any():
        return math.inf
    usual = usual_gap(duration)
    if duration.max() <= usual:
        return usual
    size, is_long = np.abs(reward * 1.0), duration > usual
    waits, others = (size[x & np.isfinite(size)] for x in (is_long, ~is_long & (duration > 0)))
    if len(waits) < LEAST_WAITS or not len(others):
        return usual
    if waits.mean() > UNLIKE * others.mean():
        return usual_gap(duration[is_long])
    share = duration[is_long].sum() / duration.sum()
    if UNLIKE * waits.mean() < others.mean() and share > 0.5 and len(waits) > len(others) / 100:
        raise SettingError(
            f"{len(waits):,} waits of over {usual:.4g} take {share:.0%} of the time and earn"
            f" little, so the value depends on whether they count. Pass longest_gap={usual:.4g} if"
            " the record stopped there, or longest_gap=inf if the process went on."
        )
    return usual

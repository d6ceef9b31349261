"""Local times across a change of the clocks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hamflow.errors import SettingError
from hamflow.tables.table import Table


def localized(
    table: Table, column: str, stamps: pd.DatetimeIndex, zone: str, labels: Sequence[str]
) -> pd.DatetimeIndex:
    """An hour that comes twice is told apart by the order of the rows: of those that share their
    `labels`, or else of them all. pandas can infer it only for one series, oldest first."""
    try:
        early, late = (
            stamps.tz_localize(zone, ambiguous=np.full(len(stamps), first), nonexistent="NaT")
            for first in (True, False)
        )
    except (ValueError, LookupError) as error:
        raise SettingError(
            f'There is no timezone {zone!r} ({error}). Pass a name such as "Europe/Paris".'
        ) from error
    fault = f"is skipped by the clocks of {zone}. Correct it, or pass the zone of the records."
    table.require(~early.isna(), column, fault)
    is_open, is_late = np.array(early != late), np.zeros(len(stamps), bool)
    if not is_open.any():
        return early
    series = [*table.frame.groupby(list(labels), sort=False).indices.values()] if labels else []
    for rows in (*series, np.arange(len(stamps))):
        twice = (early.asi8[rows] != late.asi8[rows]).astype(int)
        if not is_open[rows].any():
            continue
        if np.sign(np.diff(stamps.asi8[rows])).sum() < 0:
            rows, twice = rows[::-1], twice[::-1]
        for start, stop in np.flatnonzero(np.diff(twice, prepend=0, append=0)).reshape(-1, 2):
            hour = rows[start:stop]
            steps = np.diff(stamps.asi8[hour])
            turns = np.flatnonzero(steps < 0 if (steps < 0).any() else steps == 0)
            # Rows that all lie in one pass of the hour have the same durations in either.
            if len(turns) == 1 or (len(hour) == len(rows) and not len(turns)):
                turn = turns[0] + 1 if len(turns) else len(hour)
                is_late[hour[turn:]] |= is_open[hour[turn:]]
                is_open[hour] = False
    fault = (
        f"comes twice on the clocks of {zone}, and the order of the rows does not tell which it"
        " is. Write the times with their offsets, or delete the rows of that hour."
    )
    table.require(~is_open, column, fault)
    return early.where(~is_late, late)

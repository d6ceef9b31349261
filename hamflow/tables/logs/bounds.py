"""The set of actions that a log keeps to."""

from typing import Any

import numpy as np

from hamflow.errors import SettingError, require_count
from hamflow.tables.logs.records import Record

SIDES = {"action_low": 1, "action_high": -1}


def stated_bounds(
    records: list[Record], columns: list[str], options: dict[str, Any]
) -> dict[str, list[float]]:
    """The bounds that the user gave. Every action must keep to them, or to `action_count`."""
    count = options["action_count"]
    stated = {side: options[side] for side in SIDES if options[side] is not None}
    if count is not None:
        require_count("action_count", count)
        if len(columns) > 1 or stated:
            raise SettingError("Discrete actions take one column and no bounds. Pass those alone.")
    for side, given in stated.items():
        if np.ravel(given).dtype.kind not in "iuf" or np.size(given) != len(columns):
            raise SettingError(f"{side} is {given!r}. Pass one number for each of {columns}.")
    for place, name in enumerate(columns):
        table, values = next((x.table, x.columns[name]) for x in records if name in x.columns)
        if count is not None:
            fault = f"is not one of the actions. Write a whole number from 0 to {count - 1}."
            table.require(np.isin(values, np.arange(count)) | ~np.isfinite(values), name, fault)
        for side, given in stated.items():
            bound, sign = np.float32(np.ravel(given)[place]), SIDES[side]
            fault = f"is beyond its {side} of {bound:g}. Correct the row, or widen the bounds."
            is_within = sign * values.astype(np.float32) >= sign * bound
            table.require(is_within | ~np.isfinite(values), name, fault)
    return {side: np.ravel(given).astype(float).tolist() for side, given in stated.items()}


def seen_bounds(action: list[np.ndarray]) -> dict[str, list[float]]:
    least, most = np.array([(column.min(), column.max()) for column in action], np.float32).T
    # A box has some width, even around an action that never changed.
    room = np.where(least < most, 0, 1e-4 * np.maximum(np.abs(most), 1e-2))
    return {"action_low": (least - room).tolist(), "action_high": (most + room).tolist()}

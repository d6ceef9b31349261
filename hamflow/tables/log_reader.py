"""From a table to a log."""

import inspect
import math
import sys
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from hamflow.errors import SettingError, require_count, require_known, require_positive
from hamflow.tables import numbers
from hamflow.tables.log import Log
from hamflow.tables.opening import TableLike, open_table, path_of
from hamflow.tables.table import MISSING, Table
from hamflow.tables.times import read_times, time_column, usual_gap

Names = str | Sequence[str]


def read_log(
    source: TableLike,
    *,
    time: Names,
    observation: Names,
    action: Names,
    reward: str,
    reward_is: Literal["rate", "amount"],
    episode: str | None = None,
    terminated: str | None = None,
    longest_gap: float | None = None,
    action_low: Sequence[float] | None = None,
    action_high: Sequence[float] | None = None,
    action_count: int | None = None,
    time_unit: str | None = None,
    day_first: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    quiet: bool = False,
) -> Log:
    """Read a log for `hamflow.train`, and report what it holds.

    Args:
        source: A CSV or Parquet file; a pandas, Polars or Arrow table; or a dictionary of columns.
        time: The column of dates, whose durations are in seconds, or of numbers. A date and a time
            of day may be two columns.
        observation: The columns that the agent sees, in this order.
        action: The columns of what was done. It holds until the next row.
        reward: The column of what was earned from this row until the next.
        reward_is: "rate" if that is per unit of time, and "amount" if it is the total.
        episode: A column that names the run, the machine or the day. Their rows may interleave.
        terminated: A column that is 1 where the process ended for good, as in a crash. Other ends
            of episodes are cuts in a process that goes on.
        longest_gap: A longer time between rows ends an episode. By default 30 times the duration
            that nine in ten stay within. `math.inf` allows any.
        action_low: The lower bounds of the actions. By default the least that the log has.
        action_high: Their upper bounds.
        action_count: In place of bounds, the number of discrete actions, which count from 0.
        time_unit: "ns", "us", "ms", "s", "min", "h" or "d", to turn numeric times into seconds.
        day_first: Whether 01/02/2024 is in February. Needed only where the dates do not tell.
        date_format: strptime's codes, for dates that are spelled in an unusual way.
        timezone: Where dates without a zone were recorded, if they span a change of the clocks.
        decimal: "." or ",". Needed only where the numbers do not tell.
        encoding: The encoding of a CSV file.
        quiet: Whether to leave out the report, which `print(log)` also gives.
    """
    options = {name: value for name, value in locals().items() if name not in ("source", "quiet")}
    require_known("reward_is", reward_is, ("rate", "amount"))
    for role in ("reward", "episode", "terminated"):
        if not isinstance(options[role], str) and (options[role] is not None or role == "reward"):
            raise SettingError(f"{role} is {options[role]!r}. Pass the name of one column.")
    if longest_gap not in (None, math.inf):
        require_positive("longest_gap", longest_gap)
    named = {role: names(role, options[role]) for role in ("time", "observation", "action")}
    times, observations, actions = named.values()
    if shared := {reward, *actions} & {*observations} or {reward} & {*actions}:
        raise SettingError(
            f"The column {shared.pop()!r} is named twice among the observation, the action and the"
            " reward. An agent observes only what is known before it acts, so name it once."
        )
    wanted = [*times, *observations, *actions, reward, *filter(None, (episode, terminated))]
    table, time = time_column(
        open_table(source, wanted, lambda _: wanted, decimal, encoding), times
    )
    when = read_times(
        table,
        time,
        time_unit=time_unit,
        day_first=day_first,
        date_format=date_format,
        timezone=timezone,
    )

    order, goes_on = _episodes(table, episode)
    ends = np.zeros(len(table.frame), bool)
    if terminated is not None:
        flags = numbers.numbers(table, terminated)
        table.require((flags == 0) | (flags == 1), terminated, "is not a flag. Write 0 or 1.")
        ends = flags[order] == 1
        goes_on &= ~ends[:-1]
    duration = when.durations(order)
    steps = duration[:-1]
    _require_forward(table, time, order, (steps > 0) | ~goes_on, steps)
    steps *= goes_on
    if longest_gap is None:
        longest_gap = usual_gap(steps) if steps.any() else math.inf
    steps[is_gap := steps > longest_gap] = 0
    if not steps.any():
        raise SettingError(
            f"Every episode of {table.origin} has one row, so nothing leads anywhere. Check the"
            " episode and terminated columns, and that longest_gap is in the time's unit."
        )

    def held(name: str) -> np.ndarray:
        """What would hold from an episode's last row is never used, and so may be left out."""
        values = numbers.numbers(table, name, or_missing=True)
        if np.isnan(values.max()):
            is_last = np.empty(len(values), bool)
            is_last[order] = duration == 0
            table.require(~np.isnan(values) | is_last, name, MISSING)
            return np.where(np.isnan(values), 0 if name == reward else np.nanmax(values), values)
        return values

    chosen = [held(name) for name in actions]
    bounds = _bounds(table, actions, chosen, action_low, action_high, action_count)
    log = Log(
        tuple(numbers.numbers(table, name)[order] for name in observations),
        tuple(column[order] for column in chosen),
        held(reward)[order],
        duration,
        ends,
        options | named | bounds | {"log": path_of(source)},
        when.tick is not None,
        int(np.count_nonzero(is_gap)),
        longest_gap,
        table.empty_rows,
    )
    if not quiet:
        print(f"Read {table.origin}: {log}", file=sys.stderr)
    return log


def read_with(source: TableLike, settings: dict[str, Any]) -> Log:
    """`read_log` with its options from among `settings`, which loses them."""
    _, *options = inspect.signature(read_log).parameters.values()
    if missing := [p.name for p in options if p.default is p.empty and p.name not in settings]:
        raise SettingError(f"A log needs its {', '.join(missing)}. Pass each beside the file.")
    return read_log(source, **{p.name: settings.pop(p.name) for p in options if p.name in settings})


def names(role: str, given: Names) -> list[str]:
    """One name or several, as a list."""
    listed: list[Any] = (
        [given] if isinstance(given, str) or not hasattr(given, "__iter__") else list(given)
    )
    if not listed or not all(isinstance(name, str) for name in listed):
        raise SettingError(f"{role} is {given!r}. Pass the name of a column, or a list of names.")
    return listed


def _episodes(table: Table, column: str | None) -> tuple[np.ndarray | slice, np.ndarray]:
    """The order that puts each episode's rows together, and where the next is of the same one."""
    if column is None:
        return slice(None), np.ones(len(table.frame) - 1, bool)
    labels = table.filled(column)
    if labels.dtype == object:
        labels = labels.astype(str)
    is_same = np.array(labels.array[1:] == labels.array[:-1], bool)
    if labels.iloc[np.append(0, np.flatnonzero(~is_same) + 1)].is_unique:
        return slice(None), is_same
    codes = pd.factorize(labels)[0]
    order = codes.argsort(stable=True)
    return order, np.diff(codes[order]) == 0


def _require_forward(
    table: Table, column: str, order: np.ndarray | slice, is_valid: np.ndarray, steps: np.ndarray
) -> None:
    if not is_valid.all():
        step = int(is_valid.argmin())
        before, at = np.arange(len(table.frame))[order][step : step + 2]
        fault = "repeats the time" if steps[step] == 0 else "goes back from the time"
        table.refuse(
            at,
            column,
            f"{fault} of {table.row(before)}. If a new run begins there, pass its column as"
            " episode. If a day does, add the date; if the clocks changed, pass timezone. Otherwise"
            " sort the rows, and merge those of one time.",
        )


def _bounds(
    table: Table,
    columns: list[str],
    action: list[np.ndarray],
    low: Sequence[float] | None,
    high: Sequence[float] | None,
    count: int | None,
) -> dict[str, list[float]]:
    if count is not None:
        require_count("action_count", count)
        if len(columns) > 1 or low is not None or high is not None:
            raise SettingError("Discrete actions take one column and no bounds. Pass those alone.")
        fault = f"is not one of the actions. Write a whole number from 0 to {count - 1}."
        table.require(np.isin(action[0], np.arange(count)), columns[0], fault)
        return {}
    least, most = np.array([(column.min(), column.max()) for column in action], np.float32).T
    # A box has some width, even around an action that never changed.
    room = np.where(least < most, 0, 1e-4 * np.maximum(np.abs(most), 1e-2))
    bounds = {"action_low": (least - room).tolist(), "action_high": (most + room).tolist()}
    for name, given, sign in (("action_low", low, 1), ("action_high", high, -1)):
        if given is None:
            continue
        if np.ravel(given).dtype.kind not in "iuf" or np.size(given) != len(columns):
            raise SettingError(f"{name} is {given!r}. Pass one number for each of {columns}.")
        side = np.ravel(given).astype(np.float32)
        for column, values, bound in zip(columns, action, side, strict=True):
            fault = f"is beyond its {name} of {bound:g}. Correct the row, or widen the bounds."
            table.require(sign * values.astype(np.float32) >= sign * bound, column, fault)
        bounds[name] = np.ravel(given).astype(float).tolist()
    return bounds

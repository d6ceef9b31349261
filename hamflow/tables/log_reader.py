"""From tables to a log."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from hamflow.errors import SettingError, require_known, require_positive
from hamflow.tables.formats.opening import TableLike, path_of
from hamflow.tables.log import Log
from hamflow.tables.logs.bounds import seen_bounds, stated_bounds
from hamflow.tables.logs.episodes import episodes_of
from hamflow.tables.logs.joining import joined
from hamflow.tables.logs.records import read_records
from hamflow.tables.logs.roles import Roles
from hamflow.tables.logs.screening import Column, screened
from hamflow.tables.table import Names


def read_log(
    source: TableLike | Sequence[TableLike],
    *,
    time: Names | None = None,
    observation: Names,
    action: Names,
    reward: str | Callable[[Mapping[str, Any]], Any],
    reward_is: Literal["rate", "amount"],
    episode: str | None = None,
    terminated: str | None = None,
    terminated_by: Literal["state", "action"] | None = None,
    truncated: str | None = None,
    next_observation: Names | None = None,
    dt: float | None = None,
    tag: str | None = None,
    value: str | None = None,
    longest_gap: float | None = None,
    outliers: Literal["refuse", "drop", "keep"] = "refuse",
    action_low: Sequence[float] | None = None,
    action_high: Sequence[float] | None = None,
    action_count: int | None = None,
    time_unit: str | None = None,
    day_first: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    quiet: bool = False,
) -> Log:
    """Read a log for `hamflow.train`, and report what it holds.

    The decisions are the rows of the table, or of the tag, that has the action. Each sees the last
    reading at or before its time, so an empty cell means "unchanged", or 0 for an amount or a flag.
    A reward on a clock of its own is summed, or a rate averaged, until the next decision. Of rows
    that share a time the last counts, and their amounts add up.

    Args:
        source: A CSV, Parquet, Excel, zip or gzip file; a pandas, Polars or Arrow table; a
            dictionary of columns; or a list of these. Tables with the same columns follow each
            other, and others are joined by time. Or Minari's episodes, with `episode="id"`.
        time: The column of dates, whose durations are in seconds, or of numbers. A date and a time
            of day may be two columns. Each table uses those of the names that it has.
        observation: The columns that the agent sees, in this order. A column may hold vectors.
        action: The columns of what was done. It holds until the next row.
        reward: The column of what was earned from this row until the next. Or a formula, such as
            "-(level - 1)**2 - abs(`flow rate`)", or a function of a dictionary of whole columns,
            which is first called with stand-ins to find those that it needs.
        reward_is: "rate" if that is per unit of time, and "amount" if it is the total.
        episode: A column that names the run, the machine or the day. Their rows may interleave. A
            table without it serves every episode.
        terminated: A column that is 1 where the process ended for good, as in a crash. Other ends
            of episodes are cuts in a process that goes on.
        terminated_by: "state" if such a row shows where the process ended, and "action" if its own
            action ended it, as in D4RL. By default the rows decide, and the report says how.
        truncated: A column that is 1 in the last row before a cut.
        next_observation: The columns of what was seen after the action. An episode also ends
            wherever the next row has something else.
        dt: In place of `time`, the duration of every row.
        tag: In a table in long form, the column of the names that the other arguments use.
        value: Its column of readings.
        longest_gap: A longer time between rows ends an episode. By default 30 times the duration
            that nine in ten stay within, unless the longer waits are where the reward is earned. A
            sensor that is silent for this long, and for 30 times its own usual wait, also ends
            one. `math.inf` allows any.
        outliers: What to do about rare values or jumps that are far from all others: "refuse" the
            log, "drop" their rows, or "keep" them.
        action_low: The lower bounds of the actions. By default the least that the log has.
        action_high: Their upper bounds.
        action_count: In place of bounds, the number of discrete actions, which count from 0.
        time_unit: "ns", "us", "ms", "s", "min", "h" or "d", to turn numeric times into seconds.
        day_first: Whether 01/02/2024 is in February. Needed only where the dates do not tell.
        date_format: strptime's codes, for dates that are spelled in an unusual way.
        timezone: Where dates without a zone were recorded, if they span a change of the clocks.
        decimal: "." or ",". Needed only where the numbers do not tell.
        encoding: That of a CSV file, unless it is UTF-8, UTF-16 or Windows-1252.
        quiet: Whether to leave out the report, which `print(log)` also gives.
    """
    options = {name: given for name, given in locals().items() if name not in ("source", "quiet")}
    require_known("reward_is", reward_is, ("rate", "amount"))
    require_known("outliers", outliers, ("refuse", "drop", "keep"))
    if terminated_by is not None:
        require_known("terminated_by", terminated_by, ("state", "action"))
    if longest_gap not in (None, math.inf):
        require_positive("longest_gap", longest_gap)
    records, tables, roles = read_records(source, Roles.of(options), options)
    columns: list[Column] = []
    for place, record in enumerate(records):
        records[place], found = screened(record, roles, outliers == "drop")
        columns += found
    decisions = joined(records, roles)
    bounds = stated_bounds(records, list(decisions.action), options)
    faults = [each for column in columns for each in column.suspects if not each.recur]
    if faults and outliers == "refuse":
        raise SettingError(
            f"{faults[0].first} The log has {sum(each.count for each in faults):,} such cell(s),"
            ' which hamflow check-log lists. Correct them, or pass outliers="drop" to leave out'
            ' their rows, or "keep" if they are real. If a run begins there, pass episode.'
        )
    rows, cuts = episodes_of(decisions, options)
    origin = ", ".join(table.origin for table in tables)
    if not rows.duration.any():
        raise SettingError(
            f"Every episode of {origin} has one row, so nothing leads anywhere. Check the episode"
            " and terminated columns, and that longest_gap is in the time's unit."
        )
    if action_count is None:
        bounds = seen_bounds(rows.action) | bounds
    options |= {"time": roles.time or None, "observation": roles.observation}
    options |= {"action": roles.action, "terminated_by": terminated and cuts.terminated_by}
    # A run folder holds no code, so such a run is resumed with the log itself.
    options |= {"reward": None, "log": None} if callable(reward) else {"log": path_of(source)}
    log = Log(
        tuple(rows.observation),
        tuple(rows.action),
        rows.reward,
        rows.duration,
        rows.terminated,
        options | bounds,
        dt is None and records[0].when.tick is not None,
        cuts,
        sum(table.empty_rows for table in tables),
        tuple(columns),
        tuple(decisions.action),
    )
    if not quiet:
        print(f"Read {origin}: {log}", file=sys.stderr)
    return log


def read_with(source: TableLike, settings: dict[str, Any]) -> Log:
    """`read_log` with its options from among `settings`, which loses them."""
    _, *options = inspect.signature(read_log).parameters.values()
    if missing := [p.name for p in options if p.default is p.empty and p.name not in settings]:
        raise SettingError(f"A log needs its {', '.join(missing)}. Pass each beside the file.")
    return read_log(source, **{p.name: settings.pop(p.name) for p in options if p.name in settings})

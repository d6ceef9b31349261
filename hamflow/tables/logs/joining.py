"""Records on their own clocks, joined as of each decision."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hamflow.errors import SettingError
from hamflow.tables.logs.records import Record, texts
from hamflow.tables.logs.roles import Roles
from hamflow.tables.numbers import all_finite
from hamflow.tables.table import require_rows
from hamflow.tables.times import Times, usual_gap


@dataclass(frozen=True, eq=False)
class Decisions:
    """A row for each. NaN is a value that is not known yet, and infinity one that was dropped."""

    observation: dict[str, np.ndarray]
    action: dict[str, np.ndarray]
    next_observation: dict[str, np.ndarray]
    reward: np.ndarray
    duration: np.ndarray
    """To the next row with the same label, or 0."""
    terminated: np.ndarray
    truncated: np.ndarray
    is_same: np.ndarray
    """`[rows − 1]`: whether the next row has the same label."""
    empty: dict[str | None, np.ndarray]
    """Where the cell of an action, or under None of the reward, was empty."""
    silence: np.ndarray | None
    """The age of the oldest reading, among those that are far older than is usual for them."""
    merged: int
    """How many rows gave way to a later one of the same time."""
    row: Callable[[int], str]
    """Where a decision is in the source."""


@dataclass(frozen=True, eq=False)
class _Timeline:
    """Every row of every record, by label and time."""

    when: Times
    columns: dict[str, np.ndarray]
    is_same: np.ndarray
    is_new: np.ndarray
    """`[rows − 1]`: whether the next row is at another moment."""
    decides: np.ndarray | None
    """None if every row does."""
    row: Callable[[int], str]


def joined(records: list[Record], roles: Roles) -> Decisions:
    """The decisions are the rows of the records that hold an action, and those that end an episode.

    Each sees the last reading at or before its time. It earns the amounts until the next decision,
    or the mean of the rate until then.
    """

    def parts(names: list[str]) -> list[str]:
        found = (part for name in names for x in records for part in x.table.parts(name))
        return list(dict.fromkeys(found))

    observed, chosen, following = map(
        parts, (roles.observation, roles.action, roles.next_observation)
    )
    if following and len(following) != len(observed):
        raise SettingError("next_observation has other entries than observation. Name as many.")
    first = records[0]
    if len(records) == 1:
        line = _Timeline(
            first.when, first.columns, first.is_same, first.is_forward, None, first.table.row
        )
    else:
        line = _merged(records, chosen, roles)
    # Each decision's last row and its first, where they are not simply every row.
    at: Any = slice(None)
    rows, since = len(line.when.ticks), None
    if line.decides is not None or not line.is_new.all():
        starts = np.flatnonzero(np.append(True, line.is_new))
        is_chosen: Any = slice(None)
        if line.decides is not None:
            is_chosen = np.logical_or.reduceat(line.decides, starts)
        at, since = np.append(starts[1:], rows)[is_chosen] - 1, starts[is_chosen]

    amount = roles.reward if roles.is_amount else None
    known, empty, silence = {}, {}, None
    for name, values in line.columns.items():
        if name in (*roles.flags, amount) or name in following:
            continue
        known[name] = values
        if values.dtype.kind == "f" and np.isnan(values.min()):
            known[name], age = _carried(line, values, at)
            if name not in chosen and age.any():
                silence = age if silence is None else np.maximum(silence, age)
            if line.decides is None and name in (*chosen, roles.reward):
                empty[name if name in chosen else None] = _is_empty(values, since)

    def flag(name: str | None) -> np.ndarray:
        if name is None:
            return np.zeros(rows if since is None else len(since), bool)
        is_set = line.columns[name] == 1
        return is_set if since is None else np.logical_or.reduceat(is_set, since)

    is_same = line.is_same
    if since is not None:
        is_same = np.diff(np.append(0, np.cumsum(~is_same))[at]) == 0
    duration = line.when.durations(at)
    if not is_same.all():
        duration[:-1] *= is_same
    if amount is not None:
        reward = line.columns[amount]
        if np.isnan(reward.min()):
            reward = np.where(np.isnan(reward), 0, reward)
        reward = reward if since is None else _sums(reward, since, line.is_same)
    else:
        if roles.is_amount:
            _require_at_decisions(line, parts(roles.earning), [*observed, *chosen], at, since)
        reward = known[roles.reward] if roles.reward else _computed(records, line, roles, known)
        if since is not None and roles.is_amount:
            reward = _sums(reward, since, line.is_same) if line.decides is None else reward[at]
        elif since is not None:
            reward = _mean_rate(line, reward, at, duration) if len(records) > 1 else reward[at]
    return Decisions(
        {name: known[name][at] for name in observed},
        {name: known[name][at] for name in chosen},
        {name: line.columns[name][at] for name in following},
        reward,
        duration,
        flag(roles.terminated),
        flag(roles.truncated),
        is_same,
        empty,
        silence,
        sum(len(x.is_forward) - int(np.count_nonzero(x.is_forward)) for x in records),
        lambda place: line.row(place if since is None else at[place]),
    )


def _merged(records: list[Record], chosen: list[str], roles: Roles) -> _Timeline:
    for place, record in enumerate(records):
        for other in records[:place]:
            if twice := sorted(record.columns.keys() & other.columns.keys()):
                raise SettingError(
                    f"Both {other.table.origin} and {record.table.origin} have {twice[0]!r}. Rename"
                    " one, or give files that follow each other the same columns."
                )
    acting = [record for record in records if record.columns.keys() & {*chosen}]
    _require_overlap(records, acting[0])
    if labelled := [record for record in records if record.labels is not None]:
        lead = acting[0] if acting[0].labels is not None else labelled[0]
        records = [x if x.labels is not None else _shared(x, lead) for x in records]
    codes = np.zeros(sum(len(x.when.ticks) for x in records), np.int8)
    if labelled:
        codes = pd.factorize(pd.concat(map(texts, records)))[0]
    ticks = np.concatenate([record.when.ticks for record in records])
    require_rows("The joined log", len(ticks))
    order = np.lexsort((ticks, codes)) if labelled else ticks.argsort(stable=True)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    columns, decides, start = {}, np.zeros(len(ticks), bool), 0
    for record in records:
        _require_one_run(record)
        own, start = places[start : start + len(record.when.ticks)], start + len(record.when.ticks)
        decides[own] = bool(record.columns.keys() & {*chosen})
        for name, values in record.columns.items():
            columns[name] = np.full(len(ticks), np.nan)
            columns[name][own] = values
            decides[own] |= values == 1 if name in roles.flags else False
    ticks, is_same = ticks[order], np.diff(codes[order]) == 0
    is_new = ~is_same | (ticks[1:] > ticks[:-1])

    def row(place: int) -> str:
        place = int(order[place])
        for record in records:
            if place < len(record.when.ticks):
                break
            place -= len(record.when.ticks)
        is_named = record.table.frame.index.nlevels > 1
        return record.table.row(place) + ("" if is_named else f" of {record.table.origin}")

    return _Timeline(replace(records[0].when, ticks=ticks), columns, is_same, is_new, decides, row)


def _require_overlap(records: list[Record], acting: Record) -> None:
    """A setting may be recorded once, long before. Readings that all come before are a fault."""
    start, end = acting.when.ticks.min(), acting.when.ticks.max()
    for record in records:
        ticks = record.when.ticks
        if ticks.min() > end or (ticks.max() < start and len(ticks) > 10):
            record.table.refuse(
                0,
                record.time,
                f"begins times that do not overlap those of the actions in {acting.table.origin}."
                " Put both on one clock, with one unit and one zone.",
            )


def _require_one_run(record: Record) -> None:
    is_onward = (record.when.ticks[1:] >= record.when.ticks[:-1]) | ~record.is_same
    fault = "starts the time again, so other tables cannot be joined to it. Pass episode."
    record.table.require(np.append(True, is_onward), record.time, fault)


def _shared(record: Record, lead: Record) -> Record:
    """A record without labels, such as the weather, as each episode of `lead` meets it."""
    starts = np.flatnonzero(np.append(True, ~lead.is_same))
    spans = lead.when.ticks[[starts, np.append(starts[1:], len(lead.when.ticks)) - 1]]
    first, stop = np.searchsorted(record.when.ticks, spans, "right")
    # Each column's last reading before an episode may be several rows back.
    reads = (np.append(0, np.flatnonzero(~np.isnan(x))) for x in record.columns.values())
    first = np.min([x[np.maximum(np.searchsorted(x, first) - 1, 0)] for x in reads], 0)
    require_rows("The joined log", int((stop - first).sum()))
    rows = np.concatenate([np.arange(*span) for span in zip(first, stop, strict=True)])
    labels = texts(lead).iloc[starts].repeat(stop - first)
    return replace(record.rows(rows), labels=labels)


def _carried(
    line: _Timeline, values: np.ndarray, at: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's last reading under its label, and its age `at` each decision, where that is
    unusual for the column."""
    is_start = ~np.isnan(values)
    is_start[0] = True
    is_start[1:] |= ~line.is_same
    starts = np.flatnonzero(is_start)
    lengths, ticks = np.diff(starts, append=len(values)), line.when.ticks
    carried, between = values[starts].repeat(lengths), line.when.durations(starts)
    # A few readings are the changes of a setting, which holds for any length of time.
    usual = usual_gap(between) if np.count_nonzero(between > 0) >= 10 else np.inf
    tick = float(line.when.tick or 1)
    if (ticks[starts + lengths - 1] - ticks[starts]).max() * tick <= usual:
        return carried, np.zeros(1)
    age = (ticks[at] - ticks[starts].repeat(lengths)[at]) * tick
    return carried, np.where(age > usual, age, 0)


def _is_empty(values: np.ndarray, since: np.ndarray | None) -> np.ndarray:
    return np.isnan(values) if since is None else np.logical_and.reduceat(np.isnan(values), since)


def _sums(values: np.ndarray, since: np.ndarray, is_same: np.ndarray) -> np.ndarray:
    """From each row of `since` to the next, or to the end of its label."""
    is_wanted = np.zeros(len(values), bool)
    is_wanted[since] = True
    edges = np.flatnonzero(is_wanted | np.append(False, ~is_same))
    return np.add.reduceat(values, edges)[is_wanted[edges]]


def _mean_rate(
    line: _Timeline, rate: np.ndarray, at: np.ndarray, duration: np.ndarray
) -> np.ndarray:
    holds = line.when.durations() * np.append(line.is_same, False)
    earned = _sums(np.where(holds > 0, rate, 0) * holds, at, line.is_same)
    return np.divide(earned, duration, out=rate[at].astype(float), where=duration > 0)


def _require_at_decisions(
    line: _Timeline,
    used: list[str],
    held: list[str],
    at: np.ndarray | slice,
    since: np.ndarray | None,
) -> None:
    """An amount that is carried forward would be earned again at each decision."""
    for name in used:
        is_read = ~np.isnan(line.columns[name])
        if since is not None and line.decides is not None:
            counts = np.append(0, np.cumsum(is_read))
            is_whole = is_read.sum() == len(since) and (counts[1:][at] > counts[since]).all()
        else:
            is_whole = (is_read | np.append(~line.is_same, True)).all()
        if name not in held and not is_whole:
            raise SettingError(
                f"The reward is an amount, but {name!r} is not recorded at just the decisions, so"
                " it may be a level that holds or an amount that adds up. Compute a rate, and pass"
                ' reward_is="rate", or pass a column of amounts as the reward.'
            )


def _computed(
    records: list[Record], line: _Timeline, roles: Roles, known: dict[str, np.ndarray]
) -> np.ndarray:
    assert roles.computed is not None
    given, is_known = {}, np.ones(len(line.when.ticks), bool)
    for name in dict.fromkeys((*roles.computed.columns, *roles.observation, *roles.action)):
        entries = [known[x].astype(float) for record in records for x in record.table.parts(name)]
        given[name] = entries[0] if len(entries) == 1 else np.stack(entries, 1)
        if name in roles.computed.columns:
            is_known &= all_finite(entries)
    reward = roles.computed(given)
    if (is_wrong := is_known & ~(np.abs(reward) < 1e30)).any():
        row = int(is_wrong.argmax())
        values = ", ".join(f"{name} is {given[name][row]}" for name in roles.computed.columns)
        raise SettingError(
            f"The reward is {reward[row]} at {line.row(row)}, where {values}. Make it finite."
        )
    return np.where(is_known, reward, np.nan)

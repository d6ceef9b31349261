"""Outliers and jumps in the columns of a record."""

from dataclasses import dataclass, field, replace

import numpy as np

from hamflow.tables.logs.records import Record
from hamflow.tables.logs.roles import Roles
from hamflow.tables.table import listed

ERROR_CODES = (
    *(-999, -999.25, -999.9, -9999, -9999.9, -99999, -999999, -32767, -32768),
    *(9999, 9999.9, 99999, 999999, 32767, 65535, 2**31 - 1, 2**32 - 1),
)
FAR_VALUE, FAR_STEP, FAR_LEVEL = 10, 5, 1_000
"""How many times the span of the others must lie empty before a value, a step from one value to
the next, or a value of a column that takes only a few."""
FEW, SAMPLE, BLOCK = 20, 20_000, 2**16


@dataclass(frozen=True)
class Suspects:
    """Cells of one column that are far from the others, or from the cell before them."""

    kind: str
    count: int
    rows: str
    """The first few."""
    first: str
    """Where the first is, and what is odd about it."""
    recur: bool
    """Whether there are so many that they count as a part of the process."""


@dataclass(frozen=True)
class Column:
    """What one column holds."""

    name: str
    least: float
    most: float
    empty: int
    suspects: list[Suspects] = field(default_factory=list)


def screened(record: Record, roles: Roles, drop: bool) -> tuple[Record, list[Column]]:
    """What each column holds. With `drop`, the record has infinity for each faulty cell."""
    table, columns, found = record.table, dict(record.columns), []
    observed = [part for name in roles.observation for part in table.parts(name)]
    following = [part for name in roles.next_observation for part in table.parts(name)]
    for name, values in record.columns.items():
        if name in record.flags:
            continue
        least, most, empty = float(values.min()), float(values.max()), 0
        if np.isnan(least):
            if (empty := int(np.isnan(values).sum())) == len(values):
                table.refuse(0, name, "begins a column without any value. Name another.")
            least, most = float(np.nanmin(values)), float(np.nanmax(values))
        found.append(column := Column(name, least, most, empty))
        if values.dtype == bool:
            continue
        low, high = _usual_values(values, least, most)
        far: np.ndarray = np.empty(0, int)
        if low > least or high < most:
            far = np.flatnonzero((values < low) | (values > high))
        if name in roles.earning and name not in observed:
            far = _unexplained(record, roles, values, far, max(-low, high))
        faults = []
        if len(far):
            share = 0.01 if name in observed else 0.001
            recur = _recur(len(far), len(values) - empty, share)
            recur &= not np.isin(values[far], ERROR_CODES).any()
            # A sensor that fails gives one value.
            recur &= name not in (*observed, *following) or np.ptp(values[far]) > 0
            odd = f"is far from the other values, which run from {low:.6g} to {high:.6g}."
            column.suspects.append(_suspects(record, name, "outlier", far, odd, recur))
            faults += [] if recur else [far]
        if name in observed:
            clean = _marked(values, far, np.nan) if faults else values
            if len(jumps := _jumps(record, clean, high - low, observed)):
                recur = _recur(len(jumps), len(values) - empty, 0.001)
                odd = "jumps from the value before it by far more than any other step."
                column.suspects.append(_suspects(record, name, "jump", jumps, odd, recur))
                faults += [] if recur else [jumps]
            _require_resolved(record, name, low, high)
        if drop and faults:
            columns[name] = _marked(values, np.concatenate(faults), np.inf)
    return replace(record, columns=columns) if drop else record, found


def _recur(count: int, rows: int, share: float) -> bool:
    return count >= max(10, share * rows)


def _marked(values: np.ndarray, rows: np.ndarray, mark: float) -> np.ndarray:
    marked = values.astype(float)
    marked[rows] = mark
    return marked


def _suspects(
    record: Record, name: str, kind: str, rows: np.ndarray, odd: str, recur: bool
) -> Suspects:
    first = f"{record.table.cell(rows[0], name)} {odd}"
    return Suspects(kind, len(rows), listed(record.table.row, rows), first, recur)


def _picks(rows: int) -> np.ndarray:
    """Random, because a stride could fall in step with a log."""
    if rows <= SAMPLE:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).integers(rows, size=SAMPLE))


def _usual_values(values: np.ndarray, least: float, most: float) -> tuple[float, float]:
    """The range of all but the outliers."""
    sample = values[_picks(len(values))].astype(float)
    if (is_empty := np.isnan(sample)).any():
        given = values[~np.isnan(values)] if is_empty.mean() > 0.9 else sample[~is_empty]
        sample = given[_picks(len(given))]
    sample = sample[~np.isin(sample, ERROR_CODES)]
    if not len(sample):
        return least, most
    low, high = np.quantile(sample, [0.05, 0.95], method="nearest")
    if max(low - least, most - high) <= high - low:
        return least, most
    far = FAR_LEVEL if len(np.unique(sample)) <= FEW else FAR_VALUE
    is_coded = np.isin([least, most], ERROR_CODES).any()
    if not is_coded and max(low - least, most - high) <= far * (high - low):
        return least, most
    outside = np.unique(values[(values < low) | (values > high)]).astype(float)
    is_code = np.isin(outside, ERROR_CODES)
    low, high = _grown(low, high, outside[~is_code], far)
    return _grown(low, high, outside[is_code], 1) if high > low else (low, high)


def _grown(low: float, high: float, others: np.ndarray, far: float) -> tuple[float, float]:
    """A range, widened over each of `others` that lies within `far` times its span so far."""
    while len(others := others[(others < low) | (others > high)]):
        distance = np.maximum(low - others, others - high)
        # A constant has no span, so its nearest neighbour gives it one.
        near = others[distance <= (far * (high - low) or distance.min())]
        if not len(near):
            break
        low, high = min(low, near.min()), max(high, near.max())
    return low, high


def _unexplained(
    record: Record, roles: Roles, values: np.ndarray, far: np.ndarray, usual: float
) -> np.ndarray:
    """A reward may be large where a process ends, and an amount where it took long to earn."""
    if not len(far):
        return far
    is_explained = np.zeros(len(far), bool)
    if roles.terminated in record.columns:
        is_explained |= record.columns[roles.terminated][far] == 1
    if roles.is_amount:
        holds = record.when.durations() * np.append(record.goes_on, False)
        is_explained |= np.abs(values[far]) * np.median(holds) < FAR_VALUE * usual * holds[far] / 2
        is_explained &= (holds[far] > 2 * np.median(holds)) | (holds[far] == 0)
    return far[~is_explained | np.isin(values[far], ERROR_CODES)]


def _jumps(record: Record, values: np.ndarray, span: float, observed: list[str]) -> np.ndarray:
    """The rows at which a column makes a step far beyond its others."""
    rows, ticks, goes_on = None, record.when.ticks, record.goes_on
    if np.isnan(values.min()):
        rows = np.flatnonzero(~np.isnan(values))
        runs = np.append(0, np.cumsum(~goes_on))[rows]
        values, ticks, goes_on = values[rows], ticks[rows], runs[1:] == runs[:-1]
    values = values.astype(float, copy=False)
    picks = _picks(len(goes_on))
    picks = picks[goes_on[picks]]
    sample = np.abs(values[picks + 1] - values[picks])
    if len(picks) < 5 * FEW or not (usual := np.quantile(sample, 0.9)):
        return np.empty(0, int)
    if span <= (1 + 2 * FAR_STEP) * usual:
        return np.empty(0, int)
    hold = np.median(ticks[picks + 1] - ticks[picks]) or np.inf
    # In blocks, which stay in the processor's cache.
    at = np.concatenate(
        [
            start + np.flatnonzero(np.abs(np.diff(values[start : start + BLOCK + 1])) > 3 * usual)
            for start in range(0, len(goes_on), BLOCK)
        ]
    )
    at = at[goes_on[at]]
    size = np.abs(values[at + 1] - values[at])
    steps = size / np.maximum(1, (ticks[at + 1] - ticks[at]) / hold)
    limit = max(np.abs(_grown(-3 * usual, 3 * usual, steps, FAR_STEP / 2)))
    is_jump = steps > limit
    # An angle or a time of day wraps round from one end of its range to the other.
    if np.isclose(span, [2 * np.pi, 360, 24], rtol=0.05).any() or (size > 0.95 * span).sum() > 2:
        is_jump &= size < 0.9 * span
    at = at[is_jump]
    before, after = (at, at + 1) if rows is None else (rows[at], rows[at + 1])
    for name in observed if len(at) else ():
        # An error jumps when its set point does.
        other = record.columns[name]
        if (other[picks + 1] == other[picks]).mean() > 0.9:
            is_level = ~(np.abs(other[after] * 1.0 - other[before]) > 0)
            before, after = before[is_level], after[is_level]
    return after


def _require_resolved(record: Record, name: str, low: float, high: float) -> None:
    size = max(-low, high)
    if 0 < high - low < 30 * np.spacing(np.float32(size)) and high - low > 1e-12 * size:
        record.table.refuse(
            0,
            name,
            f"begins a column that varies by only {high - low:.3g}, which networks and exports lose"
            f" in float32. Subtract {low:.12g} from it, here and wherever the agent acts.",
        )

"""Decisions cut into episodes, without the rows that cannot be learned from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hamflow.tables.logs import endings
from hamflow.tables.logs.endings import Rows
from hamflow.tables.logs.gaps import default_gap
from hamflow.tables.logs.joining import Decisions
from hamflow.tables.numbers import all_finite
from hamflow.tables.table import listed


@dataclass(frozen=True)
class Cuts:
    """What was left out, and by which rules."""

    longest_gap: float
    gaps: int
    gap_time: float
    gap_reward: float
    """The size of what the gaps would have earned, as a share of that of all rows."""
    gap_rows: str
    """The first few that a gap follows."""
    unknown: int
    """Holds left out for a value that was dropped or not yet recorded, or for a silent sensor."""
    merged: int
    terminated_by: str


def episodes_of(decisions: Decisions, options: dict[str, Any]) -> tuple[Rows, Cuts]:
    duration, terminated = endings.with_ends(decisions)
    rows = Rows(
        list(decisions.observation.values()),
        list(decisions.action.values()),
        decisions.reward,
        duration,
        terminated,
    )
    has_steps = options["dt"] is not None or bool(decisions.next_observation)
    cause = options["terminated_by"] or endings.terminated_by(decisions, rows, has_steps)
    longest = options["longest_gap"] or default_gap(duration, rows.reward)
    gaps = np.flatnonzero(duration > longest)
    cuts = Cuts(
        longest, len(gaps), 0.0, 0.0, listed(decisions.row, gaps), 0, decisions.merged, cause
    )
    if len(gaps):
        earned = np.abs(np.nan_to_num(rows.reward * 1.0, posinf=0, neginf=0))
        earned *= duration if options["reward_is"] == "rate" else duration > 0
        share = float(earned[gaps].sum() / (earned.sum() or 1))
        cuts = replace(cuts, gap_time=float(duration[gaps].sum()), gap_reward=share)
        rows = replace(rows, duration=np.where(duration > longest, 0, duration))
    if decisions.silence is not None:
        first = np.where(decisions.silence > longest, np.nan, rows.observation[0])
        rows = replace(rows, observation=[first, *rows.observation[1:]])
    rows = _with_fillers(rows, decisions)
    if cause == "action" or decisions.next_observation:
        rows = endings.with_outcomes(decisions, rows, cause == "action", options["dt"])
    whole = _without_unknowns(rows)
    if whole is not rows:
        lost = np.count_nonzero(rows.duration) - np.count_nonzero(whole.duration)
        cuts = replace(cuts, unknown=int(lost))
    return whole, cuts


def _with_fillers(rows: Rows, decisions: Decisions) -> Rows:
    """What would hold from an episode's last row is never used, and so may be left out."""

    def filled(name: str | None, values: np.ndarray) -> np.ndarray:
        if name not in decisions.empty:
            return values
        filler = 0 if name is None else values.max(initial=-1e30, where=np.isfinite(values))
        return np.where(decisions.empty[name] & (rows.duration == 0), filler, values)

    action = [filled(name, x) for name, x in zip(decisions.action, rows.action, strict=True)]
    return replace(rows, action=action, reward=filled(None, rows.reward))


def _without_unknowns(rows: Rows) -> Rows:
    """A row that lacks only its action or its reward still shows where the hold before it led."""
    held = [*rows.action, rows.reward]
    with np.errstate(all="ignore"):
        if all(x.dtype.kind != "f" or np.isfinite(x.sum()) for x in (*rows.observation, *held)):
            return rows
    is_seen, is_held = all_finite(rows.observation), all_finite(held)
    is_seen &= np.isfinite(rows.reward) | ~rows.terminated
    duration = rows.duration * (is_seen & is_held & np.append(is_seen[1:], False))
    is_kept = (is_seen & is_held) | np.append(False, duration[:-1] > 0)
    *action, reward = (
        np.where(np.isfinite(x), x, x[is_held.argmax()]) if x.dtype.kind == "f" else x for x in held
    )
    return replace(rows, action=action, reward=reward, duration=duration).at(is_kept)

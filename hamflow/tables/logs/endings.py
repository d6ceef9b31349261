"""Where episodes end, and the rows that show how."""

from dataclasses import dataclass

import numpy as np

from hamflow.errors import SettingError
from hamflow.tables.logs import variety
from hamflow.tables.logs.joining import Decisions
from hamflow.tables.numbers import all_finite
from hamflow.tables.times import some_positive

SURE = 3
"""In standard errors."""


@dataclass(frozen=True, eq=False)
class Rows:
    """As a `Log` has them."""

    observation: list[np.ndarray]
    action: list[np.ndarray]
    reward: np.ndarray
    duration: np.ndarray
    terminated: np.ndarray

    def at(self, rows: np.ndarray) -> "Rows":
        observation, action = ([x[rows] for x in part] for part in (self.observation, self.action))
        return Rows(
            observation, action, self.reward[rows], self.duration[rows], self.terminated[rows]
        )


def with_ends(decisions: Decisions) -> tuple[np.ndarray, np.ndarray]:
    """The durations, with 0 where an episode ends, and where one ends for good.

    A flag before a last row that has no action, as Minari's are, belongs to that row.
    """
    duration, terminated = decisions.duration, decisions.terminated
    ends = terminated | decisions.truncated
    if ends.any():
        is_final = _is_idle(decisions) & np.append(~decisions.is_same, True) & ~ends
        moves = np.flatnonzero(ends[:-1] & is_final[1:] & (duration[:-1] > 0))
        terminated = terminated.copy()
        terminated[moves + 1], terminated[moves], ends[moves] = terminated[moves], False, False
        duration = np.where(ends, 0, duration)
    if decisions.next_observation:
        pairs = zip(
            decisions.next_observation.values(), decisions.observation.values(), strict=True
        )
        follows = np.all([np.isclose(x[:-1], y[1:], 1e-5, 1e-8) for x, y in pairs], 0)
        duration = duration * np.append(follows, False)
    return duration, terminated


def terminated_by(decisions: Decisions, rows: Rows, has_steps: bool) -> str:
    """Whether a flagged row is the "state" that a process ended in, or has the "action" that ended
    it. `has_steps` says that the log is laid out as D4RL's are."""
    flagged = np.flatnonzero(rows.terminated & ~_is_idle(decisions))
    if not len(flagged):
        return "state"
    begins = np.append(True, ~decisions.is_same)
    # An episode cannot begin at its end.
    if has_steps or begins[flagged].any():
        return "action"
    is_known = all_finite([*rows.observation, *rows.action])
    among = np.flatnonzero(is_known & ((rows.duration > 0) | rows.terminated))
    flagged = flagged[is_known[flagged] & is_known[flagged - 1] & (rows.duration[flagged - 1] > 0)]
    if len(flagged) < SURE**2 or _are_placeholders(rows, flagged):
        return "state"
    # The action that causes an end differs from what is usually done in its state.
    action = [x * 1.0 for x in rows.action]
    action += [(x - x[among].mean()) ** 2 for x in action]
    flagged, usual = (variety.spread_over(x, variety.MOST_ASKED) for x in (flagged, among))
    own, earlier, others = (
        variety.surprises(rows.observation, action, among, at)
        for at in (flagged, flagged - 1, usual)
    )
    least = 1e-6 * np.array([x[among].std() for x in action]) + 1e-300
    own, earlier = (
        x.mean(0) * len(x) ** 0.5 / np.maximum(least, np.maximum(x.std(0), others.std(0)))
        for x in (own, earlier)
    )
    if (own * earlier < 0)[np.minimum(abs(own), abs(earlier)) > SURE].any():
        raise SettingError(
            "The ends of this log go with the action in the flagged row, and with another in the"
            ' row before. Pass terminated_by="action" if the flagged row\'s action ended the'
            ' process, or "state" if that row only shows where it ended.'
        )
    return "action" if abs(own).max() > max(SURE, abs(earlier).max()) else "state"


def with_outcomes(decisions: Decisions, rows: Rows, by_action: bool, dt: float | None) -> Rows:
    """With a row added after each last action whose outcome is known: an end of the process, or a
    next observation. That action holds for the median duration."""
    following = list(decisions.next_observation.values())
    is_last = (rows.duration == 0) & ~_is_idle(decisions)
    if not following:
        is_last &= rows.terminated & by_action
    elif not by_action:
        is_last &= ~rows.terminated
    if not is_last.any():
        return rows
    steps = some_positive(decisions.duration) if dt is None else np.array([dt])
    if not len(steps):
        raise SettingError("No two rows of an episode give a duration. Pass dt in place of time.")
    longer = rows.at(np.repeat(np.arange(len(is_last)), 1 + is_last))
    added = np.flatnonzero(is_last) + np.arange(1, is_last.sum() + 1)
    longer.duration[added - 1], longer.terminated[added - 1] = np.median(steps), False
    longer.reward[added] = 0
    for place, values in enumerate(following):
        longer.observation[place] = longer.observation[place].astype(float)
        longer.observation[place][added] = values[is_last]
    return longer


def _is_idle(decisions: Decisions) -> np.ndarray:
    """Where a row has no action of its own."""
    if not decisions.action.keys() <= decisions.empty.keys():
        return np.zeros(len(decisions.duration), bool)
    return np.all([decisions.empty[name] for name in decisions.action], 0)


def _are_placeholders(rows: Rows, flagged: np.ndarray) -> bool:
    """Whether continuous actions are all written as 0 there."""
    return all(not x[flagged].any() and len(np.unique(x[:10_000])) > 20 for x in rows.action)

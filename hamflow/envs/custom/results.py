"""Gathering what `step` and `reset` returned, lane by lane or in batches, into whole arrays."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hamflow.errors import SettingError
from hamflow.layouts import Entry, Layout

NUMBERS = ("dt", "lump", "cost", "midpoint_dt", "midpoint_reward")
"""The keys of `info` that hold one number for each lane."""


class Slots(NamedTuple):
    """Some of the `width` environments of a batch, whose slot 0 is the lane `first`."""

    chosen: np.ndarray
    """In ascending order."""
    width: int
    first: int

    @property
    def lanes(self) -> np.ndarray | slice:
        """Their index among all lanes. Where it can be a slice, that is several times faster."""
        if len(self.chosen) == self.width:
            return slice(self.first, self.first + self.width)
        return self.first + self.chosen

    def of(self, batch: np.ndarray) -> np.ndarray:
        """Their rows of `batch`."""
        return batch if len(self.chosen) == self.width else batch.take(self.chosen, 0)


type Rows = int | Slots
"""Whose result something is: one lane's, with no batch axis, or that of some slots of a batch."""


class Results:
    """The latest results of `count` lanes. `where` names a lane's step in a message."""

    def __init__(self, layout: Layout, count: int, where: Callable[[int], str]) -> None:
        self.layout, self.count, self._where = layout, count, where
        self.ends, self.midpoints = (
            [np.zeros((count, *entry.shape), np.float32) for entry in layout.entries]
            for _ in range(2)
        )
        self.reward = np.zeros(count)
        self.terminated, self.truncated = np.zeros((2, count), bool)
        self.numbers = {key: np.zeros(count) for key in NUMBERS}
        self.given: dict[str, np.ndarray] = {}
        """For each key of `info` that this step had, the lanes that had it."""

    def add_step(self, rows: Rows, step: Any) -> None:
        observation, reward, terminated, truncated, info = step
        self.add_observation(self.ends, rows, observation)
        if isinstance(rows, Slots):
            lanes = rows.lanes
            self.reward[lanes] = self._column(rows, "reward", reward)
            self.terminated[lanes] = self._column(rows, "terminated", terminated)
            self.truncated[lanes] = self._column(rows, "truncated", truncated)
        else:
            self.reward[rows] = self.number(rows, "reward", reward)
            self.terminated[rows], self.truncated[rows] = bool(terminated), bool(truncated)
        for key in (*NUMBERS, "midpoint") if info else ():
            if key in info:
                self._add_info(rows, key, info)

    def add_observation(self, parts: list[np.ndarray], rows: Rows, observation: Any) -> None:
        for entry, part in zip(self.layout.entries, parts, strict=True):
            try:
                # Reshaping refuses what assigning would broadcast.
                if isinstance(rows, Slots):
                    part[rows.lanes] = _batched(entry, rows, observation)
                else:
                    part[rows] = np.asarray(entry.pick(observation)).reshape(entry.shape)
            except (LookupError, TypeError, ValueError) as error:
                raise SettingError(
                    f"{self._where(_first_lane(rows))} did not give {entry.name} as numbers of"
                    f" shape {entry.shape} ({error!r}). Make observations match observation_space."
                ) from error

    def vectors(self, parts: list[np.ndarray], lanes: np.ndarray | bool = True) -> np.ndarray:
        """`ends` or `midpoints` as `[count, size]`. Only `lanes` have to be valid."""
        for entry, part in zip(self.layout.entries, parts, strict=True):
            if entry.choices:
                is_choice = (part >= entry.start) & (part < entry.start + entry.choices)
                if (wrong := ~is_choice & lanes).any():
                    lane = int(wrong.argmax())
                    raise SettingError(
                        f"{self._where(lane)} gave {entry.name} = {part[lane]:g}, outside its"
                        f" {entry.choices} choices from {entry.start}. Widen observation_space."
                    )
        return self.layout.join(parts)

    def reported(self, key: str, otherwise: Any) -> Any:
        """`info[key]` in the lanes that had it, and `otherwise` in the rest."""
        given = self.given.get(key)
        return otherwise if given is None else np.where(given, self.numbers[key], otherwise)

    def number(self, lane: int, name: str, value: Any) -> float:
        try:
            return float(value.item() if isinstance(value, np.ndarray) else value)
        except (TypeError, ValueError) as error:
            raise SettingError(
                f"{self._where(lane)} reported {name} = {value!r}. Report a single number."
            ) from error

    def _add_info(self, rows: Rows, key: str, info: Mapping[str, Any]) -> None:
        value = info[key]
        if isinstance(rows, Slots) and f"_{key}" in info:
            rows = rows._replace(chosen=rows.chosen[np.asarray(info[f"_{key}"], bool)[rows.chosen]])
            if not rows.chosen.size:
                return
        lanes = rows.lanes if isinstance(rows, Slots) else rows
        if key == "midpoint":
            self.add_observation(self.midpoints, rows, value)
        elif key == "cost" and not _are_numbers(rows, value):
            # Environments use that key for other things too.
            return
        elif isinstance(rows, Slots):
            self.numbers[key][lanes] = self._column(rows, f'info["{key}"]', value)
        else:
            self.numbers[key][lanes] = self.number(rows, f'info["{key}"]', value)
        if key not in self.given:
            self.given[key] = np.zeros(self.count, bool)
        self.given[key][lanes] = True

    def _column(self, rows: Slots, name: str, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value, np.float64)
            return rows.of(array.reshape(rows.width)) if array.ndim else array
        except (TypeError, ValueError) as error:
            raise SettingError(
                f"{self._where(_first_lane(rows))} reported {name} = {value!r}. Report a single"
                f" number for each of the {rows.width} environments."
            ) from error


def _first_lane(rows: Rows) -> int:
    return rows.first + int(rows.chosen[0]) if isinstance(rows, Slots) else rows


def _batched(entry: Entry, rows: Slots, observation: Any) -> np.ndarray:
    if isinstance(observation, np.ndarray) and observation.dtype == object:
        # Gymnasium leaves final observations unbatched.
        picked = [entry.pick(each) for each in observation[rows.chosen]]
        return np.asarray(picked).reshape(len(picked), *entry.shape)
    array = np.asarray(entry.pick(observation))
    if array.shape[:1] != (rows.width,):
        raise ValueError(f"a batch of {rows.width} has the shape {array.shape}")
    return rows.of(array.reshape(rows.width, *entry.shape))


def _are_numbers(rows: Rows, value: Any) -> bool:
    """Whether `value` is one number for each of `rows`."""
    width = rows.width if isinstance(rows, Slots) else 1
    try:
        array = np.asarray(value)
    except TypeError, ValueError:
        return False
    if array.ndim and array.size != width:
        return False
    if array.dtype == object and array.ndim and isinstance(rows, Slots):
        return all(_are_numbers(0, each) for each in array[rows.chosen])
    return array.dtype.kind in "biuf"

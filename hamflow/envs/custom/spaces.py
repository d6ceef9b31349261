"""Gymnasium's spaces, as hamflow's layouts and action sets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from hamflow import keys
from hamflow.action_forms import Part, map_parts
from hamflow.actions import ActionSet, Box, Choices, action_set, in_user_form
from hamflow.errors import SettingError, require_count
from hamflow.layouts import Entry, Layout

MOST_ENTRIES = 100_000
Path = tuple[str | int, ...]


def layout_of(space: Space) -> Layout:
    layout = Layout(tuple(_entries(space, ())))
    require_count("The number of entries in an observation", layout.size, most=MOST_ENTRIES)
    return layout


def actions_of(space: Space) -> ActionSet:
    if isinstance(space, spaces.Discrete):
        return Choices(int(space.n), int(space.start))
    leaves = list(_action_leaves(space, ()))
    parts = [_part(*leaf) for leaf in leaves]
    first = parts[0]
    is_plain = not (first.path or first.is_discrete or np.equal(first.low, first.high).any())
    if is_plain:
        return Box(first.low, first.high, None if len(first.shape) == 1 else first.shape)
    return action_set(parts, [not isinstance(leaf, spaces.Box) for _, leaf in leaves])


def batched_actions(actions: ActionSet, space: Space, rows: np.ndarray) -> Any:
    """The learner's rows as a Gymnasium vector environment takes them, if one lane has `space`."""
    if actions.form is not None:
        return map_parts(torch.Tensor.numpy, in_user_form(actions, torch.from_numpy(rows)))
    if isinstance(actions, Box):
        return rows.reshape(-1, *(space.shape or ())).astype(space.dtype)
    return (rows + actions.start).astype(space.dtype, copy=False)


def lane_actions(actions: ActionSet, space: Space, rows: np.ndarray) -> np.ndarray:
    """One action of `space` for each row. Dictionaries and tuples come in an array of objects."""
    batch = batched_actions(actions, space, rows)
    if actions.form is None or space.shape:
        return batch
    lanes = (_lane(space, batch, lane) for lane in range(len(rows)))
    return np.fromiter(lanes, object, len(rows))


def _lane(space: Space, batch: Any, lane: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _lane(part, batch[key], lane) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_lane(*pair, lane) for pair in zip(space, batch, strict=True))
    # A Box wants an array even of no axes.
    return batch[lane] if isinstance(space, spaces.Discrete) else batch[lane, ...]


def _action_leaves(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    name = ".".join(map(str, (keys.ACTION, *path)))
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete):
        yield path, space
    elif isinstance(space, spaces.Dict) and not all(isinstance(key, str) for key in space):
        raise SettingError(
            f"The space of the {name} has the keys {list(space)}. Use strings, or a Tuple."
        )
    elif isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _action_leaves(part, (*path, key))
    else:
        raise SettingError(
            f"The space of the {name} is {space}, but a policy gives a fixed number of numbers."
            " Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
        )


def _part(path: Path, space: Any) -> Part:
    if isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif not isinstance(space, spaces.Box):
        low = np.asarray(space.start, np.float64)
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    elif space.dtype is not None and space.dtype.kind == "f":
        low, high = _inward(space.low.ravel(), space.high.ravel())
    else:
        low, high = space.low, space.high
    bounds = (tuple(np.asarray(side, np.float64).ravel().tolist()) for side in (low, high))
    return Part(path, tuple(map(int, space.shape)), np.dtype(space.dtype).name, *bounds)


def _inward(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Float32 bounds within float64 ones. Where they leave no room, the entry is fixed at `low`."""
    above, below = low.astype(np.float32), high.astype(np.float32)
    above = np.where(above < low, np.nextafter(above, np.inf), above)
    below = np.where(below > high, np.nextafter(below, -np.inf), below)
    return np.where(above < below, above, low), np.where(above < below, below, low)


def _entries(space: Space, path: tuple[str | int, ...]) -> Iterator[Entry]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _entries(part, (*path, key))
    elif isinstance(space, spaces.Discrete):
        yield Entry(path, (), int(space.n), int(space.start))
    elif isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        yield Entry(path, tuple(map(int, space.shape)))
    else:
        raise SettingError(
            f"The space of the {Entry(path, ()).name} is {space}, but networks need a fixed number"
            " of numbers. Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict of them."
        )

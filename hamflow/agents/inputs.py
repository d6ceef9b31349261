"""Observations and actions, between the forms that a user has and the rows that networks take."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor, device, from_numpy

from hamflow import keys
from hamflow.action_forms import Form, Part, map_parts
from hamflow.actions import ActionSet, Box, in_user_form
from hamflow.errors import SettingError
from hamflow.layouts import Entry, Layout

Batch = tuple[int, ...]


def observations(layout: Layout, given: Any) -> tuple[np.ndarray, Batch, device | None]:
    """Vectors `[rows, size]`, the batch axes that they came in, and their device if tensors."""
    entries = layout.entries
    if type(given) is not np.ndarray and isinstance(given, Mapping):
        names = set(given.keys())
        is_raw = all(entry.path and entry.path[0] in names for entry in entries)
        if not is_raw and keys.OBSERVATION in names:
            given = given[keys.OBSERVATION]
    if entries[0].path and isinstance(given, np.ndarray | Tensor):
        # The vector that a hamflow environment makes of a dictionary.
        entries = (layout := Layout.vector(layout.size)).entries
    parts, batches, home = [], [], None
    for entry in entries:
        try:
            part = entry.pick(given)
        except LookupError, TypeError:
            wanted = ", ".join(each.name for each in entries)
            raise SettingError(f"The observation lacks {entry.name}. Pass {wanted}.") from None
        home = part.device if isinstance(part, Tensor) else None
        part, batch = _array(entry, part)
        parts.append(part)
        batches.append(batch)
    if len(batches) > 1 and len(set(batches)) > 1:
        shapes = {entry.name: list(each) for entry, each in zip(entries, batches, strict=True)}
        raise SettingError(f"The entries have the batch shapes {shapes}. Pass as many of each.")
    return layout.join(parts), batches[0], home


def with_actions(
    rows: np.ndarray, batch: Batch, actions: ActionSet, given: Any
) -> tuple[np.ndarray, np.ndarray, Batch]:
    """The rows of observations and of actions, broadcast together, and their batch axes."""
    chosen, own = _actions(actions, given)
    try:
        both = np.broadcast_shapes(batch, own)
    except ValueError:
        raise SettingError(
            f"Observations of batch shape {list(batch)} came with actions of batch shape"
            f" {list(own)}. Give one action for each observation."
        ) from None

    def spread(array: np.ndarray, shape: Batch) -> np.ndarray:
        return np.array(np.broadcast_to(array, both + shape)).reshape(-1, *shape)

    size = rows.shape[1:]
    return spread(rows.reshape(batch + size), size), spread(chosen, chosen.shape[len(own) :]), both


def one_action(actions: ActionSet, given: Any) -> np.ndarray:
    """The row for what a user's controller returned."""
    if given is None:
        raise SettingError("The policy returned None. Return the action for the observation.")
    chosen, batch = _actions(actions, given)
    if math.prod(batch) != 1:
        raise SettingError(
            f"The policy returned actions of batch shape {list(batch)} for one observation. Return"
            " one action."
        )
    return chosen.reshape(chosen.shape[len(batch) :])


def as_given(layout: Layout, row: np.ndarray) -> Any:
    """One vector as the environment gave it: an array, an integer, or dictionaries and tuples."""
    root: dict[Any, Any] = {}
    first = 0
    for entry in layout.entries:
        part, first = row[first : first + entry.size], first + entry.size
        *path, last = (None, *entry.path)
        branch = root
        for key in path:
            branch = branch.setdefault(key, {})
        branch[last] = (
            int(part.argmax()) + entry.start if entry.choices else part.reshape(entry.shape)
        )
    return _with_tuples(root[None])


def shaped(rows: np.ndarray, batch: Batch, home: device | None) -> Any:
    """Rows in the batch axes that the user gave, and as a tensor if those were."""
    answer = rows.reshape(batch + rows.shape[1:])
    return answer[()] if home is None else from_numpy(answer).to(home)


def as_users(actions: ActionSet, rows: Tensor, batch: Batch, home: device | None) -> Any:
    """Rows of actions in the user's form and batch axes."""
    given = in_user_form(actions, rows)
    if type(given) is Tensor:
        return shaped(given.numpy(), batch, home)
    return map_parts(lambda part: shaped(part.numpy(), batch, home), given)


def _with_tuples(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    parts = {key: _with_tuples(part) for key, part in tree.items()}
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts


def _actions(actions: ActionSet, given: Any) -> tuple[np.ndarray, Batch]:
    if (form := actions.form) is not None:
        rows, batch = _encoded(form, given)
        rows = rows if isinstance(actions, Box) else form.numbers(rows)
        return rows.reshape(batch + rows.shape[1:]), batch
    if isinstance(actions, Box):
        shape = (actions.size,) if actions.shape is None else actions.shape
        chosen, batch = _array(Entry((keys.ACTION,), shape), given)
        return chosen.reshape(*batch, actions.size), batch
    chosen, batch = _array(Entry((keys.ACTION,), (), actions.size, actions.start), given)
    return (chosen - actions.start).astype(np.int64), batch


def _encoded(form: Form, given: Any) -> tuple[np.ndarray, Batch]:
    """The rows for actions in the user's form, whose parts' batch axes broadcast."""
    arrays = []
    for part, leaf in _leaves(form.nested(form.parts), given, keys.ACTION):
        array, batch = _array(Entry((part.name,), part.shape), leaf)
        arrays.append(array := array.reshape(*batch, len(part.low)))
        if part.is_discrete and (array != array.round().clip(part.low, part.high)).any():
            low, high = np.int64([part.low, part.high]).reshape(2, *part.shape).tolist()
            raise SettingError(f"The {part.name} is discrete. Pass integers from {low} to {high}.")
    try:
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    except ValueError:
        shapes = {part.name: list(x.shape[:-1]) for part, x in zip(form.parts, arrays, strict=True)}
        raise SettingError(
            f"The parts of the action have the batch shapes {shapes}. Pass as many of each."
        ) from None
    spread = (np.broadcast_to(array, batch + array.shape[-1:]) for array in arrays)
    return form.encode([array.reshape(-1, array.shape[-1]) for array in spread]), batch


def _leaves(wanted: Any, given: Any, name: str) -> Iterator[tuple[Part, Any]]:
    """Each part in the dictionaries and tuples of `wanted`, with what is `given` in its place."""
    if isinstance(wanted, Part):
        yield wanted, given
        return
    if isinstance(wanted, dict):
        if not isinstance(given, Mapping) or set(given.keys()) != set(wanted):
            found = list(given.keys()) if isinstance(given, Mapping) else None
            has = f"is a {type(given).__name__}" if found is None else f"has the keys {found}"
            raise SettingError(f"The {name} {has}. Pass a dictionary with the keys {list(wanted)}.")
    elif not isinstance(given, tuple | list) or len(given) != len(wanted):
        length = f" of {len(given)}" if isinstance(given, tuple | list) else ""
        raise SettingError(
            f"The {name} is a {type(given).__name__}{length}. Pass a tuple of {len(wanted)} parts,"
            " with any batch axes inside each."
        )
    for key, branch in wanted.items() if isinstance(wanted, dict) else enumerate(wanted):
        yield from _leaves(branch, given[key], f"{name}.{key}")


def _array(entry: Entry, given: Any) -> tuple[np.ndarray, Batch]:
    """A checked float32 copy of one entry, and its batch axes."""
    if isinstance(given, Tensor):
        given = given.detach().float().cpu().numpy()
    try:
        array = np.array(given, np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise SettingError(f"The {entry.name} is not an array ({error}). Pass numbers.") from None
    if not np.isfinite(array).all():
        raise SettingError(f"The {entry.name} holds NaN or infinity. Pass finite numbers.")
    if entry.choices and not np.isin(array - entry.start, np.arange(entry.choices)).all():
        last = entry.start + entry.choices - 1
        raise SettingError(
            f"The {entry.name} is discrete. Pass integers from {entry.start} to {last}."
        )
    axes = array.ndim - len(entry.shape)
    if axes >= 0 and array.shape[axes:] == entry.shape:
        return array, array.shape[:axes]
    if (array.shape[-1:] or (1,)) == (entry.size,):
        return array, array.shape[:-1]
    raise SettingError(
        f"The {entry.name} has shape {list(array.shape)}, but this problem's has {entry.size}"
        f" entries. Pass shape {list(entry.shape)}, after any batch axes."
    )

"""Gymnasium's spaces, as hamflow's layouts and action sets."""

from collections.abc import Iterator

import numpy as np
from gymnasium import Space, spaces

from hamflow.actions import ActionSet, Box, Choices
from hamflow.errors import SettingError, require_count
from hamflow.layouts import Entry, Layout

MOST_ENTRIES = 100_000


def layout_of(space: Space) -> Layout:
    layout = Layout(tuple(_entries(space, ())))
    require_count("The number of entries in an observation", layout.size, most=MOST_ENTRIES)
    return layout


def actions_of(space: Space) -> ActionSet:
    if isinstance(space, spaces.Discrete):
        return Choices(int(space.n), int(space.start))
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise SettingError(
            f"The action space is {space}. Give the environment a Box of floats, or number its"
            " choices as one Discrete, with a gymnasium.ActionWrapper."
        )
    # Rounded inward, so that every float32 action lies within float64 bounds.
    low, high = space.low.astype(np.float32).ravel(), space.high.astype(np.float32).ravel()
    low = np.where(low < space.low.ravel(), np.nextafter(low, high), low)
    high = np.where(high > space.high.ravel(), np.nextafter(high, low), high)
    shape = None if len(space.shape) == 1 else space.shape
    return Box(tuple(low.tolist()), tuple(high.tolist()), shape)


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

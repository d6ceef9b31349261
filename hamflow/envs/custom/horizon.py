"""Where the elapsed time goes in the observation of a problem with a horizon."""

from dataclasses import replace

from hamflow.errors import SettingError
from hamflow.layouts import Entry, Layout

ELAPSED = "elapsed_time"


def with_elapsed_time(layout: Layout) -> Layout:
    """A vector or a tuple gains a last entry, and a dictionary a key. Anything else is paired."""
    first = layout.entries[0]
    if not first.path:
        if len(first.shape) == 1:
            return Layout.vector(layout.size + 1)
        return Layout((replace(first, path=(0,)), Entry((1,), ())))
    names = {entry.path[0] for entry in layout.entries}
    if ELAPSED in names:
        raise SettingError(
            f'A horizon adds "{ELAPSED}" to the observation, which has that key already. Rename'
            " yours."
        )
    name = len(names) if names == set(range(len(names))) else ELAPSED
    return Layout((*layout.entries, Entry((name,), ())))

"""How much a log's actions vary, beyond what its observations account for."""

from collections.abc import Sequence

import numpy as np

NEIGHBOURS, MOST_ROWS, MOST_ASKED = 30, 20_000, 1_000


def surprises(
    observation: Sequence[np.ndarray],
    action: Sequence[np.ndarray],
    among: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """`[rows, actions]`: each action less a linear fit to the nearest other rows of `among`."""
    from scipy.spatial import KDTree

    among = spread_over(among, MOST_ROWS)
    seen, asked = (np.stack([x[at] for x in observation], 1).astype(float) for at in (among, rows))
    done, own = (np.stack([x[at] for x in action], 1).astype(float) for at in (among, rows))
    scale = np.where(seen.std(0) > 0, seen.std(0), 1)
    count = min(len(among), max(NEIGHBOURS, 4 * len(observation)))
    near = KDTree(seen / scale).query(asked / scale, range(1, count + 1))[1]
    offsets = (seen[near] - asked[:, None]) / scale
    inputs = np.concatenate([np.ones((*near.shape, 1)), offsets], 2)
    inputs *= (among[near] != rows[:, None])[..., None]
    return own - (np.linalg.pinv(inputs, 1e-6) @ done[near])[:, 0]


def spread_over(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of `rows`, the same each time."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))

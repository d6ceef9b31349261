"""Keeping what a rig earns while it learns near what the user's controller would have earned."""

import numpy as np

from hamflow.plumbing.resumable import Resumable

FREE_LOSS, MOST_LOSS = 0.05, 0.09
"""Offsets shrink as the mean loss so far, as a share of the controller's return, goes from the
first to the second."""
LEAST_SHARE = 0.15
"""Of the offsets. Such episodes are nearly the controller's own, and so also measure it."""
CREDIT = 4
"""As many episodes count as having lost nothing, so that one poor start does not stop exploring."""


class Caution(Resumable):
    """`start` is the return of one episode of the controller, which may have been a lucky one."""

    saved = ("_sums", "_counts")

    def __init__(self, start: float) -> None:
        # Of the controller, and of all episodes.
        self._sums, self._counts = np.full(2, start), np.ones(2)

    @property
    def share(self) -> float:
        """How much of the explorer's offsets the next episode gets."""
        own, count = self._sums[0] / self._counts[0], self._counts[1]
        loss = (own * count - self._sums[1]) / (count + CREDIT) / (abs(own) or 1.0)
        return float(np.interp(loss, [FREE_LOSS, MOST_LOSS], [1.0, LEAST_SHARE]))

    def include(self, earned: float) -> None:
        """Take note of an episode that had the present `share`."""
        counts = np.array([self.share < 2 * LEAST_SHARE, 1.0])
        self._sums, self._counts = self._sums + counts * earned, self._counts + counts

"""Showing how far a run has come: as a bar on a terminal, and elsewhere as a line now and then."""

import multiprocessing
import sys
import time

from tqdm import tqdm

LINE_SECONDS = 30.0


class Progress:
    def __init__(self, name: str, done: int, total: int, shown: bool) -> None:
        self._bar = tqdm(
            total=total,
            initial=done,
            desc=name,
            unit="update",
            disable=not shown or None,
            position=int(multiprocessing.parent_process() is not None),
        )
        self._name, self._total, self._figure = name, total, ""
        self._prints = shown and self._bar.disable
        self._started = self._printed = time.monotonic()

    def reach(self, updates: int, decisions: int) -> None:
        self._bar.update(updates - self._bar.n)
        if self._prints and (now := time.monotonic()) - self._printed >= LINE_SECONDS:
            self._printed = now
            line = (
                f"{self._name}: {updates:,} of {self._total:,} updates and {decisions:,} decisions"
            )
            print(f"{line} after {now - self._started:.0f} s{self._figure}", file=sys.stderr)

    def show(self, name: str, figure: float) -> None:
        self._figure = f", {name} {figure:.4g}"
        self._bar.set_postfix_str(f"{name} {figure:.4g}")

    def close(self) -> None:
        self._bar.close()

"""What a reader asks of a file, and the row in which that is named."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hamflow.errors import SettingError
from hamflow.tables.table import folded

HEADER_ROWS = 100
"""How far down a header may be."""


@dataclass(frozen=True)
class Request:
    """`choose` picks the columns from the header, which is the row most like `likely`."""

    likely: Sequence[str]
    choose: Callable[[list[str]], Sequence[str]]
    decimal: str | None
    encoding: str | None
    labels: Sequence[str] = ()
    """The columns that stay text, even where it looks like a number."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise SettingError(f'decimal is {self.decimal!r}. Pass "." or ",".')

    def likeness(self, row: Sequence[object]) -> tuple[bool, int, int]:
        """Whether a row has several cells, how many `likely` names it has, and its width."""
        cells = list(map(folded, row))
        width = max((place for place, cell in enumerate(cells) if cell), default=0)
        return width > 0, len(set(map(folded, self.likely)).intersection(cells)), width

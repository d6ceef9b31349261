"""Dates and times of day from text, in the spellings that people save."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import parser
from pyarrow import compute

from hamflow.tables.table import Table

SECOND = 10**9
_PARTS = (
    r"^(?P<day>.*?)(?:(?:^|[T ,_]+)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)? ?"
    r"(?P<half>[AaPp][Mm])? ?(?P<zone>[^:.]*(?::\d\d)?))?$"
)
_UNKNOWN = (
    "is not a date or a time that can be read. Write it as 2024-03-01 14:30:00, or pass"
    ' date_format, such as "%d/%m/%Y %H:%M". Delete the row if it holds totals or a note.'
)


def readings(table: Table, column: str, points_tell: bool) -> tuple[list[np.ndarray], bool]:
    """Nanoseconds since 1970, and whether the texts name their zone.

    Dates that could have the day or the month first have a reading for each, in that order.
    With `points_tell`, those written with points have the day first.
    """
    text = pa.chunked_array(table.filled(column).astype(str))
    for zone in (None, "UTC"):
        # ISO 8601 throughout is ten times as fast. Arrow refuses to mix zones with none.
        with suppress(pa.ArrowInvalid):
            kind = pa.timestamp("ns", zone)
            text[:1].cast(kind)
            return [text.cast(kind).cast(pa.int64()).to_numpy()], zone is not None
    text = compute.utf8_trim_whitespace(text)
    text = compute.replace_substring_regex(text, r"^(\d{8})T(\d\d)(\d\d)(\d\d)", r"\1T\2:\3:\4")
    parts = compute.extract_regex(text, _PARTS)
    table.require(parts.is_valid().to_numpy(), column, _UNKNOWN)

    def part(name: str) -> pd.Series:
        return compute.struct_field(parts, name).to_pandas()

    def whole(digits: pd.Series) -> np.ndarray:
        return compute.utf8_lpad(pa.chunked_array(digits), 1, "0").cast(pa.int64()).to_numpy()

    def each(texts: pd.Series, read: Callable[[str], float]) -> np.ndarray:
        codes, distinct = pd.factorize(texts)
        return np.array([read(one) for one in distinct], float)[codes]

    day, zone_names, half, hour = (
        part("day"),
        part("zone"),
        part("half").str.lower(),
        whole(part("hour")),
    )
    # Without a date, 12:30 could be hours and minutes, or minutes and seconds.
    table.require(((day != "") | (part("second") != "")).to_numpy(), column, _UNKNOWN)
    for name, has in {"date": day != "", "time zone": zone_names != ""}.items():
        fault = f"differs from the first row in having a {name} or none. Give one in every row."
        table.require((has == has.iloc[0]).to_numpy(), column, fault)
    offset = each(zone_names, _offset)
    fault = "has an unknown zone. Write it as +01:00, leave it out, or pass date_format."
    table.require(~np.isnan(offset), column, fault)
    hour = np.where(half != "", hour % 12 + 12 * (half == "pm"), hour)
    seconds = 3_600 * hour + 60 * whole(part("minute")) + whole(part("second")) - offset.astype(int)
    within = SECOND * seconds + whole(part("fraction").str.ljust(9, "0").str[:9])

    orders = [each(day, partial(_day, day_first=x, points_tell=points_tell)) for x in (True, False)]
    if not (valid := [days for days in orders if not np.isnan(days).any()]):
        table.refuse(max(int(np.isnan(days).argmax()) for days in orders), column, _UNKNOWN)
    if re.fullmatch(r"\d\d[./]\d\d[./]\d\d", day.iloc[0]):
        year_first = each(day, lambda one: _day(f"20{one}", True, True))
        if np.ptp(year_first) < min(map(np.ptp, valid)):
            table.refuse(
                0, column, 'may have the year first. Pass date_format, such as "%y/%m/%d".'
            )
    valid = valid[:1] if np.array_equal(valid[0], valid[-1]) else valid
    return [86_400 * SECOND * days.astype(int) + within for days in valid], bool(zone_names.iloc[0])


def _offset(zone: str) -> float:
    """Seconds ahead of UTC."""
    if not (found := re.fullmatch(r"(?:Z|UTC|GMT)?(?:([+-])(\d\d?):?(\d\d)?)?", zone)):
        return np.nan
    sign, hours, minutes = found.groups("0")
    return (-1 if sign == "-" else 1) * (3_600 * int(hours) + 60 * int(minutes))


def _day(text: str, day_first: bool, points_tell: bool) -> float:
    """Days since 1970, or NaN."""
    if span := re.fullmatch(r"|(\d{1,5}) days?", text):
        return int(span[1] or 0)
    try:
        if re.fullmatch(r"\d{4}([-/.]\d\d?[-/.]\d\d?|\d{4})", text):
            found = parser.parse(text, yearfirst=True).date()
            is_read = [found.year, found.month] == [
                int(text[:4]),
                int(re.findall(r"\d\d?", text[4:])[0]),
            ]
        elif numeric := re.fullmatch(r"(\d\d?)([./]|-(?=.*\d{4}))(\d\d?)\2(\d\d|\d{4})", text):
            order = "%d %m" if day_first or (points_tell and numeric[2] == ".") else "%m %d"
            year = "%Y" if len(numeric[4]) == 4 else "%y"
            found = datetime.strptime(" ".join(numeric.group(1, 3, 4)), f"{order} {year}").date()
            is_read = True
        else:
            # The parser would fill in whatever a text leaves out.
            found, again = (parser.parse(text, default=datetime(n, n, n)).date() for n in (1, 3))
            is_read = found == again and bool(re.search("[A-Za-z]{3}", text))
    except ValueError, OverflowError:
        return np.nan
    return (found - date(1970, 1, 1)).days if is_read and 1678 < found.year < 2262 else np.nan

import gzip
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import hamflow
from hamflow.errors import SettingError

NAMES = {"time": "time", "observation": "level", "action": "valve", "reward": "profit"}
START = datetime(2024, 3, 14, 23, 59, 50)
ROWS = [
    ["time", "level", "valve", "profit"],
    [START, 1.5, 0.25, 12.5],
    [START + timedelta(seconds=10), -1.25, 0.5, -3.5],
    [START + timedelta(seconds=22), 1.75, 0.125, 4.5],
]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(source, **options):
    return hamflow.read_log(source, **NAMES | {"reward_is": "rate"} | options)


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def saved(content, name="log.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def workbook(**sheets):
    with xlsxwriter.Workbook("log.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for place, row in enumerate(rows):
                sheet.write_row(place, 0, row)
    return "log.xlsx"


def archive(members):
    with zipfile.ZipFile("log.zip", "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return "log.zip"


def part(*places):
    return [[row[place] for place in places] for row in ROWS]


@pytest.mark.parametrize(
    "make",
    [
        lambda: workbook(data=ROWS),
        lambda: workbook(notes=[["By the night shift"]], data=[["Plant 7"], [], *ROWS], empty=[]),
        lambda: workbook(sensors=part(0, 1, 3), actions=part(0, 2)),
        lambda: archive({"a/log.csv": text(ROWS), "README.txt": "Hi", "__MACOSX/._log.csv": "\0"}),
        lambda: archive({"2.csv": text(ROWS[:3]), "1.CSV": text(ROWS[:1] + ROWS[3:], ";")}),
        lambda: archive({"s.tsv": text(part(0, 1, 3), "\t"), "a.csv": text(part(0, 2), ";")}),
        lambda: saved(gzip.compress(text(ROWS).encode("utf-16")), "log.csv.gz"),
        lambda: saved(text(ROWS[:1] + ROWS[:0:-1])),
        lambda: saved(text(ROWS).replace("0.25", "25%").replace("0.125", "12.5 %")),
    ],
)
def test_each_format_gives_the_same_log(make):
    log = read(make())
    assert log.observation().tolist() == [[1.5], [-1.25], [1.75]]
    assert log.action().tolist() == [[0.25], [0.5], [0.125]]
    assert log.reward.tolist() == [12.5, -3.5, 4.5] and log.duration == pytest.approx([10, 12, 0])


def test_a_fault_in_a_sheet_has_the_spreadsheet_s_row():
    rows = [[], ["Plant 7"], *ROWS[:2], [ROWS[2][0], "Bad", 0, 0], ROWS[3]]
    with pytest.raises(SettingError, match=r"sheet 'data'.*row 5, column 'level': 'Bad'"):
        read(workbook(notes=[["none"]], data=rows))


@pytest.mark.parametrize("name", ["log.csv.gz", "log.zip", "log.xlsx", "log.xls", "log.parquet"])
def test_a_damaged_file_is_named(name):
    whole = gzip.compress(text(ROWS * 50).encode())
    for content in (whole[:40], whole[:12] + bytes(range(255, 0, -1)), b""):
        with pytest.raises(SettingError, match=name):
            read(saved(content, name))


def test_a_small_file_may_not_unpack_to_a_huge_one():
    huge = bytes(2**26 + 1)
    bombs = archive({"log.csv": huge}), saved(gzip.compress(huge), "log.csv.gz")
    bombs += (saved(Path("log.zip").read_bytes(), "log.xlsx"),)
    for bomb in bombs:
        with pytest.raises(SettingError, match="unpacks to over 64 MiB"):
            read(bomb)


def test_a_cell_in_the_far_corner_is_refused_before_the_sheet_is_laid_out():
    with xlsxwriter.Workbook("log.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    with pytest.raises(SettingError, match="spans over"):
        read("log.xlsx")


def test_yes_and_no_are_flags_and_a_bare_number_among_percentages_is_not_guessed():
    log = read(saved("time,level,valve,profit\n0,Yes,on,1\n1,no,OFF,1\n"))
    assert log.observation().tolist() == log.action().tolist() == [[1], [0]]
    with pytest.raises(SettingError, match=r"row 3, column 'valve'.*no % sign"):
        read(saved("time,level,valve,profit\n0,1,45%,1\n1,2,50,1\n"))


@pytest.mark.parametrize("first", [0, 1_500])
def test_a_decimal_comma_anywhere_makes_the_points_thousands(first):
    rows = [
        [n, ["998", "1.004", "1.012"][n % 3], 1, 1, "0,5" if n >= first else 1]
        for n in range(1_503)
    ]
    log = read(saved(text([[*ROWS[0], "other"], *rows], "\t")))
    assert log.observation()[:3, 0].tolist() == [998, 1_004, 1_012]


@pytest.mark.parametrize("runs", [("1.1", "1.10"), ("20240314000000001", "20240314000000002")])
def test_labels_and_nanoseconds_are_kept_exactly(runs):
    times = [1_700_000_000_000_000_001 + n for n in (0, 3, 8, 15)]
    rows = [[time, 1, 2, 3, runs[place // 2]] for place, time in enumerate(times)]
    file = saved(text([[*ROWS[0], "run"], rows[0], [], *rows[1:]]))
    assert read(file, episode="run").duration.tolist() == [3, 0, 7, 0]


@given(
    minutes=st.sampled_from([15, 20, 60]),
    first=st.integers(0, 59),
    machines=st.integers(1, 3),
    is_interleaved=st.booleans(),
    order=st.sampled_from([1, -1]),
)
def test_the_order_tells_the_hour_that_comes_twice(minutes, first, machines, is_interleaved, order):
    start = pd.Timestamp("2024-10-26 22:00", tz="UTC") + pd.Timedelta(minutes=first)
    times = pd.date_range(start, periods=6 * 60 // minutes, freq=f"{minutes}min")
    frame = pd.concat(pd.DataFrame({"time": times, "run": run}) for run in range(machines))
    frame = frame.sort_values("time", kind="stable") if is_interleaved else frame
    local = frame["time"].dt.tz_convert("Europe/Paris").dt.strftime("%Y-%m-%d %H:%M")
    frame = frame.assign(time=local.to_numpy(), level=0, valve=0, profit=0)[::order]
    log = read(frame, episode="run", timezone="Europe/Paris")
    assert log.duration == pytest.approx(([60 * minutes] * (len(times) - 1) + [0]) * machines)


def test_an_hour_that_the_order_does_not_tell_is_refused():
    times = [f"2024-10-27 {time}" for time in ("01:10", "02:30", "03:40")]
    with pytest.raises(SettingError, match=r"row 1, column 'time'.*comes twice"):
        read(pd.DataFrame({"time": times, "level": 0, "valve": 0, "profit": 0}), timezone="CET")

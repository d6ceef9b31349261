import math
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hamflow
from hamflow.errors import SettingError
from hamflow.tables import table
from hamflow.tables.formats import opening

NAMES = {"time": "time", "observation": "level", "action": "valve", "reward": "profit"}
CLEAN = """time,level,valve,profit
2024-03-14T23:59:50,1.5,0.25,1200.5
2024-03-14T23:59:57,-1.25,0.5,-3.5
2024-03-15T00:00:09,1.75,0.125,4.5
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text, saved_as="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(saved_as))
        return hamflow.read_log(tmp_path / "log.csv", **NAMES | options, reward_is="rate")

    return from_text


def of_times(times, **options):
    columns = {"time": times} | {name: range(len(times)) for name in ("level", "valve", "profit")}
    return hamflow.read_log(columns | options.pop("more", {}), **NAMES | options, reward_is="rate")


def assert_clean(log):
    assert log.observation().tolist() == [[1.5], [-1.25], [1.75]]
    assert log.action().tolist() == [[0.25], [0.5], [0.125]]
    assert log.reward.tolist() == [1200.5, -3.5, 4.5]
    assert log.duration == pytest.approx([7, 12, 0])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ", ").upper(),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.5", '"$1,200.5"').replace("-3.5", "(3.5)").replace("-1.25", "−1.25"),
        'Plant "7, east,,,\n,,,\n' + CLEAN.replace("\n", "\n\n") + ",,,\n  \n",
        CLEAN.replace("\n", ",\n"),
        "# " + CLEAN.replace(",", " "),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, text):
    assert_clean(read(text))


def test_parquet_and_frames_read_as_the_file_does(read, tmp_path):
    read(CLEAN)
    frame = pd.read_csv(tmp_path / "log.csv", parse_dates=["time"])
    frame.set_index("time").to_parquet(tmp_path / "log.PARQUET")
    zoned = frame.assign(time=frame["time"].dt.tz_localize("Asia/Tokyo")).convert_dtypes()
    sources = [tmp_path / "log.PARQUET", frame, frame.set_index("time"), pa.table(frame), zoned]
    logs = [hamflow.read_log(source, **NAMES, reward_is="rate") for source in sources]
    frame.loc[0, "level"] = 99.0
    for log in logs:
        assert_clean(log)
    assert len({log.checksum for log in logs}) == 1


@given(
    start=st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)),
    steps=st.lists(st.integers(1, 10**6), min_size=1, max_size=6),
    spelling=st.sampled_from(
        [
            ("%Y-%m-%dT%H:%M:%SZ", None),
            ("%Y-%m-%d %H:%M:%S+0530", None),
            ("%Y/%m/%d %H:%M:%S,%f", None),
            ("%d.%m.%Y %H:%M:%S", None),
            ("%d %b %Y %H:%M:%S UTC", None),
            ("%B %d, %Y %I:%M:%S %p", None),
            ("%Y%m%d %H:%M:%S", None),
            ("%d/%m/%y %H:%M:%S", True),
            ("%m-%d-%Y %I:%M:%S %p", False),
        ]
    ),
)
def test_every_spelling_of_a_date_gives_the_same_durations(start, steps, spelling):
    times = [
        (start + timedelta(seconds=int(s))).strftime(spelling[0]) for s in np.cumsum([0, *steps])
    ]
    log = of_times(times, day_first=spelling[1], longest_gap=math.inf)
    assert log.duration == pytest.approx([*steps, 0])


@pytest.mark.parametrize(
    ("times", "options", "duration"),
    [
        (["2024-03-31T01:59:00+01:00", "2024-03-31T03:01:00+02:00"], {}, 120),
        (["2024-03-31 01:59", "2024-03-31 03:01"], {"timezone": "Europe/Paris"}, 120),
        (["12/03/2024 23:59", "13/03/2024"], {}, 60),
        (["03.01.2024", "03.02.2024"], {"day_first": False}, 86_400),
        (["0 days 23:59:59", "1 days 00:00:01"], {}, 2),
        (["20240314T095959", "20240314T100000"], {}, 1),
        (["10:00:00.25", "10:00:01"], {}, 0.75),
        ([1_700_000_000_000, 1_700_000_000_250], {}, 250),
        ([1_700_000_000_000, 1_700_000_000_250], {"time_unit": "ms"}, 0.25),
        ([2**62, 2**62 + 3], {"time_unit": "ns"}, 3e-9),
        ([20240229, 20240301], {"date_format": "%Y%m%d"}, 86_400),
    ],
)
def test_zones_and_units(times, options, duration):
    assert of_times(times, **options).duration[0] == pytest.approx(duration, rel=1e-9)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("23:59:57", "23:59:41", "row 4, column 'time'.*goes back"),
        ("-1.25", "NaN", "row 4, column 'level'.*missing"),
        ("-1.25", "inf", "row 4, column 'level'.*infinite"),
        ("-1.25", "#DIV/0!", "row 4, column 'level'.*not a number"),
        ("1200.5", "1,200.5", "row 3 has more cells"),
        ("23:59:57", "23:59:57Z", "row 4, column 'time'.*time zone"),
        ("2024-03-15T", "2024-15-03T", "row 5, column 'time'.*not a date"),
        ("valve", "vlave", "named 'valve'. Did you mean 'vlave'"),
        ("valve", "level", "2 columns named 'level'"),
    ],
)
def test_a_fault_is_named_with_its_row_and_column(read, old, new, cause):
    with pytest.raises(SettingError, match=cause):
        read("A title\n" + CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("times", "more", "cause"),
    [
        (["01/01/2024", "01/02/2024"], {}, "row 1, column 'time'.*ambiguous.*day_first"),
        ([20240229, 20240301], {}, "date or a number"),
        ([20240314095959.5, 20240314100000.5], {}, "date or a number"),
        ([45365.9930556, 45365.9937847], {}, "serial date"),
        (["24/03/14 10:00", "24/03/15 10:00"], {}, "year first"),
        ([0, 1], {"level": ["1,234", "2,345"]}, "row 0, column 'level'.*decimal"),
    ],
)
def test_what_is_ambiguous_is_not_guessed(times, more, cause):
    with pytest.raises(SettingError, match=cause):
        of_times(times, more=more)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8"])
def test_a_usual_encoding_need_not_be_named(read, encoding):
    assert_clean(read(CLEAN.replace("level", "Füllstand m³"), encoding, observation="füllstand m³"))


def test_another_encoding_is_named(read):
    text = CLEAN.replace("level", "水位")
    assert_clean(read(text, "shift_jis", observation="水位", encoding="shift_jis"))
    with pytest.raises(SettingError, match="encoding"):
        read(text, "shift_jis", observation="水位", encoding="utf-8")


def test_episodes_may_interleave_and_a_gap_or_a_crash_ends_one(capsys):
    more = {"unit": list("abababbb"), "crashed": [0, 0, 0, 0, 0, 1, 0, 0]}
    log = of_times([0, 0, 1, 2, 500, 3, 0, 4], more=more, episode="unit", terminated="crashed")
    assert log.observation()[:, 0].tolist() == [0, 2, 4, 1, 3, 5, 6, 7]
    assert log.duration.tolist() == [1, 0, 0, 2, 1, 0, 4, 0]
    assert (log.rows, log.episodes, log.transitions, log.gaps) == (8, 4, 4, 1)
    assert "8 rows in 4 episode(s)" in (said := capsys.readouterr().err) and "1 gap(s)" in said


@pytest.mark.parametrize(
    ("ends", "cause"),
    [((",1", "", ",2"), "row 3 has fewer cells"), ((',"a', ",b", ',c"'), "row 2 opens")],
)
def test_rows_are_not_shifted_or_swallowed(read, ends, cause):
    with pytest.raises(SettingError, match=cause):
        read("\n".join(map("".join, zip(CLEAN.split(), (",more", *ends), strict=True))))


def test_the_last_row_needs_no_action_or_reward(read):
    assert read(CLEAN.replace("0.125,4.5", ",")).options["action_low"] == [0.25]


def test_empty_rows_are_counted(read):
    assert "2 empty row(s)" in str(read(CLEAN + "\n,,,\n"))


def test_actions_keep_to_their_stated_set():
    with pytest.raises(SettingError, match=r"row 2, column 'valve'.*action_high"):
        of_times([0, 1, 2], action_high=[1.0])
    with pytest.raises(SettingError, match=r"row 2, column 'valve'.*0 to 1"):
        of_times([0, 1, 2], action_count=2)


def test_the_limits(read, monkeypatch):
    monkeypatch.setattr(table, "MOST_ROWS", 2)
    with pytest.raises(SettingError, match="over 2 rows"):
        read(CLEAN)
    monkeypatch.setattr(opening, "MOST_BYTES", 10)
    with pytest.raises(SettingError, match="GiB"):
        read(CLEAN)

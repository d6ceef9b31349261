import numpy as np
import pytest

import hamflow
from hamflow.errors import SettingError


@pytest.fixture
def read(tmp_path):
    def from_lines(*lines, **options):
        (tmp_path / "prices.csv").write_text("\n".join(lines))
        return hamflow.read_prices(tmp_path / "prices.csv", **options)

    return from_lines


def test_the_close_is_found_and_newest_first_is_turned_round(read):
    prices = read("Date;Time;Open;CLOSE", "15.03.2024;09:32;9;1,5", "15.03.2024;09:30;9;1,25")
    assert prices.price.tolist() == [[1.25], [1.5]] and prices.spacing == pytest.approx([120])
    assert prices.time[0] == np.datetime64("2024-03-15T09:30")


def test_a_table_of_assets_may_lack_a_price(read):
    prices = read("Our funds", ",AAA,BBB", "2024-03-14,1,", "2024-03-15,2,3")
    assert prices.assets == ("AAA", "BBB") and "1 missing" in str(prices)


@pytest.mark.parametrize(
    ("header", "assets"),
    [
        (["Date,A.Open,A.Close,B.Close"], ("A.Close", "B.Close")),
        (["date,close,adjClose,volume"], ("adjClose",)),
        (["Date,Barclays,Close Brothers,HSBC"], ("Barclays", "Close Brothers", "HSBC")),
        (["Date,LOW,HD,Dividends"], ("LOW", "HD")),
        (["Date,HD,Index,LOW"], ("HD", "Index", "LOW")),
        (["Date,Close Price,Turnover,Trades"], ("Close Price",)),
        (["t,o,h,c"], ("c",)),
        (["Gmt time,Unnamed: 0,SPY,MID"], ("SPY", "MID")),
        (["Price,Close,High,Low", "Ticker,A,A,A", "Date,,,"], ("Close A",)),
    ],
)
def test_usual_layouts(read, header, assets):
    assert read(*header, "2024-03-14,1,2,3", "2024-03-15,4,5,6").assets == assets


def test_the_order_of_day_and_month_is_asked_for_only_where_it_matters(read):
    minutes = [f"11/{day}/2019 9:{minute},1" for day in (5, 6) for minute in range(30, 50)]
    assert read("Date,Close", *minutes).time[-1] == np.datetime64("2019-11-06T09:49")
    with pytest.raises(SettingError, match="ambiguous"):
        read("Date,Close", "11/5/2019,1", "11/6/2019,2")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["time,close", "1,5", "2,0"], "row 3, column 'close'.*above 0"),
        (["time,close", "1,5", "1,6", "2,6"], "row 3, column 'time'.*repeats"),
        (["time,close", "3,5", "1,6", "2,6"], "row 4, column 'time'.*out of order"),
        (["time,open,volume", "1,5,9", "2,6,9"], "no closing price"),
        (["2024-03-14,5", "2024-03-15,6", "2024-03-16,7"], "Add a header"),
        (["n,price", "1,5", "2,6"], "no column is named as a time"),
        (["time,symbol,price", "1,A,5", "2,B,600"], "row 3, column 'symbol'.*second asset"),
        (["Date;Close", "14.03.2024;998", "15.03.2024;1.002"], "thousands point"),
        (["Datum,Hoch,Tief", *(f"{n},{9 + n % 2},{8 + n % 2}" for n in range(12))], "just above"),
    ],
)
def test_a_fault_is_named(read, lines, cause):
    with pytest.raises(SettingError, match=cause):
        read(*lines)


def test_an_index_that_counts_the_rows_is_no_asset(read):
    assert read("Index,Date,HD", "0,2024-03-14,5", "1,2024-03-15,6").assets == ("HD",)


@pytest.mark.parametrize("factor", [20, 1 / 2, 2 / 3])
def test_a_split_is_named(read, factor):
    lines = [f"{n},{(100 + n % 3) * (factor if n >= 30 else 1)}" for n in range(50)]
    with pytest.raises(SettingError, match=r"row 32, column 'close'.*split"):
        read("time,close", *lines)
    assert len(read("time,close", *lines, outliers="keep").time) == 50

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import hamflow
from hamflow.cli import main
from hamflow.errors import RunFolderError, SettingError

NAMES = {"time": "t", "observation": "x", "action": "a", "reward": "r", "reward_is": "rate"}
FLAGS = "--time t --observation x --action a --reward-is rate"


def read(source, **options):
    return hamflow.read_log(source, **NAMES | options, quiet=True)


def plant(rows=3_000, seed=0, dither=0.5):
    random = np.random.default_rng(seed)
    x = lfilter([0.15], [1, -0.97], random.normal(size=rows))
    a = np.sin(2 * x) + dither * random.normal(size=rows)
    t = random.uniform(0.02, 0.1, rows).cumsum()
    return pd.DataFrame({"t": t, "x": x, "a": a, "r": -(x**2) - a**2 / 2})


@given(
    column=st.sampled_from("xar"),
    row=st.integers(0, 29_999),
    cell=st.sampled_from([-9999, 500, 1e12]),
)
def test_one_bad_cell_is_named_or_left_out(column, row, cell):
    rows = plant(30_000)
    rows.loc[row, column] = cell
    with pytest.raises(SettingError, match=f"row {row}, column '{column}'.*far from"):
        read(rows)
    log = read(rows, outliers="drop")
    assert np.abs([log.observation()[:, 0], log.action()[:, 0], log.reward]).max() < 50
    assert 29_997 <= log.transitions <= 29_999 and log.duration.max() <= 0.1
    assert read(rows, outliers="keep").transitions == 29_999


@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([5, 60, 3_000]),
    change=st.sampled_from(
        [
            lambda rows, random: {"x": np.exp(rows["x"]), "r": -(rows["x"] ** 4)},
            lambda rows, random: {"r": 100.0 * (random.random(len(rows)) < 0.002)},
            lambda rows, random: {"x": random.standard_t(4, len(rows)).cumsum()},
            lambda rows, random: {"x": (rows["t"] + rows["x"] / 10) % (2 * np.pi)},
            lambda rows, random: {"x": np.exp(-rows["t"]), "r": -np.exp(-2 * rows["t"])},
            lambda rows, random: {"x": 20 + 5 * (rows["t"] > 170), "a": rows["a"].clip(0, 1)},
            lambda rows, random: {"x": rows["x"].round(), "r": rows["r"].round()},
        ]
    ),
)
def test_ordinary_columns_are_not_refused(seed, rows, change):
    clean = plant(rows, seed)
    assert read(clean.assign(**change(clean, np.random.default_rng(seed)))).rows == rows


def test_an_error_code_is_an_outlier_however_often_it_comes_and_however_wide_the_column():
    rows = plant().eval("x = 3000 + 500 * x")
    rows.loc[::8, "x"] = -9999
    with pytest.raises(SettingError, match=r"row 0, column 'x'.*375 such"):
        read(rows)


def test_a_change_of_unit_is_a_jump_and_a_new_set_point_is_not():
    rows = plant().eval("level = 20 + 40 * (index >= 1700)").eval("x = x + level")
    with pytest.raises(SettingError, match=r"row 1700, column 'x'.*jumps"):
        read(rows)
    assert read(rows, outliers="drop").episodes == 2
    assert read(rows, observation=["x", "level"]).episodes == 1


def test_a_crash_may_cost_much_and_a_long_hold_may_earn_much():
    rows = plant().assign(end=0)
    rows.loc[1_000, ["r", "end"]] = -5_000, 1
    rows.loc[2_001:, "t"] += 600
    rows.loc[2_000, "r"] = -7_000
    assert read(rows, terminated="end", reward_is="amount", longest_gap=math.inf).episodes == 2


def test_readings_that_float32_would_merge_are_not_learned_from():
    with pytest.raises(SettingError, match=r"column 'x'.*float32. Subtract 50000000.1 "):
        read(plant(4).assign(x=[50_000_000.1, 50_000_000.9] * 2))


def bursts(reward):
    is_long = np.random.default_rng(0).random(4_000) < 0.05
    holds = np.where(is_long, 1, 0.01)
    return {"t": holds.cumsum() - holds, "x": is_long, "a": holds, "r": reward(is_long)}


def test_long_holds_that_earn_the_reward_are_no_gaps():
    log = read(columns := bursts(lambda is_long: 2.0 * is_long))
    assert log.episodes == 1 and log.duration.sum() == pytest.approx(columns["t"][-1])
    assert read(bursts(np.ones_like)).gaps > 150
    with pytest.raises(SettingError, match="longest_gap=inf"):
        read(bursts(lambda is_long: 2.0 * ~is_long))


@pytest.mark.parametrize("dither", [0.0, 0.05, 0.5])
def test_the_variation_of_an_action_is_its_dither(dither):
    found = read(plant(dither=dither)).action_variation
    assert found == pytest.approx([dither], rel=0.1, abs=0.005)


def test_check_log_shows_ranges_outliers_gaps_and_variation(tmp_path, capsys):
    rows = plant(dither=0).assign(t=np.arange(3_000.0), r=1.0)
    rows.loc[2_000:, "t"] += 999
    rows.to_csv(file := tmp_path / "log.csv", index=False)
    assert main(f"check-log {file} {FLAGS} --reward r".split()) == 0
    said = capsys.readouterr().out
    assert "after row 2001. They drop 1000: 25.0% of the time and 25.0% of the reward" in said
    assert f"{rows['x'].min():.6f}"[:-1] in said and "too little" in said
    rows.loc[[10, 20], "a"] = -9999
    rows.to_csv(file, index=False)
    assert main(f"check-log {file} {FLAGS} --reward r".split()) == 1
    assert "'a' has 2 outlier(s), left out: row 12, row 22" in capsys.readouterr().out


def test_a_run_on_joined_files_resumes_and_one_with_a_function_asks_for_its_log(tmp_path):
    files = [tmp_path / "x.csv", tmp_path / "a.parquet"]
    plant(200)[["t", "x"]].to_csv(files[0])
    plant(200)[["t", "a"]][::2].to_parquet(files[1])
    quick = {
        "discount_rate": 1,
        "updates": 32,
        "batch_size": 2_048,
        "evaluations": 2,
        "compile": False,
    }
    quick |= {"callback": lambda *_: True}
    hamflow.train("picard", read(files, reward="-x**2"), out=tmp_path / "formula", **quick)
    assert main(["resume", str(tmp_path / "formula")]) == 0
    log = read(files, reward=lambda columns: -(columns["x"] ** 2))
    hamflow.train("picard", log, out=tmp_path / "function", **quick)
    with pytest.raises(RunFolderError, match="Pass that again"):
        hamflow.resume(tmp_path / "function")

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hamflow
from hamflow.errors import SettingError

NAMES = {"time": "t", "observation": "x", "action": "a", "reward": "r", "reward_is": "rate"}
STEPS = {"observation": "observations", "action": "actions", "reward": "rewards"}
STEPS |= {"reward_is": "amount", "dt": 0.5}


def read(source, **options):
    return hamflow.read_log(source, **NAMES | options, quiet=True)


def readings(least=1):
    values = st.integers(-9, 9).map(float)
    return st.dictionaries(st.integers(1, 20), values, min_size=least, max_size=8).map(
        lambda later: {0: 1.0} | dict(sorted(later.items()))
    )


def as_of(series, time):
    return series[max(each for each in series if each <= time)]


@given(
    runs=st.lists(st.fixed_dictionaries(dict.fromkeys("xar", readings())), min_size=1, max_size=2),
    form=st.sampled_from(["files", "long", "long by time", "long newest first"]),
    reward=st.sampled_from(["rate", "amount", "formula", "function"]),
)
def test_a_join_equals_a_plain_loop(runs, form, reward):
    cells = [(n, t, k, v) for n, run in enumerate(runs) for k in run for t, v in run[k].items()]
    long = pd.DataFrame(cells, columns=["run", "t", "tag", "value"])
    options = {"episode": "run", "longest_gap": math.inf, "tag": "tag", "value": "value"}
    if form == "files":
        source = [
            x.rename(columns={"value": k}).drop(columns="tag") for k, x in long.groupby("tag")
        ]
        options |= {"tag": None, "value": None}
    else:
        source = long if form == "long" else long.sort_values("t", kind="stable")
        source = source[::-1] if form == "long newest first" else source
    options |= {
        "amount": {"reward_is": "amount"},
        "formula": {"reward": "r * a - x**2"},
        "function": {"reward": lambda columns: columns["r"] * columns["a"] - columns["x"] ** 2},
    }.get(reward, {})

    expected = []
    for run in runs:
        for start, end in zip(run["a"], list(run["a"])[1:], strict=False):
            moments = [[as_of(run[k], t) for k in "xar"] for t in range(start, end)]
            earned = {
                "amount": sum(run["r"].get(t, 0) for t in range(start, end)),
                "rate": np.mean([r for *_, r in moments]),
            }.get(reward, np.mean([r * a - x**2 for x, a, r in moments]))
            expected.append([*moments[0][:2], end - start, round(earned, 6), as_of(run["x"], end)])
    log = read(source, **options)
    at, seen = np.flatnonzero(log.duration), log.observation()[:, 0]
    found = [
        seen[at],
        log.action(at)[:, 0],
        log.duration[at],
        log.reward[at].round(6),
        seen[at + 1],
    ]
    assert sorted(np.transpose(found).tolist()) == sorted(expected)


def test_empty_cells_are_unchanged_but_an_empty_amount_is_nothing():
    columns = {"t": range(5), "x": [None, 1, None, 3, None], "a": [0, None, 2, None, 4]}
    columns["r"] = [5, 6, None, 8, 9]
    rate, amount = (read(columns, reward_is=kind) for kind in ("rate", "amount"))
    assert rate.observation()[:, 0].tolist() == [1, 1, 3, 3]
    assert rate.action()[:, 0].tolist() == [0, 2, 2, 4]
    assert (rate.reward.tolist(), amount.reward.tolist()) == ([6, 6, 8, 9], [6, 0, 8, 9])
    assert "'x' has 3 empty cell(s)" in str(rate) and "1 hold(s) were left out" in str(rate)


def test_a_reading_is_not_carried_into_another_episode_or_through_a_long_silence():
    x = np.sin(np.arange(400.0))
    x[100:300] = np.nan
    log = read({"t": range(400), "x": x, "a": x * 0, "r": np.ones(400)})
    assert (log.rows, log.episodes) == (230, 2)
    columns = {"t": range(5), "x": [1, 2, None, 4, 5], "run": list("aabbb")}
    log = read(columns | dict.fromkeys("ar", range(5)), episode="run")
    assert log.observation()[:, 0].tolist() == [1, 2, 4, 5]


def test_a_tag_in_another_spelling_is_the_same_unless_it_runs_beside_the_first():
    cells = [(t, tag, t) for t in range(4) for tag in ("X." if t == 2 else "x", "a", "r")]
    cells += [(t + 0.5, "A", 9) for t in range(4)]
    log = read(pd.DataFrame(cells, columns=["t", "tag", "value"]), tag="tag", value="value")
    assert log.observation()[:, 0].tolist() == log.action()[:, 0].tolist() == [0, 1, 2, 3]


def test_a_table_without_episodes_serves_them_all():
    weather = {"t": [0, 2, 5], "x": [10, 20, 30]}
    machines = {"t": [1, 1, 3, 6], "run": list("abab"), "a": range(4), "r": range(4)}
    log = read([weather, machines], episode="run")
    assert log.observation()[:, 0].tolist() == [10, 20, 10, 30]


def test_clocks_of_other_names_units_and_zones_are_one():
    sensors = {"Stamp": ["2024-03-14T11:00:00+01:00", "2024-03-14T11:00:01.5+01:00"], "x": [1, 2]}
    times = pd.date_range("2024-03-14 10:00", periods=3, freq="s", unit="s")
    tables, names = [sensors, {"t": times, "a": range(3), "r": range(3)}], ["t", "stamp"]
    assert read(tables, time=names, timezone="UTC").observation()[:, 0].tolist() == [1, 1, 2]
    with pytest.raises(SettingError, match="pass timezone"):
        read(tables, time=names)


@pytest.mark.parametrize(
    ("other", "options", "cause"),
    [
        ({"t": [50, 60], "x": [1, 2]}, {}, "do not overlap"),
        ({"t": [0, 1], "x": [1, 2], "r": [1, 2]}, {}, "Both .* have 'r'"),
        ({"t": [0, 1], "x": [1, 2]}, {"reward": "rr + x"}, "named 'rr'. Did you mean 'r'"),
        ({"t": [0, 2], "x": [1, 2], "p": [1, 2]}, {"reward": "p", "tag": "p"}, "tag and value"),
        ({"t": [0, 2], "x": [1, 2], "p": [1, 2]}, {"reward": "p*a", "reward_is": "amount"}, "adds"),
        ({"t": [0, 1], "x": [1, -2]}, {"reward": "log(x)"}, "x is -2"),
        ({"t": [0, 1], "x": [1, 2]}, {"reward": lambda c: math.exp(c["x"])}, "whole columns"),
    ],
)
def test_what_cannot_be_joined_or_computed_is_named(other, options, cause):
    with pytest.raises(SettingError, match=cause):
        read([dict.fromkeys("tar", range(3)), other], **options)


def test_a_formula_is_arithmetic_and_a_column_of_its_name_comes_first():
    columns = {"t": [0, 1], "x": [3, -1], "a": [1, 2], "Flow rate": [4, 9], "x-a": [7, 7]}
    formula = "where(x > 0, sqrt(`flow rate`), 1e-5) - maximum(abs(x), a) / 2 + (a == 2)"
    assert read(columns, reward=formula).reward == pytest.approx([0.5, 1e-5])
    assert read(columns, reward="x-a").reward.tolist() == [7, 7]


@pytest.mark.parametrize(
    "formula",
    ["open('made', 'w')", "x.__class__", "[x for x in a]", "x + 9**9**9**9", "-" * 999 + "x"],
)
def test_a_formula_runs_no_code(formula, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingError, match=r"formula|cannot be computed"):
        read(dict.fromkeys("txa", range(3)), reward=formula)
    assert not list(tmp_path.iterdir())


def test_simultaneous_events_are_one_decision():
    columns = {"t": [0, 1, 1, 2, 3], "x": range(5), "a": range(5), "r": [1, 2, 4, 8, 0]}
    log = read(columns, reward_is="amount")
    assert log.action()[:, 0].tolist() == [0, 2, 3, 4] and log.reward.tolist() == [1, 6, 8, 0]
    with pytest.raises(SettingError, match=r"row 1, column 't'.*repeats.*several machines"):
        read(dict.fromkeys("xar", range(8)) | {"t": np.arange(8) // 2})


def steps_of(log):
    at = np.flatnonzero(log.duration)
    seen = log.observation()[:, 1]
    parts = seen[at], log.action(at)[:, 0], log.reward[at], seen[at + 1], log.terminated[at + 1]
    return np.transpose(parts).tolist()


def test_d4rl_s_arrays_and_minari_s_episodes_give_the_same_steps(tmp_path):
    expected = [[0, 5, 1, 1, 0], [1, 6, 2, 2, 1], [7, 7, 3, 8, 0], [8, 8, 4, 9, 0]]
    before, action, reward, after, ended = np.transpose(expected).astype(float)
    before, after = (np.stack([-x, x], 1) for x in (before, after))
    arrays = {"observations": before, "actions": action[:, None], "rewards": reward}
    arrays |= {"next": after, "terminals": ended == 1, "timeouts": np.arange(4) == 3}
    flags = {"terminated": "terminals", "truncated": "timeouts"}
    pd.DataFrame({k: list(x) for k, x in arrays.items()}).to_parquet(tmp_path / "log.parquet")
    for source in (arrays, tmp_path / "log.parquet"):
        log = hamflow.read_log(source, **STEPS, **flags, next_observation="next")
        assert steps_of(log) == expected and set(log.duration) == {0, 0.5}
    assert [x[:3] for x in steps_of(hamflow.read_log(arrays, **STEPS, **flags))] == [
        x[:3] for x in expected[:3]
    ]
    episodes = [
        SimpleNamespace(
            observations=np.vstack([before[at], after[at][-1]]),
            actions=action[at],
            rewards=reward[at],
            terminations=ended[at] == 1,
        )
        for at in (slice(2), slice(2, 4))
    ]
    log = hamflow.read_log(episodes, **STEPS, episode="id", terminated="terminations")
    assert steps_of(log) == expected


def crashes(rows=3_000):
    """Both actions pay 1, but the second one may crash, which costs 10."""
    random = np.random.default_rng(0)
    a = random.integers(2, size=rows)
    end = (a == 1) & (random.random(rows) < 0.3)
    return {"t": range(rows), "x": random.normal(size=rows), "a": a, "r": 1 - 11 * end, "end": end}


def test_a_crash_is_charged_to_the_action_that_it_goes_with():
    options = {"terminated": "end", "reward_is": "amount", "action_count": 2}
    rows = crashes()
    fresh = rows | {"end": np.roll(rows["end"], 1), "r": np.roll(rows["r"], 1)}
    for columns, cause in ((rows, "action"), (fresh, "state")):
        log = read(columns, **options)
        fatal = np.flatnonzero(log.terminated[1:] & (log.duration[:-1] > 0))
        assert len(fatal) > 300 and log.action(fatal).all() and f'by="{cause}"' in str(log)
    with pytest.raises(SettingError, match="terminated_by"):
        read(fresh | {"a": np.where(fresh["end"], 0, fresh["a"])}, **options)


def test_the_safe_action_is_learned_from_rows_that_flag_their_own_crash():
    log = read(crashes(), terminated="end", reward_is="amount", action_count=2)
    agent = hamflow.train("picard", log, discount_rate=0.1, updates=100, compile=False)
    assert agent.act([[-1.0], [0.0], [1.0]]).tolist() == [0, 0, 0]

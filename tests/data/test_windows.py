import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from hamflow.data import DurationSampler, WindowReplay
from hamflow.errors import SettingError

RARELY = st.sampled_from([0] * 7 + [1])
# A hold: its duration in milliseconds, its reward, its lump, and whether it ends the episode.
HOLD = st.tuples(st.integers(1, 9), st.integers(-3, 3), RARELY, RARELY)
LANES = st.lists(st.lists(HOLD, min_size=12, max_size=12), min_size=1, max_size=3)


def batch_of(lanes):
    """The observation is 100 times the lane, plus the step."""
    duration, reward, lump, done = torch.tensor(lanes, dtype=torch.float32).split(1, -1)
    number = 100.0 * torch.arange(len(lanes))[:, None, None] + torch.arange(len(lanes[0]))[:, None]
    after = {
        "observation": number + 1,
        "duration": duration / 1_000,
        "reward": reward + lump,
        "lump": lump,
        "done": done.bool(),
        "terminated": done.bool(),
        "midpoint_duration": duration / 2_000,
        "midpoint_reward": reward / 2,
    }
    return TensorDict({"observation": number, "action": -number, "next": after}, number.shape[:2])


def filled(lanes, capacity, *arguments, round_steps=4, **options):
    replay = WindowReplay(capacity, *arguments, **options)
    for batch in batch_of(lanes).split(round_steps, 1):
        replay.extend(batch)
    return replay


@given(LANES, st.integers(0, 40), st.integers(3, 40), st.integers(2, 5))
def test_windows_agree_with_a_walk_along_each_lane(lanes, span, capacity, pieces):
    for row in filled(lanes, capacity, span / 1_000, pieces=pieces).sample(12).unbind(0):
        lane, first = divmod(int(row["observation"]), 100)
        assert row["action"] == -row["observation"]
        lasted = earned = 0
        for last in range(first, 12):
            duration, reward, lump, done = lanes[lane][last]
            lasted, earned = lasted + duration, earned + reward
            if lasted > span or lump or done:
                break
        after, window = row["next"], row["window"]
        assert after["observation"] == 100 * lane + last + 1
        assert after["duration"].item() == pytest.approx(lasted / 1_000)
        assert (after["reward"], after["lump"], after["terminated"]) == (earned + lump, lump, done)
        assert (after["midpoint_duration"] > 0) == (last == first)

        assert window["duration"].sum().item() == pytest.approx(lasted / 1_000)
        assert window["duration"][0].item() == pytest.approx(lanes[lane][first][0] / 1_000)
        assert window["reward"].sum() == earned
        steps = (window["observation"][window["duration"] > 0, 0] - 100 * lane).tolist()
        assert steps == sorted(set(steps)) and steps[0] == first and steps[-1] <= last
        assert len(steps) == min(pieces, last - first + 1)


@pytest.mark.parametrize("reloaded", [False, True])
def test_no_window_joins_the_newest_row_to_the_oldest(reloaded):
    replay = filled([[(1, 1, 0, 0)] * 72], 50, holds=(10, 10))
    if reloaded:
        saved, replay = replay.state_dict(), WindowReplay(50, holds=(10, 10))
        replay.load_state_dict(saved)
    rows = replay.sample(2_000)
    first = rows["observation"]
    assert first.unique().tolist() == list(range(22, 72))
    assert torch.equal(rows["next", "observation"], (first + 9).clamp(max=71) + 1)
    assert torch.equal(rows["next", "reward"], (72 - first).clamp(max=10))


def test_rows_are_drawn_uniformly_however_long_their_episodes_are():
    lane = [(1, 0, 0, step == 1) for step in range(100)]
    first = filled([lane], 100, 0.01).sample(20_000)["observation"]
    assert (first < 2).float().mean().item() == pytest.approx(0.02, abs=0.004)


def test_a_count_of_holds_is_uniform():
    rows = filled([[(1, 1, 0, 0)] * 2_000], 2_000, holds=(2, 10), round_steps=2_000).sample(9_000)
    counts = rows["next", "reward"].long().flatten().bincount()
    assert counts[2:].tolist() == pytest.approx([1_000] * 9, abs=120)


def test_a_piece_stands_on_a_moment_drawn_by_duration():
    lane = [(1, 0, 0, 0), (1, 0, 0, 0), (9, 0, 0, 0), (2, 0, 0, 1)]
    rows = filled([lane], 4, 1.0, pieces=2).sample(20_000)
    steps = rows["window", "observation"][rows["observation"][:, 0] == 0, 1, 0].long()
    assert (steps.bincount() / len(steps)).tolist() == pytest.approx(
        [0, 1 / 12, 9 / 12, 2 / 12], abs=0.02
    )


def test_final_states_are_those_that_are_still_stored():
    lane = [(1, 0, step % 5 == 4, step % 5 == 4) for step in range(20)]
    final = filled([lane], 12, pieces=1).sample(200)["final"]
    assert final["observation"].unique().tolist() == [10, 15, 20]
    assert final["terminated"].all() and (final["lump"] == 1).all()
    assert not filled([lane[:4]], 12, pieces=1).sample(50)["final", "terminated"].any()


def test_a_window_can_be_drawn_by_the_duration_of_its_own_hold():
    replay = filled([[(1, 0, 0, 0), (9, 0, 0, 0)]], 2, 0.005, sampler=DurationSampler())
    assert replay.sample(1_000)["observation"].mean().item() == pytest.approx(0.9, abs=0.002)


def test_durations_stay_exact_after_a_million_seconds():
    replay = filled([[(1e9, 0, 0, 1)] + [(1, 0, 0, 0)] * 30], 20, 0.0025)
    rows = replay.sample(100)
    durations = rows["next", "duration"][rows["observation"] < 28]
    torch.testing.assert_close(durations, torch.full_like(durations, 0.003), rtol=1e-6, atol=0)


def test_flat_batches_and_changing_lanes_are_refused():
    replay = filled([[(1, 0, 0, 0)] * 2], 8, 0.1)
    batch = batch_of([[(1, 0, 0, 0)] * 2] * 2)
    for wrong in (batch, batch[0]):
        with pytest.raises(SettingError, match="without flattening"):
            replay.extend(wrong)


def test_lumps_and_midpoints_are_optional():
    batch = batch_of([[(1, 1, 0, 0)] * 3])
    batch["next"] = batch["next"].exclude("lump", "midpoint_duration", "midpoint_reward")
    replay = WindowReplay(3, 0.0015, pieces=2)
    replay.extend(batch)
    rows = replay.sample(30)
    assert torch.equal(rows["next", "reward"], (3 - rows["observation"]).clamp(max=2))


def test_no_window_crosses_a_reset_between_batches():
    replay = WindowReplay(12, holds=(5, 5))
    for _ in range(2):
        replay.extend(batch_of([[(1, 1, 0, 0)] * 3] * 2))
    rows = replay.sample(100)
    assert torch.equal(rows["next", "reward"], 3 - rows["observation"] % 100)


@given(st.lists(st.booleans(), min_size=12, max_size=12))
def test_a_window_stops_before_exploration_changes_course(changes):
    replay, batch = WindowReplay(12, 1.0), batch_of([[(1, 0, 0, 0)] * 12])
    for part in batch.set("new_draw", torch.tensor(changes)[None, :, None]).split(4, 1):
        replay.extend(part)
    for row in replay.sample(12).unbind(0):
        later = range(int(row["observation"]) + 1, 12)
        assert row["next", "observation"] == next((step for step in later if changes[step]), 12)


def test_windows_can_be_drawn_by_their_whole_duration():
    # Episodes of three holds of 1 ms give windows of 3, 2 and 1 ms.
    replay = filled([[(1, 0, 0, 0), (1, 0, 0, 0), (1, 0, 0, 1)] * 4], 12, 1.0, by_duration=True)
    places = replay.sample(12_000)["observation"].flatten().long() % 3
    assert (places.bincount() / 12_000).tolist() == pytest.approx([3 / 6, 2 / 6, 1 / 6], abs=0.02)

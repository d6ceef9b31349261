import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl.data import ReplayBuffer

from hamflow.data import DurationSampler, PackedStorage, Windows
from hamflow.errors import SettingError

# A hold: its duration in milliseconds, its reward, its lump, and whether it ends the episode.
HOLD = st.tuples(
    st.integers(1, 9),
    st.integers(-3, 3),
    st.sampled_from([0] * 5 + [2]),
    st.sampled_from([0] * 5 + [1]),
)


def batch_of(lanes):
    duration, reward, lump, done = torch.tensor(lanes, dtype=torch.float32).split(1, -1)
    number = torch.arange(duration.numel()).reshape(duration.shape).float()
    after = {
        "observation": number + 0.5,
        "duration": duration / 1_000,
        "reward": reward + lump,
        "lump": lump,
        "done": done.bool(),
        "terminated": done.bool(),
        "midpoint_duration": duration / 2_000,
        "midpoint_reward": reward / 2,
    }
    return TensorDict({"observation": number, "action": -number, "next": after}, number.shape[:2])


@given(st.lists(st.lists(HOLD, min_size=8, max_size=8), min_size=1, max_size=3), st.integers(1, 30))
def test_windows_agree_with_a_walk_along_each_lane(lanes, span):
    batch = batch_of(lanes)
    joined = Windows(span / 1_000)(batch)
    assert (batch == batch_of(lanes)).all()
    for lane, holds in enumerate(lanes):
        for first in range(8):
            lasted = earned = 0
            for last in range(first, 8):
                duration, reward, lump, done = holds[last]
                lasted, earned = lasted + duration, earned + reward + lump
                if lasted > span or lump or done:
                    break
            row = joined[lane, first]
            assert row["observation"] == -row["action"] == 8 * lane + first
            after = row["next"]
            assert after["observation"] == 8 * lane + last + 0.5
            assert after["duration"].item() == pytest.approx(lasted / 1_000)
            assert (after["reward"], after["lump"], after["terminated"]) == (earned, lump, done)
            assert (after["midpoint_duration"] > 0) == (last == first)


def test_a_window_is_drawn_by_the_duration_of_its_own_hold():
    joined = Windows(0.005)(batch_of([[(1, 0, 0, 0), (9, 0, 0, 0)]]))
    replay = ReplayBuffer(
        storage=PackedStorage(2), sampler=DurationSampler(), collate_fn=lambda x: x
    )
    replay.extend(joined.reshape(-1))
    assert replay.sample(1_000)["observation"].mean().item() == pytest.approx(0.9, abs=0.002)


def test_a_flat_batch_is_refused():
    with pytest.raises(SettingError, match="before the batch is flattened"):
        Windows(0.1)(batch_of([[(1, 0, 0, 0)] * 2]).reshape(-1))


def test_lumps_and_midpoints_are_optional():
    batch = batch_of([[(1, 1, 0, 0)] * 3])
    batch["next"] = batch["next"].exclude("lump", "midpoint_duration", "midpoint_reward")
    assert Windows(0.0015)(batch)["next", "reward"].flatten().tolist() == [2, 2, 1]

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer

import hamflow
from hamflow import clocks
from hamflow.data import DurationSampler, PackedStorage, WindowReplay
from hamflow.errors import SettingError


def replay(capacity, storage=PackedStorage):
    return ReplayBuffer(
        storage=storage(capacity), sampler=DurationSampler(), collate_fn=lambda x: x
    )


def numbered(first, durations):
    durations = torch.tensor(durations).reshape(-1, 1)
    number = torch.arange(first, first + len(durations))
    after = {"duration": durations, "terminated": (number % 2 == 0)[:, None]}
    return TensorDict({"action": number, "next": after}, [len(durations)])


def assert_shares(buffer, durations, capacity):
    expected = torch.tensor(durations)
    expected[:-capacity] = 0
    counts = buffer.sample(20_000)["action"].bincount(minlength=len(durations))
    assert not counts[:-capacity].any()
    torch.testing.assert_close(counts / 20_000, expected / expected.sum(), atol=2e-4, rtol=0)


@given(
    st.lists(st.lists(st.floats(0.001, 1), min_size=1, max_size=12), min_size=1, max_size=8),
    st.integers(1, 20),
)
def test_rows_are_drawn_in_proportion_to_duration_however_the_ring_wraps(batches, capacity):
    buffer, durations = replay(capacity), []
    for batch in batches:
        buffer.extend(numbered(len(durations), batch))
        durations += batch
        assert_shares(buffer, durations, capacity)


def test_the_sampler_serves_torchrl_s_own_storage():
    buffer = replay(3, LazyTensorStorage)
    buffer.extend(numbered(0, [0.1, 0.2]))
    buffer.extend(numbered(2, [0.3, 0.9]))
    assert_shares(buffer, [0.1, 0.2, 0.3, 0.9], 3)


def test_each_part_of_a_batch_is_a_fair_sample():
    buffer = replay(1_000)
    buffer.extend(numbered(0, [1.0] * 1_000))
    means = buffer.sample(8_000)["action"].reshape(8, -1).float().mean(1)
    assert (means - 500).abs().max() < 40


def test_a_wrapped_ring_keeps_its_write_point_through_save_and_load():
    durations = [0.01 * (1 + n % 7) for n in range(90)]
    saved, loaded = replay(50), replay(50)
    saved.extend(numbered(0, durations[:40]))
    saved.extend(numbered(40, durations[40:70]))
    loaded.load_state_dict(saved.state_dict())
    assert_shares(loaded, durations[:70], 50)
    loaded.extend(numbered(70, durations[70:]))
    assert_shares(loaded, durations, 50)


def test_entries_come_back_in_their_own_dtype():
    buffer, rows = replay(8), numbered(0, [0.5] * 4)
    buffer.extend(rows)
    assert (buffer[:] == rows).all()
    assert buffer[:]["action"].dtype == torch.long
    assert buffer[:]["next", "terminated"].dtype == torch.bool


def test_a_duration_of_zero_is_refused():
    with pytest.raises(SettingError, match="must be positive"):
        replay(8).extend(numbered(0, [0.1, 0.0]))


def test_no_stored_transition_crosses_a_reset_or_a_lane(sde):
    # The first state counts the steps of an episode, and the second names the episode.
    env = sde(
        drift=lambda x, a: torch.tensor([1.0, 0.0]).expand_as(x),
        diffusion=lambda x, a: 0 * x,
        initial_state=lambda n, g: torch.rand(n, 2, generator=g) * torch.tensor([0, 1]),
        clock=lambda n, g: torch.where(torch.arange(n) % 2 == 0, 1.0, 1.5),
        episode_duration=3.0,
        lanes=4,
    )

    def echo(state):
        return state.set("action", state["observation"].sum(-1, keepdim=True))

    buffer = replay(50)
    for batch in Collector(env, echo, frames_per_batch=20, total_frames=120, trust_policy=True):
        buffer.extend(batch.reshape(-1))
    rows = buffer[:]
    before, after = rows["observation"], rows["next", "observation"]
    assert set(before[:, 0].tolist()) == {0, 1, 1.5, 2}
    assert (after[:, 0] == before[:, 0] + rows["next", "duration"][:, 0]).all()
    assert (after[:, 1] == before[:, 1]).all()
    assert (rows["action"][:, 0] == before.sum(-1)).all()
    assert len(set(before[:, 1].tolist())) > 12


def test_unflattened_lanes_are_refused_with_the_remedy(sde):
    env = sde(lanes=2, clock=clocks.Regular(0.1))
    with pytest.raises(ValueError, match="reshape"):
        replay(50).extend(env.rollout(3))


def test_renamed_and_extra_keys_come_back_exactly():
    rows = TensorDict(
        {
            "seen.raw": torch.randn(5, 2, 3),
            "id": 2**53 + torch.arange(5),
            "next": {"dt": torch.rand(5, 1) + 1, "clock": 1e9 + torch.rand(5, 3).double()},
        },
        [5],
    )
    sampler = DurationSampler(("next", "dt"))
    buffer = ReplayBuffer(storage=PackedStorage(9), sampler=sampler, collate_fn=lambda x: x)
    buffer.extend(rows)
    sample = buffer.sample(20)
    assert set(sample.keys(True, True)) == set(rows.keys(True, True))
    assert (sample == rows[sample["id"] - 2**53]).all()
    (copy := PackedStorage(9)).load_state_dict(buffer.storage.state_dict())
    assert (copy.get(3) == rows[3]).all()


@pytest.mark.parametrize("make", [partial(replay, 150), partial(WindowReplay, 150, 0.2)])
def test_a_buffer_that_is_dumped_and_loaded_gives_the_same_samples(make, tmp_path):
    first, second = make(), make()
    for steps in hamflow.make("lq", lanes=4).rollout(60, break_when_any_done=False).split(50, 1):
        if len(first):
            first.dumps(tmp_path)
            second.loads(tmp_path)
            assert len(second) == 150
        for buffer in (first, second):
            buffer.extend(steps if isinstance(buffer, WindowReplay) else steps.reshape(-1))
    samples = [torch.manual_seed(0) and buffer.sample(64) for buffer in (first, second)]
    assert (samples[0] == samples[1]).all()

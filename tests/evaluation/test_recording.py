"""Videos: their timing, their pictures and their refusals."""

import sys
from ctypes.util import find_library

import imageio_ffmpeg
import numpy as np
import pytest

import hamflow
from hamflow import cli
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError
from hamflow.runs import environments
from hamflow.training import new_agent

SMALL = {"width": 64, "height": 48}


@pytest.fixture(scope="module")
def walker():
    env = hamflow.make("walker-run", episode_duration=0.4, lanes=1)
    return new_agent("ct_sac", env), env


def trace(name, clock=None, **options):
    """The trace of 0.3 s under one action, which must end where an untraced episode does."""
    plain = hamflow.make(name, clock=clock, episode_duration=0.3, lanes=1, **options)
    simulator, traces = plain.simulator.traced()
    ends = [
        env.rollout(1_000, lambda td: td.set("action", plain.action_spec.zero() + 0.5))
        for env in (plain, TimedEnv(simulator, plain.clock, 1))
    ]
    assert (ends[0] == ends[1]).all()
    return traces[0]


@pytest.mark.parametrize("name", ["humanoid-walk", "finger-turn_easy", "cartpole-swingup"])
def test_frames_do_not_depend_on_the_holds(name):
    long = trace(name, hamflow.clocks.Regular(0.15), midpoints=False).resample(30)
    assert len(long) == 9
    assert np.abs(np.diff(long, axis=0)).max(1).min() > 0
    assert long == pytest.approx(trace(name).resample(30), abs=1e-9)


def test_a_frame_between_physics_steps_is_interpolated():
    traced = trace("cheetah-run", force_noise=0.5)
    poses = traced.poses
    assert traced.resample(200)[1] == pytest.approx((poses[2] + poses[3]) / 2, abs=1e-12)


def test_a_trace_keeps_the_target_of_its_own_episode():
    simulator, traces = hamflow.make("reacher-easy", lanes=1).simulator.traced()
    env = TimedEnv(simulator, hamflow.clocks.Regular(0.02), 1)
    env.reset()
    target = env.simulator.lanes.model(0).geom("target").pos.copy()
    env.reset()
    first, second = (each.model.geom("target").pos for each in traces)
    assert (first == target).all() and (second != target).any()


@pytest.mark.skipif(sys.platform == "linux" and not find_library("OSMesa"), reason="needs OSMesa")
@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_a_video_moves_in_simulated_time(walker, tmp_path, suffix):
    file = tmp_path / f"walker{suffix}"
    file.write_text("old")
    result = hamflow.record(*walker, file, seed=3, overwrite=True, **SMALL)
    assert result == hamflow.evaluate(*walker, 1, seed=3)
    about, *frames = imageio_ffmpeg.read_frames(str(file))
    assert (len(frames), about["fps"], about["size"]) == (10, 25, (64, 48))
    pixels = np.array([list(frame) for frame in frames])
    assert np.abs(np.diff(pixels, axis=0)).max(1).min() > 30
    assert list(tmp_path.iterdir()) == [file]


def test_without_opengl_the_error_has_a_remedy_and_no_file_is_left(walker, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "missing")
    with pytest.raises(SettingError, match=r"needs OpenGL.*missing: RuntimeError.*libosmesa6"):
        hamflow.record(*walker, tmp_path / "walker.mp4")
    assert not list(tmp_path.iterdir())


def test_the_error_without_an_encoder_names_the_extra(walker, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(SettingError, match=r"hamflow\[video\]"):
        hamflow.record(*walker, tmp_path / "walker.mp4")


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("a.avi", {}, "Choose from: .mp4, .gif"),
        ("a.gif", {"frame_rate": 60}, "50 or less"),
        ("a.mp4", {"width": 65}, "even"),
        ("a.mp4", {"camera": "sid"}, "Did you mean 'side'"),
    ],
)
def test_bad_options_are_refused(walker, tmp_path, file, options, message):
    with pytest.raises(SettingError, match=message):
        hamflow.record(*walker, tmp_path / file, **options)


def test_equations_are_refused(walker, tmp_path):
    with pytest.raises(SettingError, match="pendulum cannot be filmed"):
        hamflow.record(walker[0], hamflow.make("pendulum"), tmp_path / "pendulum.mp4")


def test_the_command_keeps_an_existing_video(walker, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hamflow, "load", lambda folder, **code: walker[0])
    monkeypatch.setattr(environments, "load_env", lambda folder, env: walker[1])
    (tmp_path / "video.mp4").write_text("old")
    assert cli.main(["video", str(tmp_path), "--seed", "1", "--clock", "regular"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "video.mp4").read_text() == "old"

"""A video of one evaluation episode on a DeepMind Control task."""

from contextlib import closing
from pathlib import Path

from hamflow import clocks
from hamflow.agents.agent import Agent
from hamflow.envs import TimedEnv
from hamflow.envs.opening import require_env
from hamflow.errors import SettingError
from hamflow.evaluation.returns import Evaluation, evaluate
from hamflow.report.video import VideoFile


def record(
    agent: Agent,
    env: TimedEnv,
    file: str | Path,
    seed: int = 0,
    clock: clocks.Clock | None = None,
    *,
    camera: str | None = None,
    frame_rate: int = 25,
    width: int = 480,
    height: int = 360,
    overwrite: bool = False,
) -> Evaluation:
    """Film the episode of `evaluate(agent, env, 1, seed, clock)`, and return its evaluation.

    `file` ends in .mp4 or .gif. It has `frame_rate` frames to each simulated second, whatever the
    holds. `camera` names one of the task's; by default, the one that tracks the body.
    """
    require_env(env)
    # Asked by attribute, because the class cannot be imported without dm_control.
    if not hasattr(env.simulator, "traced"):
        raise SettingError(
            f"{env.origin.name or 'This environment'} cannot be filmed. Videos are of DeepMind"
            " Control tasks, such as cheetah-run; for equations, plot agent.value and agent.act."
        )
    video = VideoFile(Path(file), width, height, frame_rate, overwrite)
    from hamflow.envs.control_suite.rendering import choose_camera, render

    simulator, traces = env.simulator.traced()
    result = evaluate(agent, TimedEnv(simulator, env.clock, 1, origin=env.origin), 1, seed, clock)
    model, poses = traces[0].model, traces[0].resample(frame_rate)
    with closing(render(model, poses, choose_camera(model, camera), width, height)) as frames:
        video.write(frames)
    return result

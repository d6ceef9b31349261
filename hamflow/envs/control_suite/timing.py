"""Each task's clock, physics step and training defaults. Times are in seconds."""

from dataclasses import dataclass

from hamflow.clocks import TwoTailed
from hamflow.envs.control_suite.original import Original


@dataclass(frozen=True)
class Timing:
    """What hamflow adds to a task. Its regular step and episode duration are dm_control's."""

    physics_step: float
    clock: TwoTailed
    training: dict[str, float]
    """The time scales and the budget that the task adds to the "robot" preset."""
    decision_cap: int | None = None
    """The most decisions in an episode on `clock`."""


def _training(discount_rate: float, decisions: int = 1_000_000, **more: float) -> dict[str, float]:
    usual = {"decisions": decisions, "replay_capacity": decisions // 2}
    return {"discount_rate": discount_rate, **usual, **more}


BENCHMARKS = {
    "cheetah-run": Timing(
        0.002,
        TwoTailed(0.002, 0.03),
        _training(1.5, response_time=0.02, decisions_per_update=6.0, update_ramp=0.8),
        2_000,
    ),
    "walker-run": Timing(
        0.0025,
        TwoTailed(0.005, 0.075),
        _training(
            0.8,
            response_time=0.05,
            window=0.0,
            polyak_rate=0.045,
            decisions_per_update=7.0,
            update_ramp=0.6,
            width=448,
        ),
        2_000,
    ),
    "quadruped-run": Timing(0.005, TwoTailed(0.005, 0.05), _training(0.6), 2_000),
    "humanoid-walk": Timing(
        0.005,
        TwoTailed(0.01, 0.04, 0.4, 0.4),
        _training(0.6, 2_000_000, response_time=0.07, decisions_per_update=8.0, width=384),
        1_000,
    ),
}
"""The tasks of the CT-SAC paper, on its clocks."""


def timing_of(name: str, original: Original) -> Timing:
    """A benchmark's timing, or else cheetah's and walker's scaled to the task's control step."""
    if name in BENCHMARKS:
        return BENCHMARKS[name]
    step, control = original.physics.timestep(), original.control_step
    shortest = max(1, round(control / 5 / step)) * step
    # Rounded so that a user who types the clock gets an equal one.
    clock = TwoTailed(round(shortest, 9), round(3 * control, 9))
    return Timing(step, clock, _training(0.02 / control))

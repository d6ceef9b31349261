"""Swing up a noisy pendulum that is controlled 200 times a second, with CT-DDPG.

    python recipes/ct_ddpg.py [--env Pendulum-v1] [--step H] [--noise SIGMA] [--seed N] [--out DIR]

Copy this file and change it.
"""

import math
from pathlib import Path

import tyro
from torchrl.collectors import Collector

import hamflow
from hamflow.cli import run_recipe
from hamflow.data import WindowReplay
from hamflow.envs.gym_tasks import GYM_TASKS
from hamflow.errors import require_known
from hamflow.objectives import MartingaleLoss
from hamflow.runs import run_folder
from hamflow.training import fit, new_agent, training_lanes


def main(
    env: str = "Pendulum-v1",
    step: float | None = None,
    noise: float | None = None,
    seed: int = 0,
    decisions: int | None = None,
    updates: int | None = None,
    out: Path | None = None,
    resume: bool = False,
) -> None:
    """Train, then compare the final policy with an untrained one.

    Args:
        env: Pendulum-v1, HalfCheetah-v5, Hopper-v5 or Walker2d-v5.
        step: The time between decisions, in seconds. By default, the task's small step.
        noise: σ. By default, that of the task's hard setting.
        seed: The same seed gives the same run.
        decisions: The budget. By default, the task's own simulated time at this step.
        updates: Gradient steps. By default, the task's own.
        out: A new folder for the run. By default, one under runs/.
        resume: Go on from the checkpoint in that folder, with the same flags as before.
    """
    require_known("Gymnasium task", env, GYM_TASKS)
    task = hamflow.make(
        env,
        step=GYM_TASKS[env].small_step if step is None else step,
        noise=GYM_TASKS[env].hard_noise if noise is None else noise,
    )
    budget = {"decisions": decisions, "updates": updates}
    budget = {name: count for name, count in budget.items() if count is not None}
    agent = new_agent("ct_ddpg", task, seed=seed, **budget)
    settings, model, scales = agent.settings, agent.model, agent.system.scales

    # The explorer's noise is correlated in time: fresh noise at every step would average away.
    collector = Collector(
        training_lanes(agent, task),
        settings.explorer(model),
        frames_per_batch=settings.decisions_per_round,
        total_frames=settings.total_decisions,
        track_traj_ids=False,
        auto_register_policy_transforms=False,
    )

    # A window lasts the same time at any step, and q is evaluated at only a few of its holds.
    replay = WindowReplay(settings.replay_capacity, settings.window, pieces=settings.pieces)

    # Gradients reach V and q at a window's start only: its later states carry its own noise.
    loss = MartingaleLoss(
        model.value_network,
        model.rate_network,
        model.actor_network,
        discount_rate=settings.discount_rate,
        every_q=settings.every_q,
        terminal_weight=settings.terminal_weight,
        actor_share=settings.actor_share,
        side_share=settings.side_share,
        reward_scale=scales.reward_spread,
        time_scale=math.sqrt(scales.mean_duration * (settings.window + scales.mean_duration)),
    )
    before = hamflow.evaluate(agent, task).integrated_return
    out = out or run_folder.new_path("ct_ddpg")
    fit(agent, collector, replay, loss, out=out, resume=resume)

    after = hamflow.evaluate(agent, task).integrated_return
    print(f"integrated_return {after:.4g}, and {before:.4g} untrained. The run is in {out}")


if __name__ == "__main__":
    run_recipe(lambda: tyro.cli(main))

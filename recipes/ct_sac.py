"""Teach a simulated animal to run from irregularly timed decisions, with CT-SAC.

    python recipes/ct_sac.py [--env cheetah-run] [--seed N] [--decisions N] [--out DIR]

It needs the dm-control extra. Copy this file and change it.
"""

from pathlib import Path
from typing import Literal

import tyro
from torchrl.collectors import Collector

import hamflow
from hamflow.cli import run_recipe
from hamflow.data import WindowReplay
from hamflow.objectives import SingleCriticLoss
from hamflow.runs import run_folder
from hamflow.training import fit, new_agent, training_lanes


def main(
    env: str = "cheetah-run",
    seed: int = 0,
    decisions: int | None = None,
    out: Path | None = None,
    resume: bool = False,
    algorithm: Literal["ct_sac", "ct_td3"] = "ct_sac",
) -> None:
    """Train, then evaluate the final policy on the irregular and on the regular clock.

    Args:
        env: Any DeepMind Control domain-task, or a built-in SDE task.
        seed: The same seed gives the same run.
        decisions: The budget. By default, the task's own.
        out: A new folder for the run. By default, one under runs/.
        resume: Go on from the checkpoint in that folder, with the same flags as before.
        algorithm: ct_td3 is the hard form: temperature 0, and noise added to the actions.
    """
    task = hamflow.make(env)
    budget = {} if decisions is None else {"decisions": decisions}
    agent = new_agent(algorithm, task, seed=seed, **budget)
    settings, model = agent.settings, agent.model

    # The explorer's noise is correlated in time: fresh noise every 2 ms would average away.
    collector = Collector(
        training_lanes(agent, task),
        settings.explorer(model),
        frames_per_batch=settings.decisions_per_round,
        total_frames=settings.total_decisions,
        track_traj_ids=False,
        auto_register_policy_transforms=False,
    )

    # Most holds are short and say little about a rate, so they are drawn by their duration.
    # A window then joins each short hold to the next ones, so that its effect stands out.
    replay = WindowReplay(settings.replay_capacity, settings.window, by_duration=True)

    # One critic carries Q = V/c + q, so actions stay apart in Q however short the holds are.
    loss = SingleCriticLoss(
        model.actor_network,
        model.critic_network,
        discount_rate=settings.discount_rate,
        reference_time=settings.reference_time,
        temperature=model.alpha,
        target=settings.target,
        richardson=settings.richardson,
        shared_noise=settings.shared_noise,
        smoothing=settings.smoothing if algorithm == "ct_td3" else 0.0,
        actions=task.actions,
        actor_share=settings.actor_share,
        reward_scale=agent.system.scales.reward_spread,
    )
    out = out or run_folder.new_path(algorithm)
    fit(agent, collector, replay, loss, out=out, resume=resume)

    regular = hamflow.clocks.Regular(task.simulator.regular_duration)
    for name, clock in {"irregular": task.clock, "regular": regular}.items():
        result = hamflow.evaluate(agent, task, clock=clock)
        print(
            f"{name} clock: integrated_return {result.integrated_return:.4g},"
            f" reward_sum {result.reward_sum:.5g}"
        )
    print(f"The run is in {out}")


if __name__ == "__main__":
    run_recipe(lambda: tyro.cli(main))

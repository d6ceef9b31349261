"""The standard way to put an algorithm's parts together."""

from pathlib import Path
from typing import Any

from torchrl.collectors import Collector

from hamflow import seeds
from hamflow.envs import TimedEnv
from hamflow.training.agent import Agent
from hamflow.training.loop import Probe, fit
from hamflow.training.preparation import new_agent, training_lanes


def train(
    algorithm: str,
    env: TimedEnv,
    *,
    out: str | Path | None = None,
    probe: Probe | None = None,
    progress: bool = True,
    **settings: Any,
) -> Agent:
    """Train an agent on a copy of `env`.

    Args:
        algorithm: A name from `hamflow.algorithms.ALGORITHMS`.
        env: The result of `hamflow.make` or `hamflow.from_sde`.
        out: The folder to write the run to. Without it, nothing is written.
        probe: A function of the agent whose results are added to each row of progress.csv.
        progress: Whether to show a progress bar on a terminal.
        **settings: Fields of the algorithm's settings, such as `discount_rate` and `decisions`,
            and `preset`, the name of a group of them.
    """
    agent = new_agent(algorithm, env, **settings)
    resolved = agent.settings
    # Making a collector tries the policy, which draws random numbers.
    with seeds.seeded(resolved.seed, "collector"):
        collector = Collector(
            training_lanes(agent, env),
            resolved.explorer(agent.model),
            frames_per_batch=resolved.decisions_per_round,
            total_frames=resolved.total_decisions,
            track_traj_ids=False,
            auto_register_policy_transforms=False,
        )
    loss = resolved.loss(agent.model, agent.system)
    return fit(agent, collector, resolved.replay(), loss, out=out, probe=probe, progress=progress)

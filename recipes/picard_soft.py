"""Learn a noisy control problem with the hard and the soft value flow, and check both exactly.

    python recipes/picard_soft.py [--env pendulum] [--seed N] [--out DIR]

`learn` shows how the parts fit together. Copy this file and change it.
"""

from pathlib import Path
from typing import Any

import tyro
from torchrl.collectors import Collector
from torchrl.data import ReplayBuffer

from hamflow.cli import run_recipe
from hamflow.data import DurationSampler, PackedStorage, WindowReplay
from hamflow.envs import TimedEnv
from hamflow.modules.exploration import Explorer
from hamflow.objectives import PicardLoss
from hamflow.parallel.comparison import compare
from hamflow.report.comparison import table
from hamflow.training import Agent, fit, new_agent, training_lanes
from hamflow.training.loop import Probe


def learn(env: TimedEnv, out: Path, probe: Probe, **choices: Any) -> Agent:
    """Train one flow: the hard one at temperature 0, and the soft one above it."""
    # A short run of random actions gives the problem's scales, and the defaults follow from them.
    agent = new_agent("picard", env, **choices)
    settings, model = agent.settings, agent.model

    # Each lane holds its action for a duration of its own, and reports the midpoint of the hold.
    collector = Collector(
        training_lanes(agent, env),
        Explorer(
            model, settings.random_share, settings.exploration_noise, settings.correlation_time
        ),
        frames_per_batch=settings.decisions_per_round,
        total_frames=settings.total_decisions,
        track_traj_ids=False,
        auto_register_policy_transforms=False,
    )

    # A short hold says little about a rate, so holds are drawn in proportion to their duration.
    if settings.window:
        replay = WindowReplay(settings.replay_capacity, settings.window, by_duration=True)
    else:
        replay = ReplayBuffer(
            storage=PackedStorage(settings.replay_capacity, midpoints=settings.richardson),
            sampler=DurationSampler(),
            collate_fn=lambda batch: batch,
        )

    # V ⇒ q: fit q to the change in V over each hold. q ⇒ V: step V along the Hamiltonian of q.
    loss = PicardLoss(
        model.value_network,
        model.rate_network,
        model.actor_network,  # None where a grid or a list of actions is searched
        actions=env.actions,
        discount_rate=settings.discount_rate,
        flow_step=settings.flow_step,
        temperature=model.alpha,
        richardson=settings.richardson,
        reward_scale=agent.system.scales.reward_spread,
        generator=settings.generator,
        direct=settings.direct,
        literal=settings.literal,
        anchored=bool(agent.system.scales.horizon),
    )
    return fit(agent, collector, replay, loss, out=out, probe=probe)


def main(
    env: str = "pendulum",
    seed: int = 0,
    out: Path | None = None,
    decisions: int = 0,
    states: int | None = None,
) -> None:
    """Compare the hard and the soft flow with the exact solution.

    Args:
        env: lq, pendulum or double-well; or, with the hard flow alone, merton, execution,
            market-making or hjb-100.
        seed: The same seed gives the same run.
        out: A new folder for the results. By default, one under runs/.
        decisions: The budget of each flow. 0 takes the default.
        states: The number of states of lq.
    """
    options = {} if states is None else {"states": states}
    folder = compare(
        env, out=out, learn=learn, task_options=options, seed=seed, decisions=decisions
    )
    print(table(folder))


if __name__ == "__main__":
    run_recipe(lambda: tyro.cli(main))

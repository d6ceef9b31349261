"""Learn a noisy control problem with the hard and the soft value flow, and check both exactly.

    python recipes/picard_soft.py [--env pendulum] [--flow-step T] [--holds SHORTEST LONGEST]
    python recipes/picard_soft.py --env thermal:Room --reward-is rate --discount-rate 0.008

`learn` shows how the parts fit together. Copy this file and change it.
"""

from pathlib import Path
from typing import Any, Literal

import tyro
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import RandomSampler, ReplayBuffer

import hamflow
from hamflow.cli import run_recipe
from hamflow.clocks import Uniform
from hamflow.data import DurationSampler, PackedStorage, WindowReplay
from hamflow.envs import TimedEnv
from hamflow.envs.opening import open_env
from hamflow.modules.exploration import Explorer
from hamflow.modules.layers import Gate
from hamflow.objectives import PicardLoss
from hamflow.problems import TASKS
from hamflow.report.comparison import table
from hamflow.training import Agent, fit, new_agent, run_folder, training_lanes
from hamflow.training.loop import Probe


def layers(inputs: int, outputs: int, width: int = 48, depth: int = 3) -> nn.Module:
    """The body of V, of q and of the actor. hamflow scales its inputs and its outputs."""
    hidden = []
    for fan_in in [inputs] + [width] * (depth - 1):
        hidden += [nn.Linear(fan_in, 2 * width), nn.LayerNorm(2 * width), Gate()]
    head = nn.Linear(width, outputs)
    # V starts level, and q with no favourite action.
    head.weight.data *= 0.05
    head.bias.data.zero_()
    return nn.Sequential(*hidden, head)


def learn(env: TimedEnv, out: Path, probe: Probe | None = None, **choices: Any) -> Agent:
    """Train one flow: the hard one at temperature 0, and the soft one above it."""
    # A short run of random actions gives the problem's scales, and the defaults follow from them.
    # The exact generator on many states needs a direct path, which only the standard layers have.
    networks = None if env.origin.tuned.get("picard", {}).get("direct") else layers
    # The flow stays model-free, though `hamflow.train` would end by using known equations.
    agent = new_agent("picard", env, networks=networks, pathwise=False, **choices)
    settings, model, system = agent.settings, agent.model, agent.system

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
    # Where events end them, they are drawn uniformly and the loss weighs them.
    by_duration = settings.duration_sampling
    if settings.window:
        replay = WindowReplay(settings.replay_capacity, settings.window, by_duration=by_duration)
    else:
        replay = ReplayBuffer(
            storage=PackedStorage(settings.replay_capacity, midpoints=settings.richardson),
            sampler=DurationSampler() if by_duration else RandomSampler(),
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
        reward_scale=system.scales.reward_spread,
        generator=settings.generator,
        direct=settings.direct,
        literal=settings.literal,
        anchored=bool(system.scales.horizon),
        weighs_durations=not by_duration,
    )
    return fit(agent, collector, replay, loss, out=out, probe=probe)


def main(
    env: str = "pendulum",
    flow_step: float = 0.0,
    holds: tuple[float, float] | None = None,
    seed: int = 0,
    out: Path | None = None,
    decisions: int | None = None,
    states: int | None = None,
    discount_rate: float | None = None,
    reward_is: Literal["rate", "amount"] | None = None,
    dt: float | None = None,
    temperature: float = 0.0,
) -> None:
    """Compare the hard and the soft flow with an exact solution, or learn your own environment.

    Args:
        env: lq, pendulum or double-well; with the hard flow alone, merton, execution,
            market-making or hjb-100; or your own, as module:function or a Gymnasium id.
        flow_step: τ, the time by which a step of the flow moves V. It need not be the duration u
            of a hold. 0 takes the default.
        holds: The shortest and the longest u of a built-in task, which is uniform between them.
        seed: The same seed gives the same run.
        out: A new folder for the results. By default, one under runs/.
        decisions: The budget of each flow.
        states: The number of states of lq.
        discount_rate: β, for your own environment.
        reward_is: What its reward means.
        dt: The duration of its steps, if it does not report one.
        temperature: α for your own environment. 0 gives the hard flow.
    """
    choices = given(seed=seed, flow_step=flow_step, decisions=decisions)
    own = given(discount_rate=discount_rate, temperature=temperature or None)
    options = given(states=states, reward_is=reward_is, dt=dt, clock=holds and Uniform(*holds))
    if env in TASKS and not own:
        print(table(hamflow.compare(env, out=out, learn=learn, task_options=options, **choices)))
    else:
        out = out or run_folder.new_path("picard")
        learn(open_env(env, **options), out, **choices, **own)
        print(f"The run is in {out}")


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


if __name__ == "__main__":
    run_recipe(lambda: tyro.cli(main))

"""Continuous-time PPO: an algorithm from outside the package, made of TorchRL's own parts.

    python recipes/ct_ppo.py [--env pendulum] [--seed N] [--decisions N] [--out DIR]
    hamflow train recipes/ct_ppo.py:CTPPO --env pendulum

It is the on-policy baseline. Copy this file to add an algorithm of your own.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import tyro
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss

import hamflow
from hamflow.algorithms import Settings
from hamflow.algorithms.settings.actor import box_of
from hamflow.cli import run_recipe
from hamflow.formulas import rates
from hamflow.modules.critics import ValueNetwork
from hamflow.modules.custom import TorchRLModel
from hamflow.modules.layers import ActionScale
from hamflow.training import run_folder


class Gaussian(ActionScale):
    """A mean within the bounds, and a deviation. The environment clamps the draws."""

    def forward(self, outputs):
        mean, spread = outputs.chunk(2, -1)
        return self.from_unit(mean.tanh()), self.radius * (0.01 + (spread - 1).sigmoid())


@dataclass(frozen=True, kw_only=True)
class CTPPO(Settings):
    """PPO whose discount, traces and advantages all follow the durations of the holds."""

    trace_time: float = 0.0
    """How far an advantage looks along its path, in time units. By default a fifth of 1/β."""
    steps: int = 0
    """The steps of each lane in a round. By default they last about four `trace_time`s."""
    clip: float = 0.2
    """How far a round may move the odds of an action."""
    batch_size: int = 256
    decisions_per_update: float = 50.0
    learning_rate: float = 2e-3
    depth: int = 2
    richardson: bool = False

    def resolve(self, system):
        trace_time = self.trace_time or system.scales.lookahead / 5
        steps = self.steps or max(16, math.ceil(4 * trace_time / system.scales.mean_duration))
        sized = super().resolve(system)
        return replace(sized, trace_time=trace_time, steps=steps)

    @property
    def decisions_per_round(self):
        return self.lanes * self.steps

    def model(self, system, own):
        def layers(inputs, outputs):
            return MLP(inputs, outputs, num_cells=[self.width] * self.depth)

        normalizer, box, scales = self.normalizer(system), box_of(system), system.scales
        body = (own.actor or layers)(normalizer.size, 2 * box.size)
        gaussian = nn.Sequential(normalizer, body, Gaussian(box))
        actor = ProbabilisticActor(
            TensorDictModule(gaussian, ["observation"], ["loc", "scale"]),
            in_keys=["loc", "scale"],
            distribution_class=IndependentNormal,
            return_log_prob=True,
        )
        value = ValueNetwork(normalizer, scales, _value_unit(system), 0.0, own.critic or layers)
        critic = TensorDictModule(value, ["observation"], ["state_value", "_"])
        return TorchRLModel(normalizer, box, actor=actor, value=critic)

    def explorer(self, model):
        return model.actor_network

    def replay(self):
        """It holds one round, so every update is on the present policy's data."""
        storage = LazyTensorStorage(self.decisions_per_round)
        return ReplayBuffer(storage=storage, sampler=SamplerWithoutReplacement())

    @torch.no_grad()
    def before_replay(self, model, batch):
        """Add generalised advantages to a round of `[lanes, steps]`."""
        after, beta = batch["next"], self.discount_rate
        duration, lump = after["duration"], after["lump"]
        now, later = (
            model.value_network(x.select("observation"))["state_value"] for x in (batch, after)
        )
        discount = rates.discount(duration, beta)
        earned = rates.discounted_reward(after["reward"] - lump, duration, beta) + discount * lump

        # This is the advantage rate q times the duration, so a hold counts as long as it lasts.
        advantage = earned + discount * later * ~after["terminated"] - now
        carried = discount * torch.exp(-duration / self.trace_time) * ~after["done"]
        for step in reversed(range(batch.shape[1] - 1)):
            advantage[:, step] += carried[:, step] * advantage[:, step + 1]

        rows = batch.select("observation", "action", "action_log_prob")
        return rows.update(
            {
                "advantage": (advantage - advantage.mean()) / advantage.std(),
                "value_target": now + advantage,
            }
        )

    def loss(self, model, system):
        return ClipPPOLoss(
            model.actor_network,
            model.value_network,
            clip_epsilon=self.clip,
            entropy_bonus=False,
            critic_coeff=_value_unit(system) ** -2,
            loss_critic_type="l2",
        )


def _value_unit(system):
    return system.scales.reward_spread * system.scales.lookahead / 3


def main(env: str = "pendulum", seed: int = 0, decisions: int = 300_000, out: Path | None = None):
    """Train on a built-in task with continuous actions, and print the verdict.

    Args:
        env: The task.
        seed: The same seed gives the same run.
        decisions: The budget.
        out: A new folder for the run. By default, one under runs/.
    """
    out = out or run_folder.new_path("ct_ppo")
    hamflow.train(CTPPO, env, seed=seed, decisions=decisions, out=out)
    print(f"The run is in {out}")


if __name__ == "__main__":
    run_recipe(lambda: tyro.cli(main))

"""Stopping a run whose values have left the range that its rewards allow."""

import math

from tensordict import TensorDictBase

from hamflow import keys
from hamflow.errors import DivergenceError
from hamflow.training.agent import Agent

MARGIN = 10
"""How many times the largest possible value counts as divergence."""
ENTROPY_ALLOWANCE = 20
"""More nats than a policy gains or loses in one action dimension."""


class Watchdog:
    """Bounds V by the largest reward rate seen so far, earned over the whole lookahead."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.largest_rate = agent.system.scales.reward_spread

    def include(self, transitions: TensorDictBase) -> None:
        """Take note of the rewards in newly collected transitions."""
        after = transitions.get("next")
        lump = after.get(keys.LUMP)
        rate = (after.get(keys.REWARD) - lump).abs() / after.get(keys.DURATION)
        rate += lump.abs() / self.agent.system.scales.mean_duration
        self.largest_rate = max(self.largest_rate, rate.max().item())

    def check(self, outputs: dict[str, float], updates: int) -> None:
        """Raise if the outputs of the loss show divergence."""
        system = self.agent.system
        entropy = self.agent.model.temperature * ENTROPY_ALLOWANCE * system.actions.size
        bound = (self.largest_rate + entropy) * system.scales.lookahead
        if broken := [name for name, output in outputs.items() if not math.isfinite(output)]:
            cause = f"{broken[0]} is {outputs[broken[0]]}"
        elif outputs.get("largest_value", 0.0) > MARGIN * bound:
            cause = (
                f"|V| reached {outputs['largest_value']:.3g}, and the rewards seen allow at most"
                f" {bound:.3g}"
            )
        else:
            return
        raise DivergenceError(
            f"The values diverged by update {updates:,}: {cause}. Lower the flow step, polyak_rate"
            " or learning_rate, and leave literal and allow_unstable off."
        )

"""Stopping a run whose values have left the range that its rewards allow."""

import math

import torch
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.agents.agent import Agent
from hamflow.errors import DivergenceError
from hamflow.plumbing.resumable import Resumable

MARGIN = 10
"""How many times the largest possible value counts as divergence while the run goes on."""
ENTROPY_ALLOWANCE = 20
"""More nats than a policy gains or loses in one action dimension."""


class Watchdog(Resumable):
    """Bounds V by the extreme rewards seen so far, earned over the whole lookahead."""

    saved = ("lowest_rate", "highest_rate", "lowest_lump", "highest_lump")

    def __init__(self, agent: Agent) -> None:
        self.agent, self.scales = agent, agent.system.scales
        self.lowest_rate = self.highest_rate = self.scales.reward_mean
        self.lowest_lump = self.highest_lump = 0.0

    def include(self, transitions: TensorDictBase) -> None:
        """Take note of the rewards in newly collected transitions."""
        after = transitions.get("next")
        lump = after.get(keys.LUMP, torch.zeros(()))
        final = lump * after.get(keys.TERMINATED)
        # A lump that ends nothing may come at every decision.
        rate = (after.get(keys.REWARD) - lump) / after.get(keys.DURATION)
        rate += (lump - final) / self.scales.mean_duration
        if not self.scales.horizon and after.get(keys.TERMINATED).any():
            # What follows the end of an episode earns nothing.
            rate = torch.cat([rate, rate.new_zeros(1, 1)])
        self.lowest_rate = min(self.lowest_rate, rate.min().item())
        self.highest_rate = max(self.highest_rate, rate.max().item())
        self.lowest_lump = min(self.lowest_lump, final.min().item())
        self.highest_lump = max(self.highest_lump, final.max().item())

    def check(self, outputs: dict[str, float], updates: int) -> None:
        """Raise if the outputs of the loss show divergence."""
        floor, ceiling = self._bounds()
        lowest, highest = outputs.get("lowest_value", floor), outputs.get("highest_value", ceiling)
        if broken := [name for name, output in outputs.items() if not math.isfinite(output)]:
            cause = f"{broken[0]} is {outputs[broken[0]]}"
        elif (largest := max(-lowest, highest)) > MARGIN * max(-floor, ceiling):
            cause = f"|V| reached {largest:.3g}, {_allowed(floor, ceiling)}"
        else:
            return
        raise DivergenceError(
            f"The values diverged by update {updates:,}: {cause}. Lower the flow step, polyak_rate"
            " or learning_rate, and leave literal and allow_unstable off. If the system is"
            " unstable, explore less wildly: tighten the action bounds or shorten the episodes."
        )

    def excess(self, outputs: dict[str, float]) -> str | None:
        """Whether the last outputs have V above what any policy could earn, in words.

        That is no reason to stop, because the policy is often good all the same.
        """
        floor, ceiling = self._bounds()
        if (highest := outputs.get("highest_value", ceiling)) > ceiling:
            return f"V ended as high as {highest:.3g}, {_allowed(floor, ceiling)}"
        return None

    def _bounds(self) -> tuple[float, float]:
        scales = self.scales
        entropy = self.agent.model.temperature * ENTROPY_ALLOWANCE * self.agent.system.actions.size
        slack = entropy + scales.reward_spread + 0.05 * abs(scales.reward_mean)
        # A deadline is only what random actions met, and a good policy may outlive it.
        span = scales.horizon or 1 / scales.discount_rate
        floor = (self.lowest_rate - slack) * span + self.lowest_lump
        ceiling = (self.highest_rate + slack) * span + self.highest_lump
        if scales.horizon:
            floor += min(0.0, scales.terminal_mean) - max(0.0, self.lowest_rate * span)
            ceiling += max(0.0, scales.terminal_mean) - min(0.0, self.highest_rate * span)
        return floor, ceiling


def _allowed(floor: float, ceiling: float) -> str:
    return f"and the rewards seen allow {floor:.3g} to {ceiling:.3g}"

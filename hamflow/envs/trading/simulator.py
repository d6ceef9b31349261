"""Lanes that trade through stretches of one period."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.envs.simulator import Hold, Simulator
from hamflow.envs.trading.history import History
from hamflow.errors import require_positive


@dataclass(frozen=True)
class Terms:
    """Sizes are shares of the initial capital."""

    cost: float
    """The share of each amount traded that is lost."""
    limit: float
    """The largest position in one asset after a trade, long or short."""
    most_trade: float
    """What an action of 1 buys."""

    def __post_init__(self) -> None:
        require_positive("cost", self.cost, or_zero=True)
        require_positive("limit", self.limit)
        require_positive("most_trade", self.most_trade)


class TradingSimulator(Simulator):
    """An action trades at the present bar's price. The reward is the profit up to the next
    decision, after costs. The observation is the history's features, and then each position as a
    share of its limit."""

    saved = ("bar", "position", "deadline")

    def __init__(
        self, history: History, period: str, terms: Terms, episode_duration: float
    ) -> None:
        require_positive("episode_duration", episode_duration)
        self.history, self.period, self.terms = history, history.periods[period], terms
        assets = history.price.shape[1]
        self.observation_size = history.features.shape[1] + assets
        self.actions = Box((-1.0,) * assets, (1.0,) * assets)
        self.regular_duration, self.episode_duration = history.bar, episode_duration

    def allocate(self, lanes: int, generator: Generator) -> None:
        self.generator = generator
        self.bar = np.full(lanes, self.period[0])
        self.position = np.zeros((lanes, self.actions.size))
        self.deadline = np.full(lanes, np.inf)

    def restart(self, mask: Tensor) -> Tensor:
        lanes, first, last = mask.numpy(), self.period[0], self.period[-1]
        time = self.history.time
        latest = min(max(first, time.searchsorted(time[last] - self.episode_duration)), last - 1)
        starts = torch.randint(
            first, int(latest) + 1, (int(lanes.sum()),), generator=self.generator
        )
        self.bar[lanes], self.position[lanes] = starts.numpy(), 0.0
        self.deadline[lanes] = time[self.bar[lanes]] + self.episode_duration
        return torch.from_numpy(self.observation())

    def observation(self) -> np.ndarray:
        parts = self.history.features[self.bar], self.position / self.terms.limit
        return np.concatenate(parts, 1, dtype=np.float32)

    def trade(self, action: np.ndarray, duration: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Trade, and go on to the bar at `duration` ahead. Returns the profit and the fee in it."""
        history, terms, now = self.history, self.terms, self.bar
        wanted = self.position + terms.most_trade * action.clip(-1, 1)
        held = np.where(history.is_open[now], wanted.clip(-terms.limit, terms.limit), self.position)
        fee = terms.cost * np.abs(held - self.position).sum(1)
        # The first bar at or after a moment is known when it comes. The nearest would not be.
        ahead = history.time.searchsorted(history.time[now] + duration - history.bar / 2)
        self.bar = np.minimum(np.maximum(ahead, now + 1), self.period[-1])
        self.position = held * history.price[self.bar] / history.price[now]
        return (self.position - held).sum(1) - fee, fee

    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        time = self.history.time
        # A lane that is stepped past the end of its period stays there, for one bar at a time.
        began = np.where(
            self.bar < self.period[-1], time[self.bar], time[self.bar] - self.history.bar
        )
        profit = torch.from_numpy(self.trade(action.numpy(), duration.numpy())[0])
        lasted, nothing = torch.from_numpy(time[self.bar] - began), torch.zeros_like(profit)
        is_over = torch.from_numpy(
            (time[self.bar] >= self.deadline) | (self.bar == self.period[-1])
        )
        observation = torch.from_numpy(self.observation())
        return Hold(
            observation=observation,
            duration=lasted,
            reward=profit,
            lump=nothing,
            reward_rate=profit / lasted,
            midpoint=observation,
            midpoint_duration=nothing,
            midpoint_reward=nothing,
            terminated=torch.zeros_like(is_over),
            truncated=is_over,
        )

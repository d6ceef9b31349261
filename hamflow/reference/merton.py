"""The closed form of Merton's problem with utility −1/consumption."""

import torch
from torch import Tensor

from hamflow.problems.task import Market
from hamflow.reference.solution import Solution


class MertonSolution(Solution):
    """V = −1/(c² × wealth), where c is the best consumption rate. States are log wealth."""

    def __init__(self, market: Market, discount_rate: float) -> None:
        super().__init__(0.0, error=0.0)
        self._market, self._discount_rate = market, discount_rate
        self._premium = market.growth - market.interest
        self._allocation = self._premium / (2 * market.volatility**2)
        sure_return = market.interest + self._allocation * self._premium / 2
        self._consumption = (discount_rate + sure_return) / 2

    def _value(self, state: Tensor) -> Tensor:
        return -torch.exp(-state[:, 0]) / self._consumption**2

    def _advantage_rate(self, state: Tensor, action: Tensor) -> Tensor:
        allocation, consumption = action.unbind(-1)
        growth = self._market.interest + allocation * self._premium - consumption
        decay = self._discount_rate + growth - (allocation * self._market.volatility) ** 2
        return self._value(state) * (self._consumption**2 / consumption - decay)

    def _act(self, state: Tensor) -> Tensor:
        return state.new_tensor([self._allocation, self._consumption]).repeat(len(state), 1)

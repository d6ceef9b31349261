"""What a log's controller did and earned."""

from functools import partial

from torch import nn

from hamflow.actions import ActionSet
from hamflow.data import Scales
from hamflow.modules.critics import ValueNetwork
from hamflow.modules.layers import mlp
from hamflow.modules.observations import Normalizer
from hamflow.modules.support import DEPTH, WIDTH, Support


class Behaviour(nn.Module):
    """The `support` of a log's actions, and the `value` of acting as it did."""

    def __init__(self, size: int, actions: ActionSet, scales: Scales, reach: float) -> None:
        super().__init__()
        self.normalizer = Normalizer(size)
        self.support = Support(self.normalizer, actions, reach)
        unit = scales.reward_spread * scales.lookahead
        self.value = ValueNetwork(
            self.normalizer, scales, unit, 0.0, partial(mlp, width=WIDTH, depth=DEPTH)
        )
        # It is fitted before the agent, whose losses must leave it alone.
        self.requires_grad_(False)

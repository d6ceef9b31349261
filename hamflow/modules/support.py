"""The actions that a log vouches for in each state."""

import math

import torch
from torch import Tensor, nn

from hamflow.actions import ActionSet, Box
from hamflow.modules.layers import ActionScale, mlp
from hamflow.modules.observations import Normalizer

LEVELS = (0.5, 0.025, 0.975)
"""The quantiles of the logged actions that are learned in each state."""
LEAST_VARIETY = 0.03
"""Actions that vary by less than this many half ranges cannot show which way is better."""
ODDS_PER_REACH = 7.0
"""A discrete action is allowed if the most frequent one is at most this^reach times as likely."""
WIDTH, DEPTH = 48, 3


class Support(nn.Module):
    """The actions that a policy may take in each state.

    `reach` widens the range that held 95% of the logged ones, around their median. `freedom` goes
    from 0 to 1 as the bounds open to all `actions`, in further training online.
    """

    freedom: Tensor
    reach: Tensor

    def __init__(self, normalizer: Normalizer, actions: ActionSet, reach: float) -> None:
        super().__init__()
        is_box = isinstance(actions, Box)
        outputs = actions.size * (len(LEVELS) if is_box else 1)
        self.body = nn.Sequential(normalizer, mlp(normalizer.size, outputs, WIDTH, DEPTH))
        self.logged = ActionScale(actions) if isinstance(actions, Box) else None
        self.register_buffer("freedom", torch.zeros(()))
        self.register_buffer("reach", torch.tensor(float(reach)), persistent=False)

    def quantiles(self, observation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those at `LEVELS`, where the least and the most logged action are −1 and 1."""
        median, below, above = self.body(observation).chunk(len(LEVELS), -1)
        # Exponential near zero, so that a narrow range is learned as precisely as a wide one.
        below, above = (nn.functional.softplus(side - 1) for side in (below, above))
        return median, median.detach() - below, median.detach() + above

    def bounds(self, observation: Tensor, allowed: ActionScale) -> tuple[Tensor, Tensor]:
        """The least and the most continuous action, within those `allowed`."""
        assert self.logged is not None
        median, low, high = self.quantiles(observation)
        variety = ((high - low) / 2) ** 4
        reach = self.reach * variety / (variety + LEAST_VARIETY**4)
        near = (
            self.logged.from_unit((median + reach * (x - median)).clamp(-1, 1)) for x in (low, high)
        )
        low, high = (side.clamp(allowed.low, allowed.high) for side in near)
        return low.lerp(allowed.low, self.freedom), high.lerp(allowed.high, self.freedom)

    def to_unit(self, observation: Tensor, action: Tensor, allowed: ActionScale) -> Tensor:
        """What a critic sees of an action: its departure from the logged median.

        A log's action mostly follows from the state. Given the action itself, a critic would use
        it as a feature of the state, and take that for its effect.
        """
        assert self.logged is not None
        median, low, high = self.quantiles(observation)
        departure = (self.logged.to_unit(action) - median) / (high - low).clamp(min=LEAST_VARIETY)
        return departure.clamp(-4, 4).lerp(allowed.to_unit(action), self.freedom)

    def forward(self, observation: Tensor) -> Tensor:
        """What to take from q for each discrete action: 0, or far more than any q."""
        logits = self.body(observation)
        shortfall = logits.amax(-1, keepdim=True) - logits
        return 1e30 * (shortfall * (1 - self.freedom) > math.log(ODDS_PER_REACH) * self.reach)

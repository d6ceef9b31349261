"""What is fitted to a log: how its system moves, what that earns, and how it was controlled."""

from functools import cached_property

import torch
from tensordict import TensorDictBase
from torch import Tensor

from hamflow import keys
from hamflow.actions import ActionSet, Box
from hamflow.envs.harness import Harness, Plan
from hamflow.estimation.ensemble import Ensemble, resampled
from hamflow.layouts import Layout

MEMORY_HOLDS = (1.0, 5.0, 25.0)
"""The time constants of the filters that remember the past, in mean holds."""
HIDDEN_SHARE = 0.02
"""The past is an input if it explains this share of what the present leaves of some speed."""
MOST_ROWS, RUN = 300_000, 1_000
"""A longer log is thinned to about the first number of rows, in runs of the second."""
CHECKED_ROWS, PAIRS = 20_000, 2_048


class Model:
    """Three ensembles, whose members share their resamples of the blocks.

    `motion` gives the speed of each observation and whether the process ends, `earning` the reward
    rate and the lump at an end, and `conduct` the logged action. Its `checked` rows are a sample
    for diagnostics, in runs of neighbours.
    """

    def __init__(
        self, rows: TensorDictBase, blocks: Tensor, actions: ActionSet, past: Tensor
    ) -> None:
        """`past` has what `memory_of` recalls at each of `rows`. `blocks` count from 0."""
        self.actions, self.size = actions, rows.get(keys.OBSERVATION).shape[1]
        kept = _in_runs(len(rows), MOST_ROWS)
        self.counts = resampled(blocks)
        self.rows, self.blocks, self.past = rows, blocks, past
        durations = rows.get(("next", keys.DURATION))
        self.mean_duration = durations.mean().item()
        self.shortest, self.longest = (each.item() for each in durations.aminmax())
        self.checked = _in_runs(len(rows), CHECKED_ROWS)
        self.has_memory = False

        rows, past, counts = rows[kept], past[kept], self.counts[:, kept]
        seen, action, after = rows.get(keys.OBSERVATION), self.numbers(rows), rows.get("next")
        duration, end = after.get(keys.DURATION), after.get(keys.OBSERVATION)
        ended, lump = after.get(keys.TERMINATED).float(), after.get(keys.LUMP)
        lengths = duration / self.mean_duration
        self.conduct = Ensemble(self.to_conduct(seen, past), action, lengths**0, counts)
        earned = torch.cat([after.get(keys.REWARD_RATE), lump], 1)
        self.earning = Ensemble(self._earning_in(rows), earned, lengths, counts)

        moves = torch.cat([(end - seen) / duration, ended], 1)
        self.motion = Ensemble(self.to_motion(seen, past, action, duration), moves, lengths, counts)
        if self._share_of_the_past() > HIDDEN_SHARE:
            self.has_memory = True
            inputs = self.to_motion(seen, past, action, duration)
            self.motion = Ensemble(inputs, moves, lengths, counts)

    def numbers(self, rows: TensorDictBase | Tensor) -> Tensor:
        """Actions as columns. A choice is one-hot."""
        action = rows if isinstance(rows, Tensor) else rows.get(keys.ACTION)
        if isinstance(self.actions, Box):
            return action
        return torch.nn.functional.one_hot(action, self.actions.size).float()

    def to_conduct(self, seen: Tensor, past: Tensor) -> Tensor:
        """Earlier actions are left out. They would reveal what else the controller knew."""
        return torch.cat([seen, past[..., : len(MEMORY_HOLDS) * self.size]], -1)

    def to_motion(self, seen: Tensor, past: Tensor, action: Tensor, duration: Tensor) -> Tensor:
        return torch.cat([seen, action, self._length(duration), *[past] * self.has_memory], -1)

    def to_earning(
        self, seen: Tensor, action: Tensor, duration: Tensor, end: Tensor, ended: Tensor
    ) -> Tensor:
        return torch.cat([seen, action, self._length(duration), end, ended.float()], -1)

    def speeds(self, action: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """At the `checked` rows, the logged speeds and those that members predict who have not
        seen the row. Both are scaled to even noise. `action` replaces the logged one."""
        rows = self.rows[self.checked]
        seen, duration = rows.get(keys.OBSERVATION), rows.get(("next", keys.DURATION))
        action = self.numbers(rows) if action is None else action
        inputs = self.to_motion(seen, self.past[self.checked], action, duration)
        chance, mean, _ = self.motion.unseen(inputs, self.counts[:, self.checked])
        real = (rows.get(("next", keys.OBSERVATION)) - seen) / duration
        return real * duration.sqrt(), (chance * mean)[:, :-1] * duration.sqrt()

    def rewards(self) -> tuple[Tensor, Tensor]:
        """The same for the reward rates."""
        rows = self.rows[self.checked]
        chance, mean, _ = self.earning.unseen(self._earning_in(rows), self.counts[:, self.checked])
        return rows.get(("next", keys.REWARD_RATE)), (chance * mean)[:, :1]

    @cached_property
    def reward_misfit(self) -> float:
        """The root mean square of the error in the reward rate that is not noise. Unlike noise, it
        is shared by like rows from different blocks."""
        real, predicted = self.rewards()
        errors, blocks = (real - predicted)[:, 0], self.blocks[self.checked]
        features = self.earning.whitener(self._earning_in(self.rows[self.checked]))
        products = []
        for rows in torch.arange(0, len(errors), 1 + len(errors) // PAIRS).split(256):
            distances = torch.cdist(features[rows], features)
            nearest = distances.masked_fill_(blocks[rows, None] == blocks, torch.inf).argmin(1)
            products.append(errors[rows] * errors[nearest])
        shared = torch.cat(products)
        return (shared.mean() - shared.std() / len(shared) ** 0.5).clamp(min=0).sqrt().item()

    @cached_property
    def usual_actions(self) -> Tensor:
        """At the `checked` rows, the mean action, as members have it who have not seen the row."""
        seen = self.rows.get(keys.OBSERVATION)[self.checked]
        inputs = self.to_conduct(seen, self.past[self.checked])
        chance, mean, _ = self.conduct.unseen(inputs, self.counts[:, self.checked])
        return chance * mean

    def _earning_in(self, rows: TensorDictBase) -> Tensor:
        after = (rows.get(("next", x)) for x in (keys.DURATION, keys.OBSERVATION, keys.TERMINATED))
        return self.to_earning(rows.get(keys.OBSERVATION), self.numbers(rows), *after)

    def _length(self, duration: Tensor) -> Tensor:
        # Rounded, or a regular clock's last digits would be magnified into an input.
        return (duration / self.mean_duration).log().round(decimals=2)

    def _share_of_the_past(self) -> float:
        real, predicted = self.speeds()
        return explained(self.past[self.checked], real - predicted).max().item()


def memory_of(size: int, actions: ActionSet, mean_duration: float) -> Harness:
    """Filters of the observations, and after them of the actions."""
    times = tuple(holds * mean_duration for holds in MEMORY_HOLDS)
    return Harness(Plan(Layout.vector(size), actions, times, times))


def explained(inputs: Tensor, targets: Tensor) -> Tensor:
    """The share of each target's variance that is linear in `inputs`, beyond what chance gives."""
    inputs, targets = ((each - each.mean(0)).double() for each in (inputs, targets))
    inputs = inputs / inputs.std(0).clamp(min=1e-30)
    ridge = torch.eye(inputs.shape[1], dtype=torch.float64)
    fitted = inputs @ torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ targets)
    share = fitted.square().sum(0) / targets.square().sum(0).clamp(min=1e-300)
    return share - (2 * inputs.shape[1] + 10) / len(inputs)


def _in_runs(total: int, most: int) -> Tensor:
    rows = torch.arange(total)
    return rows[rows // RUN % -(-total // most) == 0]

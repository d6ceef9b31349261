"""Whether the past says more about what comes next than the present observation and action do.

Each entry's next change, and the reward, is fitted by least squares: first on nonlinear features of
the present, and then on those and ever more of the past. The fits are compared on held-out rows.
"""

import itertools
import math
from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Generator, Tensor

from hamflow import keys
from hamflow.actions import ActionSet, Box
from hamflow.plumbing.threads import threads

LEAST_ROWS, MOST_ROWS = 300, 4_000
MOST_ENTRIES = 128
"""Wider observations or actions are not judged, since leaving entries out would hide state."""
MOST_FEATURES, MOST_PAST, ROWS_PER_COLUMN = 256, 160, 8
FEATURES_PER_INPUT = 10
"""With rows for fewer, the present is fitted too poorly to be compared with anything."""
MOST_CHOICES = 16
"""More discrete actions than this are taken as levels of one quantity."""
DEPTHS = (1, 2, 4, 8, 16, 32)
"""How many decisions the fits look back."""
OF_ERROR, OF_VARIANCE = 0.1, 0.02
"""The past must explain these shares of what the present leaves, and of all that there is."""
STANDARD_ERRORS = 3.0
OVER_FEATURES = 3.0
"""The past also helps where the present's features merely fit poorly. So it must gain this many
times as much as the last three quarters of those features did."""


class Steps(NamedTuple):
    """Transitions under random actions, each episode's together and in order.

    Observations are `[rows, size]`, actions are as `ActionSet.random` gives them, and the rest are
    `[rows]`.
    """

    observation: Tensor
    action: Tensor
    duration: Tensor
    reward: Tensor
    """As an amount."""
    next_observation: Tensor
    is_last: Tensor
    """Whether the next row is from another episode."""


class HiddenState(NamedTuple):
    """What the past predicts better than the present does."""

    entry: int | None
    """Of the observation's vector, or None for the reward."""
    share: float
    """Of the squared error, which the past removes."""
    memory: float
    """How far back is enough to look, in time units."""


def in_order(transitions: TensorDictBase, lane: Tensor) -> Steps:
    """From a batch in which each `lane`'s transitions are in order, maybe among the others'."""
    lane, order = lane.sort(stable=True)
    observation, action = (transitions.get(key)[order] for key in (keys.OBSERVATION, keys.ACTION))
    duration, reward, following, done = (
        transitions.get(("next", key))[order]
        for key in (keys.DURATION, keys.REWARD, keys.OBSERVATION, keys.DONE)
    )
    is_last = done[:, 0] | (lane.diff(append=lane[-1:] + 1) != 0)
    return Steps(observation, action, duration[:, 0], reward[:, 0], following, is_last)


def hidden_state(steps: Steps, actions: ActionSet) -> HiddenState | None:
    """The clearest evidence of hidden state. None if there is none, or too little to go on."""
    generator = Generator().manual_seed(0)
    # An episode's last step may be cut short or pay a lump.
    rows = (~steps.is_last).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)[:MOST_ROWS]]
    width = actions.size if isinstance(actions, Box) else 1
    if len(rows) < LEAST_ROWS or max(steps.observation.shape[1], width) > MOST_ENTRIES:
        return None
    with threads(1):
        entries = (steps.observation[rows] != steps.next_observation[rows[0]]).any(0)
        targets, named = _targets(steps, rows, entries)
        duration = (steps.duration[rows] / steps.duration[rows].mean()).double()[:, None]
        present = [steps.observation[rows][:, entries], _coded(steps.action[rows], actions)]
        inputs = _standard(torch.cat(present, 1))
        room = len(rows) * 2 // 3 // ROWS_PER_COLUMN
        if not named or room < min(MOST_FEATURES, FEATURES_PER_INPUT * inputs.shape[1]):
            return None
        past = _past(steps, actions, rows, entries, duration, min(MOST_PAST, room))
        plain = _linear(inputs, duration)
        # Most systems are cleared by linear fits, at a fraction of the cost.
        errors = _errors([plain, *past], targets).mean(1)
        if not (errors[0] - errors[1:] > OF_VARIANCE / 2).any():
            return None
        curved = _nonlinear(inputs, duration, min(MOST_FEATURES, room), generator)
        first, rest = curved.tensor_split([curved.shape[1] // 4], 1)
        errors = _errors([torch.cat([plain, first], 1), rest, *past], targets)
        return _clearest(errors, named, steps.duration[rows].mean().item())


def _clearest(errors: Tensor, named: list[int | None], hold: float) -> HiddenState | None:
    """From the errors of a coarse fit to the present, a fine one, and those with the past."""
    coarse, fine = errors[0].mean(0), errors[1].mean(0)
    gains = errors[1] - errors[2:]
    gain = gains.mean(1)
    is_clear = (
        (gain > OF_ERROR * fine)
        & (gain > OF_VARIANCE)
        & (gain > STANDARD_ERRORS * gains.std(1) / math.sqrt(gains.shape[1]))
        & (gain > OVER_FEATURES * (coarse - fine))
    )
    if not is_clear.any():
        return None
    shares = torch.where(is_clear, gain / fine, 0.0)
    best = shares.amax(0)
    enough = (shares >= 0.9 * best).int().argmax(0).max()
    # Twice as far, since a delay should lie well within what is remembered.
    return HiddenState(named[best.argmax()], best.max().item(), 2 * DEPTHS[enough] * hold)


def _targets(steps: Steps, rows: Tensor, entries: Tensor) -> tuple[Tensor, list[int | None]]:
    """The changes of the entries and the reward, where they vary by more than rounding."""
    before, after = (x[rows][:, entries] for x in (steps.observation, steps.next_observation))
    reward = steps.reward[rows, None]
    targets = torch.cat([after - before, reward], 1).double()
    varies = targets.std(0) > 1e-5 * torch.cat([after, reward], 1).abs().amax(0)
    named = [*entries.nonzero()[:, 0].tolist(), None]
    return _standard(targets[:, varies]), list(itertools.compress(named, varies.tolist()))


def _past(
    steps: Steps, actions: ActionSet, rows: Tensor, entries: Tensor, duration: Tensor, most: int
) -> list[Tensor]:
    """The further columns of each depth, as far as `most` allows. They stop at episodes' starts."""
    begins = torch.cat([torch.tensor([True]), steps.is_last[:-1]])
    start = torch.where(begins, torch.arange(len(begins)), 0).cummax(0).values[rows]
    time = steps.duration.double().cumsum(0) - steps.duration
    now, acted = steps.observation[rows][:, entries], _coded(steps.action[rows], actions)
    blocks: list[Tensor] = []
    for nearer, depth in itertools.pairwise((0, *DEPTHS)):
        then = (rows - depth).maximum(start)
        change = now - steps.observation[then][:, entries]
        columns = [change]
        if _is_irregular(duration):
            # A hidden speed moves an entry by its recent slope times the coming hold.
            columns.append(change * duration / (time[rows] - time[then]).clamp(min=1e-30)[:, None])
        for lag in range(nearer + 1, depth + 1):
            earlier = _coded(steps.action[(rows - lag).maximum(start)], actions)
            is_known = (rows - lag >= start)[:, None]
            columns.append(earlier * is_known * duration)
            if lag == 1:
                # Moving an actuator often has a price.
                columns.append((acted - earlier).square().sum(1, True) * is_known)
        block = torch.cat(columns, 1)
        if (most := most - block.shape[1]) < 0 and blocks:
            break
        blocks.append(_standard(block))
    return blocks


def _linear(inputs: Tensor, duration: Tensor) -> Tensor:
    columns = [inputs]
    if _is_irregular(duration):
        columns += [duration, duration.square(), inputs * duration, inputs * duration.square()]
    return torch.cat([torch.ones_like(duration), _standard(torch.cat(columns, 1))], 1)


def _nonlinear(inputs: Tensor, duration: Tensor, count: int, generator: Generator) -> Tensor:
    """Random waves and kinks of several widths, each along a few of the inputs."""
    size = inputs.shape[1]

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64)

    used = uniform(size, count).argsort(0) <= (4 * uniform(count)).long()
    weights = used * torch.randn(size, count, generator=generator, dtype=torch.float64)
    along = inputs @ (weights / weights.norm(dim=0)) + 3 * uniform(count) - 1.5
    waves = (along * (0.5 + 1.5 * uniform(count)) + math.tau * uniform(count)).sin()
    features = torch.where(uniform(count) < 0.7, waves, along.relu())
    return _standard(torch.where(uniform(count) < 0.8, features * duration, features))


def _errors(blocks: list[Tensor], targets: Tensor) -> Tensor:
    """Held-out squared errors `[blocks, rows, targets]`. Each fit has one block more."""
    columns, fitted = torch.cat(blocks, 1), len(targets) * 2 // 3
    train, held_out = columns[:fitted], columns[fitted:]
    gram = train.T @ train + 1e-4 * fitted * torch.eye(columns.shape[1])
    # The leading part of a Cholesky factor is the leading columns' own, so one serves every fit.
    factor = torch.linalg.cholesky(gram)
    weights = torch.linalg.solve_triangular(factor, train.T @ targets[:fitted], upper=False)
    basis = torch.linalg.solve_triangular(factor, held_out.T, upper=False)
    sizes = [block.shape[1] for block in blocks]
    parts = [x.T @ w for x, w in zip(basis.split(sizes), weights.split(sizes), strict=True)]
    return (targets[fitted:] - torch.stack(parts).cumsum(0)).square()


def _coded(action: Tensor, actions: ActionSet) -> Tensor:
    """Columns whose mean is 0 under uniform actions."""
    if isinstance(actions, Box):
        low, high = torch.tensor([actions.low, actions.high], dtype=torch.float64)
        return (action - low) / (high - low) - 0.5
    if 2 < actions.size <= MOST_CHOICES:
        return (action[:, None] == torch.arange(1, actions.size)).double() - 1 / actions.size
    return (action[:, None].double() + 0.5) / actions.size - 0.5


def _standard(columns: Tensor) -> Tensor:
    """With mean 0 and deviation 1, or all 0 where constant or not finite. Outliers are cut."""
    centred = columns.double() - columns.double().mean(0)
    return (centred / centred.square().mean(0).sqrt()).nan_to_num(0, 0, 0).clamp(-10, 10)


def _is_irregular(duration: Tensor) -> bool:
    return bool(duration.std() > 1e-3)

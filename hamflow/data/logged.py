"""A log's rows as transitions."""

import sys
from typing import TYPE_CHECKING, TypeIs

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from hamflow import keys
from hamflow.actions import ActionSet, Box, Choices
from hamflow.formulas import rates

if TYPE_CHECKING:
    from hamflow.tables import Log

WORTH, DISCOUNT = "worth", "discount"


def is_log(source: object) -> "TypeIs[Log]":
    """Whether `source` is a result of `read_log`."""
    # The readers take half a second to import, and no log exists before they have been.
    return "hamflow.tables" in sys.modules and isinstance(source, sys.modules["hamflow.tables"].Log)


def first_rows(log: "Log") -> np.ndarray:
    """Those with which an episode of one transition or more begins."""
    return np.flatnonzero((np.roll(log.duration, 1) == 0) & (log.duration > 0))


def columns(log: "Log") -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Every row's observation, action and duration, as `Harness.recall` takes them."""
    observation, action, duration = (
        torch.tensor(column, dtype=torch.float32).reshape(log.rows, -1)
        for column in (log.observation(), log.action(), log.duration)
    )
    # The last row of an episode may have no action.
    action = action.nan_to_num()
    return observation, action if isinstance(actions_of(log), Box) else action[:, 0], duration


def actions_of(log: "Log") -> ActionSet:
    options = log.options
    if options["action_count"] is not None:
        return Choices(options["action_count"])
    return Box(tuple(options["action_low"]), tuple(options["action_high"]))


def transitions(log: "Log", seen: torch.Tensor | None = None) -> TensorDictBase:
    """Flat and in order, with the keys that an environment gives. None has a midpoint.

    `seen` takes the place of the observations, with a row for each of the log's.
    """
    start = np.flatnonzero(log.duration)

    def column(values: np.ndarray) -> torch.Tensor:
        rows = np.ascontiguousarray(values, bool if values.dtype == bool else np.float32)
        return torch.from_numpy(rows).reshape(len(start), -1)

    def observed(rows: np.ndarray) -> torch.Tensor:
        return column(log.observation(rows)) if seen is None else seen[rows]

    duration, given = column(log.duration[start]), column(log.reward[start])
    terminated, is_rate = column(log.terminated[start + 1]), log.options["reward_is"] == "rate"
    # The row at which a process ends lasts no time. A rate earns nothing then, and an amount all.
    lump = column(log.reward[start + 1]) * terminated * (not is_rate)
    action = column(log.action(start))
    after = {
        keys.OBSERVATION: observed(start + 1),
        keys.DURATION: duration,
        keys.REWARD: (given * duration if is_rate else given) + lump,
        keys.REWARD_RATE: given if is_rate else given / duration,
        keys.LUMP: lump,
        keys.TERMINATED: terminated,
        keys.DONE: column(log.duration[start + 1] == 0),
    }
    before = {
        keys.OBSERVATION: observed(start),
        keys.ACTION: action if isinstance(actions_of(log), Box) else action[:, 0].long(),
    }
    return TensorDict(before | {"next": after}, [len(start)])


def returns(rows: TensorDictBase, discount_rate: float, doublings: int) -> TensorDictBase:
    """From each of `transitions`, over 2^`doublings` holds or to the end of its episode: the
    present `WORTH` of the rewards, and the `DISCOUNT` on the observation that follows."""
    after = rows.get("next")
    duration, lump = after.get(keys.DURATION).double(), after.get(keys.LUMP)
    discount = rates.discount(duration, discount_rate)
    earned = after.get(keys.REWARD) - lump
    worth = rates.discounted_reward(earned, duration, discount_rate) + discount * lump
    discount, last = discount * ~after.get(keys.TERMINATED), torch.arange(len(rows))
    for _ in range(doublings):
        goes_on = ~after.get(keys.DONE)[last]
        following = (last + 1).clamp(max=len(rows) - 1)
        worth = worth + goes_on * discount * worth[following]
        discount = discount * torch.where(goes_on, discount[following], 1.0)
        last = torch.where(goes_on[:, 0], last[following], last)
    result = rows.select(keys.OBSERVATION, keys.ACTION)
    result.set(("next", keys.OBSERVATION), after.get(keys.OBSERVATION)[last])
    return result.update({WORTH: worth.float(), DISCOUNT: discount.float()})

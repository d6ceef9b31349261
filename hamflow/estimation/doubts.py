"""Reasons why a log cannot show what other actions would have done, in words."""

import torch
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.actions import Box
from hamflow.estimation.model import Model, explained

LEAST_ROWS, LEAST_BLOCKS, LEAST_LOOKAHEADS = 500, 4, 10
MOST_HOLDS = 1_000
"""In a lookahead. Over more steps a fitted model's errors add up, and simulating takes too long."""
LEAST_VARIETY = 0.1
"""An action follows from the observations if they leave less than this share of its deviation."""
PERSISTENCE = 0.5
"""The correlation between neighbouring rows from which variety is not taken for dither."""
CLEAR_EFFECT = 3.5
"""In standard errors."""
CLOCK_SHARE = 0.05
ALL_USED = (
    "The agent was trained on all of this log, so any estimate from it would be too high. Pass"
    " another log, or train with a share held_out."
)
DRIFTS = (
    "Even under the logged behaviour, the fitted model drifts away from the logged states."
    " Log more, or add the columns that the system's course depends on."
)


def too_few(rows: int, blocks: int) -> str | None:
    if rows >= LEAST_ROWS and blocks >= LEAST_BLOCKS:
        return None
    return (
        f"{rows:,} transitions in {blocks} stretch(es) are too few to fit and check a model, which"
        f" takes {LEAST_ROWS} in {LEAST_BLOCKS}. Log more."
    )


def of_lookahead(rows: TensorDictBase, discount_rate: float) -> str | None:
    """Whether the log is too short, or its rows too close, for how far ahead rewards matter."""
    lookaheads = rows.get(("next", keys.DURATION)).sum().item() * discount_rate
    if lookaheads < LEAST_LOOKAHEADS:
        return (
            f"The rows to judge by last only {lookaheads:.2g} times as long as rewards matter, and"
            f" it takes {LEAST_LOOKAHEADS}. Log for longer, or raise discount_rate."
        )
    if (holds := len(rows) / lookaheads) > MOST_HOLDS:
        return (
            f"Rewards matter for {holds:,.0f} rows ahead, and a fitted model is not followed for"
            f" over {MOST_HOLDS:,}. Log at longer intervals, or raise discount_rate."
        )
    return None


def of_model(model: Model, names: list[str]) -> tuple[str, ...]:
    """`names` are those of the actions' columns."""
    return tuple(filter(None, (_confounded(model, names), _clock(model))))


def _confounded(model: Model, names: list[str]) -> str | None:
    """Dither is drawn afresh and moves the system. An answer to a disturbance lasts as long as that
    does, and the better it is, the less it is seen to move anything."""
    rows = model.rows[model.checked]
    action, is_box = model.numbers(rows), isinstance(model.actions, Box)
    variety = action - model.usual_actions
    varies = variety.std(0) > LEAST_VARIETY * action.std(0)
    goes_on = ~rows.get(("next", keys.DONE))[:-1]
    persistence = (goes_on * variety[1:] * variety[:-1]).sum(0) / (
        goes_on * (variety[1:] ** 2 + variety[:-1] ** 2) / 2
    ).sum(0)
    remedy = (
        " The controller may have answered something that was not logged, whose effect would be"
        " taken for the action's. Log all that it acts on, and add dither that is new in each row."
    )
    if (lasts := varies & (persistence > PERSISTENCE)).any():
        name = names[int(lasts.nonzero()[0]) * is_box]
        return f"{name} departs for many rows at a time from what the observations explain.{remedy}"
    if is_box and varies.any():
        (real, predicted), usual = model.speeds(), model.speeds(model.usual_actions)[1]
        agreement = (predicted - usual) * (real - usual)
        if not (agreement.sum(0) > CLEAR_EFFECT * agreement.norm(dim=0)).any():
            return f"The actions vary, but no observation is seen to follow them.{remedy}"
    return None


def _clock(model: Model) -> str | None:
    if model.longest < 1.1 * model.shortest:
        return None
    rows = model.rows[model.checked]
    inputs = torch.cat([rows.get(keys.OBSERVATION), model.numbers(rows)], 1)
    inputs = torch.cat([inputs, (inputs - inputs.mean(0)).abs()], 1)
    if explained(inputs, rows.get(("next", keys.DURATION)).log()) < CLOCK_SHARE:
        return None
    return (
        "The time to the next row depends on the observation or the action, as where events are"
        " logged, and the model's does not. Log on a clock that ignores them."
    )

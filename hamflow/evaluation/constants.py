"""A search for the best constant action, in a few wide batches with one candidate to a lane."""

import math

import numpy as np

from hamflow.actions import Box, Choices
from hamflow.errors import DivergenceError
from hamflow.evaluation import controllers, pricing
from hamflow.evaluation.trial import Trial

ALLOWANCE_SHARE = 0.6
LEAST_LANES, USUAL_LANES, MOST_LANES = 8, 64, 256
SCREENINGS = 3
"""The rounds before the last, which chooses among a few finalists on whole episodes."""


def best_constant(trial: Trial, typical: np.ndarray) -> np.ndarray:
    """The action that earns most when it is held throughout, as far as the allowance can tell.

    `typical` is the best guess so far, such as the agent's usual action. It always takes part.
    """
    actions = trial.agent.system.actions
    if isinstance(actions, Box):
        return _best_in_box(trial, actions, typical)
    return _best_choice(trial, actions, typical)


def _best_choice(trial: Trial, choices: Choices, typical: np.ndarray) -> np.ndarray:
    """Every choice, or as many as are affordable. The better quarter goes on to the next round."""
    allowed = ALLOWANCE_SHARE * trial.allowance
    limit, lanes = trial.steps + allowed, _lanes(trial, allowed / 2 / trial.length)
    # Evenly spaced, in case they are levels.
    spaced = np.linspace(0, choices.size - 1, min(max(lanes, 2 * LEAST_LANES), choices.size))
    pool = np.unique(np.append(spaced.round().astype(np.int64), typical))
    for number in range(SCREENINGS + 1):
        before = trial.steps
        ranked = _ranked(trial, pool, lanes)
        if ranked is None:
            return pool[0] if number else typical
        if len(pool) <= 2 or trial.is_brief or 2 * trial.steps - before > limit:
            break
        pool = ranked[: max(2, len(pool) // 4)]
    return np.asarray(ranked)[0]


def _best_in_box(trial: Trial, box: Box, typical: np.ndarray) -> np.ndarray:
    """The cross-entropy method: each round draws new candidates near the last one's best."""
    random, allowed = (
        np.random.default_rng(trial.seed(f"draws {trial.batches}")),
        ALLOWANCE_SHARE * trial.allowance,
    )
    final_lanes = _lanes(trial, allowed / (SCREENINGS + 1) / trial.length)
    if trial.is_brief:
        ranked = _ranked(trial, _spread(box, typical, _count(final_lanes), random), final_lanes)
        return typical if ranked is None else ranked[0]
    each_round = max(allowed - final_lanes * trial.length, allowed / 2) / SCREENINGS
    longest = _screening_length(trial, each_round)
    lanes = _lanes(trial, each_round / longest)
    cut = longest if longest < trial.length else None
    pool, winners = _spread(box, typical, _count(lanes), random), []
    for _ in range(SCREENINGS):
        if (ranked := _ranked(trial, pool, lanes, cut)) is None:
            pool = typical + (pool - typical) / 4
        else:
            winners.append(ranked[0])
            pool = _near(box, ranked, _count(lanes), random)
    if not winners:
        return typical
    # Each winner suits the few starts of its own round, and their mean suits more.
    mean = np.mean(winners[-2:], 0)
    finalists = [typical, winners[-1], mean, (mean + typical) / 2, pool[1]]
    finalists += [np.where(half, mean, typical) for half in _halves(box, random)]
    if cut:
        finalists.append(np.clip(0, box.low, box.high))
    ranked = _ranked(trial, _distinct(finalists), final_lanes)
    return mean if ranked is None else ranked[0]


def _screening_length(trial: Trial, steps: float) -> int:
    """Where episodes are long, many candidates on their beginnings find more than a few on all."""
    scales = trial.agent.system.scales
    if scales.horizon:
        return trial.length
    lookahead = math.ceil(scales.lookahead / scales.mean_duration)
    return min(trial.length, max(lookahead, int(steps / USUAL_LANES)))


def _lanes(trial: Trial, affordable: float) -> int:
    most = USUAL_LANES if trial.is_brief or trial.env.simulator.most_lanes else MOST_LANES
    return max(LEAST_LANES, min(most, int(affordable)))


def _count(lanes: int) -> int:
    """The candidates that share `lanes`. More lanes give both more of them and more starts each."""
    return lanes // max(1, int(math.sqrt(lanes) / 2))


def _ranked(
    trial: Trial, pool: np.ndarray, lanes: int, longest: int | None = None
) -> np.ndarray | None:
    """The candidates, best first, on the same starts. None if one blew up the whole batch."""
    each, seed = max(1, lanes // len(pool)), trial.seed(f"search {trial.batches}")
    starts = np.random.default_rng(seed).integers(2**32, size=each).repeat(len(pool))
    try:
        found = trial.run(controllers.constant(pool), len(starts), seed, starts, longest)
    except DivergenceError:
        return None
    earned = pricing.charged(found, trial.agent)
    return pool[np.argsort(-earned.reshape(each, -1).mean(0), kind="stable")]


def _spread(box: Box, typical: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """The obvious candidates, and a Latin hypercube."""
    low, high = np.array([box.low, box.high])
    obvious = _distinct([typical, np.clip(0, low, high), (low + high) / 2, low, high])
    left = max(1, count - len(obvious))
    strata = random.permuted(np.tile(np.arange(left)[:, None], box.size), axis=0)
    drawn = low + (high - low) * (strata + random.random(strata.shape)) / left
    return np.concatenate([obvious, drawn], dtype=np.float32)


def _near(box: Box, ranked: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """The winner, the mean of the best quarter, and draws as far from the winner as those lie."""
    elite = ranked[: max(3, len(ranked) // 4)]
    deviation = np.sqrt(np.square(elite[1:] - elite[0]).mean(0))
    drawn = elite[0] + deviation * random.normal(size=(count - 2, box.size))
    return np.array([elite[0], elite.mean(0), *drawn]).clip(box.low, box.high).astype(np.float32)


def _halves(box: Box, random: np.random.Generator) -> list[np.ndarray]:
    """Two opposite masks of entries. The agent's mean may be right in some and wrong in others."""
    half = random.permutation(box.size) % 2 == 0
    return [half, ~half]


def _distinct(actions: list[np.ndarray]) -> np.ndarray:
    return np.array(list(dict.fromkeys(map(tuple, np.array(actions, np.float32)))), np.float32)

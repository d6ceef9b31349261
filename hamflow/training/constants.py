"""A search for the best constant action, in a few wide batches with one candidate to a lane."""

import math

import numpy as np

from hamflow.actions import Box, Choices
from hamflow.errors import DivergenceError
from hamflow.training import controllers
from hamflow.training.trial import Trial

ALLOWANCE_SHARE = 0.6
LEAST_LANES, MOST_LANES = 8, 256
MOST_ROUNDS = 4


def best_constant(trial: Trial, typical: np.ndarray) -> np.ndarray:
    """The action that earns most when it is held throughout, as far as the allowance can tell.

    Every round keeps the better candidates, and for continuous actions draws new ones near them:
    the cross-entropy method. `typical` is the agent's usual action, which always takes part.
    """
    actions, random = trial.agent.system.actions, np.random.default_rng(trial.seed("search"))
    limit = trial.steps + ALLOWANCE_SHARE * trial.allowance
    affordable = int(ALLOWANCE_SHARE * trial.allowance / trial.length)
    most = min(MOST_LANES, max(trial.env.simulator.most_lanes or MOST_LANES, 32))
    most, most_rounds = (min(most, 64), 1) if trial.is_brief else (most, MOST_ROUNDS)
    lanes = max(LEAST_LANES, min(most, affordable // most_rounds))
    count = lanes // max(1, int(math.sqrt(lanes) / 2))
    if isinstance(actions, Box):
        pool = _spread(actions, typical, count, random)
    else:
        pool = _choices(actions, typical, max(2 * lanes, min(most, affordable // 2)))
    best = typical
    for number in range(most_rounds):
        before = trial.steps
        try:
            pool = pool[_ranking(trial, pool, lanes, number)]
        except DivergenceError:
            # One candidate that blows the system up takes its whole batch with it.
            if isinstance(actions, Choices):
                return best
            pool = typical + (pool - typical) / 4
            continue
        best, cost = pool[0], trial.steps - before
        if len(pool) <= 2 or trial.steps + cost > limit:
            break
        if isinstance(actions, Choices):
            pool = pool[: max(2, len(pool) // 4)]
        elif number == most_rounds - 2 or trial.steps + 2 * cost > limit:
            # The last round has few candidates, so that each gets more episodes.
            pool = _near(actions, pool, typical, max(4, count // 4), random)
        else:
            pool = _near(actions, pool, typical, count, random)
    return best


def _ranking(trial: Trial, pool: np.ndarray, lanes: int, number: int) -> np.ndarray:
    """The order of the candidates, best first. All meet the same starts."""
    each, seed = max(1, lanes // len(pool)), trial.seed(f"search {number}")
    starts = np.random.default_rng(seed).integers(2**32, size=each).repeat(len(pool))
    found = trial.run(controllers.constant(pool), len(starts), seed, starts)
    return np.argsort(-found.integrated.reshape(each, -1).mean(0), kind="stable")


def _spread(box: Box, typical: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """The obvious candidates, and a Latin hypercube."""
    low, high = np.array([box.low, box.high])
    obvious = [typical, np.clip(0, low, high), (low + high) / 2, low, high]
    kept = np.array(list(dict.fromkeys(map(tuple, obvious))))
    left = max(1, count - len(kept))
    strata = random.permuted(np.tile(np.arange(left)[:, None], box.size), axis=0)
    drawn = low + (high - low) * (strata + random.random(strata.shape)) / left
    return np.concatenate([kept, drawn]).astype(np.float32)


def _near(
    box: Box, ranked: np.ndarray, typical: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    elite = ranked[: max(3, len(ranked) // 4)]
    kept = np.array([ranked[0], elite.mean(0), elite[:2].mean(0), typical])
    # Around the winner, since with few candidates the mean may lie between two peaks.
    deviation = np.sqrt(np.square(elite - ranked[0]).mean(0)) / 2
    drawn = ranked[0] + deviation * random.normal(size=(max(0, count - len(kept)), box.size))
    return np.concatenate([kept, drawn]).clip(box.low, box.high).astype(np.float32)


def _choices(choices: Choices, typical: np.ndarray, most: int) -> np.ndarray:
    """Every choice, or as many as are affordable, evenly spaced in case they are levels."""
    spaced = np.linspace(0, choices.size - 1, min(most, choices.size)).round().astype(np.int64)
    return np.unique(np.append(spaced, typical))

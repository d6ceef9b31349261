"""What a learner is given, and how its policy is judged."""

from collections.abc import Callable
from dataclasses import dataclass

import gymnasium
import numpy as np

Policy = Callable[[np.ndarray], np.ndarray]
"""From a batch of observations to a batch of actions, both in the environment's own units."""
Figures = dict[str, float]


@dataclass(frozen=True)
class Task:
    """Time is counted in steps, and a reward is the amount that a step earned.

    Higher scores are better everywhere, so costs and errors are negative.

    Attributes:
        name: The first word of its jobs' names.
        make_env: Builds a new Gymnasium environment.
        discount_rate: Per step.
        marks: Scores to set a policy's beside.
        to_beat: Which of the marks a policy has to exceed.
        measure: A policy's "score", and any other figures, on the task's fixed episodes.
        budget: In decisions.
        short_budget: The decisions of the run that has 30 seconds.
        sketch: As `measure`, on a few of the episodes, where all are too slow for a search.
    """

    name: str
    make_env: Callable[[], gymnasium.Env]
    discount_rate: float
    marks: Figures
    to_beat: str
    measure: Callable[[Policy], Figures]
    budget: int = 300_000
    short_budget: int = 130_000
    sketch: Callable[[Policy], Figures] | None = None

    def score(self, policy: Policy) -> float:
        return self.measure(policy)["score"]

    def is_met(self, figures: Figures) -> bool:
        return figures.get("score", -np.inf) > self.marks[self.to_beat] and not figures.get("trips")

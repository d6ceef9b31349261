"""A policy's value from a log, with an interval that allows for all that is known to be wrong."""

import math
from dataclasses import dataclass

import numpy as np

from hamflow import keys
from hamflow.agents.agent import Agent
from hamflow.estimation import doubts
from hamflow.estimation.ensemble import MEMBERS
from hamflow.estimation.fit import Fit, Miss, Outcome
from hamflow.estimation.trials import shared_lanes
from hamflow.evaluation.controllers import Controller

MOST_OUTSIDE, MOST_ASTRAY = 0.25, 0.2
"""A policy gets no estimate if it spends over the first share of its discounted time outside the
cover, or the second more than the logged behaviour does after first leaving it."""
TRANSFER = 0.1
"""The share of a difference between two policies that all members may get wrong alike."""
MISFITS = 2.5
"""A policy may dwell where the reward's model is this many times as wrong as on average."""


@dataclass(frozen=True)
class Estimate:
    """A policy's mean discounted return from where a log's episodes begin, in reward × time.

    It counts all the future, also beyond where the log's episodes were cut. Where the log cannot
    tell, it is NaN, the interval is infinite, and `findings` say why.
    """

    discounted_return: float
    low: float
    high: float
    """The ends of its 95% interval."""
    discount_rate: float
    outside: float = math.nan
    """The share of its discounted time that the policy spends where the log has nothing like it."""
    findings: tuple[str, ...] = ()

    def __str__(self) -> str:
        line = "The log cannot tell this policy's return."
        if math.isfinite(self.discounted_return):
            line = (
                f"The discounted return is {self.discounted_return:.4g}, with a 95% interval from"
                f" {self.low:.4g} to {self.high:.4g}."
            )
        return "\n- ".join([line, *self.findings])

    @classmethod
    def unknown(
        cls, rate: float, findings: tuple[str, ...], outside: float = math.nan
    ) -> "Estimate":
        return cls(math.nan, -math.inf, math.inf, rate, outside, findings)


class Estimator:
    """Estimates at one discount rate. With any `doubts`, it makes none."""

    def __init__(self, fit: Fit, discount_rate: float) -> None:
        self.fit, self.rate = fit, discount_rate
        unfit = fit.scarcity or doubts.of_lookahead(fit.rows, discount_rate)
        self.doubts = (unfit,) if unfit else fit.doubts
        if not self.doubts:
            miss, self.behaviour = fit.checked(discount_rate)
            self.bias = _bias(miss)
            if self.behaviour.exposure.outside > MOST_OUTSIDE:
                self.doubts = (doubts.DRIFTS,)

    def __call__(self, policy: Agent | Controller) -> tuple[Estimate, Outcome | None]:
        """The estimate, and the simulated episodes behind it if there is one."""
        if self.doubts:
            return Estimate.unknown(self.rate, self.doubts), None
        found = self.fit.tried(policy, self.rate)
        outside = found.exposure.outside
        left = (
            f"The policy spends {outside:.0%} of its time in states or actions that the log lacks"
        )
        if outside > MOST_OUTSIDE or self._astray(found) > MOST_ASTRAY:
            told = f"{left}. Keep it nearer to the logged actions, or log with more dither."
            return Estimate.unknown(self.rate, (told,), outside), None
        value = float(found.returns.mean()) + self.bias
        reach = math.hypot(self._chance(found.returns, 0.975), self._doubt(found, self.behaviour))
        low, high = value - reach, value + math.hypot(reach, self._headroom(found))
        findings = (f"{left}, which widens the interval.",) * (outside > MOST_OUTSIDE / 5)
        return Estimate(value, low, high, self.rate, outside, findings), found

    def lead(self, ours: Outcome, theirs: Outcome) -> tuple[float, float]:
        """The gain over another policy, and the bound that it exceeds with 95% confidence."""
        gains = ours.returns - theirs.returns
        parts = self._chance(gains, 0.95), self._doubt(ours, theirs), self._headroom(theirs)
        return float(gains.mean()), float(gains.mean()) - math.hypot(*parts)

    def _chance(self, returns: np.ndarray, level: float) -> float:
        """What the resampling of the log and the noise of the simulation leave open."""
        # Imported here, since only a log needs it and every run loads this file.
        from scipy import stats

        shared = returns[: shared_lanes(len(returns))].reshape(-1, MEMBERS)
        own = returns[shared.size :]
        between = shared.mean(0).var(ddof=1) * (1 + 1 / MEMBERS)
        noise = (_variance_of_mean(shared.mean(1)) + _variance_of_mean(own)) / 4
        freedom = min(MEMBERS, int(self.fit.blocks[-1]) + 1) - 1
        return math.hypot(
            stats.t.ppf(level, freedom) * between**0.5, stats.norm.ppf(level) * noise**0.5
        )

    def _doubt(self, ours: Outcome, theirs: Outcome) -> float:
        """What all members may get wrong alike."""
        rewards = self.fit.rows.get(("next", keys.REWARD_RATE)).numpy()
        stake = float(np.ptp(np.quantile(rewards, [0.01, 0.99]))) / 2 / self.rate
        astray = max(self._astray(ours), self._astray(theirs))
        difference = abs(float(ours.returns.mean() - theirs.returns.mean()))
        misfit = MISFITS * self.fit.model.reward_misfit / self.rate
        return abs(self.bias) + misfit + TRANSFER * difference + astray * stake

    def _astray(self, found: Outcome) -> float:
        # Even the logged behaviour strays now and then, and the bias has the cost of that.
        return max(0.0, found.exposure.astray - self.behaviour.exposure.astray)

    def _headroom(self, found: Outcome) -> float:
        return max(0.0, found.exposure.headroom - self.behaviour.exposure.headroom)


def _bias(miss: Miss) -> float:
    """The part of a miss that the noise of the logged returns does not explain."""
    noise = 2 * miss.standard_error
    return miss.mean - noise**2 / miss.mean if abs(miss.mean) > noise else 0.0


def _variance_of_mean(returns: np.ndarray) -> float:
    """Neighbouring lanes begin in like states, so their differences show the noise alone."""
    return float(np.square(np.diff(returns)).mean()) / 2 / len(returns)

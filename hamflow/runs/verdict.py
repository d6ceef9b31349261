"""What a run's policy was found to be worth, as it is shown and stored."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Verdict:
    """The policy that the user gets, beside baselines. What was not measured is None.

    Returns are means over episodes, in reward × time.
    """

    ok: bool
    """Whether it clearly earns more than random actions and than the best constant action found,
    or with `start_from` than that controller, and keeps to any `cost_limit`."""
    findings: tuple[str, ...] = ()
    """What is wrong, each with its likely cause and a remedy. One that is `ok` may have some."""
    integrated_return: float | None = None
    standard_error: float | None = None
    random_return: float | None = None
    constant_return: float | None = None
    constant_action: Any = None
    """In the user's form, as a number, or lists and dictionaries of them."""
    value: float | None = None
    """The mean V where episodes begin."""
    earned_value: float | None = None
    """What V should be: the discounted return from there, with V standing for what a truncation cut
    off, and a soft agent's entropy bonus."""
    restored_from: int | None = None
    """If the policy is not the final one, after how many decisions it was evaluated."""
    divergence: str | None = None
    """Why training ended early, if it diverged."""
    steps: int = 0
    """The steps of the environment that it took, beyond the last evaluation."""
    start_return: float | None = None
    """That of the controller from `start_from`."""
    is_improved: bool | None = None
    """Whether that was beaten. If not, the agent acts exactly as that controller does. From a
    log, whether imitation was beaten."""
    cost_rate: float | None = None
    """The mean cost per unit of time."""
    cost_limit: float | None = None
    logged_return: float | None = None
    """From a log, the discounted return of its behaviour from its episodes' first states."""
    discounted_return: float | None = None
    """The estimate of the same for the learned policy, whether or not that was returned."""
    low: float | None = None
    high: float | None = None
    """The ends of its 95% interval."""
    gain: float | None = None
    """Its estimated lead over imitating the log without dither."""
    least_gain: float | None = None
    """What that exceeds with 95% confidence. The policy is returned only if this is positive."""

    @property
    def imitates(self) -> bool:
        """Whether the agent takes a log's usual actions in place of those that it learned."""
        return self.logged_return is not None and not self.is_improved

    @property
    def logged_estimate(self) -> float:
        """From a log, the best guess at the discounted return of the policy that was returned."""
        if self.discounted_return is None or self.gain is None:
            return math.nan if self.logged_return is None else self.logged_return
        return self.discounted_return - self.imitates * self.gain

    def __str__(self) -> str:
        earned = {
            "the policy earns": self.integrated_return,
            "your controller": self.start_return,
            "the best constant action": self.constant_return,
            "random actions": self.random_return,
        }
        parts = [f"{name} {figure:.6g}" for name, figure in earned.items() if figure is not None]
        if self.standard_error is not None:
            parts[0] += f" ± {self.standard_error:.2g}"
        line = "Verdict: ok." if self.ok else "Verdict: FAILED."
        if parts:
            line += f" In an episode {', '.join(parts)}."
        if self.logged_return is not None:
            line += f" The logged behaviour's discounted return is {self.logged_return:.4g}."
        if self.discounted_return is not None:
            line += (
                f" The learned policy's is {self.discounted_return:.4g}, with a 95% interval from"
                f" {self.low:.4g} to {self.high:.4g}. It gains {self.gain:.3g} on imitation, and at"
                f" least {self.least_gain:.3g}."
            )
        if self.cost_rate is not None:
            line += f" The cost is {self.cost_rate:.4g} for a limit of {self.cost_limit:.4g}."
        if self.value is not None and self.earned_value is not None:
            line += f" V is {self.value:.4g} for a discounted return of {self.earned_value:.4g}."
        return "\n- ".join([line, *self.findings])

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """From figures or from JSON, which has neither NaN nor tuples."""
        known = {
            field.name: fields[field.name]
            for field in dataclasses.fields(cls)
            if field.name in fields
            and not (isinstance(x := fields[field.name], float) and not math.isfinite(x))
        }
        known["findings"] = tuple(fields.get("findings", ()))
        return cls(**known)

    @classmethod
    def diverged(cls, cause: str) -> Self:
        """For a run that left no policy worth having."""
        finding = f"The run diverged, so neither its policy nor its V can be trusted. {cause}"
        return cls(False, (finding,), divergence=cause)

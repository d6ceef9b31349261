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
    """Whether that was beaten. If not, the agent acts exactly as that controller does."""
    cost_rate: float | None = None
    """The mean cost per unit of time."""
    cost_limit: float | None = None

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

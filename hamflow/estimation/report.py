"""Where a fitted simulator can be trusted."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hamflow import keys
from hamflow.estimation.estimate import Estimator
from hamflow.estimation.fit import Fit

Range = tuple[float, float]


@dataclass(frozen=True)
class Report:
    """Every figure is from rows that the members who predict them were not fitted to."""

    explained: dict[str, float]
    """The share of the variance that is predicted, of each observation's speed and of the reward
    rate. The rest is simulated as noise. A constant has NaN."""
    ranges: dict[str, Range]
    """Where 99% of each logged observation and action lie."""
    has_memory: bool
    """Whether the system hides state, so that the simulator remembers earlier rows."""
    discount_rate: float
    miss: float | None
    """By how much the log's discounted returns exceed those simulated under its behaviour."""
    miss_standard_error: float | None
    findings: tuple[str, ...]
    """Reasons not to trust what it says of other policies."""

    @property
    def ok(self) -> bool:
        return not self.findings

    def __str__(self) -> str:
        shares = ", ".join(f"{name} {x:.0%}" for name, x in self.explained.items() if x == x)
        ranges = ", ".join(f"{name} {a:.4g} to {b:.4g}" for name, (a, b) in self.ranges.items())
        lines = [
            f"On held-out rows the model explains these shares of the changes: {shares}.",
            f"It knows {ranges}. The cost_rate of an evaluation is the share of time in states or"
            " actions that the log lacks.",
        ]
        if self.has_memory:
            lines.append("The past helps it to predict, so an agent may need memory.")
        if self.miss is not None:
            lines.append(
                f"At discount_rate {self.discount_rate:.3g}, held-out returns exceed the simulated"
                f" ones by {self.miss:.3g} ± {self.miss_standard_error:.2g}."
            )
        if self.findings:
            lines.append("Do not trust it with other policies than the logged one:")
        return "\n- ".join(["\n".join(lines), *self.findings])

    @classmethod
    def of(cls, fit: Fit, options: dict, discount_rate: float) -> Self:
        """`options` are the log's."""
        model, doubts = fit.model, Estimator(fit, discount_rate).doubts
        rows = model.rows[model.checked]
        shares = torch.cat([_explained(*model.speeds()), _explained(*model.rewards())]).tolist()
        action = rows.get(keys.ACTION).reshape(len(rows), -1).float()
        columns = torch.cat([rows.get(keys.OBSERVATION), action], 1)
        lows, highs = columns.quantile(torch.tensor([0.005, 0.995]), 0).tolist()
        names = [*options["observation"], *options["action"]]
        miss = None if doubts else fit.checked(discount_rate)[0]
        return cls(
            dict(zip([*options["observation"], "reward"], shares, strict=True)),
            dict(zip(names, zip(lows, highs, strict=True), strict=True)),
            model.has_memory,
            discount_rate,
            miss.mean if miss else None,
            miss.standard_error if miss else None,
            doubts,
        )


def _explained(real: Tensor, predicted: Tensor) -> Tensor:
    return torch.where(real.var(0) > 0, 1 - (real - predicted).var(0) / real.var(0), torch.nan)

"""Reading what a user's environment returns into checked arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hamflow.actions import ActionSet
from hamflow.envs.custom.copies import Copies, Step
from hamflow.envs.custom.instance import Instance
from hamflow.envs.custom.spaces import actions_of, lane_actions, layout_of
from hamflow.errors import DivergenceError, SettingError
from hamflow.layouts import Layout

MOST_STEPS = 200_000
"""The longest episode that an environment may take without an `episode_duration`."""
LARGEST = float(np.finfo(np.float32).max)
FIGURES = ("duration", "reward", "lump", "reward_rate", "midpoint_duration", "midpoint_reward")
"""Fields of a `Hold` that `Reader.step` returns as columns. After them come the cost, whether one
was reported, `terminated` and `truncated`."""


@dataclass(frozen=True)
class EnvRecipe:
    """A user's environment, and how to read it. See `hamflow.from_gymnasium`."""

    kind: Callable[[Callable[[], Any], int], Copies]
    make_env: Callable[[], Any]
    reward_is: Literal["rate", "amount"]
    dt: float | None
    episode_duration: float | None

    @property
    def given(self) -> Any:
        """The function or the object that the user passed."""
        source = self.make_env
        return source.make_env or source.env if isinstance(source, Instance) else source


class Reader:
    """`count` lanes in this process. Messages number them from `first`."""

    def __init__(self, recipe: EnvRecipe, count: int, first: int = 0) -> None:
        self.recipe, self.first = recipe, first
        self.copies = recipe.kind(recipe.make_env, count)
        self.layout = layout_of(self.copies.observation_space)
        self.actions = actions_of(self.copies.action_space)
        self._steps, self._elapsed = [0] * count, [0.0] * count
        self._told: bool | None = None
        self._ends, self._midpoints = (
            [np.zeros((count, *entry.shape), np.float32) for entry in self.layout.entries]
            for _ in range(2)
        )

    def spaces(self) -> tuple[Layout, ActionSet]:
        return self.layout, self.actions

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        """Begin an episode in each of `lanes`, and return the observations of all."""
        for lane, observation in zip(lanes, self.copies.reset(lanes, seeds), strict=True):
            self._steps[lane], self._elapsed[lane] = 0, 0.0
            self._write(self._ends, lane, observation)
        return self._vectors(self._ends, "an observation")

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The observations, the midpoints, and the columns that `FIGURES` describes."""
        steps = self.copies.step(lane_actions(self.actions, self.copies.action_space, actions))
        figures = np.array([self._read(lane, step) for lane, step in enumerate(steps)], np.float64)
        self._require_finite(figures[:, : len(FIGURES)], "a reward")
        self._require_finite(figures[:, len(FIGURES) :], "a cost")
        ends = self._vectors(self._ends, "an observation")
        split = figures[:, FIGURES.index("midpoint_duration")].any()
        return ends, self._vectors(self._midpoints, "a midpoint") if split else ends, figures

    def close(self) -> None:
        if not isinstance(self.recipe.make_env, Instance):
            self.copies.close()

    def _read(self, lane: int, step: Step) -> tuple[float, ...]:
        self._steps[lane] += 1
        if len(step) != 5 or not isinstance(step[4], dict):
            raise SettingError(
                f"step returned {len(step)} values, the last a {type(step[-1]).__name__}. Return"
                " (observation, reward, terminated, truncated, info), with info a dictionary."
            )
        observation, reward, terminated, truncated, info = step
        self._write(self._ends, lane, observation)
        duration, is_rate = self._duration(lane, info), self.recipe.reward_is == "rate"
        amount = self._number(lane, "reward", reward) * (duration if is_rate else 1)
        lump = self._number(lane, 'info["lump"]', info["lump"]) if "lump" in info else 0.0
        part = early = 0.0
        if "midpoint" in info:
            self._write(self._midpoints, lane, info["midpoint"])
            part = self._number(lane, 'info["midpoint_dt"]', info.get("midpoint_dt", duration / 2))
            if not 0 <= part < duration:
                raise SettingError(
                    f'{self._where(lane)} reported info["midpoint_dt"] = {part} in a step of'
                    f" {duration}. Report the time from the start of the step to its midpoint."
                )
            early = amount * part / duration
            if "midpoint_reward" in info:
                early = self._number(lane, 'info["midpoint_reward"]', info["midpoint_reward"])
                early *= part if is_rate else 1

        self._elapsed[lane] += duration
        if limit := self.recipe.episode_duration:
            truncated = truncated or self._elapsed[lane] >= limit * (1 - 1e-9)
        elif self._steps[lane] > MOST_STEPS:
            raise SettingError(
                f"An episode has not ended after {MOST_STEPS:,} steps, so it cannot be evaluated."
                " Return truncated=True at a time limit, or pass episode_duration= to"
                " from_gymnasium. A run that has a folder can then be resumed."
            )
        ends = bool(terminated), bool(truncated)
        cost = _cost(info["cost"]) if "cost" in info else None
        costs = (cost or 0.0) * (duration if is_rate else 1), cost is not None
        return duration, amount + lump, lump, amount / duration, part, early, *costs, *ends

    def _duration(self, lane: int, info: dict[str, Any]) -> float:
        told = "dt" in info
        if told:
            name, given = 'info["dt"]', info["dt"]
        else:
            name, given = "dt", self.recipe.dt or self.copies.dt(lane)
        # The attribute is often an integrator's step, so it cannot fill gaps in the reports.
        if self._told is None:
            self._told = told
        elif told != self._told and not self.recipe.dt:
            raise SettingError(
                f'{self._where(lane)} {"has" if told else "lacks"} info["dt"], unlike the steps'
                " before it. Report it at every step, or pass dt= for the steps without it."
            )
        if given is None:
            raise SettingError(
                f"{self._where(lane)} has no duration. Report the time that it advanced as"
                ' info["dt"], or pass dt= for a fixed step, or give the environment a dt.'
            )
        duration = self._number(lane, name, given)
        if not 1e-30 < duration < math.inf:
            raise SettingError(
                f"{self._where(lane)} reported {name} = {duration}, but a duration must be"
                " positive. Report the time that the step really advanced, or pass dt= for a fixed"
                " step."
            )
        return duration

    def _number(self, lane: int, name: str, value: Any) -> float:
        try:
            return float(value.item() if isinstance(value, np.ndarray) else value)
        except (TypeError, ValueError) as error:
            raise SettingError(
                f"{self._where(lane)} reported {name} = {value!r}. Report a single number."
            ) from error

    def _write(self, parts: list[np.ndarray], lane: int, observation: Any) -> None:
        for entry, part in zip(self.layout.entries, parts, strict=True):
            try:
                # Reshaping refuses what assigning would broadcast.
                part[lane] = np.asarray(entry.pick(observation)).reshape(entry.shape)
            except (LookupError, TypeError, ValueError) as error:
                raise SettingError(
                    f"{self._where(lane)} did not give {entry.name} as numbers of shape"
                    f" {entry.shape} ({error!r}). Make observations match observation_space."
                ) from error
            if entry.choices and not 0 <= part[lane] - entry.start < entry.choices:
                raise SettingError(
                    f"{self._where(lane)} gave {entry.name} = {part[lane]:g}, outside its"
                    f" {entry.choices} choices from {entry.start}. Widen observation_space."
                )

    def _vectors(self, parts: list[np.ndarray], what: str) -> np.ndarray:
        vectors = self.layout.join(parts)
        self._require_finite(vectors, what)
        return vectors

    def _require_finite(self, rows: np.ndarray, what: str) -> None:
        if not (finite := np.abs(rows) <= LARGEST).all():
            lane = int(finite.all(1).argmin())
            raise DivergenceError(
                f"{self._where(lane)} gave {what} that is not finite, at time"
                f" {self._elapsed[lane]:.6g} of its episode. The transition was not stored. Keep"
                " the environment finite under every action within its bounds, or end the episode"
                " before it diverges."
            )

    def _where(self, lane: int) -> str:
        steps = self._steps[lane]
        return f"{f'Step {steps}' if steps else 'The reset'} of lane {self.first + lane}"


def _cost(value: Any) -> float | None:
    """None unless it is a single number, since environments use that key for other things too."""
    try:
        return None if isinstance(value, str | bytes) else float(np.asarray(value).item())
    except TypeError, ValueError:
        return None

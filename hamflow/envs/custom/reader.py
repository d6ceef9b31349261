"""Reading what a user's environment returns into checked arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hamflow.actions import ActionSet
from hamflow.envs.custom.copies import Copies
from hamflow.envs.custom.horizon import with_elapsed_time
from hamflow.envs.custom.instance import Instance
from hamflow.envs.custom.results import Results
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
    horizon: float | None = None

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
        self._steps, self._elapsed = np.zeros(count, np.int64), np.zeros(count)
        self._told: bool | None = None
        self._results = Results(self.layout, count, self._where)
        self._has_begun = np.zeros(count, bool)

    def spaces(self) -> tuple[Layout, ActionSet, int]:
        """What an agent sees, what it does, and the lanes that one environment steps together."""
        layout = with_elapsed_time(self.layout) if self.recipe.horizon else self.layout
        return layout, self.actions, self.copies.width

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        """Begin an episode in each of `lanes`, and return the observations of all."""
        results = self._results
        self._steps[lanes], self._elapsed[lanes], self._has_begun[lanes] = 0, 0.0, True
        for rows, observation in self.copies.reset(lanes, seeds):
            results.add_observation(results.ends, rows, observation)
        vectors = results.vectors(results.ends, self._has_begun)
        return self._seen(vectors, self._elapsed, "an observation")

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The observations, the midpoints, and the columns that `FIGURES` describes."""
        steps = self.copies.step(lane_actions(self.actions, self.copies.action_space, actions))
        results = self._results
        self._steps += 1
        results.given.clear()
        for rows, step in steps:
            results.add_step(rows, step)
        with np.errstate(over="ignore", invalid="ignore"):
            figures = self._figures()
        if not np.abs(figures).max() <= LARGEST:
            self._require_finite(figures[:, : len(FIGURES)], "a reward")
            self._require_finite(figures, "a cost")
        ends = self._seen(results.vectors(results.ends), self._elapsed, "an observation")
        if (split := results.given.get("midpoint")) is None:
            return ends, ends, figures
        time = self._elapsed - figures[:, 0] + figures[:, FIGURES.index("midpoint_duration")]
        midpoints = self._seen(results.vectors(results.midpoints, split), time, "a midpoint")
        return ends, midpoints, figures

    def close(self) -> None:
        if not isinstance(self.recipe.make_env, Instance):
            self.copies.close()

    def _figures(self) -> np.ndarray:
        results, is_rate = self._results, self.recipe.reward_is == "rate"
        figures = np.zeros((len(FIGURES) + 4, results.count))
        duration, reward, lump, rate, part, early, cost, has_cost, terminated, truncated = figures
        duration[:] = self._durations()
        reward[:] = results.reward * duration if is_rate else results.reward
        rate[:] = reward / duration
        if (split := results.given.get("midpoint")) is not None:
            part[:] = np.where(split, results.reported("midpoint_dt", duration / 2), 0.0)
            if not (fits := (part >= 0) & (part < duration)).all():
                lane = int(fits.argmin())
                raise SettingError(
                    f'{self._where(lane)} reported info["midpoint_dt"] = {part[lane]} in a step of'
                    f" {duration[lane]}. Report the time from the step's start to its midpoint."
                )
            if is_rate:
                early[:] = results.reported("midpoint_reward", rate) * part
            else:
                early[:] = results.reported("midpoint_reward", rate * part) * split
        if "lump" in results.given:
            lump[:] = results.reported("lump", 0.0)
            reward += lump
        if "cost" in results.given:
            cost[:] = results.reported("cost", 0.0) * (duration if is_rate else 1)
            has_cost[:] = results.given["cost"]
        self._elapsed += duration
        terminated[:], truncated[:] = self._endings()
        return figures.T

    def _endings(self) -> tuple[np.ndarray, np.ndarray]:
        terminated, truncated = self._results.terminated, self._results.truncated
        if horizon := self.recipe.horizon:
            # The margin covers durations that were rounded to float32.
            is_over = self._elapsed >= horizon * (1 - 1e-6)
            return terminated | is_over, truncated & ~is_over
        if limit := self.recipe.episode_duration:
            return terminated, truncated | (self._elapsed >= limit * (1 - 1e-9))
        if self._steps.max() > MOST_STEPS:
            raise SettingError(
                f"An episode has not ended after {MOST_STEPS:,} steps, so it cannot be evaluated."
                " Return truncated=True at a time limit, or pass episode_duration= to"
                " from_gymnasium. A run that has a folder can then be resumed."
            )
        return terminated, truncated

    def _durations(self) -> np.ndarray:
        results, fixed = self._results, self.recipe.dt
        told = results.given.get("dt")
        if fixed:
            durations = results.reported("dt", np.full(results.count, fixed))
        else:
            # The attribute is often an integrator's step, so it cannot fill gaps in the reports.
            if self._told is None:
                self._told = told is not None and bool(told[0])
            if self._told and (told is None or not told.all()):
                raise self._mixed(0 if told is None else int(told.argmin()), "lacks")
            if not self._told and told is not None:
                raise self._mixed(int(told.argmax()), "has")
            durations = results.numbers["dt"] if self._told else self._attributes()
        if not (durations.min() > 1e-30 and durations.max() < np.inf):
            lane = int(((durations > 1e-30) & (durations < np.inf)).argmin())
            name = 'info["dt"]' if told is not None and told[lane] else "dt"
            raise SettingError(
                f"{self._where(lane)} reported {name} = {durations[lane]}, but a duration must be"
                " positive. Report the time that the step really advanced, or pass dt= for a fixed"
                " step."
            )
        # Within a last step, a wrapper may stop early or begin the next episode.
        if (watch := self.copies.stopwatch) and not (results.terminated[0] or results.truncated[0]):
            watch.require(durations[0], is_told=told is not None and told[0], is_given=bool(fixed))
        return durations

    def _attributes(self) -> np.ndarray:
        given = self.copies.dt()
        kinds = {given.dtype.type} if isinstance(given, np.ndarray) else set(map(type, given))
        if all(issubclass(kind, float | int | np.number) for kind in kinds):
            return np.asarray(given, np.float64)
        for lane, each in enumerate(given):
            if each is None:
                if watch := self.copies.stopwatch:
                    # It may know of a duration that was reported, and lost.
                    watch.require(np.nan, is_told=False)
                raise SettingError(
                    f"{self._where(lane)} has no duration. Report the time that it advanced as"
                    ' info["dt"], or pass dt= for a fixed step, or give the environment a dt.'
                )
        return np.array([self._results.number(lane, "dt", each) for lane, each in enumerate(given)])

    def _mixed(self, lane: int, verb: str) -> SettingError:
        return SettingError(
            f'{self._where(lane)} {verb} info["dt"], unlike the steps before it. Report it at every'
            " step, or pass dt= for the steps without it."
        )

    def _seen(self, vectors: np.ndarray, elapsed: np.ndarray, what: str) -> np.ndarray:
        self._require_finite(vectors, what)
        if horizon := self.recipe.horizon:
            time = np.minimum(elapsed, horizon)[:, None]
            return np.concatenate([vectors, time], 1, dtype=np.float32)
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

"""A controlled stochastic differential equation, simulated in many lanes."""

import math
import sys
from typing import Any

import torch
from torch import Generator, Tensor

from hamflow.actions import Box
from hamflow.envs import inspection
from hamflow.envs.jumps import jumps_over
from hamflow.envs.simulator import Hold, Simulator
from hamflow.errors import DivergenceError, SettingError, require_positive
from hamflow.formulas import integrators
from hamflow.problems import Problem

MOST_SUBSTEPS = 10_000
"""The most integration steps that the mean hold may take."""


class SDESimulator(Simulator):
    """Simulates a `Problem`, with the midpoint of each hold taken from the same noise path.

    The last hold of an episode is cut so that the episode lasts exactly `episode_duration`. With
    `terminates`, that is a horizon: the elapsed time is the last entry of the observation, the
    terminal reward is paid as a lump, and nothing follows. Otherwise the episode is truncated.
    """

    saved = ("_exact", "elapsed")
    has_equations = True
    is_mirrored = False
    """Whether the second half of the lanes gets the first half's noise, with its sign changed."""

    def __init__(
        self,
        problem: Problem,
        mean_duration: float,
        episode_duration: float,
        *,
        terminates: bool = False,
        max_step: float | None = None,
    ) -> None:
        require_positive("horizon" if terminates else "episode_duration", episode_duration)
        self.problem, states = inspection.checked(problem, has_horizon=terminates)
        if max_step is None:
            max_step = min(
                mean_duration, inspection.accurate_step(self.problem, states, mean_duration)
            )
        require_positive("max_step", max_step)
        if mean_duration / max_step > MOST_SUBSTEPS:
            raise SettingError(
                f"A mean hold of {mean_duration:.3g} takes over {MOST_SUBSTEPS:,} integration"
                f" steps of {max_step:.3g}. Check that the drift and the clock use the same time"
                " unit, or pass a larger max_step."
            )
        self.max_step = max_step
        self.episode_duration = episode_duration
        self.terminates = terminates
        self._states = states
        self._blank_state = torch.zeros_like(states[0])
        self.observation_size = self.problem.observe(states).shape[1] + terminates
        self.has_features = self.problem.observe is not Problem.observe
        self.actions = problem.actions
        self.regular_duration = mean_duration
        self.horizon = episode_duration if terminates else None

    @property
    def state(self) -> Tensor:
        """The state of each lane, in the dtype that `initial_state` gives."""
        return self._rounded(self._exact)

    def allocate(self, lanes: int, generator: Generator) -> None:
        self.generator, self.device = generator, Simulator.device
        # Summed in float64, so that a small step is not lost beside a large state.
        self._exact = self._blank_state.repeat(lanes, 1).double()
        self.elapsed = torch.zeros(lanes, dtype=torch.float64)

    def move(self, device: torch.device) -> None:
        """The state goes there. Times and random numbers stay, so a seed gives the same paths."""
        if self.problem.jumps:
            # They come one by one, and the processor would wait for the device at each.
            return
        try:
            inspection.try_on(self.problem, device, self._states)
        except (RuntimeError, TypeError) as error:
            print(
                f"Your equations do not run on {device} ({error}), so the processor steps them."
                " Give their constants the state's device, as in matrix.to(state).",
                file=sys.stderr,
            )
        else:
            self.device, self._exact = device, self._exact.to(device)

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._exact = self._exact.to(self.device)

    def restart(self, mask: Tensor) -> Tensor:
        starts = self.problem.initial_state(int(mask.sum()), self.generator)
        self._exact = self._exact.index_put((mask,), starts.to(self._exact))
        self.elapsed = self.elapsed.masked_fill(mask, 0.0)
        return self.observe(self.state, self.elapsed)

    def place(self, state: Tensor, elapsed: Tensor) -> Tensor:
        """Put every lane somewhere in an episode. Returns the observations."""
        self._exact, self.elapsed = state.double(), elapsed
        return self.observe(state, elapsed)

    def allowed(self, action: Tensor) -> Tensor:
        """`action` as the problem's functions get it."""
        if isinstance(self.actions, Box):
            bounds = [self.actions.low, self.actions.high]
            low, high = self._blank_state.new_tensor(bounds, device=action.device)
            action = action.to(low.dtype).clamp(low, high)
            if self.actions.form is not None:
                action = self.actions.form.decode(action).to(low.dtype)
        return action

    def observe(self, state: Tensor, elapsed: Tensor) -> Tensor:
        """What an agent sees of `state`."""
        features = self.problem.observe(self._rounded(state))
        if self.terminates:
            return torch.cat([features, elapsed.to(features).unsqueeze(-1)], -1)
        return features

    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        action = self.allowed(action)
        left = self.episode_duration - self.elapsed
        # The margin keeps rounding in the elapsed time from leaving a sliver of a last hold.
        ended = left <= duration * (1 + 1e-6)
        duration = torch.where(ended & (left > 0), left, duration)

        half = duration / 2
        rate = self.problem.reward_rate(self.state, action)
        midpoint, first, rate = self._advance(self._exact, action, half, rate)
        state, second, rate = self._advance(midpoint, action, half, rate)
        lump = torch.zeros_like(rate)
        if self.problem.terminal_reward is not None and ended.any():
            final = self.problem.terminal_reward(self._rounded(state))
            lump = torch.where(ended.to(self.device), final, 0.0)

        hold = Hold(
            observation=self.observe(state, self.elapsed + duration),
            duration=duration,
            reward=first + second + lump,
            lump=lump,
            reward_rate=rate,
            midpoint=self.observe(midpoint, self.elapsed + half),
            midpoint_duration=half,
            midpoint_reward=first,
            terminated=ended & self.terminates,
            truncated=ended & (not self.terminates),
            cost=self._cost((self._exact, midpoint, state), action, duration),
        )
        self._require_finite(hold, action)
        self._exact, self.elapsed = state, self.elapsed + duration
        return hold

    def _advance(
        self, exact: Tensor, action: Tensor, span: Tensor, rate: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The state after `span`, the reward earned on the way, and the last reward rate."""
        state = self._rounded(exact)
        count = math.ceil(span.max().item() / self.max_step - 1e-9)
        step = (span / count).to(state).unsqueeze(-1)
        deviation = step.sqrt()
        total, amounts = rate / 2, torch.zeros_like(rate)
        for _ in range(count):
            if self.problem.reward_noise is not None:
                shake = deviation[:, 0] * self._normal(len(state))
                amounts = amounts + self.problem.reward_noise(state, action) * shake
            diffusion = self.problem.diffusion(state, action)
            noise = self._normal(len(state), diffusion.shape[-1])
            exact = exact + integrators.heun_change(
                self.problem.drift, diffusion, state, action, step, deviation * noise
            )
            state = self._rounded(exact)
            if jumps := self.problem.jumps:
                change, earned = jumps_over(jumps, state, action, step[:, 0], self.generator)
                exact, amounts = exact + change, amounts + earned
                state = self._rounded(exact)
            rate = self.problem.reward_rate(state, action)
            total = total + rate
        return exact, (total - rate / 2) * step.squeeze(-1) + amounts, rate

    def _cost(self, path: tuple[Tensor, ...], action: Tensor, duration: Tensor) -> Tensor | None:
        """By Simpson's rule, from the start, the midpoint and the end of a hold."""
        if (rate := self.problem.cost_rate) is None:
            return None
        start, middle, end = (rate(self._rounded(point), action).double() for point in path)
        return duration.to(self.device) * (start + 4 * middle + end) / 6

    def _normal(self, lanes: int, *shape: int) -> Tensor:
        noise = torch.randn(lanes // (1 + self.is_mirrored), *shape, generator=self.generator)
        return (torch.cat([noise, -noise]) if self.is_mirrored else noise).to(self.device)

    def _rounded(self, exact: Tensor) -> Tensor:
        return exact.to(self._blank_state.dtype)

    def _require_finite(self, hold: Hold, action: Tensor) -> None:
        total = hold.observation.sum(-1) + hold.midpoint.sum(-1) + hold.reward
        finite = (total if hold.cost is None else total + hold.cost).float().isfinite()
        if not finite.all():
            lane = int((~finite).nonzero()[0])
            raise DivergenceError(
                f"Lane {lane} gave an observation or a reward that is not finite, at time"
                f" {self.elapsed[lane]:.6g} of its episode, from state {self.state[lane].tolist()}"
                f" under action {action[lane].tolist()}. The transition was not stored. Check the"
                " coefficients there; if the system is stiff or unstable, lower max_step"
                f" (now {self.max_step:.3g}) or shorten the episodes."
            )

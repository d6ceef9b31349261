"""A fitted model, as lanes that each follow one member of its ensembles."""

import torch
from torch import Generator, Tensor

from hamflow import keys
from hamflow.actions import Box
from hamflow.envs.harness import Harness
from hamflow.envs.simulator import Hold, Simulator
from hamflow.errors import SettingError
from hamflow.estimation.cover import Cover
from hamflow.estimation.ensemble import MEMBERS, Ensemble, Prediction
from hamflow.estimation.model import Model

MARGIN = 0.25
"""Observations and rewards stay within this share of their logged range beyond it."""


class FittedSimulator(Simulator):
    """Lane i follows member i mod `MEMBERS`. Noise is drawn from the logged residuals, so it keeps
    their tails and correlations. The cost is the time spent outside the log's cover."""

    saved = ("_seen", "_memory", "_past", "elapsed")

    def __init__(
        self, model: Model, cover: Cover, memory: Harness, starts: Tensor, episode_duration: float
    ) -> None:
        self.model, self.cover, self.memory, self.starts = model, cover, memory, starts
        self.observation_size, self.actions = model.size, model.actions
        self.regular_duration, self.episode_duration = model.mean_duration, episode_duration
        after = model.rows.get("next")
        self._range = _widened(torch.cat([starts, after.get(keys.OBSERVATION)]))
        self._rewards = _widened(torch.cat([after.get(keys.REWARD_RATE), after.get(keys.LUMP)], 1))

    def allocate(self, lanes: int, generator: Generator) -> None:
        self.generator = generator
        self._seen = torch.zeros(lanes, self.observation_size)
        self._memory = torch.zeros(lanes, self.memory.state_size)
        self._past = torch.zeros(lanes, self.memory.plan.filters)
        self.elapsed = torch.zeros(lanes, dtype=torch.float64)

    def restart(self, mask: Tensor) -> Tensor:
        seen, past = self._starts()
        self._seen = torch.where(mask[:, None], seen, self._seen)
        self._past = torch.where(mask[:, None], past, self._past)
        self._memory = self.memory.resumed(self._seen, self._past)
        self.elapsed = self.elapsed.masked_fill(mask, 0.0)
        return self._seen

    @torch.no_grad()
    def hold(self, action: Tensor, duration: Tensor) -> Hold:
        model, seen, span = self.model, self._seen, duration.float()[:, None]
        self._require_logged(duration)
        cost = duration * self._is_outside(action)
        action, memory = self.memory.command(self._memory, action, span)
        taken = model.numbers(action)
        motion = self._predicted(model.motion, model.to_motion(seen, self._past, taken, span))
        moves = model.motion.drawn(
            motion, self._uniform(2 + model.size), span / model.mean_duration
        )
        end, ended = (seen + span * moves[:, :-1]).clamp(*self._range), moves[:, -1:] != 0
        inputs = model.to_earning(seen, taken, span, end, ended)
        chance, mean, _ = self._predicted(model.earning, inputs)
        rate, lump = (chance * mean).clamp(*self._rewards).unbind(1)
        lump = lump * ended[:, 0]

        recalled, self._memory = self.memory.observe(memory, end, span)
        self._seen, self._past = end, recalled[:, : -model.size]
        self.elapsed = self.elapsed + duration
        return Hold(
            observation=end,
            duration=duration,
            reward=rate * duration + lump,
            lump=lump,
            reward_rate=rate,
            midpoint=seen,
            midpoint_duration=0 * duration,
            midpoint_reward=0 * rate,
            terminated=ended[:, 0],
            truncated=~ended[:, 0] & (self.elapsed >= self.episode_duration * (1 - 1e-6)),
            cost=cost,
        )

    def _starts(self) -> tuple[Tensor, Tensor]:
        """A first observation for every lane, and what is remembered there."""
        chosen = (self._uniform(1)[:, 0] * len(self.starts)).long()
        return self.starts[chosen], torch.zeros_like(self._past)

    def _uniform(self, columns: int) -> Tensor:
        return torch.rand(len(self._seen), columns, generator=self.generator, dtype=torch.float64)

    def _conduct(self) -> Prediction:
        return self._predicted(self.model.conduct, self.model.to_conduct(self._seen, self._past))

    def _is_outside(self, action: Tensor) -> Tensor:
        asked = action.float() if isinstance(self.actions, Box) else action
        return self.cover.lacks(self._seen, self.model.numbers(asked), self._conduct())

    def _predicted(self, ensemble: Ensemble, inputs: Tensor) -> Prediction:
        """Each lane's own member's, `[lanes, columns]`."""
        padded = torch.nn.functional.pad(inputs, (0, 0, 0, -len(inputs) % MEMBERS))
        answers = ensemble(padded.unflatten(0, (-1, MEMBERS)).transpose(0, 1))
        return Prediction(*(x.transpose(0, 1).flatten(0, 1)[: len(inputs)] for x in answers))

    def _require_logged(self, duration: Tensor) -> None:
        shortest, longest = self.model.shortest, self.model.longest
        for extreme in map(float, duration.aminmax()):
            if not 0.99 * shortest <= extreme <= 1.01 * longest:
                raise SettingError(
                    f"The clock asks for a hold of {extreme:.4g}, but the log shows only what holds"
                    f" from {shortest:.4g} to {longest:.4g} do. Use a clock within those."
                )


def _widened(columns: Tensor) -> tuple[Tensor, Tensor]:
    least, most = columns.aminmax(dim=0)
    return least - MARGIN * (most - least), most + MARGIN * (most - least)

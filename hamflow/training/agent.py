"""A trained agent, as users call it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hamflow import keys
from hamflow.actions import Box
from hamflow.algorithms import Settings, System
from hamflow.errors import SettingError, require_known
from hamflow.modules.model import Model

ROWS_AT_ONCE = 4_096
"""Larger batches are answered in parts, so that a search over actions needs little memory."""


class Agent:
    """A policy with its value V and its advantage rate q.

    Each method takes one raw observation or a batch with any leading axes, alone or under
    "observation" in a dictionary or TensorDict. Given a tensor it
    returns a tensor, and otherwise a NumPy array. Actions are in the user's units.
    """

    def __init__(
        self,
        algorithm: str,
        settings: Settings,
        system: System,
        model: Model,
        chosen: dict[str, Any],
    ) -> None:
        self.algorithm, self.settings, self.system, self.model = algorithm, settings, system, model
        self.chosen = chosen
        """The settings that differ from the algorithm's defaults, before they were resolved."""

    def act(self, observation: Any) -> Any:
        """The best action, or the mode of a soft policy."""
        return self._answer(self.model.act, observation)

    def value(self, observation: Any) -> Any:
        """V, in reward × time."""
        return self._answer(self.model.value, observation)

    def advantage_rate(self, observation: Any, action: Any) -> Any:
        """q, in reward. The batch axes of the observation and the action broadcast."""
        return self._answer(self.model.advantage_rate, observation, action)

    def sample(self, observation: Any) -> Any:
        """An action from the soft policy, drawn with torch's global generator."""
        self._require_soft("sample")
        return self._answer(self.model.sample, observation)

    def log_prob(self, observation: Any, action: Any) -> Any:
        """The soft policy's log-density, or log-probability for discrete actions."""
        self._require_soft("log_prob")
        return self._answer(self._log_prob, observation, action)

    def _log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        log_prob, actions = self.model.log_prob(observation, action), self.system.actions
        if isinstance(actions, Box):
            low, high = action.new_tensor([actions.low, actions.high])
            return log_prob.masked_fill(((action < low) | (action > high)).any(-1), -torch.inf)
        return log_prob

    @torch.no_grad()
    def _answer(self, method: Callable[..., Tensor], observation: Any, action: Any = None) -> Any:
        if isinstance(observation, Mapping):
            require_known("entry", keys.OBSERVATION, map(str, observation.keys()))
            observation = observation[keys.OBSERVATION]
        inputs = [_vectors("observation", observation, self.system.observation_size)]
        batch = inputs[0].shape[:-1]
        if action is not None:
            inputs.append(self._actions(action))
            try:
                batch = torch.broadcast_shapes(batch, inputs[1].shape[:-1])
            except RuntimeError:
                raise SettingError(
                    f"Observations of batch shape {list(batch)} came with actions of batch shape"
                    f" {list(inputs[1].shape[:-1])}. Give one action for each observation."
                ) from None
        rows = [each.expand(*batch, -1).reshape(-1, each.shape[-1]) for each in inputs]
        if action is not None and not isinstance(self.system.actions, Box):
            rows[1] = rows[1].squeeze(-1).long()
        if len(rows[0]) <= ROWS_AT_ONCE:
            answer = method(*rows)
        else:
            parts = zip(*(each.split(ROWS_AT_ONCE) for each in rows), strict=True)
            answer = torch.cat([method(*part) for part in parts])
        answer = answer.reshape((*batch, *answer.shape[1:]))
        return answer if isinstance(observation, Tensor) else answer.numpy()[()]

    def _actions(self, action: Any) -> Tensor:
        actions = self.system.actions
        if isinstance(actions, Box):
            return _vectors("action", action, actions.size)
        choice = _tensor("action", action).unsqueeze(-1)
        if ((choice != choice.round()) | (choice < 0) | (choice >= actions.size)).any():
            raise SettingError(f"Actions are discrete. Pass integers from 0 to {actions.size - 1}.")
        return choice

    def _require_soft(self, method: str) -> None:
        if self.model.temperature == 0:
            raise SettingError(
                f"{method} needs a soft policy, but this agent's is deterministic. Call act, or"
                " train with a positive temperature."
            )


def _tensor(name: str, values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.array(values, dtype=np.float32))
    values = values.to("cpu", torch.float32)
    if not values.isfinite().all():
        raise SettingError(f"The {name} holds NaN or infinity. Pass finite numbers.")
    return values


def _vectors(name: str, values: Any, size: int) -> Tensor:
    vectors = torch.atleast_1d(_tensor(name, values))
    if vectors.shape[-1] != size:
        raise SettingError(
            f"The {name} has shape {list(vectors.shape)}, but this agent's has {size} entries."
            f" Pass shape [{size}], or [count, {size}] for a batch."
        )
    return vectors

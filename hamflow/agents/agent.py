"""A trained agent, as users call it."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hamflow.action_forms import map_parts
from hamflow.actions import Box
from hamflow.agents import inputs
from hamflow.agents.policy import in_user_form
from hamflow.agents.probabilities import decoded_log_prob
from hamflow.algorithms import Settings
from hamflow.errors import SettingError
from hamflow.modules.custom import NetworksLike
from hamflow.runs.record import Record

ROWS_AT_ONCE = 4_096
"""Larger batches are answered in parts, so that a search over actions needs little memory."""


class Agent(Record):
    """A policy with its value V and its advantage rate q.

    Each method takes one raw observation or a batch with any leading axes, as the environment gives
    it, or under "observation" in a dictionary or TensorDict. Given tensors it returns a tensor, and
    otherwise a NumPy array. Actions are in the user's units and form: those of a dictionary or
    a tuple have the batch axes in each part.
    """

    @property
    def device(self) -> torch.device:
        """Where its networks are. That is the processor, except while it trains on a GPU."""
        return self.model.normalizer.mean.device

    def act(self, observation: Any) -> Any:
        """The best action, or the mode of a soft policy."""
        rows, batch, device = inputs.observations(self.system.layout, observation)
        if len(rows) == 1 and self.model.normalizer.mean.is_cpu:
            with torch.inference_mode():
                action = self.model.act(torch.from_numpy(rows))
            return self._as_users(action, batch, device)
        return self._as_users(torch.from_numpy(self._in_parts(self.model.act, rows)), batch, device)

    def value(self, observation: Any) -> Any:
        """V, in reward × time."""
        return self._of_observations(self.model.value, observation)

    def logged_value(self, observation: Any) -> Any:
        """For an agent from a log, the V of acting as the log did, in reward × time."""
        if (behaviour := self.model.behaviour) is None:
            raise SettingError("This agent has seen no log. Train one on hamflow.read_log(...).")
        return self._of_observations(lambda x: behaviour.value(x)[0][:, 0], observation)

    def advantage_rate(self, observation: Any, action: Any) -> Any:
        """q, in reward. The batch axes of the observation and the action broadcast."""
        return self._of_pairs(self.model.advantage_rate, observation, action)

    def sample(self, observation: Any) -> Any:
        """An action from the soft policy, drawn with torch's global generator. Without a
        temperature, that is the best action."""
        if not self.model.alpha.soft:
            return self.act(observation)
        rows, batch, device = inputs.observations(self.system.layout, observation)
        drawn = self._in_parts(self.model.sample, rows)
        return self._as_users(torch.from_numpy(drawn), batch, device)

    def log_prob(self, observation: Any, action: Any) -> Any:
        """The soft policy's log-density, or log-probability for discrete actions. For an action
        with both kinds of part, it is the sum of the two."""
        if not self.model.alpha.soft:
            raise SettingError(
                "log_prob needs a soft policy, but this agent's is deterministic and has no"
                " density. Train picard with a positive temperature, ct_sac or q_learning."
            )
        return self._of_pairs(self._log_prob, observation, action)

    def _log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        log_prob, actions = self.model.log_prob(observation, action), self.system.actions
        if isinstance(actions, Box):
            if not actions.is_continuous:
                log_prob = decoded_log_prob(self.model.log_prob, actions, observation, action)
            low, high = action.new_tensor([actions.low, actions.high])
            return log_prob.masked_fill(((action < low) | (action > high)).any(-1), -torch.inf)
        return log_prob

    def _as_users(self, rows: Tensor, batch: tuple[int, ...], device: torch.device | None) -> Any:
        actions = in_user_form(self.model.actions, rows)
        if type(actions) is Tensor:
            return _shaped(actions.numpy(), batch, device)
        return map_parts(lambda part: _shaped(part.numpy(), batch, device), actions)

    def _of_observations(self, method: Callable[..., Tensor], observation: Any) -> Any:
        rows, batch, device = inputs.observations(self.system.layout, observation)
        return _shaped(self._in_parts(method, rows), batch, device)

    def _of_pairs(self, method: Callable[..., Tensor], observation: Any, action: Any) -> Any:
        rows, batch, device = inputs.observations(self.system.layout, observation)
        rows, actions, batch = inputs.with_actions(rows, batch, self.system.actions, action)
        return _shaped(self._in_parts(method, rows, actions), batch, device)

    @torch.no_grad()
    def _in_parts(self, method: Callable[..., Tensor], *columns: np.ndarray) -> np.ndarray:
        parts = (torch.from_numpy(each).to(self.device).split(ROWS_AT_ONCE) for each in columns)
        return torch.cat([method(*part) for part in zip(*parts, strict=True)]).cpu().numpy()


def load(
    folder: str | Path, networks: NetworksLike = None, algorithm: type[Settings] | None = None
) -> Agent:
    """The agent saved in a folder. One with your own `networks` or `algorithm` needs them again.

    If its run diverged, it says so on the standard error stream, and in `agent.verdict`.
    """
    agent = Agent.read(Path(folder), networks, algorithm)
    if agent.verdict and agent.verdict.divergence:
        print(f"{folder}: {agent.verdict.findings[0]}", file=sys.stderr)
    return agent


def _shaped(rows: np.ndarray, batch: tuple[int, ...], device: torch.device | None) -> Any:
    answer = rows.reshape(batch + rows.shape[1:])
    return answer[()] if device is None else torch.from_numpy(answer).to(device)

"""A trained agent, as users call it."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hamflow.actions import Box
from hamflow.agents import inputs
from hamflow.agents.controller import Controller
from hamflow.agents.guides import StartFrom, guides_of
from hamflow.agents.probabilities import decoded_log_prob
from hamflow.algorithms import Settings
from hamflow.envs import TimedEnv
from hamflow.envs.harness import harnessed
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
        rows, batch, device = self._rows(observation)
        if len(rows) == 1 and self.model.normalizer.mean.is_cpu:
            with torch.inference_mode():
                action = self.model.act(torch.from_numpy(rows))
            return inputs.as_users(self.model.actions, action, batch, device)
        return inputs.as_users(
            self.model.actions,
            torch.from_numpy(self._in_parts(self.model.act, rows)),
            batch,
            device,
        )

    def controller(self) -> Controller:
        """A new controller for one episode. It remembers what the agent needs it to."""
        return Controller(self)

    def harnessed(self, env: TimedEnv, *, charges: bool = False) -> TimedEnv:
        """`env` as its networks meet it. With `charges`, rewards are less the price of the cost."""
        self.require_fit(env)
        if (harness := self.harness) is None:
            return env
        return harnessed(env, harness, guides_of(self.start_from, harness.plan), charges=charges)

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
        rows, batch, device = self._rows(observation)
        drawn = self._in_parts(self.model.sample, rows)
        return inputs.as_users(self.model.actions, torch.from_numpy(drawn), batch, device)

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

    def _rows(self, observation: Any) -> tuple[np.ndarray, tuple[int, ...], torch.device | None]:
        if (harness := self.harness) is None:
            return inputs.observations(self.system.layout, observation)
        if harness.plan.has_state:
            raise SettingError(
                "With memory, action_rate_limit or start_from, an agent's answers depend on the"
                " episode so far. Make controller = agent.controller(), and call that at each"
                " decision."
            )
        rows, batch, device = inputs.observations(harness.plan.layout, observation)
        return np.insert(rows, 0, harness.price_level.item(), 1), batch, device

    def _of_observations(self, method: Callable[..., Tensor], observation: Any) -> Any:
        rows, batch, device = self._rows(observation)
        return inputs.shaped(self._in_parts(method, rows), batch, device)

    def _of_pairs(self, method: Callable[..., Tensor], observation: Any, action: Any) -> Any:
        rows, batch, device = self._rows(observation)
        rows, actions, batch = inputs.with_actions(rows, batch, self.system.actions, action)
        return inputs.shaped(self._in_parts(method, rows, actions), batch, device)

    @torch.no_grad()
    def _in_parts(self, method: Callable[..., Tensor], *columns: np.ndarray) -> np.ndarray:
        parts = (torch.from_numpy(each).to(self.device).split(ROWS_AT_ONCE) for each in columns)
        return torch.cat([method(*part) for part in zip(*parts, strict=True)]).cpu().numpy()


def load(
    folder: str | Path,
    networks: NetworksLike = None,
    algorithm: type[Settings] | None = None,
    start_from: StartFrom | None = None,
) -> Agent:
    """The agent saved in a folder. One with your own `networks` or `algorithm` needs them again,
    and one that began at your controller needs `start_from` before it can act.

    If its run diverged, it says so on the standard error stream, and in `agent.verdict`.
    """
    agent = Agent.read(Path(folder), networks, algorithm)
    if start_from is not None and not agent.system.is_guided:
        raise SettingError(f"{folder} was trained without start_from. Leave it out.")
    agent.start_from = start_from
    if agent.verdict and agent.verdict.divergence:
        print(f"{folder}: {agent.verdict.findings[0]}", file=sys.stderr)
    return agent

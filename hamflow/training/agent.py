"""A trained agent, as users call it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hamflow.actions import ActionSet, Box
from hamflow.algorithms import Settings, System
from hamflow.envs import TimedEnv
from hamflow.errors import SettingError
from hamflow.layouts import Layout
from hamflow.modules.model import Model
from hamflow.modules.own import Networks
from hamflow.modules.policy import Policy, in_user_form
from hamflow.training import inputs
from hamflow.training.verdict import Verdict

ROWS_AT_ONCE = 4_096
"""Larger batches are answered in parts, so that a search over actions needs little memory."""


@dataclass(eq=False, repr=False)
class Agent:
    """A policy with its value V and its advantage rate q.

    Each method takes one raw observation or a batch with any leading axes, as the environment gives
    it, or under "observation" in a dictionary or TensorDict. Given tensors it returns a tensor, and
    otherwise a NumPy array. Actions are in the user's units.
    """

    algorithm: str
    settings: Settings
    system: System
    model: Model
    networks: Networks
    chosen: dict[str, Any]
    """The settings that differ from the algorithm's defaults, before they were resolved."""
    environment: dict[str, Any]
    """The name, the options and the clock of what it was trained on."""
    continued: bool
    """Whether its last run began from a trained agent."""
    verdict: Verdict | None = None
    """How its last run on an environment ended. A run on a log, or one under way, has none."""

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
            return _shaped(in_user_form(self.model.actions, action).numpy(), batch, device)
        return _shaped(self._in_parts(Policy(self.model), rows), batch, device)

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
        actions = self.system.actions
        return self._of_observations(
            lambda x: in_user_form(actions, self.model.sample(x)), observation
        )

    def log_prob(self, observation: Any, action: Any) -> Any:
        """The soft policy's log-density, or log-probability for discrete actions."""
        if not self.model.alpha.soft:
            raise SettingError(
                "log_prob needs a soft policy, but this agent's is deterministic and has no"
                " density. Train picard with a positive temperature, ct_sac or q_learning."
            )
        return self._of_pairs(self._log_prob, observation, action)

    def save(self, folder: str | Path) -> None:
        """Write the agent to a new folder, for `hamflow.load`."""
        from hamflow.training.run_folder import save_agent

        save_agent(self, folder)

    def require_fit(self, env: TimedEnv) -> None:
        """Refuse an environment with other observations or actions."""
        self.require_like(env.layout, env.actions)

    def require_like(self, layout: Layout, actions: ActionSet) -> None:
        """Refuse other observations or actions. A log tells only how many there are of each."""
        own = self.system
        pairs: dict[str, tuple[object, object]] = {
            "observations": (own.layout.entries, layout.entries),
            "actions": (own.actions, actions),
        }
        if own.logged:
            kinds = [
                f"{type(each).__name__} of size {each.size}" for each in (own.actions, actions)
            ]
            sizes = [f"of size {each.size}" for each in (own.layout, layout)]
            pairs = {"observations": (sizes[0], sizes[1]), "actions": (kinds[0], kinds[1])}
        for name, (trained, given) in pairs.items():
            if trained != given:
                raise SettingError(
                    f"The agent has the {name} {trained}, but the environment has {given}. Pass the"
                    " system that it was trained on."
                )

    def _log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        log_prob, actions = self.model.log_prob(observation, action), self.system.actions
        if isinstance(actions, Box):
            low, high = action.new_tensor([actions.low, actions.high])
            return log_prob.masked_fill(((action < low) | (action > high)).any(-1), -torch.inf)
        return log_prob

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


def _shaped(rows: np.ndarray, batch: tuple[int, ...], device: torch.device | None) -> Any:
    answer = rows.reshape(batch + rows.shape[1:])
    return answer[()] if device is None else torch.from_numpy(answer).to(device)

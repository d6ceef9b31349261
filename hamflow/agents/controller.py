"""An agent at work in one episode, with all that it remembers."""

import math
from typing import Any

import numpy as np
import torch

from hamflow.agents import inputs
from hamflow.agents.guides import Guides
from hamflow.errors import SettingError, require_positive
from hamflow.runs.record import Record


class Controller:
    """Call it once for each decision, and `reset()` it between episodes."""

    def __init__(self, agent: Record) -> None:
        self.agent, self._harness, plan = agent, agent.harness, agent.system.plan
        self._guides = Guides(agent.start_from, plan) if plan and plan.offsets else None
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._seen: torch.Tensor | None = None
        self._state = torch.zeros(1, self._harness.state_size if self._harness else 0)

    def __call__(self, observation: Any, dt: float | None = None) -> Any:
        """The action for one observation. `dt` is the time since the last call. The first decision
        needs none, and nor does a regular clock."""
        (layout, actions), model, harness = (
            self.agent.system.spaces,
            self.agent.model,
            self._harness,
        )
        rows, batch, device = inputs.observations(layout, observation)
        if math.prod(batch) != 1:
            raise SettingError(
                f"A controller follows one episode, but got a batch of shape {list(batch)}. Make"
                " one for each episode."
            )
        seen, home = torch.from_numpy(rows), model.normalizer.mean.device
        elapsed, base = self._elapsed(dt).to(home), None
        if self._guides is not None:
            base = self._guides(seen, torch.tensor([True]) if self._seen is None else None).to(home)
        with torch.inference_mode():
            seen = seen.to(home)
            if harness is not None:
                seen, state = harness.observe(self._state.to(home), seen, elapsed, base)
            action = model.act(seen)
            if harness is not None:
                action, self._state = harness.command(state, action, elapsed, base)
        self._seen = seen
        return inputs.as_users(actions, action.cpu(), batch, device)

    @property
    def value(self) -> np.floating:
        """V at the last decision, in reward × time."""
        if self._seen is None:
            raise SettingError("V needs an observation. Call the controller first.")
        with torch.inference_mode():
            return self.agent.model.value(self._seen).cpu().numpy()[0]

    def _elapsed(self, dt: float | None) -> torch.Tensor:
        plan = self.agent.system.plan
        if self._seen is None or plan is None or not plan.needs_time:
            return torch.zeros(1, 1)
        if dt is None and (dt := plan.regular_duration) is None:
            raise SettingError(
                "This agent was trained on an irregular clock, and needs the time since its last"
                " decision. Call controller(observation, dt)."
            )
        require_positive("dt", dt, or_zero=True)
        return torch.tensor([[float(dt)]])

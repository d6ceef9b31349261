"""One lane of a built-in task, for programs that expect Gymnasium."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch

from hamflow import keys
from hamflow.actions import Box
from hamflow.envs.catalogue import make


class GymnasiumView(gymnasium.Env[np.ndarray, np.ndarray]):
    """`hamflow.make(name, **options)`. The reward is the amount that the step earned.

    `info` has the step's duration under "dt", and its midpoint as `from_gymnasium` reads one.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(self, name: str, render_mode: None = None, **options: Any) -> None:
        self.timed = make(name, lanes=1, **options)
        box = self.timed.actions
        assert isinstance(box, Box)
        self.action_space = gymnasium.spaces.Box(*np.array([box.low, box.high], np.float32))
        size = self.timed.simulator.observation_size
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.timed.generator.manual_seed(int(self.np_random.integers(2**63)))
        return self.timed.reset().get(keys.OBSERVATION)[0].numpy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        after = self.timed.advance(torch.tensor(np.reshape(action, (1, -1)), dtype=torch.float32))
        info: dict[str, Any] = {"dt": after[keys.DURATION].item()}
        if part := after[keys.MIDPOINT_DURATION].item():
            info["midpoint"] = after[keys.MIDPOINT][0].numpy()
            info |= {"midpoint_dt": part, "midpoint_reward": after[keys.MIDPOINT_REWARD].item()}
        ends = bool(after[keys.TERMINATED]), bool(after[keys.TRUNCATED])
        return after[keys.OBSERVATION][0].numpy(), after[keys.REWARD].item(), *ends, info

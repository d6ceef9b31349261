"""What the networks of every algorithm answer."""

from abc import ABC, abstractmethod

import numpy as np
from tensordict.nn import TensorDictModule
from torch import Tensor, nn

from hamflow.actions import ActionSet
from hamflow.modules.behaviour import Behaviour
from hamflow.modules.observations import Normalizer
from hamflow.modules.support import Support
from hamflow.modules.temperature import Temperature

FINEST_GRAIN = 0.03
"""The calmest episodes explore this much, as a share of the wildest."""


class Model(nn.Module, ABC):
    """All the networks of one agent. Methods take raw observations `[rows, size]`."""

    actor_network: TensorDictModule

    def __init__(
        self,
        normalizer: Normalizer,
        actions: ActionSet,
        alpha: Temperature,
        behaviour: Behaviour | None,
    ) -> None:
        super().__init__()
        self.actions, self.alpha, self.normalizer = actions, alpha, normalizer
        self.behaviour = behaviour

    @property
    def support(self) -> Support | None:
        """What keeps the policy near the actions of a log, if it was trained on one."""
        return None if self.behaviour is None else self.behaviour.support

    @property
    def temperature(self) -> float:
        """α, in reward per unit of time. It is 0 where the policy is deterministic."""
        return self.alpha().item()

    def resolution(self) -> tuple[np.ndarray, float]:
        """The share of each action's range that matters, and the grain: the finest noise whose
        effect shows, as a share of the wildest."""
        return np.ones(1), FINEST_GRAIN

    @abstractmethod
    def act(self, observation: Tensor) -> Tensor:
        """The best action, or the mode of a soft policy."""

    @abstractmethod
    def value(self, observation: Tensor) -> Tensor:
        """V, `[rows]`, in reward × time."""

    @abstractmethod
    def advantage_rate(self, observation: Tensor, action: Tensor) -> Tensor:
        """q, `[rows]`, in reward."""

    @abstractmethod
    def sample(self, observation: Tensor) -> Tensor:
        """An action from the soft policy."""

    @abstractmethod
    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        """The soft policy's log-density, `[rows]`, in the user's action units."""

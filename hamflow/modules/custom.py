"""A user's own networks: layers in place of the standard ones, or whole TorchRL modules."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.envs.utils import ExplorationType, set_exploration_type

from hamflow import keys
from hamflow.actions import ActionSet
from hamflow.errors import SettingError, require_known
from hamflow.modules.layers import Body
from hamflow.modules.model import Model
from hamflow.modules.observations import Normalizer
from hamflow.modules.temperature import Temperature

type NetworksLike = Networks | Body | Mapping[str, Body] | None


@dataclass(frozen=True)
class Networks:
    """Functions of the numbers of inputs and outputs. Those left at None stay standard."""

    critic: Body | None = None
    """Makes the networks of V, q and Q."""
    actor: Body | None = None
    shared: bool = False
    """Whether one function was given for whatever networks the algorithm has."""

    @classmethod
    def of(cls, given: NetworksLike) -> "Networks":
        if given is None or isinstance(given, Networks):
            return given or cls()
        bodies = given if isinstance(given, Mapping) else {"critic": given, "actor": given}
        for name, body in bodies.items():
            require_known("network", name, ("critic", "actor"))
            if isinstance(body, nn.Module) or not callable(body):
                raise SettingError(
                    f"The {name} is a {type(body).__name__}. Pass a function of (inputs, outputs)"
                    " that returns a new torch.nn.Module."
                )
        made = {name: partial(OwnBody, name, body) for name, body in bodies.items()}
        return cls(made.get("critic"), made.get("actor"), not isinstance(given, Mapping))

    @property
    def names(self) -> list[str]:
        return [field.name for field in fields(self)[:2] if getattr(self, field.name)]

    def require_used(self, model: nn.Module) -> None:
        used = {part.role for part in model.modules() if isinstance(part, OwnBody)}
        if not self.shared and (unused := set(self.names) - used):
            raise SettingError(
                f"This agent searches its actions and has no {unused.pop()}. Leave that out."
            )


class OwnBody(nn.Module):
    """Gives a user's network `[rows, inputs]`. It stays in evaluation mode, without dropout."""

    def __init__(self, role: str, body: Body, inputs: int, outputs: int) -> None:
        super().__init__()
        self.role, self.network = role, body(inputs, outputs)
        remedy = f"Return a torch.nn.Module from [rows, {inputs}] to [rows, {outputs}]."
        try:
            shape = list(self.network.eval()(torch.zeros(3, inputs)).shape)
        except Exception as error:
            raise SettingError(f"The {role} raised {error!r}. {remedy}") from error
        if shape != [3, outputs]:
            raise SettingError(f"For 3 rows, the {role} returned shape {shape}. {remedy}")

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.network(inputs.reshape(-1, inputs.shape[-1]))
        return outputs.reshape(*inputs.shape[:-1], outputs.shape[-1])


class TorchRLModel(Model):
    """Networks that read and write the keys of the losses, such as a `ProbabilisticActor`.

    The loop keeps the statistics of `normalizer` up to date, so make it their first layer.
    """

    def __init__(
        self,
        normalizer: Normalizer,
        actions: ActionSet,
        *,
        actor: TensorDictModuleBase,
        value: TensorDictModuleBase,
        rate: TensorDictModuleBase | None = None,
        temperature: float = 0.0,
    ) -> None:
        super().__init__(normalizer, actions, Temperature(temperature), None)
        self.actor_network, self.value_network, self.rate_network = actor, value, rate

    def act(self, observation: Tensor) -> Tensor:
        with set_exploration_type(ExplorationType.DETERMINISTIC):
            return self.actor_network(_inputs(observation)).get(keys.ACTION)

    def value(self, observation: Tensor) -> Tensor:
        outputs = self.value_network(_inputs(observation))
        return (outputs.get(keys.VALUE) + outputs.get(keys.VALUE_CORRECTION, 0))[:, 0]

    def advantage_rate(self, observation: Tensor, action: Tensor) -> Tensor:
        if self.rate_network is None:
            raise SettingError("This agent has no network for q. Give its TorchRLModel a rate.")
        outputs = self.rate_network(_inputs(observation).set(keys.ACTION, action))
        return (outputs.get(keys.RATE) + outputs.get(keys.RATE_CORRECTION, 0))[:, 0]

    def sample(self, observation: Tensor) -> Tensor:
        return self.actor_network.get_dist(_inputs(observation)).sample()

    def log_prob(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.actor_network.get_dist(_inputs(observation)).log_prob(action)


def _inputs(observation: Tensor) -> TensorDict:
    return TensorDict({keys.OBSERVATION: observation})

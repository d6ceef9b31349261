"""What the losses share: the keys of timed transitions, and running their networks."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs.utils import ExplorationType, set_exploration_type
from torchrl.objectives import LossModule

from hamflow import keys
from hamflow.data.transformed import consistent
from hamflow.errors import SettingError, require_positive
from hamflow.modules.temperature import Temperature
from hamflow.objectives.holds import Holds


class TimedLoss(LossModule):
    """A loss on transitions that each carry their duration."""

    @dataclass
    class _AcceptedKeys:
        observation: NestedKey = keys.OBSERVATION
        action: NestedKey = keys.ACTION
        duration: NestedKey = keys.DURATION
        reward: NestedKey = keys.REWARD
        reward_rate: NestedKey = keys.REWARD_RATE
        terminated: NestedKey = keys.TERMINATED
        lump: NestedKey = keys.LUMP
        midpoint: NestedKey = keys.MIDPOINT
        midpoint_duration: NestedKey = keys.MIDPOINT_DURATION
        midpoint_reward: NestedKey = keys.MIDPOINT_REWARD
        value: NestedKey = keys.VALUE
        rate: NestedKey = keys.RATE
        value_correction: NestedKey = keys.VALUE_CORRECTION
        rate_correction: NestedKey = keys.RATE_CORRECTION
        action_value: NestedKey = keys.ACTION_VALUE
        action_value_correction: NestedKey = keys.ACTION_VALUE_CORRECTION
        log_prob: NestedKey = keys.LOG_PROB
        error_scale: NestedKey = keys.ERROR_SCALE
        policy_action: NestedKey = keys.POLICY_ACTION

    default_keys = _AcceptedKeys

    def __init__(
        self,
        discount_rate: float,
        richardson: bool,
        temperature: float | Temperature,
        reward_scale: float,
    ) -> None:
        super().__init__()
        require_positive("discount_rate", discount_rate, or_zero=True)
        require_positive("reward_scale", reward_scale)
        self.discount_rate, self.richardson = discount_rate, richardson
        if not isinstance(temperature, Temperature):
            temperature = Temperature(temperature)
        self.temperature = temperature
        self.register_buffer("reward_scale", torch.tensor(float(reward_scale)))

    def _forward_value_estimator_keys(self, **kwargs: Any) -> None:
        """There is no TorchRL value estimator to pass the keys on to."""

    def _run(
        self,
        name: str,
        params: TensorDictBase,
        observation: Tensor,
        action: Tensor | None = None,
        policy_action: Tensor | None = None,
    ) -> TensorDictBase:
        """The outputs of the network `name` under `params`."""
        inputs = TensorDict({self.tensor_keys.observation: observation})
        if action is not None:
            inputs.set(self.tensor_keys.action, action)
        if policy_action is not None:
            inputs.set(self.tensor_keys.policy_action, policy_action)
        network = getattr(self, name)
        with params.to_module(network, preserve_module_state=False):
            return network(inputs)

    def _act(self, params: TensorDictBase, observation: Tensor) -> tuple[Tensor, Tensor]:
        """The actor's action and its log-density, which is 0 unless it is soft."""
        # Within a loss, TorchRL's own actors would not sample.
        kind = ExplorationType.RANDOM if self.temperature.soft else ExplorationType.DETERMINISTIC
        with set_exploration_type(kind):
            choice = self._run("actor_network", params, observation)
        action = choice.get(self.tensor_keys.action)
        if not self.temperature.soft:
            return action, torch.zeros_like(action[..., 0])
        return action, read(choice, [self.tensor_keys.log_prob])[0].reshape(action.shape[:-1])

    def _holds(self, batch: TensorDictBase) -> Holds:
        """Read a flat batch."""
        names = self.tensor_keys
        after = consistent(batch.get("next"), extrapolates=self.richardson, names=names)

        def column(key: NestedKey) -> Tensor:
            if (entry := after.get(key, None)) is None:
                raise SettingError(
                    f"The batch has no ('next', {key!r}). Put it in the environment's"
                    " observation_spec, since TorchRL drops other keys, or name it with set_keys."
                )
            return entry.reshape(len(batch))

        duration = column(names.duration)
        nothing = torch.zeros_like(duration)
        lump = nothing if after.get(names.lump, None) is None else column(names.lump)
        points = [batch.get(names.observation), after.get(names.observation)]
        part = part_reward = nothing
        midpoint = after.get(names.midpoint, None)
        if midpoint is not None or after.get(names.midpoint_reward, None) is not None:
            part, part_reward = column(names.midpoint_duration), column(names.midpoint_reward)
        if midpoint is not None and self.richardson:
            points.append(midpoint)
        return Holds(
            torch.stack(points),
            duration,
            column(names.reward) - lump,
            lump,
            part,
            part_reward,
            column(names.terminated),
            self.discount_rate,
        )


def read(outputs: TensorDictBase, names: list[NestedKey]) -> list[Tensor]:
    """The named outputs of a network."""
    for name in names:
        if outputs.get(name, None) is None:
            raise SettingError(
                f"No network writes {name!r}. Add it to the network's out_keys, or give a"
                " ProbabilisticActor return_log_prob=True. Corrections are needed only for"
                " Richardson, which richardson=False turns off."
            )
    return [outputs.get(name) for name in names]


def first_share(rows: Any, share: float) -> Any:
    """That share of a batch, and at least one row."""
    return rows[: max(1, round(share * len(rows)))]


def mean_squares(errors: list[Tensor]) -> Tensor:
    """The sum of the heads' mean squared errors."""
    return torch.stack([error.square().mean() for error in errors]).sum()


def value_report(value: Tensor) -> dict[str, Tensor]:
    """The outputs by which the training loop tells that V has diverged."""
    value = value.detach()
    return {"lowest_value": value.amin(), "highest_value": value.amax()}

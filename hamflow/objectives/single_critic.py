"""CT-SAC and CT-TD3, and their discrete-time counterparts, as one TorchRL loss."""

import dataclasses
from typing import Literal, get_args

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule
from torch import Tensor

from hamflow.actions import Box
from hamflow.errors import SettingError, require_known, require_positive
from hamflow.formulas import hamiltonians, rates
from hamflow.modules.layers import ActionScale
from hamflow.modules.temperature import Temperature
from hamflow.objectives.holds import Holds
from hamflow.objectives.timed import TimedLoss, first_share, mean_squares, read, value_report

Target = Literal["flow", "end-rate flow", "backup", "clockless backup"]


def require_target(target: Target, richardson: bool) -> None:
    """Refuse an unknown target, and Richardson's correction where there is no rate to correct."""
    require_known("target", target, get_args(Target))
    if richardson and "flow" not in target:
        raise SettingError(
            f"richardson corrects a flow, but the target is {target!r}. Leave it off, or use"
            " ct_sac or ct_td3."
        )


class SingleCriticLoss(TimedLoss):
    """Fits one critic Q = V/c + q, and an actor that minimises α log π − Q.

    With S = Q̄ − α log π at the actor's action, the least over the twins, Q's target is
    S(x) + q̂, where q̂ is the plain rate estimate for V = cS. The flow step is c times the rate of
    TorchRL's `SoftUpdate`. The outputs are `loss_critic`, `loss_actor` and, where the temperature
    is tuned, `loss_temperature`; each moves only its own parameters.

    Args:
        actor_network: Reads `observation`, and writes an `action` that gradients pass through and,
            if soft, its `action_log_prob`. It is given both ends of the holds as `[ends, rows]`.
        critic_network: Reads `observation` and `action`, and writes `state_action_value` of shape
            `[..., twins]` and, for Richardson, `action_value_correction`.
        discount_rate: β, per unit of time.
        reference_time: c, in time units.
        temperature: α, in reward per unit of time, or a `Temperature` that is tuned. At 0 this is
            CT-TD3, whose targets come from a slowly following actor.
        target: "flow" as above. "end-rate flow" takes the reward rate at the end of a hold for its
            mean. "backup" is the discrete-time R/c + e^(−βu) S(x′), and "clockless backup" is that
            with every hold taken to last c.
        richardson: Whether to fit the correction as well, wherever a transition has a midpoint.
        shared_noise: Whether both ends of a hold take the same noise, so that it cancels in q̂.
        smoothing: Clipped noise on the actions of targets, in half ranges of `actions`.
        actions: The bounds, needed for smoothing.
        actor_share: The share of each batch that trains the actor.
        reward_scale: The typical spread of the reward rate. The losses are in units of it.
    """

    actor_network: TensorDictModule
    actor_network_params: TensorDictParams
    target_actor_network_params: TensorDictParams
    critic_network: TensorDictModule
    critic_network_params: TensorDictParams
    target_critic_network_params: TensorDictParams

    def __init__(
        self,
        actor_network: TensorDictModule,
        critic_network: TensorDictModule,
        *,
        discount_rate: float,
        reference_time: float,
        temperature: float | Temperature = 0.0,
        target: Target = "flow",
        richardson: bool = False,
        shared_noise: bool = True,
        smoothing: float = 0.0,
        actions: Box | None = None,
        actor_share: float = 1.0,
        reward_scale: float = 1.0,
    ) -> None:
        require_target(target, richardson)
        super().__init__(discount_rate, richardson, temperature, reward_scale)
        require_positive("reference_time", reference_time)
        require_positive("actor_share", actor_share)
        if smoothing and actions is None:
            raise SettingError("Smoothing is measured against the bounds. Pass actions=.")
        self.target, self.shared_noise = target, shared_noise
        self.reference_time, self.actor_share = reference_time, actor_share
        self.smoothing, self.bounds = smoothing, actions and ActionScale(actions)
        self.convert_to_functional(critic_network, "critic_network", create_target_params=True)
        self.convert_to_functional(
            actor_network, "actor_network", create_target_params=not self.temperature.soft
        )

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        batch = tensordict.reshape(-1)
        holds, alpha = self._holds(batch), self.temperature()
        observation, action = holds.points[0], batch.get(self.tensor_keys.action)
        heads = 2 if holds.has_midpoints else 1
        with torch.no_grad():
            if self.target == "end-rate flow":
                rate = batch["next", self.tensor_keys.reward_rate].reshape(-1)
                holds = _lasting(holds, holds.duration, rate)
            elif self.target == "clockless backup":
                step = torch.full_like(holds.duration, self.reference_time)
                holds = _lasting(holds, step, holds.reward / holds.duration)
            targets = (self._flow if "flow" in self.target else self._backup)(holds, alpha, heads)
        fitted = self._critic(self.critic_network_params, observation, action, heads)
        errors = [head - target.unsqueeze(-1) for head, target in zip(fitted, targets, strict=True)]
        losses = {"loss_critic": mean_squares(errors) / self.reward_scale**2}

        observation = first_share(observation, self.actor_share)
        action, log_prob = self._act(self.actor_network_params, observation)
        (value,) = self._critic(self.critic_network_params.data, observation, action, 1)
        gain = hamiltonians.sampled(value.amin(-1), log_prob, alpha)
        losses["loss_actor"] = -gain.mean() / self.reward_scale
        if self.temperature.target_entropy is not None:
            losses["loss_temperature"] = self.temperature.loss(log_prob)
        report = value_report(self.reference_time * gain) | {"temperature": alpha}
        return TensorDict(losses | report)

    def _flow(self, holds: Holds, alpha: Tensor, heads: int) -> list[Tensor]:
        (soft, *correction), log_prob = self._soft_values(holds.points, alpha, heads)
        c = self.reference_time
        # S holds the entropy bonus in full, but over a hold it is discounted as the reward is.
        excess = alpha * log_prob[0] * (1 - rates.mean_discount(holds.duration, self.discount_rate))
        return [
            soft[0] + holds.plain(c * soft) + excess,
            *(d[0] + holds.correction(c * soft, c * d) - excess for d in correction),
        ]

    def _backup(self, holds: Holds, alpha: Tensor, heads: int) -> list[Tensor]:
        (soft,), _ = self._soft_values(holds.points[1:2], alpha, 1)
        c = self.reference_time
        values = torch.cat([torch.zeros_like(soft), c * soft])
        return [holds.plain(values) * holds.duration / c]

    def _soft_values(
        self, points: Tensor, alpha: Tensor, heads: int
    ) -> tuple[list[Tensor], Tensor]:
        """S and its correction at `points`, from the target critic, and the log-densities."""
        shape = points.shape[:2]
        if not self.shared_noise:
            points = points.flatten(0, 1)
        action, log_prob = self._act(self.target_actor_network_params, points)
        if self.smoothing and self.bounds:
            noise = torch.randn(action.shape[-2:], device=action.device)
            noise = self.smoothing * noise.clamp(-2.5, 2.5)
            action = self.bounds.from_unit((self.bounds.to_unit(action) + noise).clamp(-1, 1))
        value, *correction = self._critic(self.target_critic_network_params, points, action, heads)
        soft = [hamiltonians.sampled(value.amin(-1), log_prob, alpha)]
        soft += [d.mean(-1) for d in correction]
        return [head.reshape(shape) for head in soft], log_prob.reshape(shape)

    def _critic(
        self, params: TensorDictBase, observation: Tensor, action: Tensor, heads: int
    ) -> list[Tensor]:
        names = [self.tensor_keys.action_value, self.tensor_keys.action_value_correction]
        return read(self._run("critic_network", params, observation, action), names[:heads])


def _lasting(holds: Holds, duration: Tensor, rate: Tensor) -> Holds:
    """The holds as if each had lasted `duration` at a level reward `rate`."""
    part = holds.part * duration / holds.duration
    return dataclasses.replace(
        holds, duration=duration, reward=rate * duration, part=part, part_reward=rate * part
    )

"""The martingale loss of CT-DDPG, DAU and q-learning, as one TorchRL loss."""

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule
from torch import Tensor

from hamflow import keys
from hamflow.errors import SettingError, require_count, require_positive
from hamflow.formulas import hamiltonians, rates
from hamflow.objectives.holds import Holds
from hamflow.objectives.timed import TimedLoss, first_share, read, value_report


class MartingaleLoss(TimedLoss):
    """Fits V and q so that e^(−βt) V + ∫ e^(−βs) (r − q) ds is a martingale along windows.

    At temperature 0, q(x, a) = q̄(x, a) − q̄(x, μ(x)), and the actor μ climbs q̄. Above it, q is the
    network's own output, a penalty holds E[q − α log π] at 0, and the actor climbs q − α log π.

    Sample with `WindowReplay(pieces=...)`; plain transitions count as windows of one hold. Move V̄
    with TorchRL's `SoftUpdate`. The outputs are `loss_martingale` for V and q, `loss_actor`,
    `loss_terminal` where the batch has final states, and `loss_constraint` if soft.

    Args:
        value_network: Reads `observation`, and writes `state_value`.
        rate_network: Reads `observation` and `action`, and writes `advantage_rate`.
        actor_network: Reads `observation`, and writes an `action` that gradients pass through and,
            if soft, its `action_log_prob`.
        discount_rate: β, per unit of time.
        temperature: α, in reward per unit of time.
        every_q: Whether gradients reach the q of every piece, or only the first. Later states
            carry the window's own noise, so under replay the first alone is unbiased.
        terminal_weight: The weight of (V(x) − g)² on final states, beside the martingale's square.
        action_samples: How many actions estimate the soft policy's constraint in a state.
        actor_share: The share of each batch that trains the actor.
        side_share: The share of each batch that the terminal loss and the constraint use.
        reward_scale: The typical spread of the reward rate. The losses are in units of it.
        time_scale: The martingale is in units of `reward_scale` times this. With the geometric mean
            of a hold and a window, q's gradient has the same size on every clock.
    """

    value_network: TensorDictModule
    value_network_params: TensorDictParams
    target_value_network_params: TensorDictParams
    rate_network: TensorDictModule
    rate_network_params: TensorDictParams
    target_rate_network_params: TensorDictParams
    actor_network: TensorDictModule
    actor_network_params: TensorDictParams
    target_actor_network_params: TensorDictParams

    def __init__(
        self,
        value_network: TensorDictModule,
        rate_network: TensorDictModule,
        actor_network: TensorDictModule,
        *,
        discount_rate: float,
        temperature: float = 0.0,
        every_q: bool = False,
        terminal_weight: float = 0.002,
        action_samples: int = 20,
        actor_share: float = 1.0,
        side_share: float = 1.0,
        reward_scale: float = 1.0,
        time_scale: float = 1.0,
    ) -> None:
        super().__init__(discount_rate, False, temperature, reward_scale)
        require_positive("terminal_weight", terminal_weight, or_zero=True)
        require_count("action_samples", action_samples)
        require_positive("actor_share", actor_share)
        require_positive("side_share", side_share)
        require_positive("time_scale", time_scale)
        self.every_q, self.terminal_weight = every_q, terminal_weight
        self.action_samples = action_samples
        self.actor_share, self.side_share = actor_share, side_share
        self.register_buffer("value_scale", torch.tensor(float(reward_scale * time_scale)))
        self.convert_to_functional(value_network, "value_network", create_target_params=True)
        self.convert_to_functional(rate_network, "rate_network")
        self.convert_to_functional(actor_network, "actor_network")

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        batch = tensordict.reshape(-1)
        holds = self._holds(batch)
        observation, beta = holds.points[0], self.discount_rate
        value = self._value(self.value_network_params, observation)
        with torch.no_grad():
            end = self._value(self.target_value_network_params, holds.points[1])
            end = torch.where(holds.terminated, 0.0, end) + holds.lump
        error = value - self._earned(batch, holds) - rates.discount(holds.duration, beta) * end
        losses = {"loss_martingale": (error / self.value_scale).square().mean()}

        if self.terminal_weight and (final := batch.get(keys.FINAL, None)) is not None:
            losses["loss_terminal"] = self.terminal_weight * self._terminal(final)
        if self.temperature.soft:
            states = first_share(observation, self.side_share).repeat(self.action_samples, 1)
            gain = self._gain(self.actor_network_params.data, self.rate_network_params, states)
            mean = gain.reshape(self.action_samples, -1).mean(0)
            losses["loss_constraint"] = (mean / self.reward_scale).square().mean()
        states = first_share(observation, self.actor_share)
        gain = self._gain(self.actor_network_params, self.rate_network_params.data, states)
        losses["loss_actor"] = -gain.mean() / self.reward_scale
        return TensorDict(losses | value_report(value))

    def _earned(self, batch: TensorDictBase, holds: Holds) -> Tensor:
        """∫ e^(−βs) (r − q) ds over each window."""
        names, beta = self.tensor_keys, self.discount_rate
        rate = self._advantage(holds.points[0], batch.get(names.action)).unsqueeze(1)
        duration, reward = holds.duration.unsqueeze(1), holds.reward.unsqueeze(1)
        window = batch.get(keys.WINDOW, None)
        if batch.get(("next", keys.HOLDS), None) is not None:
            raise SettingError(
                "These windows lack their later actions, whose q the loss needs. Make the"
                " WindowReplay with pieces=2 or more."
            )
        if window is not None and window.get(names.duration).shape[1] > 1:
            duration, reward = window.get(names.duration), window.get(names.reward)
            with torch.set_grad_enabled(self.every_q and torch.is_grad_enabled()):
                later = (
                    window.get(k)[:, 1:].flatten(0, 1) for k in (names.observation, names.action)
                )
                rates_later = self._advantage(*later).reshape(len(batch), -1)
            rate = torch.cat([rate, rates_later], 1)
        start = duration.cumsum(1) - duration
        if self.every_q:
            return rates.discounted_reward(reward - rate * duration, duration, beta, start).sum(1)
        earned = rates.discounted_reward(reward - rate.detach() * duration, duration, beta, start)
        # Every first q takes the same weight in the gradient. A hold's own duration would bias q
        # wherever it depends on what happened in the hold.
        weight = rates.hold_weight(duration[:, 0], beta).mean()
        return earned.sum(1) - weight * (rate[:, 0] - rate[:, 0].detach())

    def _terminal(self, final: TensorDictBase) -> Tensor:
        final, names = first_share(final, self.side_share), self.tensor_keys
        error = self._value(self.value_network_params, final.get(names.observation))
        if (lump := final.get(names.lump, None)) is not None:
            error = error - lump.flatten()
        return (final.get(names.terminated).flatten() * error / self.value_scale).square().mean()

    def _advantage(self, observation: Tensor, action: Tensor) -> Tensor:
        rate = self._rate(self.rate_network_params, observation, action)
        if self.temperature.soft:
            return rate
        own, _ = self._act(self.actor_network_params.data, observation)
        return rate - self._rate(self.rate_network_params, observation, own)

    def _gain(self, actor: TensorDictBase, critic: TensorDictBase, observation: Tensor) -> Tensor:
        action, log_prob = self._act(actor, observation)
        rate = self._rate(critic, observation, action)
        return hamiltonians.sampled(rate, log_prob, self.temperature())

    def _value(self, params: TensorDictBase, observation: Tensor) -> Tensor:
        outputs = self._run("value_network", params, observation)
        return read(outputs, [self.tensor_keys.value])[0].squeeze(-1)

    def _rate(self, params: TensorDictBase, observation: Tensor, action: Tensor) -> Tensor:
        outputs = self._run("rate_network", params, observation, action)
        return read(outputs, [self.tensor_keys.rate])[0].squeeze(-1)

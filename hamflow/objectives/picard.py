"""The decoupled iteration V ⇒ q ⇒ V as a TorchRL loss."""

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule
from torch import Tensor

from hamflow import flow, hamiltonians
from hamflow.actions import ActionSet
from hamflow.errors import SettingError, require_positive
from hamflow.modules.grid import ActionGrid
from hamflow.objectives.timed import Estimate, TimedLoss

CORRECTION_WEIGHT = 0.25
"""The correction's target has four times the variance of the plain one."""


class PicardLoss(TimedLoss):
    """Fits q to a model-free rate estimate, and V to an Euler step of the flow dV/dτ = H(q).

    V's target is V̄(x) + τ [H(q + d)(x) + q̂ − q(x, a)], where q̂ is the plain estimate and d the
    fitted Richardson correction. The residual q̂ − q has mean zero once q is fitted. Until then it
    feeds back the errors in V that q is too smooth or too slow to see.

    Sample transitions with `DurationSampler`, and move V̄ with TorchRL's `SoftUpdate` at a rate
    whose product with `flow_step` is at most the mean duration. The outputs are `loss_value`,
    `loss_rate` and, with an actor, `loss_actor`; each moves only its own network.

    Args:
        value_network: Reads `observation` and writes `state_value`.
        rate_network: Reads `observation` and `action`, and writes `advantage_rate` and, for
            Richardson, `rate_correction`.
        actor_network: Reads `observation`, and writes an `action` that gradients pass through and,
            for the soft flow, its `action_log_prob`. Without it, H is taken on a grid of `actions`.
        actions: A `Choices`, or a `Box` of one or two dimensions. Not needed with an actor.
        discount_rate: β, per unit of time.
        flow_step: τ, in time units.
        temperature: α, in reward per unit of time. 0 gives the hard flow.
        richardson: Whether to extrapolate wherever a transition has a midpoint.
        reward_scale: The typical spread of the reward rate. Losses are in units of it, and the
            correction's effect on V is bounded by it.
        literal: Fit q to Richardson's estimate and leave the residual out. It can diverge.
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
        actor_network: TensorDictModule | None = None,
        *,
        actions: ActionSet | None = None,
        discount_rate: float,
        flow_step: float,
        temperature: float = 0.0,
        richardson: bool = True,
        reward_scale: float = 1.0,
        literal: bool = False,
    ) -> None:
        super().__init__(discount_rate, richardson)
        require_positive("flow_step", flow_step)
        require_positive("temperature", temperature, or_zero=True)
        require_positive("reward_scale", reward_scale)
        self.flow_step, self.temperature = flow_step, temperature
        self.reward_scale, self.literal = reward_scale, literal
        self.convert_to_functional(value_network, "value_network", create_target_params=True)
        self.convert_to_functional(rate_network, "rate_network")
        self.grid = None
        if actor_network is not None:
            self.convert_to_functional(actor_network, "actor_network")
        elif actions is not None:
            self.grid = ActionGrid(actions)
        else:
            raise SettingError("The Hamiltonian needs a search. Pass actions= or an actor network.")

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        batch = tensordict.reshape(-1)
        observation = batch.get(self.tensor_keys.observation)
        action = batch.get(self.tensor_keys.action)
        corrected = self._extrapolates(batch) and not self.literal
        estimate = self._estimate(batch, lambda x: self._value(self.target_value_network_params, x))
        rate, correction = self._rates(self.rate_network_params, observation, action, corrected)

        if self.literal:
            rate_error = (rate - estimate.plain - estimate.correction).square()
            residual = torch.zeros_like(rate)
        else:
            residual = estimate.plain - rate
            rate_error = residual.square()
            rate_error = rate_error + CORRECTION_WEIGHT * (correction - estimate.correction) ** 2
        losses = {"loss_rate": rate_error.mean() / self.reward_scale**2}

        temperature = self._held_temperature(estimate, self._extrapolates(batch))
        if self.grid is None:
            hamiltonian, losses["loss_actor"] = self._by_actor(observation, temperature, corrected)
        else:
            hamiltonian = self._on_grid(self.grid, observation, temperature, corrected)
        target = flow.euler_step(estimate.value, hamiltonian + residual, self.flow_step).detach()
        value = self._value(self.value_network_params, observation)
        value_error = (value - target) / (self.flow_step * self.reward_scale)
        losses["loss_value"] = value_error.square().mean()
        return TensorDict(losses | {"largest_value": value.detach().abs().amax()})

    def _held_temperature(self, estimate: Estimate, extrapolates: bool) -> Tensor:
        """The entropy bonus is a rate, so it is discounted over the hold as the reward is."""
        factor = estimate.mean_discount
        if extrapolates:
            factor = torch.where(estimate.correction == 0, factor, 1.0)
        return self.temperature * factor

    @torch.no_grad()
    def _on_grid(
        self, grid: ActionGrid, observation: Tensor, temperature: Tensor, corrected: bool
    ) -> Tensor:
        heads = self._rates(self.rate_network_params, *grid.pairs(observation), corrected)
        rate = self._bounded_sum(*heads)
        if self.temperature == 0:
            return grid.peak(rate)[0]
        return hamiltonians.soft(rate, temperature, grid.log_weight)

    def _by_actor(
        self, observation: Tensor, temperature: Tensor, corrected: bool
    ) -> tuple[Tensor, Tensor]:
        """The Hamiltonian at the actor's action, and the actor's loss."""
        choice = self._run("actor_network", self.actor_network_params, observation)
        action = choice.get(self.tensor_keys.action)
        rate, correction = self._rates(self.rate_network_params.data, observation, action, corrected)
        log_prob = torch.zeros_like(rate)
        if self.temperature > 0:
            log_prob = choice[self.tensor_keys.log_prob].reshape(rate.shape)
        gain = hamiltonians.sampled(rate, log_prob, self.temperature)
        hamiltonian = hamiltonians.sampled(self._bounded_sum(rate, correction), log_prob, temperature)
        return hamiltonian, -gain.mean() / self.reward_scale

    def _bounded_sum(self, rate: Tensor, correction: Tensor) -> Tensor:
        """q + d. The correction is not monotone in V, so a bound on it is what bounds V."""
        return rate + correction.clamp(-self.reward_scale, self.reward_scale)

    def _value(self, params: TensorDictBase, observation: Tensor) -> Tensor:
        return self._run("value_network", params, observation)[self.tensor_keys.value].squeeze(-1)

    def _rates(
        self, params: TensorDictBase, observation: Tensor, action: Tensor, corrected: bool
    ) -> tuple[Tensor, Tensor]:
        heads = self._run("rate_network", params, observation, action)
        rate = heads[self.tensor_keys.rate].squeeze(-1)
        if not corrected:
            return rate, torch.zeros_like(rate)
        correction = heads.get(self.tensor_keys.correction, None)
        if correction is None:
            raise SettingError(
                f"rate_network does not write {self.tensor_keys.correction!r}, which Richardson"
                " needs. Give it that second output, or pass richardson=False."
            )
        return rate, correction.squeeze(-1)

"""The decoupled iteration V ⇒ q ⇒ V as a TorchRL loss."""

import torch
from tensordict import TensorDict, TensorDictBase, TensorDictParams
from tensordict.nn import TensorDictModule
from torch import Tensor, nn

from hamflow.actions import ActionSet
from hamflow.errors import SettingError, require_positive
from hamflow.formulas import flow, hamiltonians, rates
from hamflow.modules.actors import SquashedGaussian
from hamflow.modules.grid import ActionGrid
from hamflow.modules.picard import FactoredRate, NearPolicyRate
from hamflow.modules.temperature import Temperature
from hamflow.objectives.generator import exact_rate
from hamflow.objectives.timed import TimedLoss, mean_squares, read, value_report

LEAST_SCALE = 0.03
"""No error counts in smaller units than this share of the typical rate."""
SCALE_WEIGHT = 0.1


class PicardLoss(TimedLoss):
    """Fits q to a model-free rate estimate, and V to an Euler step of the flow dV/dτ = H(q).

    V's target is V̄(x) + τ [H(q)(x) + q̂ − q(x, a)], where q̂ is the plain estimate. The residual
    q̂ − q has mean zero once q is fitted. Until then it feeds back the errors in V that q is too
    smooth or too slow to see. Richardson's corrections, D to V and d to q, follow a second flow of
    the same form, which never feeds back into the first. V + D and q + d are the answers.

    Sample transitions with `DurationSampler`, and move V̄ with TorchRL's `SoftUpdate` at a rate
    whose product with `flow_step` is at most the mean duration. The outputs are `loss_value`,
    `loss_rate` and, with an actor, `loss_actor`; each moves only its own network.

    Two keys are optional. If q's network writes `error_scale`, `loss_scale` fits that to the size
    of q̂ − q, and errors and the actor's gain are divided by it. It does not depend on how a
    transition turned out, so the solution stays the same. If q's network reads `policy_action`, it
    gets the action of a slowly following actor.

    Args:
        value_network: Reads `observation`, and writes `state_value` and, for Richardson,
            `value_correction`.
        rate_network: Reads `observation` and `action`, and writes `advantage_rate` and, for
            Richardson, `rate_correction`.
        actor_network: Reads `observation`, and writes an `action` that gradients pass through and,
            for the soft flow, its `action_log_prob`. Without it, H is taken on a grid of `actions`.
        actions: A `Choices`, or a `Box` of one or two dimensions. Not needed with an actor.
        discount_rate: β, per unit of time.
        flow_step: τ, in time units.
        temperature: α, in reward per unit of time, or a `Temperature` that is tuned, by
            `loss_temperature`. 0 gives the hard flow.
        richardson: Whether to extrapolate wherever a transition has a midpoint.
        generator: Take the correction from the exact generator, in place of Richardson's estimate.
            V must be smooth, and the batch have the coefficients that `KnownEnv` adds.
        direct: With `generator`, take q̂ itself from it, and fit no correction. That has no noise,
            but is not monotone.
        reward_scale: The typical spread of the reward rate. The losses are in units of it.
        literal: Fit q itself to Richardson's estimate, and leave the residual out. It can diverge.
        penalty: A module from observations to `[rows, nodes]`, taken from q in the search.
        anchored: Whether there is a horizon, near which errors must keep their weight.
        weighs_durations: Count each row in proportion to its duration, for a batch that was drawn
            uniformly. Where events end holds, a brief one has a huge q̂, and this takes it in often
            and lightly, where `DurationSampler` would seldom and in full.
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
        temperature: float | Temperature = 0.0,
        richardson: bool = True,
        generator: bool = False,
        direct: bool = False,
        reward_scale: float = 1.0,
        literal: bool = False,
        penalty: nn.Module | None = None,
        anchored: bool = False,
        weighs_durations: bool = False,
    ) -> None:
        super().__init__(discount_rate, richardson and not generator, temperature, reward_scale)
        require_positive("flow_step", flow_step)
        self.literal, self.generator = literal, generator
        self.direct = generator and direct
        self.penalty, self.anchored, self.weighs_durations = penalty, anchored, weighs_durations
        self.learns_scale = self.tensor_keys.error_scale in rate_network.out_keys
        if isinstance(
            network := getattr(rate_network, "module", None), FactoredRate | NearPolicyRate
        ):
            # A view, because these networks' unit follows the data.
            self.reward_scale = network.scales[0]
        self.follows_actor = self.tensor_keys.policy_action in rate_network.in_keys
        self.register_buffer("flow_step", torch.tensor(float(flow_step)))
        self.convert_to_functional(value_network, "value_network", create_target_params=True)
        self.convert_to_functional(rate_network, "rate_network")
        self.grid = None
        if actor_network is not None:
            self.convert_to_functional(
                actor_network, "actor_network", create_target_params=self.follows_actor
            )
        elif actions is not None:
            self.grid = ActionGrid(actions)
        else:
            raise SettingError("The Hamiltonian needs a search. Pass actions= or an actor network.")

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        batch = tensordict.reshape(-1)
        holds, action = self._holds(batch), batch.get(self.tensor_keys.action)
        observation = holds.points[0]
        is_corrected = (
            not self.direct if self.generator else holds.has_midpoints and not self.literal
        )
        heads = 1 + is_corrected
        with torch.no_grad():
            old = self._values(self.target_value_network_params, holds.points, heads)
            estimates = [self._exact(batch) if self.direct else holds.plain(old[0])]
            if self.generator and is_corrected:
                estimates.append(holds.correction_to(self._exact(batch), *old))
            elif is_corrected:
                estimates.append(holds.correction(*old))
            elif holds.has_midpoints:
                estimates[0] += holds.correction(old[0], torch.zeros_like(old[0]))

        own = self._own_action(observation)
        if self.grid:
            pairs = self.grid.pairs(observation)
            # As a slice of the grid's states, it shares the grid's network pass once compiled.
            inputs = pairs[0].narrow(1, 0, 1), action.unsqueeze(1)
            *taken, scale = (
                x[:, 0] for x in self._rates(self.rate_network_params, *inputs, None, heads)
            )
        else:
            *taken, scale = self._rates(self.rate_network_params, observation, action, own, heads)
        residuals = [estimate - rate for estimate, rate in zip(estimates, taken, strict=True)]
        weight, counts = self._weight(scale, old[0][0], observation), None
        if self.weighs_durations:
            counts = holds.duration / holds.duration.mean()
            weight = weight * counts.sqrt()
        losses = {"loss_rate": mean_squares([weight * each for each in residuals])}
        if self.learns_scale:
            losses["loss_scale"] = self._scale_loss(scale, residuals[0].detach(), counts)

        if self.direct:
            # The generator knows nothing of the end. V pays there for what V̄ gets wrong about it.
            miss = rates.discount(holds.duration, self.discount_rate) * (holds.lump - old[0][1])
            residuals[0] = residuals[0] + torch.where(holds.terminated, miss / holds.duration, 0.0)

        # The entropy bonus is a rate, so it is discounted over the hold as the reward is.
        held = self.temperature() * rates.mean_discount(holds.duration, self.discount_rate)
        if self.direct:
            held = self.temperature().expand_as(held)
        if self.grid is None:
            speeds, log_prob, scale = self._by_actor(observation, own, held, heads)
            losses["loss_actor"] = -(speeds[0] / self._unit(scale, observation)).mean()
            if speeds[0].ndim == 2:
                # Every proposal climbs, and the flow follows the better one.
                is_second = speeds[0][0] < speeds[0][1]
                speeds = [torch.where(is_second, each[1], each[0]) for each in speeds]
        else:
            speeds, log_prob = self._on_grid(self.grid, pairs, held, heads)
        if self.temperature.target_entropy is not None:
            losses["loss_temperature"] = self.temperature.loss(log_prob)
            losses["temperature"] = self.temperature()
        values = self._values(self.value_network_params, observation, heads)
        errors = []
        for head, (speed, residual) in enumerate(zip(speeds, residuals, strict=True)):
            # The correction is estimated over half holds, so its stable step is half as long.
            step = self.flow_step / (1 + head)
            target = flow.euler_step(
                old[head][0], speed if self.literal else speed + residual, step
            )
            errors.append(weight * (values[head] - target.detach()) / step)
        losses["loss_value"] = mean_squares(errors)
        return TensorDict(losses | value_report(values[0]))

    @torch.no_grad()
    def estimate(self, batch: TensorDictBase) -> Tensor:
        """The plain estimates q̂ that a flat batch gives under V̄."""
        if self.direct:
            return self._exact(batch)
        holds = self._holds(batch)
        return holds.plain(self._values(self.target_value_network_params, holds.points[:2], 1)[0])

    def _unit(self, scale: Tensor, observation: Tensor) -> Tensor:
        """What an action's gain counts in."""
        return scale.detach().clamp(min=LEAST_SCALE * self.reward_scale)

    def _weight(self, scale: Tensor, value: Tensor, observation: Tensor) -> Tensor:
        """The factor on errors. Every row then pulls about as hard, however large its own are."""
        if not self.learns_scale:
            return 1 / scale
        if self.anchored:
            # Errors are largest where the horizon is near, but V has no other hold on its level.
            # So only a state that is worse than most may count for less than the usual one.
            below = value.amax() - value + self.reward_scale * self.flow_step
            below = below / below.log().mean().exp()
            scale = torch.minimum(scale, self.reward_scale * (1 + below) / 2)
        return torch.rsqrt(self._unit(scale, observation) * self.reward_scale)

    def _scale_loss(self, scale: Tensor, residual: Tensor, counts: Tensor | None) -> Tensor:
        """The likelihood of a heavy-tailed size, in which one wild residual counts for little."""
        size = residual.abs() + LEAST_SCALE / 10 * self.reward_scale
        surprise = 5 * torch.log(1 + size / (4 * scale)) + (scale / self.reward_scale).log()
        return SCALE_WEIGHT * (surprise if counts is None else counts * surprise).mean()

    @torch.no_grad()
    def _own_action(self, observation: Tensor) -> Tensor | None:
        if not self.follows_actor:
            return None
        params = self.target_actor_network_params
        with params.to_module(self.actor_network, preserve_module_state=False):
            if isinstance(actor := self.actor_network.module, SquashedGaussian):
                return actor.mode(observation)
        return self._run("actor_network", params, observation).get(self.tensor_keys.action)

    def _exact(self, batch: TensorDictBase) -> Tensor:
        def value(observation: Tensor) -> Tensor:
            return self._values(self.target_value_network_params, observation, 1)[0]

        observation = batch.get(self.tensor_keys.observation)
        return exact_rate(value, observation, batch.get("next"), self.discount_rate)

    @torch.no_grad()
    def _on_grid(
        self, grid: ActionGrid, pairs: tuple[Tensor, Tensor], held: Tensor, heads: int
    ) -> tuple[list[Tensor], Tensor]:
        """H(q) and what the correction adds to it, and the policy's mean log-density."""
        alpha = self.temperature()

        def hamiltonian(rate: Tensor, temperature: Tensor) -> Tensor:
            if not self.temperature.soft:
                return grid.peak(rate)[0]
            return hamiltonians.soft(rate, temperature, grid.log_weight)

        rate, *correction, _ = self._rates(self.rate_network_params, *pairs, None, heads)
        if self.penalty is not None:
            rate = rate - self.penalty(pairs[0][:, 0])
        plain = hamiltonian(rate, held)
        # The flow at half the holds, extrapolated. The maximum of q + d would exploit d's noise.
        halfway = (hamiltonian(rate + d / 2, (held + alpha) / 2) for d in correction)
        log_prob = torch.zeros_like(plain)
        if self.temperature.target_entropy is not None:
            density = ((rate - plain.unsqueeze(-1)) / held.unsqueeze(-1)).clamp(min=-1e30)
            log_prob = ((density + grid.log_weight).exp() * density).sum(-1)
        return [plain, *(2 * (half - plain) for half in halfway)], log_prob

    def _by_actor(
        self, observation: Tensor, own: Tensor | None, held: Tensor, heads: int
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """At the actor's action: H(q) and what the correction adds to it, the log-density, and the
        scale of errors."""
        action, log_prob = self._act(self.actor_network_params, observation)
        fixed = self.rate_network_params.data
        rate, *correction, scale = self._rates(fixed, observation, action, own, heads)
        plain = hamiltonians.sampled(rate, log_prob, held)
        added = (hamiltonians.sampled(d, log_prob, self.temperature() - held) for d in correction)
        return [plain, *added], log_prob, scale

    def _values(self, params: TensorDictBase, observation: Tensor, heads: int) -> list[Tensor]:
        outputs = self._run("value_network", params, observation)
        names = [self.tensor_keys.value, self.tensor_keys.value_correction]
        return [head.squeeze(-1) for head in read(outputs, names[:heads])]

    def _rates(
        self,
        params: TensorDictBase,
        observation: Tensor,
        action: Tensor,
        own: Tensor | None,
        heads: int,
    ) -> list[Tensor]:
        """The heads of q, and then the scale of its errors."""
        outputs = self._run("rate_network", params, observation, action, own)
        found = read(outputs, [self.tensor_keys.rate, self.tensor_keys.rate_correction][:heads])
        scale = outputs.get(self.tensor_keys.error_scale, self.reward_scale.expand_as(found[0]))
        return [head.squeeze(-1) for head in (*found, scale)]

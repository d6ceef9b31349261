"""`picard`: the decoupled Picard–Hamiltonian flow, V ⇒ q ⇒ V."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import torch

from hamflow import flow
from hamflow.actions import Box
from hamflow.algorithms.base import BRISK_POLYAK_RATE, System, require_share
from hamflow.algorithms.decoupled import Decoupled
from hamflow.algorithms.soft import Soft
from hamflow.envs import KnownEnv, TimedEnv
from hamflow.errors import SettingError, require_count, require_positive
from hamflow.modules.decoupled import DecoupledModel
from hamflow.modules.exploration import CorrelatedExplorer, Explorer
from hamflow.modules.grid import fits_grid
from hamflow.modules.layers import levelled
from hamflow.modules.model import Model
from hamflow.modules.own import Networks
from hamflow.objectives import PicardLoss

FLOW_LOOKAHEADS = 40
"""The flow forgets its start within a few lookaheads. By default a run lasts about this many."""
MOST_SETTLING = 2_000_000
OWN = {
    "network": "relu",
    "width": 64,
    "depth": 2,
    "batch_size": 256,
    "learning_rate": 3e-3,
    "random_share": 0.1,
    "decisions_per_update": 50.0,
    "step_share": 0.1,
    "focus": True,
}
"""The preset for a user's environment, which may have crashes, jumps or very short holds."""
OWN_EVENTS = {"random_share": 0.35, "window": 0.0, "batch_size": 512, "octaves": 3}
"""The same for choices made at events. The best one changes with each, and a window would judge
the others as if they were kept."""


@dataclass(frozen=True, kw_only=True)
class Picard(Soft, Decoupled):
    """The decoupled value flow, hard or soft, with Richardson's correction."""

    temperature: float | Literal["auto"] = 0.0
    """α, in reward per unit of time. 0 gives the hard flow, and "auto" tunes it."""
    flow_step: float = 0.0
    """τ, in time units. By default the mean duration plus the window. With windows or ReLU layers
    it is at least the response time."""
    policy_correction: float | None = None
    """The share of q's correction that the policy acts on. 0 aims at the best action to hold, and
    1 at the continuous-time policy. By default 0 for the hard flow and 0.7 for the soft one."""
    generator: bool = False
    """Correct V and q by the exact generator of an SDE, in place of Richardson's estimate."""
    direct: bool = False
    """With `generator`, run the flow itself on it, free of a transition's noise. That suits many
    noisy dimensions. Where the drift outweighs the noise it can diverge."""
    probes: int = 4
    """With `generator`, up to this many noises are exact. More are mixed into this many at random,
    which is right on average and costs time linear in the dimension."""
    literal: bool = False
    """Run the iteration as first published, for study. It can diverge."""
    random_share: float = 0.35
    """The share of training decisions that are uniform, unless an actor explores with correlated
    noise, as it does with windows or ReLU layers."""
    exploration_noise: float = 0.3
    """The deviation of the noise on the other decisions, as a share of half the action range."""
    correlation_time: float | None = None
    """How long exploration keeps its direction, in time units. By default the flow step, with
    windows or with an actor of ReLU layers, and otherwise 0."""
    focus: bool = False
    """Whether errors count less in states that are far worse than most, such as a poor early
    policy reaches."""
    exponential: bool = False
    """Whether rewards grow exponentially with the observation, as a utility does with log wealth.
    V and q are then fitted in units of that growth, which is measured under random actions."""
    step_share: float = 0.5
    """How near a default Polyak rate may take the flow to its limit of stability."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("flow_step", "exploration_noise"):
            require_positive(name, getattr(self, name), or_zero=True)
        require_positive("correlation_time", self.correlation_time or 0.0, or_zero=True)
        require_count("probes", self.probes, most=1_000)
        if self.direct and not self.generator:
            raise SettingError("direct says how to use the generator. Pass generator=True as well.")
        if self.generator and self.network != "gated":
            raise SettingError(
                f"generator needs second derivatives of V, which {self.network} layers lack. Pass"
                ' network="gated".'
            )
        require_positive("step_share", self.step_share)
        require_share("step_share", self.step_share)
        require_share("random_share", self.random_share)
        require_share("policy_correction", self.policy_correction or 0.0)

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        presets = super().presets(env)
        presets["own"] |= OWN
        if not isinstance(env.actions, Box) and env.simulator.is_event_driven:
            presets["own"] |= OWN_EVENTS
        return presets

    @classmethod
    def for_logs(cls) -> dict[str, Any]:
        return super().for_logs() | {"batch_size": 256, "learning_rate": 3e-3}

    def resolve(self, system: System) -> Self:
        if self.generator and self.richardson:
            return replace(self, richardson=False).resolve(system)
        hold, lookahead = system.scales.mean_duration, system.scales.lookahead
        sized = self._sized(system, 3_500_000, 2_048)
        decisions = sized.decisions
        window = self._window(system, "generator looks at one moment" if self.generator else None)
        brisk = replace(self, window=window)._is_brisk()
        flow_step = self.flow_step or max(hold + window, brisk * self._response_time(system))
        # The effective step stays well below its limit, and the run is long enough to settle.
        fastest = min(1.0, self.step_share * (hold + window) / flow_step)
        settling = math.ceil(
            FLOW_LOOKAHEADS * 0.4 * lookahead / (flow_step * (self.polyak_rate or fastest))
        )
        if settling > MOST_SETTLING and not self.updates:
            raise SettingError(
                f"Rewards matter for {lookahead:.3g} ahead and a hold lasts {hold:.3g}, so the flow"
                f" needs {settling:,} updates to settle. Check that discount_rate is per the same"
                " time unit as the clock; if it is, pass updates= to accept a run that long."
            )
        updates = self.updates or max(int(decisions / self.decisions_per_update), 2_000, settling)
        slowest = BRISK_POLYAK_RATE if brisk else 0.02
        unhurried = max(slowest, FLOW_LOOKAHEADS * lookahead / (updates * flow_step))
        polyak_rate = self.polyak_rate or min(fastest, unhurried)
        if not self.allow_unstable:
            flow.require_stable_step(flow_step, polyak_rate, hold + window)
        return replace(
            sized,
            updates=updates,
            window=window,
            flow_step=flow_step,
            polyak_rate=polyak_rate,
            correlation_time=(
                flow_step * (bool(window) or (brisk and not self._searches(system)))
                if self.correlation_time is None
                else self.correlation_time
            ),
            width=self.width or 48,
            policy_correction=(
                0.7 * (self.temperature != 0)
                if self.policy_correction is None
                else self.policy_correction
            ),
        )

    def schedule(self, update: int) -> tuple[float, float]:
        learning_rate, polyak_rate = super().schedule(update)
        if self._is_brisk() or not self.decay:
            return learning_rate, polyak_rate
        # The flow starts slowly, until q has learned what actions do. It ends slowly because V
        # remembers about one lookahead of flow, which then spans more samples.
        share = (update + 1) / self.updates
        return learning_rate, self.polyak_rate * min(1.0, 8 * share, max(0.1, 2 * (1 - share)))

    def _searches(self, system: System) -> bool:
        """A grid has the same nodes in every state, and a log's continuous actions lie in a narrow,
        moving band."""
        is_band = system.logged and isinstance(system.actions, Box)
        return fits_grid(system.actions) and not is_band and self.parts == 1

    def _is_brisk(self) -> bool:
        """Whether the run aims at a good policy soon, and so is paced as a single critic's is."""
        return bool(self.window) or self.network != "gated"

    def model(self, system: System, own: Networks) -> DecoupledModel:
        bodies = self._bodies(own, system, self.flow_step)
        if self.exponential:
            # Far out, V and q are then in proportion to the growth, and cannot change sign.
            bodies = replace(bodies, critic=partial(levelled, body=bodies.critic))
        return DecoupledModel(
            self._normalizer(system),
            system.actions,
            system.scales,
            bodies,
            temperature=self._temperature(system),
            behaviour=self._behaviour(system),
            search=self._searches(system),
            corrected=not self.direct if self.generator else self.richardson and not self.literal,
            policy_correction=self.policy_correction or 0.0,
        )

    def loss(self, model: Model, system: System) -> PicardLoss:
        assert isinstance(model, DecoupledModel)
        return PicardLoss(
            model.value_network,
            model.rate_network,
            model.actor_network,
            actions=system.actions,
            discount_rate=self.discount_rate,
            flow_step=self.flow_step,
            temperature=model.alpha,
            richardson=self.richardson,
            generator=self.generator,
            direct=self.direct,
            reward_scale=system.scales.reward_spread,
            literal=self.literal,
            focus=self.focus,
            penalty=model.penalty,
            growth=model.growth,
        )

    def lanes_of(self, env: TimedEnv, seed: int, device: torch.device | None = None) -> TimedEnv:
        if self.generator:
            return KnownEnv(env, self.lanes, seed, self.probes, device)
        return super().lanes_of(env, seed, device)

    def _row_bytes(self, system: System) -> int:
        # At most: a drift, the noises and two jumps.
        known = 4 * (3 + min(self.probes, system.observation_size)) * system.observation_size
        return super()._row_bytes(system) + self.generator * known

    def _explorer(self, model: Model) -> Explorer | CorrelatedExplorer:
        if (self._is_brisk() or model.behaviour) and model.actor_network is not None:
            actor = model.actor_network.module
            return CorrelatedExplorer(actor, self.correlation_time or 0.0, self.exploration_noise)
        return Explorer(
            model, self.random_share, self.exploration_noise, self.correlation_time or 0.0
        )

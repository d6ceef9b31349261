"""`picard`: the decoupled Picard–Hamiltonian flow, V ⇒ q ⇒ V."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import torch
from tensordict import TensorDictBase

from hamflow import keys
from hamflow.actions import Box
from hamflow.algorithms import pacing
from hamflow.algorithms.pathwise import refine_actor
from hamflow.algorithms.settings.base import ROBOT
from hamflow.algorithms.settings.decoupled import Decoupled, Network
from hamflow.algorithms.settings.fields import NonNegative, NumberOrAuto, Role, Share, between
from hamflow.algorithms.settings.soft import Soft
from hamflow.algorithms.settings.system import System
from hamflow.envs import KnownEnv, TimedEnv
from hamflow.envs.sde import SDESimulator
from hamflow.errors import SettingError
from hamflow.modules.custom import Networks
from hamflow.modules.decoupled import Bodies, DecoupledModel
from hamflow.modules.exploration import Explorer
from hamflow.modules.grid import fits_grid
from hamflow.modules.model import FINEST_GRAIN, Model
from hamflow.modules.observations import Normalizer, TimeForm, Whitener
from hamflow.modules.picard import OffsetModel, PicardModel
from hamflow.objectives import PicardLoss
from hamflow.objectives.tracking import track

SILENT_SHARE = 0.03
"""The share of the budget that is collected before the first update."""
SETTLED_SHARE, INPUT_STEP = 0.7, 0.05
"""Observation statistics move the second share of the way at a time, for the first of a run."""
JOINED_HOLDS = 1.9
"""Default windows begin where the response time is this many mean holds."""
DEADLINE_HOLDS = 10
"""Where all episodes terminate together, windows join so many holds, up to an eighth of the
lookahead. Much of V is then owed at the end, and its errors count for less over longer windows."""
SOFT_SHARE, SEARCH_SHARE, PROPOSAL_SHARE = 0.4, 0.27, 0.05
"""The default `random_share` where q is needed at every action, where choices are searched, and for
one continuous action, whose q may have a second peak."""
MANY_STATES = 32
"""From here on, layers would take too long to build a quadratic V without a direct path."""
COARSEST_GRAIN = 0.4
"""How far noise may blur q's view of an action, where the equations show that it is noise."""
OPEN_EPISODES, MOST_OPEN_SHARE = 3, 0.3
"""Each lane explores the whole bounds for so many episodes, or at most that share of a run. Until a
distant reward is found, doing nothing looks best, and exploring would narrow around it."""
CAUTIOUS_NOISE, CAUTIOUS_GRAIN = 0.4, 0.4
"""On a rig, exploring has the first share of the usual noise, and mostly over the second share of
that. Wild episodes would upset it, and calm ones waste its few decisions."""
UPDATES_PER_PATH_STEP, LEAST_PATH_STEPS, MOST_PATH_STEPS = 300, 10, 200
"""The length of a round of `pathwise`. A run too short for the least has none."""
LEAST_ROWS, MOST_ROWS = 50_000, 500_000
"""Between these, replay keeps half of a run, so that it forgets what early policies did."""


@dataclass(frozen=True, kw_only=True)
class Picard(Soft, Decoupled):
    """The decoupled value flow, hard or soft, with Richardson's correction."""

    temperature: NumberOrAuto = 0.0
    """α, in reward per unit of time. 0 gives the hard flow, and "auto" tunes it."""
    flow_step: NonNegative = 0.0
    """τ, in time units. By default the mean duration plus the window."""
    policy_correction: Share | None = None
    """The share of q's correction that a search acts on. 0 aims at the best action to hold, and
    1 at the continuous-time policy. By default 0 for the hard flow and 0.7 for the soft one."""
    generator: Annotated[bool, Role.BUILT_IN, Role.NEEDS_AN_ENV] = False
    """Correct V and q by the exact generator of an SDE, in place of Richardson's estimate."""
    direct: Annotated[bool, Role.BUILT_IN] = False
    """With `generator`, run the flow itself on it, free of a transition's noise. That suits many
    noisy dimensions. Where the drift outweighs the noise it can diverge."""
    probes: Annotated[int, between(1, 1_000)] = 4
    """With `generator`, up to this many noises are exact. More are mixed into this many at random,
    which is right on average and costs time linear in the dimension."""
    literal: bool = False
    """Run the iteration as first published, for study. It can diverge."""
    random_share: Share | None = None
    """The share of training decisions that are uniform. By default up to 0.4, where q is
    needed far from the policy."""
    exploration_noise: NonNegative = 0.7
    """The deviation of the noise in the wildest episodes, as a share of half the action range."""
    correlation_time: NonNegative | None = None
    """The least time for which exploration keeps a draw. By default, that of a window."""
    adaptive: Annotated[bool, Role.BUILT_IN] = True
    """Whether scales follow the data, and q has fine detail near the policy. Off from a log, where
    no new data would correct what such a q makes up."""
    learned_drift: Annotated[bool | None, Role.NEEDS_AN_ENV] = None
    """Learn what other actions would have done in each transition, and train on those too. That
    pays where decisions are few. By default on a plant that exists once."""
    pathwise: Annotated[bool, Role.NEEDS_AN_ENV] = True
    """Where the equations are known, end a hard flow by moving its actor up the gradient of the
    return through them. Without this and `generator`, a run is model-free."""
    network: Network = "auto"
    """The hidden layers. By default "normed-gated" for an SDE, "gated" with `direct`, and otherwise
    "silu". "relu" is normalised too, and "plain" is ReLU alone."""
    time_features: TimeForm | Literal["auto"] = "auto"
    """With a horizon, how the networks see the time: by default the time left and its logarithm."""
    duration_sampling: bool = True
    """Whether replay is sampled in proportion to duration, or uniformly. Where events end the
    holds, it is sampled uniformly and weighted by duration."""
    window: NumberOrAuto = "auto"
    """In time units. A shorter hold is joined to those after it. "auto" makes windows last about
    the response time, unless `richardson` is on."""
    richardson: bool | None = None
    """Correct V and q towards continuous time. By default where holds are too long for windows and
    have midpoints, no event or impact ends them, and there is no horizon."""
    decisions_per_update: NonNegative = 0.0
    batch_size: Annotated[int, between(0, 10**6)] = 0
    learning_rate: NonNegative = 0.0
    depth: Annotated[int, between(0, 32)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.direct and not self.generator:
            raise SettingError("direct says how to use the generator. Pass generator=True as well.")
        if self.generator and self.network in ("relu", "plain"):
            raise SettingError(
                f"generator needs second derivatives of V, which {self.network} layers lack. Leave"
                " network out."
            )

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        return {"robot": dict(ROBOT)}

    @classmethod
    def for_users(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def for_logs(cls) -> dict[str, Any]:
        pace = {"batch_size": 256, "learning_rate": 3e-3, "window": 0.0}
        return super().for_logs() | pace | {"adaptive": False, "network": "gated"}

    @property
    def follows_data(self) -> bool:
        """The exact generator has no noise to measure, and needs the inputs' plain squares."""
        return self.adaptive and not self.direct

    @property
    def imagines(self) -> bool:
        return bool(self.learned_drift)

    def resolve(self, system: System) -> Self:
        richardson = self.richardson
        if richardson is None:
            has_windows = self._usual_window(system) if self.window == "auto" else self.window
            # Before a horizon, the correction grows without bound and its noise spoils V.
            richardson = system.extrapolates and not has_windows and not system.scales.horizon
        chosen = replace(self, richardson=richardson and not self.generator)
        window = chosen._window(system, "generator looks at one moment" if self.generator else None)
        sized, hold = chosen._sized(system, 3_500_000, 2_048), system.scales.mean_duration
        flow_step = self.flow_step or hold + window
        updates, polyak_rate = pacing.of_flow(sized, system, flow_step, hold + window)
        size = system.observation_size // self.parts + system.actions.size // self.parts
        network = "gated" if self.direct and self.network == "auto" else self._network(system)
        # A gated layer has two halves of that width.
        width = self.width or (48 if "gated" in network else 64 + 32 * min(2, size // 12))
        time: TimeForm = "deadline" if self.follows_data else "left"
        is_cheap = pacing.is_cheap(system)
        return replace(
            sized,
            updates=updates,
            window=window,
            flow_step=flow_step,
            polyak_rate=polyak_rate,
            correlation_time=_given(self.correlation_time, window + hold / 2 if window else 0.0),
            random_share=_given(self.random_share, self._random_share(system)),
            duration_sampling=self.duration_sampling and not system.has_events,
            learned_drift=chosen._learns_drift(system),
            network=network,
            time_features=time if self.time_features == "auto" else self.time_features,
            width=width,
            depth=self.depth or 2 + is_cheap,
            batch_size=self.batch_size or (512 if is_cheap else 256),
            learning_rate=self.learning_rate or pacing.learning_rate(width, updates),
            policy_correction=_given(self.policy_correction, 0.7 * (self.temperature != 0)),
        )

    def schedule(self, update: int) -> tuple[float, float]:
        learning_rate, polyak_rate = super().schedule(update)
        if not self.decay:
            return learning_rate, polyak_rate
        # The flow starts slowly, until q has learned what actions do. It ends slowly because V
        # remembers about one lookahead of flow, which then spans more samples.
        share = (update + 1) / self.updates
        return learning_rate, self.polyak_rate * min(1.0, 20 * share, max(0.1, 2 * (1 - share)))

    def updates_due(self, decisions: int, total: int) -> int:
        start = max(self.warmup, int(SILENT_SHARE * total))
        share = max(0, decisions - start) / (total - start)
        return int(self.updates * share ** (1 + self.update_ramp))

    def follow(self, model: Model, loss: Any, batch: TensorDictBase, share: float) -> None:
        if self.normalize and share < SETTLED_SHARE and isinstance(model.normalizer, Whitener):
            model.normalizer.include(batch.get(keys.OBSERVATION), INPUT_STEP)
        if isinstance(model, PicardModel) and isinstance(loss, PicardLoss):
            track(model, loss, batch, share)

    def refine(self, model: Model, env: TimedEnv, system: System) -> None:
        simulator, steps = env.simulator, self.updates // UPDATES_PER_PATH_STEP
        is_known = isinstance(simulator, SDESimulator) and not simulator.problem.jumps
        is_hard = model.actor_network is not None and not model.alpha.soft
        is_possible = _is_smooth(system) and is_known and is_hard
        if self.pathwise and is_possible and steps >= LEAST_PATH_STEPS:
            explorer = replace(self, warmup=0).explorer
            refine_actor(model, env, system, explorer, min(steps, MOST_PATH_STEPS))

    def model(self, system: System, own: Networks) -> DecoupledModel:
        adaptive = OffsetModel if system.is_guided else PicardModel
        kind = adaptive if self.follows_data else DecoupledModel
        model = self._model(kind, system, self._bodies(own, system, self.flow_step))
        if isinstance(model, OffsetModel):
            model.is_cautious = system.is_single
        if isinstance(model, PicardModel):
            opening = OPEN_EPISODES * self.lanes * system.episode_decisions
            model.open_share = min(MOST_OPEN_SHARE, opening / self.decisions)
            # Elsewhere q's errors may be hidden state or a poor fit, which blurring would worsen.
            if system.has_equations:
                model.coarsest_grain = COARSEST_GRAIN
        return model

    def loss(self, model: Model, system: System) -> PicardLoss:
        return self._loss(PicardLoss, model, system)

    def _model(self, kind: type[DecoupledModel], system: System, bodies: Bodies) -> DecoupledModel:
        is_extrapolated = bool(self.richardson) and not self.literal
        return kind(
            self.normalizer(system),
            system.actions,
            system.scales,
            bodies,
            temperature=self._temperature(system),
            behaviour=self._behaviour(system),
            search=self._searches(system),
            corrected=not self.direct if self.generator else is_extrapolated,
            policy_correction=self.policy_correction or 0.0,
        )

    def _loss(self, kind: type[PicardLoss], model: Model, system: System) -> PicardLoss:
        return kind(
            model.value_network,
            model.rate_network,
            model.actor_network,
            actions=system.actions,
            discount_rate=self.discount_rate,
            flow_step=self.flow_step,
            temperature=model.alpha,
            richardson=bool(self.richardson),
            generator=self.generator,
            direct=self.direct,
            reward_scale=system.scales.reward_spread,
            literal=self.literal,
            penalty=model.penalty if isinstance(model, DecoupledModel) else None,
            anchored=bool(system.scales.horizon),
            weighs_durations=system.has_events and not self.duration_sampling,
        )

    def lanes_of(self, env: TimedEnv, seed: int, device: torch.device | None = None) -> TimedEnv:
        if self.generator:
            return KnownEnv(env, self.lanes, seed, self.probes, device)
        return super().lanes_of(env, seed, device)

    def explorer(self, model: Model) -> Explorer:
        share, time = self.random_share or 0.0, self.correlation_time or 0.0
        noise, grain = self.exploration_noise, FINEST_GRAIN
        if isinstance(model, OffsetModel) and model.is_cautious:
            noise, grain = CAUTIOUS_NOISE * noise, CAUTIOUS_GRAIN
        return Explorer(model, share, noise, time, self.warmup, grain)

    def _learns_drift(self, system: System) -> bool:
        is_possible = _is_smooth(system) and not self.richardson and not self.generator
        if self.learned_drift and not is_possible:
            raise SettingError(
                "learned_drift needs continuous actions, without richardson or generator. Leave it"
                " out, or pass richardson=False."
            )
        return (
            is_possible and system.is_single if self.learned_drift is None else self.learned_drift
        )

    def _response_time(self, system: System) -> float:
        usual, scales = super()._response_time(system), system.scales
        if self.response_time or not scales.deadline:
            return usual
        return max(usual, min(DEADLINE_HOLDS * scales.mean_duration, scales.lookahead / 8))

    def _usual_window(self, system: System) -> float:
        # At events the best choice changes with each, and a window would judge the others as if
        # they were kept. Among unrelated states, it would hold the policy to its earlier self.
        if system.is_fleeting or (system.has_events and not isinstance(system.actions, Box)):
            return 0.0
        hold = system.scales.mean_duration
        # The flow steps by a window's length, and none outlasts its episode.
        window = min(super()._usual_window(system), hold * system.episode_decisions / 2)
        return window if self.response_time or hold + window >= JOINED_HOLDS * hold else 0.0

    def _searches(self, system: System) -> bool:
        """A soft policy's density needs a grid. That has the same nodes in every state, whereas a
        log's continuous actions lie in a narrow, moving band."""
        if not isinstance(system.actions, Box):
            return True
        has_grid = fits_grid(system.actions) and not system.logged and self.parts == 1
        return has_grid and (self.temperature != 0 or self.direct)

    def _random_share(self, system: System) -> float:
        # Few episodes of a noisy system pass through rare states, and most of those are calm.
        is_scarce = system.has_equations and 0 < self.decisions <= MOST_ROWS
        if self.temperature != 0 or self.generator or is_scarce:
            return SOFT_SHARE
        # Where V itself is an answer, many actions must reach states that noise alone would not.
        is_large = system.has_equations and not fits_grid(system.actions)
        if is_large or self._searches(system):
            return SEARCH_SHARE
        return PROPOSAL_SHARE * (system.actions.size == 1 and not system.is_guided)

    def _usual_bodies(self, system: System, step: float) -> Bodies:
        usual = super()._usual_bodies(system, step)
        is_large = self.direct and system.observation_size >= MANY_STATES
        return usual.with_shortcuts() if is_large else usual

    def normalizer(self, system: System) -> Normalizer:
        plain = super().normalizer(system)
        # The best choice may differ between neighbouring counts, as of a queue.
        counts = () if isinstance(system.actions, Box) else system.counts
        return Whitener(system.observation_size, plain.time, counts) if self.follows_data else plain

    def _capacity(self, system: System, decisions: int) -> int:
        kept = min(decisions, max(LEAST_ROWS, min(decisions // 2, MOST_ROWS)))
        is_whole = self.replay_capacity or self.direct
        return super()._capacity(system, decisions if is_whole else kept)

    def _row_bytes(self, system: System) -> int:
        # At most: a drift, the noises and two jumps.
        known = 4 * (3 + min(self.probes, system.observation_size)) * system.observation_size
        return super()._row_bytes(system) + self.generator * known


def _is_smooth(system: System) -> bool:
    return isinstance(system.actions, Box) and system.actions.is_continuous


def _given(setting: float | None, default: float) -> float:
    return default if setting is None else setting

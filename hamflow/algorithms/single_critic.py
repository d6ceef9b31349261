"""What CT-SAC, CT-TD3 and their baselines share."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, Self

from hamflow.algorithms.settings.actor import WithActor, box_of
from hamflow.algorithms.settings.base import BRISK_POLYAK_RATE
from hamflow.algorithms.settings.fields import (
    Depth,
    NonNegative,
    PositiveShare,
    Role,
    between,
)
from hamflow.algorithms.settings.system import System
from hamflow.envs import TimedEnv
from hamflow.formulas import flow
from hamflow.modules.custom import Networks
from hamflow.modules.layers import Body, relu_mlp
from hamflow.modules.model import Model
from hamflow.modules.single_critic import SingleCriticModel
from hamflow.objectives.single_critic import SingleCriticLoss, Target, require_target


@dataclass(frozen=True, kw_only=True)
class SingleCritic(WithActor):
    """An actor, and one critic that carries Q = V/c + q."""

    depth: Depth = 2
    precision: Literal["float32", "mixed", "bfloat16"] = "bfloat16"
    reference_time: Annotated[NonNegative, Role.BUILT_IN] = 0.0
    """c, in time units. By default the response time, and at least the mean duration."""
    target: Target = "flow"
    """The critic's target. "clockless backup" ignores durations, as a stock library does."""
    richardson: bool = False
    """Correct the reported V and q towards continuous time. The policy stays the same."""
    twins: Annotated[int, between(1, 32), Role.BUILT_IN] = 1
    """Critics, of which the least counts."""
    actor_width: Annotated[int, between(0, 8_192), Role.BUILT_IN] = 0
    """Units in the actor's first hidden layer. By default the critic's, up to 128."""
    taper: Annotated[PositiveShare, Role.BUILT_IN] = 1.0
    """The width of each hidden layer, as a share of the one before."""
    layer_norm: Annotated[bool, Role.BUILT_IN] = True
    """Whether hidden layers are normalised."""
    shared_noise: bool = True
    """Whether both ends of a hold take the same policy noise in a target."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_target(self.target, self.richardson)

    @classmethod
    def presets(cls, env: TimedEnv) -> dict[str, dict[str, Any]]:
        step, name = env.simulator.regular_duration, env.origin.name or ""
        humanoid = name.startswith("humanoid")
        paper: dict[str, Any] = {
            "target": "end-rate flow" if cls.target == "flow" else "clockless backup",
            "reference_time": step,
            "polyak_rate": 0.01 if humanoid else 0.04 if name.startswith("cheetah") else 0.02,
            "learning_rate": 3e-4 if humanoid else 7.3e-4,
            "batch_size": 64 if humanoid else 256,
            "replay_capacity": 1_000_000 if humanoid else 300_000,
            "decisions": env.origin.defaults.get("decisions", 1_000_000),
            "decisions_per_update": 1.0,
            "warmup": 10_000,
            "shortest_episode": 0.0,
            "lanes": 1,
            "twins": 2,
            "width": 400,
            "actor_width": 400,
            "taper": 0.75,
            "actor_share": 1.0,
            "correlation_time": 0.0,
            "precision": "float32",
        }
        if name.startswith(("cheetah", "walker", "quadruped", "humanoid")):
            paper["discount_rate"] = -math.log(0.99 if humanoid else 0.98) / step
        plain = ("decay", "normalize", "duration_sampling", "layer_norm", "shared_noise")
        return super().presets(env) | {"paper": paper | dict.fromkeys(plain, False)}

    @classmethod
    def for_users(cls) -> dict[str, Any]:
        # A backup is a mean over transitions, and a user's durations may depend on the outcome.
        return super().for_users() | {"duration_sampling": cls.target == "flow"}

    @classmethod
    def for_logs(cls) -> dict[str, Any]:
        return super().for_logs() | {"duration_sampling": cls.target == "flow", "updates": 16_000}

    def resolve(self, system: System) -> Self:
        box_of(system)
        hold, width = system.scales.mean_duration, self.width or 64
        sized = self._sized(system, 1_000_000, 512)
        clockless = self.target == "clockless backup"
        reference_time = self.reference_time or self._response_time(system)
        polyak_rate = self.polyak_rate or min(BRISK_POLYAK_RATE, hold / reference_time / 2)
        if "flow" in self.target and not self.allow_unstable:
            flow.require_stable_step(reference_time, polyak_rate, hold)
        return replace(
            sized,
            updates=sized._updates(),
            window=self._window(system, "this target ignores the clock" if clockless else None),
            duration_sampling=self.duration_sampling and not clockless,
            reference_time=reference_time,
            polyak_rate=polyak_rate,
            width=width,
            actor_width=self.actor_width or min(width, 128),
            correlation_time=self._correlation_time(reference_time),
        )

    def model(self, system: System, own: Networks) -> SingleCriticModel:
        def body(first: int) -> Body:
            widths = [math.ceil(first * self.taper**layer) for layer in range(self.depth)]
            return partial(relu_mlp, widths=widths, norm=self.layer_norm)

        return SingleCriticModel(
            self.normalizer(system),
            box_of(system),
            system.scales,
            reference_time=self.reference_time,
            temperature=self._temperature(system),
            corrected=self.richardson,
            twins=self.twins,
            critic_body=own.critic or self._shared(system, body(self.width), adds=True),
            actor_body=own.actor or self._shared(system, body(self.actor_width), adds=False),
            behaviour=self._behaviour(system),
        )

    def loss(self, model: Model, system: System) -> SingleCriticLoss:
        assert isinstance(model, SingleCriticModel)
        return SingleCriticLoss(
            model.actor_network,
            model.critic_network,
            discount_rate=self.discount_rate,
            reference_time=self.reference_time,
            temperature=model.alpha,
            target=self.target,
            richardson=self.richardson,
            shared_noise=self.shared_noise,
            smoothing=getattr(self, "smoothing", 0.0),
            actions=box_of(system),
            actor_share=self.actor_share,
            reward_scale=system.scales.reward_spread,
        )

"""The SAC of other libraries, each behind `advance(decisions)` and `act(observations)`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import gymnasium
import numpy as np
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import DoubleToFloat, GymWrapper, TransformedEnv
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate


@dataclass(frozen=True)
class Work:
    """By default, what all three libraries publish for MuJoCo. Every decision has one update."""

    widths: tuple[int, ...] = (256, 256)
    warmup: int = 10_000
    round_size: int = 1
    """So many decisions are followed by as many updates."""
    learning_rate: float = 3e-4
    discount: float = 0.99
    polyak_rate: float = 0.005
    batch_size: int = 256


class Baselines:
    """Stable-Baselines3 or SBX, which share an interface."""

    def __init__(self, library: str, env: gymnasium.Env, work: Work, seed: int) -> None:
        self.model = import_module(library).SAC(
            "MlpPolicy",
            env,
            learning_rate=work.learning_rate,
            gamma=work.discount,
            tau=work.polyak_rate,
            batch_size=work.batch_size,
            learning_starts=work.warmup,
            train_freq=work.round_size,
            gradient_steps=work.round_size,
            policy_kwargs={"net_arch": list(work.widths)},
            seed=seed,
            device="cpu",
        )

    def advance(self, decisions: int) -> None:
        self.model.learn(decisions, reset_num_timesteps=False)

    def act(self, observations: np.ndarray) -> np.ndarray:
        return self.model.predict(observations, deterministic=True)[0]


class StockTorchRL:
    """TorchRL's `SACLoss`. `compiled` covers the loss, its gradient and the optimiser."""

    def __init__(self, env: gymnasium.Env, work: Work, seed: int, *, compiled: bool) -> None:
        torch.manual_seed(seed)
        wrapped = TransformedEnv(GymWrapper(env), DoubleToFloat())
        wrapped.set_seed(seed)
        (inputs,), (actions,) = env.observation_space.shape, env.action_space.shape
        mlp = partial(MLP, num_cells=list(work.widths), activation_class=torch.nn.ReLU)
        self.body = torch.nn.Sequential(mlp(inputs, 2 * actions), NormalParamExtractor())
        actor = ProbabilisticActor(
            TensorDictModule(self.body, ["observation"], ["loc", "scale"]),
            ["loc", "scale"],
            spec=wrapped.action_spec,
            distribution_class=TanhNormal,
        )
        critic = ValueOperator(mlp(inputs + actions, 1), ["observation", "action"])
        loss = SACLoss(actor, critic, loss_function="l2")
        loss.make_value_estimator(gamma=work.discount)
        follow = SoftUpdate(loss, tau=work.polyak_rate)
        optimizer = torch.optim.Adam(loss.parameters(), work.learning_rate, fused=True)

        def update(batch) -> None:
            losses = loss(batch)
            (losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_alpha"]).backward()
            optimizer.step()
            optimizer.zero_grad()
            follow.step()

        self.work, self.update = work, torch.compile(update) if compiled else update
        self.replay = ReplayBuffer(storage=LazyTensorStorage(1_000_000), batch_size=work.batch_size)
        self.collector = Collector(
            wrapped,
            actor,
            frames_per_batch=max(16, work.round_size),
            init_random_frames=work.warmup,
            track_traj_ids=False,
            auto_register_policy_transforms=False,
        )

    def advance(self, decisions: int) -> None:
        while decisions > 0:
            batch = self.collector.next().exclude("loc", "scale")
            self.replay.extend(batch)
            decisions -= len(batch)
            for _ in range(len(batch) * (len(self.replay) > self.work.warmup)):
                self.update(self.replay.sample())

    @torch.no_grad()
    def act(self, observations: np.ndarray) -> np.ndarray:
        return self.body(torch.as_tensor(observations, dtype=torch.float32))[0].tanh().numpy()


PEERS: dict[str, Callable[[gymnasium.Env, Work, int], Baselines | StockTorchRL]] = {
    "SBX": partial(Baselines, "sbx"),
    "SB3": partial(Baselines, "stable_baselines3"),
    "TorchRL": partial(StockTorchRL, compiled=False),
    "TorchRL/compiled": partial(StockTorchRL, compiled=True),
}

"""What the suite sets hamflow beside: PPO, and the best constant action."""

import itertools
import math
from functools import cache

import gymnasium
import numpy as np
import scipy.optimize
import torch
from common.ledger import Row, processor_seconds

from suite_tasks import Task

PPO_SECONDS = 60
PPO_LEARNING_RATE = 1e-3
GRID_POINTS = {1: 21, 2: 9, 3: 5, 4: 3}
"""Along each axis, by the number of actions. Odd, so that the grid has the box's centre."""


def ppo(task: Task, seed: int) -> Row:
    """Stable-Baselines3's, with observations, rewards and actions all brought to unit scale."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    actions = task.make_env().action_space
    is_box = isinstance(actions, gymnasium.spaces.Box)

    def in_own_units(action: np.ndarray) -> np.ndarray:
        return _within(actions, (action + 1) / 2) if is_box else action

    def make_env() -> gymnasium.Env:
        seen = gymnasium.spaces.Box(-1, 1, actions.shape) if is_box else actions
        return gymnasium.wrappers.TransformAction(task.make_env(), in_own_units, seen)

    def share_left() -> float:
        return max(0.0, 1 - (processor_seconds() - started) / PPO_SECONDS)

    started, gamma = processor_seconds(), math.exp(-task.discount_rate)
    envs = VecNormalize(DummyVecEnv([make_env] * 16), gamma=gamma)
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lambda _: PPO_LEARNING_RATE * share_left(),
        n_steps=128,
        batch_size=256,
        gamma=gamma,
        seed=seed,
        device="cpu",
    )
    model.learn(10**9, callback=lambda *_: share_left() > 0)
    cost = {"seconds": processor_seconds() - started, "decisions": model.num_timesteps}

    def policy(observations: np.ndarray) -> np.ndarray:
        return in_own_units(model.predict(envs.normalize_obs(observations), deterministic=True)[0])

    return task.measure(policy) | cost


def best_constant(task: Task) -> Row:
    """Every discrete action, or the finalists of a search, judged on the scored episodes."""
    actions = task.make_env().action_space
    started = processor_seconds()
    if isinstance(actions, gymnasium.spaces.Discrete):
        finalists = np.arange(actions.n)
    else:
        finalists = _search(task.sketch or task.measure, actions)
    rows = [task.measure(_always(action)) | {"action": action.tolist()} for action in finalists]
    return max(rows, key=lambda row: row["score"]) | {"seconds": processor_seconds() - started}


def _search(measure, actions: gymnasium.spaces.Box) -> list[np.ndarray]:
    """The best point of a grid, and where Nelder and Mead's method leads from its best two."""

    @cache
    def cost(shares: tuple[float, ...]) -> float:
        score = measure(_always(_within(actions, np.array(shares))))["score"]
        return -score if math.isfinite(score) else math.inf

    def refined(start: np.ndarray) -> np.ndarray:
        inward = np.where(start > 0.5, -1, 1) * axis[1] / 2
        return scipy.optimize.minimize(
            lambda shares: cost(tuple(shares)),
            start,
            method="Nelder-Mead",
            bounds=[(0, 1)] * size,
            options={"initial_simplex": np.vstack([start, start + np.diag(inward)]), "maxfev": 50},
        ).x

    (size,) = actions.shape
    axis = np.linspace(0, 1, GRID_POINTS[size])
    first, second = np.array(sorted(itertools.product(axis, repeat=size), key=cost)[:2])
    return [_within(actions, shares) for shares in (first, refined(first), refined(second))]


def _within(box: gymnasium.spaces.Box, shares: np.ndarray) -> np.ndarray:
    return (box.low + shares * (box.high - box.low)).astype(box.dtype)


def _always(action: np.ndarray):
    return lambda observations: np.repeat(action[None], len(observations), axis=0)

"""Eight industrial plants from TargetGym 0.6.1, https://github.com/YannBerthelot/TargetGym (MIT).

The marks are TargetGym's: the mean returns that it records for its tuned PID, and for an MPC that
knows the model and the hidden state. Policies are scored on the same ten episodes. Its other
plants are left out on purpose, so that they remain a check on problems that shaped no default.
"""

import os
import warnings
from collections.abc import Callable
from functools import cache, partial

import gymnasium
import numpy as np

from suite_tasks.task import Figures, Policy, Task

PLANTS = {
    "cstr": (100, 89.364, 94.647),
    "four_tank": (500, 388.52, 446.93),
    "distillation": (200, 122.15, 154.63),
    "boiler_drum": (400, 247.66, 303.02),
    "hvac": (720, 377.74, 401.05),
    "cement_kiln": (700, 621.47, 647.74),
    "battery": (360, 261.97, 265.76),
    "plane3d_heading": (200, 32.005, 170.17),
}
"""The steps of an episode, the PID's return and the MPC's."""
SCORED_EPISODES = range(10)
TRAINING_EPISODES = (100, 2**31)


@cache
def _jax():
    """JAX on one thread of the processor."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    )
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


class _Model:
    """A plant in its scored configuration, compiled for one episode and for a batch.

    An episode is a number, which seeds its start and its disturbances. A step's observation,
    reward and end come in one array, because each array that leaves JAX costs about a step.
    """

    def __init__(self, name: str) -> None:
        jax = _jax()
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            from target_gym.registry import REGISTRY  # do-mpc warns of the features it lacks.
        env, parameters = REGISTRY[name].make_env(), REGISTRY[name].make_test_params()

        def reset(episode):
            key = jax.random.PRNGKey(episode)
            observation, state = env.reset_env(key, parameters)
            return key, state, observation.ravel()

        def step(key, state, action):
            observation, state, reward, ended, _ = env.step_env(key, state, action, parameters)
            return state, jax.numpy.hstack([observation.ravel(), reward, ended])

        self.reset, self.reset_batch = jax.jit(reset), jax.jit(jax.vmap(reset))
        self.step, self.step_batch = jax.jit(step), jax.jit(jax.vmap(step))
        self.steps = int(parameters.max_steps_in_episode)
        self.observation_shape = jax.eval_shape(reset, 0)[2].shape
        actions = env.action_space(parameters)
        self.bounds = [
            np.full(actions.shape or 1, bound, np.float32) for bound in (actions.low, actions.high)
        ]


_model = cache(_Model)


class Plant(gymnasium.Env):
    """TargetGym's own wrapper is not compiled, and repeats its episode on an unseeded reset."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.observation_space = gymnasium.spaces.Box(
            -np.inf, np.inf, _model(name).observation_shape
        )
        self.action_space = gymnasium.spaces.Box(*_model(name).bounds)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        episode = int(self.np_random.integers(*TRAINING_EPISODES))
        self.key, self.state, observation = _model(self.name).reset(episode)
        self.elapsed = 0
        return np.array(observation, np.float32), {}

    def step(self, action):
        model = _model(self.name)
        self.state, results = model.step(self.key, self.state, np.asarray(action, np.float32))
        results = np.array(results, np.float32)
        self.elapsed += 1
        return results[:-2], float(results[-2]), bool(results[-1]), self.elapsed >= model.steps, {}


def pid(name: str) -> Callable[[], Callable]:
    """What makes a new one of TargetGym's tuned PIDs."""
    _model(name)
    from target_gym.registry import REGISTRY

    return REGISTRY[name].make_pid


def measure(name: str, policy: Policy) -> Figures:
    """The mean return."""
    model = _model(name)
    keys, states, observations = model.reset_batch(np.array(SCORED_EPISODES))
    observations = np.array(observations, np.float32)
    returns, running = np.zeros(len(observations)), np.ones(len(observations), bool)
    for _ in range(model.steps):
        states, results = model.step_batch(
            keys, states, np.asarray(policy(observations), np.float32)
        )
        results = np.asarray(results)
        returns[running] += results[running, -2]
        running &= results[:, -1] == 0
        if not running.any():
            break
        # A plant that has ended may run off to infinity, which the policy is spared.
        observations = np.where(running[:, None], results[:, :-2], observations)
    return {"score": float(returns.mean())}


TASKS = [
    Task(
        name,
        partial(Plant, name),
        discount_rate=1 / min(100, steps / 5),
        marks={"PID": pid, "MPC": mpc},
        to_beat="PID",
        measure=partial(measure, name),
    )
    for name, (steps, pid, mpc) in PLANTS.items()
]

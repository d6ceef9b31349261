"""From a function that makes a user's environment to a hamflow environment."""

import copy
import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, Literal, cast

import gymnasium
import torch
from gymnasium.vector import VectorEnv
from torchrl.envs import EnvBase

from hamflow import clocks, keys
from hamflow.envs.custom.instance import Instance
from hamflow.envs.custom.reader import EnvRecipe
from hamflow.envs.custom.simulator import OwnSimulator
from hamflow.envs.custom.sources import source_of
from hamflow.envs.custom.torchrl_copies import TorchRLCopies
from hamflow.envs.custom.vector_copies import gymnasium_copies
from hamflow.envs.timed import Origin, TimedEnv
from hamflow.errors import SettingError, require_count, require_positive
from hamflow.plumbing import seeds

MOST_LANES = 4_096
USUAL_DECISIONS, SINGLE_DECISIONS = 300_000, 20_000


def from_gymnasium(
    make_env: Callable[[], Any] | gymnasium.Env | VectorEnv | str,
    *,
    reward_is: Literal["rate", "amount"] | None = None,
    dt: float | None = None,
    episode_duration: float | None = None,
    horizon: float | None = None,
    lanes: int | None = None,
    processes: int = 0,
    seed: int = 0,
) -> TimedEnv:
    """Any Gymnasium environment as a batched TorchRL environment. It tries one episode first.

    Every time is in your own unit. A step's `info` may hold:

    - "dt": the time that the step advanced.
    - "lump": an amount paid at the end of the step, on top of the reward.
    - "cost": what a `cost_limit` limits. It is a rate or an amount, as the reward is.
    - "midpoint": an observation from within the step, for Richardson's correction; "midpoint_dt",
      the time up to it, by default half; and "midpoint_reward", the reward up to it.

    Args:
        make_env: Builds a new environment at every call, with no arguments. Or a Gymnasium id.
            Or an environment that exists only once: that is not tried, and has one lane. A vector
            environment, or a function that builds one, is stepped as a batch.
        reward_is: Required. "rate" is per unit of time, and "amount" is what the step earned.
        dt: The duration of steps without `info["dt"]`. By default the environment's `dt`.
        episode_duration: Cuts episodes at the first step that reaches this time.
        horizon: In place of that, when the problem ends. The elapsed time is then observed too.
        lanes: The size of the batch, and the most copies that training steps together: by default
            64, or a vector environment's own. With 1 and no `processes`, no second one is opened.
        processes: How many other processes share the lanes. With 0 they run in this one.
        seed: Seeds the resets of this batch. Training has streams of its own.
    """
    if isinstance(make_env, str):
        make_env = partial(registered, make_env)
    return wrap(
        gymnasium_copies,
        make_env,
        reward_is=reward_is,
        dt=dt,
        episode_duration=episode_duration,
        horizon=horizon,
        lanes=lanes,
        processes=processes,
        seed=seed,
    )


def from_torchrl(
    make_env: Callable[[], Any],
    *,
    reward_is: Literal["rate", "amount"] | None = None,
    dt: float | None = None,
    episode_duration: float | None = None,
    horizon: float | None = None,
    lanes: int | None = None,
    processes: int = 0,
    seed: int = 0,
) -> TimedEnv:
    """As `from_gymnasium`, for a TorchRL environment, batched or not.

    What Gymnasium has in `info` are entries of the observation spec here, and the duration may be
    called "dt" or "duration". The agent sees the other entries.
    """
    return wrap(
        TorchRLCopies,
        make_env,
        reward_is=reward_is,
        dt=dt,
        episode_duration=episode_duration,
        horizon=horizon,
        lanes=lanes,
        processes=processes,
        seed=seed,
    )


@seeds.seeded(0, "copies")
def copies_of(env: EnvBase) -> TimedEnv:
    """Deep copies of a TorchRL environment that has the keys that the losses read."""
    if missing := [
        key for key in (keys.OBSERVATION, keys.DURATION) if key not in env.observation_spec
    ]:
        raise SettingError(
            f"The {type(env).__name__} has no {missing[0]!r} in its observation_spec. Add it or use"
            " a RenameTransform, or pass a function that makes it to hamflow.from_torchrl."
        )

    def make_env() -> EnvBase:
        try:
            return copy.deepcopy(env)
        except Exception as error:
            raise SettingError(
                f"Evaluation needs copies of the {type(env).__name__}, which has none ({error})."
                " Pass hamflow.from_torchrl(make_env, reward_is='amount') as env."
            ) from error

    copies = wrap(partial(TorchRLCopies, timed=True), make_env, reward_is="amount")
    if isinstance(base := getattr(env, "base_env", None), TimedEnv):
        copies.simulator.pays_amounts = base.simulator.pays_amounts
        if "discount_rate" in base.origin.defaults:
            copies.origin.defaults["discount_rate"] = base.origin.defaults["discount_rate"]
        if not base.simulator.horizon:
            return copies
        # A horizon needs the elapsed time as the last observation, which a transform may change.
        with closing(copies.spawn(2, 0)) as trial:
            after = trial.rollout(2, break_when_any_done=False).get("next")
        if torch.allclose(after[keys.OBSERVATION][..., -1:], after[keys.DURATION].cumsum(1)):
            copies.simulator.horizon = base.simulator.horizon
    return copies


def wrap(
    kind: Any,
    make_env: Any,
    first: Any = None,
    *,
    reward_is: Any = None,
    dt: float | None = None,
    episode_duration: float | None = None,
    horizon: float | None = None,
    lanes: int | None = None,
    processes: int = 0,
    seed: int = 0,
) -> TimedEnv:
    """`from_gymnasium` for any `kind` of copies. `first` is an open result of `make_env`."""
    if reward_is not in ("rate", "amount"):
        raise SettingError(
            f'reward_is is {reward_is!r}, and has no default. Pass "rate" if the reward is per unit'
            ' of time, or "amount" if it is what the step earned.'
        )
    for name, time in {"dt": dt, "episode_duration": episode_duration, "horizon": horizon}.items():
        if time is not None:
            require_positive(name, time)
    if horizon is not None and episode_duration is not None:
        raise SettingError(
            "A problem that ends at its horizon cannot be cut at episode_duration. Pass only one."
        )
    if lanes is not None:
        require_count("lanes", lanes, most=MOST_LANES)
    require_count("processes", processes, least=0, most=256)
    source = source_of(kind, make_env, first, lanes, processes)
    lanes = 1 if isinstance(source, Instance) else lanes
    try:
        recipe = EnvRecipe(kind, source, reward_is, dt, episode_duration, horizon)
        simulator = OwnSimulator(recipe, lanes, processes)
    except BaseException:
        if isinstance(source, Instance):
            source.close()
        raise
    decisions = SINGLE_DECISIONS if simulator.is_single else USUAL_DECISIONS
    defaults: dict[str, Any] = {"decisions": decisions}
    lanes = cast(int, simulator.most_lanes)
    if simulator.is_vector and not simulator.is_single:
        # A smaller batch would take as long, and every lane has to reach its episodes' ends.
        episode = math.ceil(simulator.episode_duration / simulator.regular_duration)
        defaults = {"decisions": max(decisions, 2 * lanes * episode), "lanes": lanes}
    if not simulator.has_midpoints:
        defaults["richardson"] = False
    options = {"reward_is": reward_is, "dt": dt, "episode_duration": episode_duration}
    options |= {"horizon": horizon} if horizon else {}
    origin = Origin(None, options | {"lanes": lanes, "processes": processes}, defaults)
    env = TimedEnv(simulator, clocks.Regular(simulator.regular_duration), lanes, seed, origin)
    cast(OwnSimulator, env.simulator).is_original = True
    return env


def registered(name: str) -> gymnasium.Env:
    """The environment with this Gymnasium id."""
    try:
        return gymnasium.make(name)
    except gymnasium.error.Error as error:
        raise SettingError(f"Gymnasium cannot make {name!r}: {error}") from error

"""Copies of a user's Gymnasium vector environment, each stepped as one batch."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from hamflow.envs.custom.copies import (
    Column,
    Copies,
    GymnasiumCopies,
    Step,
    checked_step,
    first_observation,
    require_distinct,
)
from hamflow.envs.custom.results import Rows, Slots
from hamflow.envs.custom.splicing import Restart, masked_reset, restart_for
from hamflow.envs.custom.wrappers import Stopwatch, owner_of_dt, require_fixed_units
from hamflow.errors import SettingError


def gymnasium_copies(make_env: Callable[[], Any], count: int) -> Copies:
    """`count` lanes of whichever kind of Gymnasium environment `make_env` returns."""
    kind = VectorCopies if isinstance(first := make_env(), VectorEnv) else GymnasiumCopies
    return kind(make_env, count, first)


class VectorCopies(Copies):
    """As many batches as `count` lanes need. Slots left over in the last one idle along."""

    def __init__(self, make_env: Callable[[], Any], count: int, first: VectorEnv) -> None:
        require_fixed_units(first)
        self.count, self.width = count, int(first.num_envs)
        self.envs = [first, *(make_env() for _ in range((count - 1) // self.width))]
        require_distinct([env.unwrapped for env in self.envs])
        self.observation_space = first.single_observation_space
        self.action_space = first.single_action_space
        base = first.unwrapped
        mode = getattr(base, "autoreset_mode", None) or first.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._is_native = not isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self._make_env = make_env
        self._restart: Restart | None = None
        if not self._is_native or count == 1:
            # A lone lane restarts with its whole batch, so only DISABLED's idle slots need this.
            self._restart = masked_reset
        self._slots = [
            Slots(np.arange(min(self.width, count - start)), self.width, start)
            for start in range(0, count, self.width)
        ]
        self._fresh: list[tuple[np.ndarray, Any] | None] = [None] * len(self.envs)
        """The slots that the last step has reset by itself, and its observations."""
        self._idle_seed = 0
        self._timers = [_timer(env) for env in self.envs]
        self._is_watching = self._watch(first)

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterator[tuple[Rows, Any]]:
        seed_of = np.full((len(self.envs), self.width), -1)
        seed_of.flat[lanes] = seeds
        for index, (env, slots) in enumerate(zip(self.envs, self._slots, strict=True)):
            mask = seed_of[index] >= 0
            if mask[slots.chosen].all():
                # Slots that idle get the first one's seed.
                own = np.where(mask, seed_of[index], seed_of[index, 0]).tolist()
                seed = own[0] if self._is_native else own
                self._fresh[index], self._idle_seed = None, own[0]
                if isinstance(base := env.unwrapped, AsyncVectorEnv):
                    _seed_workers(base, own)
                yield slots, first_observation(env.reset, seed=seed)
                continue
            if fresh := self._fresh[index]:
                if (ready := mask & fresh[0]).any():
                    yield slots._replace(chosen=np.flatnonzero(ready)), fresh[1]
                mask &= ~ready
            if mask.any():
                observation = self._reset_some(env, mask, seed_of[index].clip(0))
                yield slots._replace(chosen=np.flatnonzero(mask)), observation

    def step(self, actions: np.ndarray) -> Iterator[tuple[Rows, Step]]:
        if spare := len(self.envs) * self.width - self.count:
            actions = np.concatenate([actions, actions[-1:].repeat(spare, 0)])
        for index, (env, slots) in enumerate(zip(self.envs, self._slots, strict=True)):
            action: Any = actions[slots.first : slots.first + self.width]
            if action.dtype == object:
                blank: Any = create_empty_array(self.action_space, self.width)
                action = concatenate(self.action_space, action, blank)
            watch = self.stopwatch if self._is_watching and not index else None
            step = checked_step(watch.around(env.step, action) if watch else env.step(action))
            ended, self._fresh[index] = np.logical_or(step[2], step[3]).reshape(-1), None
            if not ended.any():
                yield slots, step
            elif self._mode is AutoresetMode.SAME_STEP or "final_obs" in step[4]:
                self._fresh[index] = ended, step[0]
                yield from _before_the_reset(slots, step, ended[slots.chosen])
            else:
                yield slots, step
                ended[slots.chosen] = False
                if self._mode is AutoresetMode.DISABLED and ended.any():
                    self._idle_seed += 1
                    self._reset_some(env, ended, np.full(self.width, self._idle_seed))

    def dt(self) -> Column:
        return np.concatenate([timer() for timer in self._timers], None)[: self.count]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _reset_some(self, env: VectorEnv, mask: np.ndarray, seeds: np.ndarray) -> Any:
        self._restart = self._restart or restart_for(self._make_env)
        seed: Any = int(seeds[mask.argmax()]) if self._is_native else seeds.tolist()
        return first_observation(self._restart, env, mask, seed)

    def _watch(self, env: VectorEnv) -> bool:
        """Look at the wrappers inside `env`, and say whether its steps can be watched."""
        base = env.unwrapped
        if isinstance(base, AsyncVectorEnv):
            # Its environments are out of reach, so one that is built here stands for them.
            with closing(GymnasiumCopies(base.env_fns[0], 1)) as one:
                if one.stopwatch and one.stopwatch.may_skip:
                    list(one.reset([0], [0]))
                    ((_, step),) = one.step(np.array([one.action_space.sample()]))
                    if "dt" not in step[4]:
                        self.stopwatch = one.stopwatch
                    elif not (step[2] or step[3]):
                        one.stopwatch.require(np.asarray(step[4]["dt"]).item(), is_told=True)
            return False
        if isinstance(base, SyncVectorEnv):
            for each in base.envs:
                require_fixed_units(each)
            inside = base.envs[0]
            self.stopwatch = Stopwatch(inside if env is base else env, inside.unwrapped)
        elif env is not base:
            self.stopwatch = Stopwatch(env, base)
        return self.stopwatch is not None


def duplicate(env: VectorEnv) -> VectorEnv:
    """Another such batch: a deep copy, or else one that its own functions build."""
    base = env.unwrapped
    try:
        if isinstance(base, AsyncVectorEnv):
            options: dict[str, Any] = {"shared_memory": base.shared_memory, "context": base.context}
        else:
            try:
                return copy.deepcopy(env)
            except Exception:
                if not isinstance(base, SyncVectorEnv):
                    raise
            options = {}
        rebuilt = type(base)(base.env_fns, autoreset_mode=base.autoreset_mode, **options)
        return copy.deepcopy(env, {id(base): rebuilt})
    except Exception as error:
        raise no_second_batch(env, error) from error


def no_second_batch(env: VectorEnv, cause: Exception | str) -> SettingError:
    return SettingError(
        f"Evaluation needs a second {type(env.unwrapped).__name__} beside the one that trains, and"
        f" none could be made ({cause}). Pass a function that builds a new one at every call, or"
        " lanes=1 to use one of its environments as the only instance."
    )


def _seed_workers(env: AsyncVectorEnv, seeds: list[int]) -> None:
    """Seed NumPy's global generator in each. Forks would all draw their parent's next numbers."""
    # A worker calls only attributes of its environment. One of ours would have it import torch.
    env.set_attr("_seed_numpy", [partial(np.random.seed, seed) for seed in seeds])
    env.call("_seed_numpy")


def _before_the_reset(slots: Slots, step: Step, ended: np.ndarray) -> Iterator[tuple[Rows, Step]]:
    """Ended slots show their next episode already, and have the end of this one in `info`."""
    _, *outcome, info = step
    if not ended.all():
        yield slots._replace(chosen=slots.chosen[~ended]), step
    if not ended.any():
        return
    if (final := info.get("final_obs", info.get("final_observation"))) is None:
        raise SettingError(
            'An episode was reset in the step that ended it, with no info["final_obs"]. Report its'
            ' last observation there, or correct metadata["autoreset_mode"].'
        )
    if isinstance(final, list):
        final = np.fromiter(final, object)
    if not isinstance(last := info.get("final_info", info), dict):
        raise SettingError(
            f'info["final_info"] is a {type(last).__name__}. Batch it as info is: a dictionary of'
            " arrays."
        )
    yield slots._replace(chosen=slots.chosen[ended]), (final, *outcome, last)  # type: ignore[misc]


def _timer(env: VectorEnv) -> Callable[[], Column]:
    """Reads the attribute `dt` of each slot."""
    owner, base = owner_of_dt(env), env.unwrapped
    if hasattr(owner, "dt"):
        return lambda: np.full(env.num_envs, np.ravel(owner.dt))
    if isinstance(base, SyncVectorEnv):
        owners: list[gymnasium.Env] = list(map(owner_of_dt, base.envs))
        return lambda: [getattr(each, "dt", None) for each in owners]
    if isinstance(base, AsyncVectorEnv) and all(base.call("has_wrapper_attr", "dt")):
        return lambda: base.get_attr("dt")
    return lambda: [None] * env.num_envs

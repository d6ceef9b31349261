"""Restarting some environments of a batch whose `reset` can only restart them all.

Under next-step autoreset, an ended environment spends a step on its reset while the others move
on. Every lane here owes a true transition at every step, so that cannot be waited for. Instead the
whole batch is reset, and the others get their rows of its arrays back.
"""

import copy
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from hamflow.envs.custom.copies import first_observation
from hamflow.envs.custom.spaces import layout_of
from hamflow.envs.custom.wrappers import layers
from hamflow.errors import SettingError
from hamflow.plumbing import seeds

type Restart = Callable[[VectorEnv, np.ndarray, int], Any]
"""From a batch, a mask of its environments and a seed to the result of `reset`."""
PROBE_STEPS = 2


def masked_reset(env: VectorEnv, mask: np.ndarray, seed: Any) -> Any:
    return env.reset(seed=seed, options={"reset_mask": mask.copy()})


def restart_for(make_env: Callable[[], VectorEnv]) -> Restart:
    """The first way that is seen to work on a new batch."""
    with closing(make_env()) as env, seeds.borrowed_globals(0):
        probe = _Probe(env)
        if probe.honours_masks():
            return masked_reset
        for restart in (_Splice(axis=0), _Splice(axis=-1)):
            if probe.is_sound(restart):
                return restart
    raise SettingError(
        f"Some environments of the {type(env.unwrapped).__name__} must restart while the others go"
        ' on, but it can only reset them all. Have reset honour options["reset_mask"]. Autoreset in'
        " the same step will also do, unless hamflow cuts episodes, as at an episode_duration."
    )


class _Probe:
    """Restarts every other environment of a batch, a few steps into an episode."""

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.mask = env, np.arange(env.num_envs) % 2 == 0
        space = batch_space(env.single_action_space, env.num_envs)
        space.seed(0)
        self.actions = [space.sample() for _ in range(PROBE_STEPS + 1)]

    def honours_masks(self) -> bool:
        before = self._rows(self._begin(self.actions[1:]), ~self.mask)
        try:
            return self._rows(masked_reset(self.env, self.mask, 1)[0], ~self.mask) == before
        except TypeError, ValueError:
            return False

    def is_sound(self, restart: Restart) -> bool:
        """Whether the others go on as they would have, and the restarted forget their past."""

        def outcome(past: list[Any], rows: np.ndarray, restarts: bool = True) -> bytes:
            self._begin(past)
            if restarts:
                restart(self.env, self.mask, 1)
            return self._rows(self._walk(self.actions[1:]), rows)

        one, other = self.actions[1:], self.actions[:-1]
        goes_on = outcome(one, ~self.mask) == outcome(one, ~self.mask, restarts=False)
        return goes_on and outcome(one, self.mask) == outcome(other, self.mask)

    def _begin(self, actions: list[Any]) -> Any:
        seeds.seed_globals(0)
        self.env.reset(seed=0)
        return self._walk(actions)

    def _walk(self, actions: list[Any]) -> Any:
        return [self.env.step(action)[0] for action in actions][-1]

    def _rows(self, observation: Any, rows: np.ndarray) -> bytes:
        entries = layout_of(self.env.single_observation_space).entries
        parts = (np.asarray(entry.pick(observation), np.float64) for entry in entries)
        return b"".join(part[rows].tobytes() for part in parts)


class _Array(NamedTuple):
    """An array or a tensor, and what it held."""

    itself: Any
    values: Any


class _Splice:
    """Where several axes of an array are as long as the batch, `axis` says which is its own."""

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def __call__(self, env: VectorEnv, mask: np.ndarray, seed: int) -> Any:
        states = [(vars(layer), _saved(vars(layer))) for layer in layers(env)]
        with seeds.borrowed_globals(seed):
            observation = copy.deepcopy(first_observation(env.reset, seed=seed))
        for state, before in states:
            state.update(self._merged(before, state, mask))
        return observation, {}

    def _merged(self, old: Any, new: Any, mask: np.ndarray) -> Any:
        """What the environments share, such as a generator or a clock, goes on as it was."""
        if isinstance(old, _Array):
            return self._merged_array(old, new, mask)
        if type(old) is dict:
            new = new if type(new) is dict else {}
            return new | {key: self._merged(old[key], new.get(key), mask) for key in old}
        if type(old) not in (list, tuple):
            return old
        is_alike = type(new) is type(old) and len(new) == len(old)
        pairs = zip(old, new if is_alike else [None] * len(old), strict=True)
        parts = [self._merged(a, b, mask) for a, b in pairs]
        if is_alike and len(old) == len(mask):
            parts = [b if restarts else a for a, b, restarts in zip(parts, new, mask, strict=True)]
        return type(old)(parts)

    def _merged_array(self, old: _Array, new: Any, mask: np.ndarray) -> Any:
        values, shape = old.values, old.values.shape
        axes = [axis for axis, length in enumerate(shape) if length == len(mask)]
        if axes and type(new) is type(values) and new.shape == shape:
            rows = (slice(None),) * axes[self.axis] + (mask,)
            values[rows] = new[rows]
        if new is not old.itself or not (isinstance(new, torch.Tensor) or new.flags.writeable):
            return values
        # It is written in place, so other attributes may be views of it.
        new[...] = values
        return new


def _saved(state: Any) -> Any:
    if type(state) is dict:
        return {key: _saved(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(_saved, state))
    if isinstance(state, torch.Tensor) and not state.requires_grad:
        return _Array(state, state.clone())
    return _Array(state, state.copy()) if isinstance(state, np.ndarray) else state

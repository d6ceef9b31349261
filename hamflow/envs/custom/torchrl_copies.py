"""Copies of a user's TorchRL environment, batched or not."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from tensordict import TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, OneHot, TensorSpec
from torchrl.envs import EnvBase, GymWrapper, TransformedEnv, VecNorm, VecNormV2

from hamflow import keys
from hamflow.data.transformed import consistent
from hamflow.envs.custom.copies import Copies, Step, require_distinct
from hamflow.envs.custom.results import Rows, Slots
from hamflow.envs.custom.wrappers import Stopwatch, require_fixed_units
from hamflow.errors import SettingError
from hamflow.plumbing.seeds import forked

INFO = {"dt": "dt", keys.DURATION: "dt"}
INFO |= {key: key for key in ("lump", "midpoint", "midpoint_dt", "midpoint_reward")}
"""The entries that are not observed, and what each is called in Gymnasium's `info`."""
HIDDEN = (*INFO, "step_count", "episode_reward", "is_init")
"""With the records that TorchRL's usual transforms keep."""


class TorchRLCopies(Copies):
    """As many environments as `count` lanes need. Lanes left over in the last one idle along.

    One that is `timed`, as any built on hamflow's own is, has the keys that the losses read.
    """

    def __init__(self, make_env: Callable[[], Any], count: int, timed: bool = False) -> None:
        first = make_env()
        if not isinstance(first, EnvBase):
            raise SettingError(
                f"make_env returned a {type(first).__name__}. Return a torchrl.envs.EnvBase. For a"
                " Gymnasium environment, call hamflow.from_gymnasium."
            )
        if len(first.action_keys) != 1 or first.reward_keys != [keys.REWARD]:
            raise SettingError(
                f"The environment has the actions {first.action_keys} and the rewards"
                f' {first.reward_keys}. Give it one action, and one reward under "reward".'
            )
        for part in first.modules():
            if isinstance(part, VecNorm | VecNormV2) and not part.frozen:
                raise SettingError(
                    f"Each copy of {type(part).__name__} would have statistics of its own. Freeze"
                    " it or leave it out: hamflow normalises by itself."
                )
        self.stopwatch = _stopwatch(first)
        self.count, self.width = count, first.batch_size.numel()
        self.envs = [first, *(make_env() for _ in range((count - 1) // self.width))]
        require_distinct(self.envs)
        specs = first.observation_spec_unbatched.items()
        self._is_timed = timed or keys.FINGERPRINT in first.observation_spec
        observed = [
            (key, _space(spec))
            for key, spec in specs
            if (key == keys.OBSERVATION if self._is_timed else key not in HIDDEN)
        ]
        self._lone = [key for key, _ in observed] == [keys.OBSERVATION]
        self.observation_space = observed[0][1] if self._lone else spaces.Dict(observed)
        self._action_spec = first.full_action_spec_unbatched[first.action_key]
        self.action_space = _action_space(self._action_spec)
        self._states: list[Any] = [None] * len(self.envs)
        self._streams = [torch.get_rng_state()] * len(self.envs)

    def reset(self, lanes: Sequence[int], seeds: Sequence[int]) -> Iterator[tuple[Rows, Any]]:
        for index in sorted({lane // self.width for lane in lanes}):
            env = self.envs[index]
            slots = [lane % self.width for lane in lanes if lane // self.width == index]
            if self._states[index] is None:
                with self._own_stream(index):
                    seed = seeds[lanes.index(index * self.width + slots[0])]
                    torch.default_generator.manual_seed(seed)
                    env.set_seed(seed)
                    self._states[index] = env.reset()
            else:
                self._restart(index, slots)
            rows = Slots(np.array(slots), self.width, index * self.width)
            yield rows, self._observation(self._arrays(self._states[index]))

    def step(self, actions: np.ndarray) -> Iterator[tuple[Rows, Step]]:
        for index, env in enumerate(self.envs):
            used = min(self.width, self.count - index * self.width)
            rows = index * self.width + np.arange(self.width).clip(max=used - 1)
            action = torch.from_numpy(actions[rows])
            if isinstance(self._action_spec, OneHot):
                action = torch.nn.functional.one_hot(action, self._action_spec.shape[-1])
            action = action.reshape(env.batch_size + self._action_spec.shape)
            action = action.to(self._action_spec.device, self._action_spec.dtype)
            with self._own_stream(index):
                asked = self._states[index].set(env.action_key, action)
                watch = None if index else self.stopwatch
                stepped = watch.around(env.step, asked) if watch else env.step(asked)
            self._states[index] = env.step_mdp(stepped)
            arrays = self._arrays(consistent(stepped.get("next")))
            yield Slots(np.arange(used), self.width, index * self.width), self._result(arrays)
            if idle := [slot for slot in range(used, self.width) if arrays[keys.DONE][slot].any()]:
                self._restart(index, idle)

    def dt(self) -> Sequence[Any]:
        each = [getattr(env, "dt", None) for env in self.envs]
        return [each[lane // self.width] for lane in range(self.count)]

    def close(self) -> None:
        for env in self.envs:
            env.close(raise_if_closed=False)

    def _restart(self, index: int, slots: list[int]) -> None:
        state = self._states[index]
        mask = torch.zeros(self.width, dtype=torch.bool)
        mask[slots] = True
        done = state.get(keys.DONE)
        asked = state.set("_reset", mask.reshape(done.shape).to(done.device))
        with self._own_stream(index):
            self._states[index] = self.envs[index].reset(asked).exclude("_reset")

    @contextmanager
    def _own_stream(self, index: int) -> Iterator[None]:
        """Many TorchRL environments draw from torch's global generator, so each gets its own."""
        with forked():
            torch.set_rng_state(self._streams[index])
            yield
            self._streams[index] = torch.get_rng_state()

    def _arrays(self, state: TensorDictBase) -> dict[str, Any]:
        return state.detach().cpu().reshape(self.width).numpy()

    def _observation(self, entries: dict[str, Any]) -> Any:
        return entries[keys.OBSERVATION] if self._lone else entries

    def _result(self, entries: dict[str, Any]) -> Step:
        info = {name: entries[key] for key, name in INFO.items() if key in entries}
        if keys.COST in entries:
            # It is observed as well, since a plant may have such a reading and no limit.
            info[keys.COST] = entries[keys.COST]
        reward, terminated = entries[keys.REWARD], entries[keys.TERMINATED]
        if self._is_timed:
            reward = reward - info.get("lump", 0)
            info["midpoint_dt"] = entries.get(keys.MIDPOINT_DURATION, np.zeros(self.width))
            info["_midpoint"] = info["midpoint_dt"].reshape(self.width) != 0
        truncated = entries[keys.DONE] & ~terminated
        return self._observation(entries), reward, terminated, truncated, info


def _stopwatch(env: EnvBase) -> Stopwatch | None:
    """On the Gymnasium environment inside `env`, or on what its transforms step."""
    base = env
    while isinstance(base, TransformedEnv):
        base = base.base_env
    if isinstance(base, GymWrapper):
        require_fixed_units(base._env)
        return Stopwatch(env, base._env.unwrapped)
    return None if base is env else Stopwatch(env, base, "_step")


def _space(spec: TensorSpec) -> Space:
    if isinstance(spec, Composite):
        return spaces.Dict([(key, _space(part)) for key, part in spec.items()])
    if isinstance(spec, Categorical) and not spec.shape:
        return spaces.Discrete(spec.n)
    return spaces.Box(-np.inf, np.inf, tuple(spec.shape))


def _action_space(spec: TensorSpec) -> Space:
    if isinstance(spec, Bounded) and spec.dtype.is_floating_point:
        low, high = (side.double().cpu().numpy() for side in (spec.low, spec.high))
        return spaces.Box(low, high, tuple(spec.shape), np.float64)
    if type(spec) in (Categorical, OneHot) and spec.shape.numel() in (1, spec.n):
        return spaces.Discrete(spec.n)
    raise SettingError(
        f"The action spec is a {type(spec).__name__} of shape {list(spec.shape)}. Use a Bounded"
        " spec of floats, or a single Categorical or OneHot."
    )

"""Systems under their usual controllers: their logs, and any policy's true return from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from suite_tasks import plants

import hamflow
from hamflow import reference
from hamflow.envs.catalogue import task_named
from hamflow.envs.sde import SDESimulator
from hamflow.problems import Problem

Policy = Callable[[np.ndarray], np.ndarray]
"""From one observation to its action, or from a batch to a batch. It may have a state."""
Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Of all episodes: the observation, the action, the reward as an amount, and the duration."""
TRUE_EPISODES, TRUE_LOOKAHEADS = 4_000, 8


@dataclass
class Scaled:
    """A controller whose actions are multiplied by a factor."""

    controller: Policy
    factor: float

    def __call__(self, seen: np.ndarray) -> np.ndarray:
        return self.factor * np.reshape(self.controller(seen), (*seen.shape[:-1], -1))

    def reset(self) -> None:
        getattr(self.controller, "reset", lambda: None)()


class System:
    """`dither` is the deviation of the noise on a dithered action, and `factor` makes another
    controller of the usual one."""

    discount_rate: float
    episode_rows: int
    hold: float
    dither: float
    factor: float
    bounds: tuple
    best: Policy | None = None

    def controller(self, factor: float = 1.0) -> Scaled:
        raise NotImplementedError

    def starts(self, count: int, seed: int) -> np.ndarray:
        raise NotImplementedError

    def steps(self, policy: Policy, starts: np.ndarray, seed: int) -> Iterator[Step]:
        raise NotImplementedError

    def dithered(self, deviation: float, seed: int) -> Policy:
        controller, random = self.controller(), np.random.default_rng(seed)
        return lambda seen: random.normal(controller(seen), deviation)

    def random(self) -> Policy:
        (low, high), random = self.bounds, np.random.default_rng(0)
        return lambda seen: random.uniform(low, high, (len(seen), len(low)))

    def log(
        self, rows: int, deviation: float, seed: int
    ) -> tuple["hamflow.tables.Log", np.ndarray]:
        """A log of about so many rows, and the starts of its episodes."""
        starts = self.starts(round(rows / self.episode_rows), seed)
        steps = self.steps(self.dithered(deviation, seed), starts, seed)
        taken = [next(steps) for _ in range(self.episode_rows)]
        seen, action, earned, held = (np.stack(each, 1) for each in zip(*taken, strict=True))
        observed = {f"x{index}": x for index, x in enumerate(np.moveaxis(seen, -1, 0))}
        chosen = {f"a{index}": x for index, x in enumerate(np.moveaxis(action, -1, 0))}
        columns = observed | chosen | {"earned": earned, "time": held.cumsum(1) - held}
        columns["run"] = np.indices(held.shape)[0]
        log = hamflow.read_log(
            {name: column.flatten() for name, column in columns.items()},
            time="time",
            episode="run",
            observation=list(observed),
            action=list(chosen),
            reward="earned",
            reward_is="amount",
            quiet=True,
        )
        return log, starts

    def true_return(self, policy: Policy, starts: np.ndarray) -> float:
        """The mean discounted return from `starts`."""
        steps, rate = self.steps(policy, starts, 1_000), self.discount_rate
        total, discount = np.zeros(len(starts)), np.ones(len(starts))
        for _ in range(round(TRUE_LOOKAHEADS / rate / self.hold)):
            _, _, earned, held = next(steps)
            total += discount * earned * -np.expm1(-rate * held) / (rate * held)
            discount *= np.exp(-rate * held)
        return float(total.mean())


class Equation(System):
    episode_rows, hold, dither = 100, 0.06, 0.7

    def __init__(self, name: str, gains: list[float], factor: float) -> None:
        self.task, self.gains, self.factor = task_named(name), np.array(gains)[:, None], factor
        self.discount_rate, box = self.task.discount_rate, self.task.problem.actions
        self.bounds = box.low, box.high

    def controller(self, factor: float = 1.0) -> Scaled:
        return Scaled(lambda seen: seen @ self.gains, factor)

    @cached_property
    def best(self) -> Policy:
        solution = reference.solve(self.task, 0.0)

        def act(seen: np.ndarray) -> torch.Tensor:
            state = torch.from_numpy(seen)
            if self.task.problem.observe is not Problem.observe:
                state = torch.stack([state[:, 1].atan2(state[:, 0]), state[:, 2]], 1)
            return solution.act(state)

        return act

    def starts(self, count: int, seed: int) -> np.ndarray:
        return self.task.problem.initial_state(count, torch.Generator().manual_seed(seed)).numpy()

    def steps(self, policy: Policy, starts: np.ndarray, seed: int) -> Iterator[Step]:
        states, generator = torch.as_tensor(starts), torch.Generator().manual_seed(seed + 10**6)
        problem = replace(self.task.problem, initial_state=lambda count, _: states[:count])
        system = SDESimulator(self.task.problem, self.hold, 1e6)
        system.problem = problem
        system.allocate(len(states), generator)
        seen = system.restart(torch.ones(len(states), dtype=torch.bool))
        while True:
            action = system.allowed(torch.as_tensor(policy(seen.numpy())))
            hold = system.hold(action, self.task.clock(len(seen), generator))
            yield seen.numpy(), action.numpy(), hold.reward.numpy(), hold.duration.numpy()
            seen = hold.observation

    def true_return(self, policy: Policy, starts: np.ndarray) -> float:
        return super().true_return(policy, starts.repeat(TRUE_EPISODES // len(starts), 0))


class Plant(System):
    """A start is an episode's number, which also fixes its disturbances and its set points."""

    hold, dither, factor = 1.0, 0.2, 0.7

    def __init__(self, name: str) -> None:
        self.name, self.episode_rows = name, plants.PLANTS[name][0]
        self.discount_rate = next(x.discount_rate for x in plants.TASKS if x.name == name)

    @property
    def bounds(self) -> tuple:
        return tuple(plants._model(self.name).bounds)

    def controller(self, factor: float = 1.0) -> Scaled:
        return Scaled(plants.pid(self.name)(), factor)

    def starts(self, count: int, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).integers(*plants.TRAINING_EPISODES, count)

    def steps(self, policy: Policy, starts: np.ndarray, seed: int) -> Iterator[Step]:
        model = plants._model(self.name)
        keys, states, seen = model.reset_batch(starts)
        while True:
            seen = np.array(seen, np.float32)
            action = np.clip(policy(seen), *self.bounds).astype(np.float32)
            states, results = model.step_batch(keys, states, action)
            results = np.asarray(results)
            yield seen, action, results[:, -2], np.ones(len(seen))
            seen = results[:, :-2]


SYSTEMS = {
    # A quarter of the best gain.
    "lq": Equation("lq", [-0.2], factor=3.0),
    # It pushes towards upright and damps, but never swings up.
    "pendulum": Equation("pendulum", [0.0, -0.8, -0.1], factor=0.3),
} | {name: Plant(name) for name in ("cstr", "four_tank", "distillation", "hvac")}

"""Memory, limits and a start at the user's PID, with defaults, each beside an independent mark.

    python recipes/benchmarks/real_plants.py [--table] [PATTERN ...]

The jobs "motor", "rig" and "memory" need the packages that `make suite` installs. Seconds are the
processor's, on one thread, and include compiling.
"""

import time
from functools import partial

import gymnasium
import numpy as np
import torch
from common import hidden_plants as small
from common.ledger import Ledger, Row, markdown, processor_seconds
from suite_tasks import gym, plants

import hamflow

SEEDS = (5, 6, 7)
PENDULUMS = {"plain": small.pendulum, "blind": small.blind_pendulum, "late": small.LatePendulum}


def trained(env: hamflow.envs.TimedEnv, seed: int, **settings) -> tuple[hamflow.Agent, Row]:
    torch.set_num_threads(1)
    started = processor_seconds()
    agent = hamflow.train("picard", env, seed=seed, progress=False, **settings)
    return agent, {"seconds": processor_seconds() - started, "ok": agent.verdict.ok}


def oscillator(seed: int, **settings) -> Row:
    env = hamflow.from_gymnasium(small.Oscillator, reward_is="rate")
    agent, row = trained(env, seed, **{"discount_rate": 0.5, "memory": 2.0} | settings)
    rivals = {"return": agent.controller(), "Kalman": small.Kalman(0.5)}
    return {k: small.mean_return(x, small.Oscillator(), 100) for k, x in rivals.items()} | row


class Waiting:
    """Does nothing for four steps. That is the late pendulum under a perfect forecast."""

    def __init__(self, agent: hamflow.Agent) -> None:
        self.act = lambda seen: agent.act(seen)

    def reset(self) -> None:
        self.steps = 0

    def __call__(self, seen: np.ndarray) -> np.ndarray:
        self.steps += 1
        return self.act(seen) * (self.steps > 4)


def pendulum(kind: str, seed: int, **settings) -> Row:
    env = hamflow.from_gymnasium(PENDULUMS[kind], reward_is="amount")
    usual = {"discount_rate": 0.5, "memory": 0.0 if kind == "plain" else 1.0}
    agent, row = trained(env, seed, **usual | settings)
    figures = {"return": hamflow.evaluate(agent, env, 100).integrated_return}
    if kind == "plain":
        figures["after waiting"] = hamflow.evaluate(Waiting(agent), env, 100).integrated_return
    return figures | row


def budget(kind: str, seed: int, **settings) -> Row:
    env, limit = small.tank(kind), small.BUDGETS[kind][2]
    agent, row = trained(env, seed, discount_rate=0.5, cost_limit=limit, **settings)
    own, best = hamflow.evaluate(agent, env, 1_000), small.optimum_at_limit(kind, 1_000)
    figures = {"return": own.integrated_return, "optimum": best.integrated_return}
    figures |= {"cost over limit": own.cost_rate / limit, "optimum's": best.cost_rate / limit}
    return figures | row


class Guarded(gymnasium.Wrapper):
    """The motor, at a cost whenever its current is within a tenth of tripping it."""

    def __init__(self) -> None:
        super().__init__(gym.motor())

    def step(self, action):
        seen, *outcome, info = super().step(action)
        return seen, *outcome, info | {"cost": float(np.hypot(*seen[gym.CURRENTS]) > 0.9)}


def motor(seed: int, **settings) -> Row:
    env = hamflow.from_gymnasium(Guarded, reward_is="amount", dt=1.0)
    agent, row = trained(env, seed, discount_rate=1 / 20, cost_limit=0.0, **settings)
    found = gym.current_error(range(1_000, 1_100), agent.act)
    return {"error, A": -found["score"], "trips": found["trips"]} | row


def score(name: str, agent: hamflow.Agent) -> float:
    controllers = [agent.controller() for _ in plants.SCORED_EPISODES]

    def policy(observations: np.ndarray) -> np.ndarray:
        return np.stack([act(seen) for act, seen in zip(controllers, observations, strict=True)])

    return plants.measure(name, policy)["score"]


def discount_rate(name: str) -> float:
    return next(task.discount_rate for task in plants.TASKS if task.name == name)


def memory(name: str, seed: int, **settings) -> Row:
    env = hamflow.from_gymnasium(partial(plants.Plant, name), reward_is="amount", dt=1.0)
    rate = discount_rate(name)
    agent, row = trained(env, seed, **{"discount_rate": rate, "memory": 0.5 / rate} | settings)
    return {"return": score(name, agent), "MPC": plants.PLANTS[name][2]} | row


class Watched(gymnasium.Wrapper):
    """Keeps every episode's return, and the processor time that each decision took."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.returns, self.waits = [], []

    def reset(self, **options):
        self.returns.append(0.0)
        result, self.since = super().reset(**options), time.thread_time()
        return result

    def step(self, action):
        self.waits.append(time.thread_time() - self.since)
        result = super().step(action)
        self.returns[-1] += result[1]
        self.since = time.thread_time()
        return result


def rig(name: str, seed: int, **settings) -> Row:
    watched, pid = Watched(plants.Plant(name)), plants.PLANTS[name][1]
    env = hamflow.from_gymnasium(watched, reward_is="amount", dt=1.0)
    settings |= {"discount_rate": discount_rate(name), "start_from": plants.pid(name)}
    agent, row = trained(env, seed, **settings)
    figures = {"return": score(name, agent), "PID": pid, "steps": len(watched.waits)}
    figures["while learning, over PID"] = float(np.mean(watched.returns)) / pid
    waits = dict(zip(("median", "99.9%", "longest"), (0.5, 0.999, 1), strict=True))
    figures |= {
        f"{k} wait, ms": 1e3 * float(np.quantile(watched.waits, x)) for k, x in waits.items()
    }
    return figures | row


KINDS = {"oscillator": oscillator, "motor": motor}
KINDS |= {f"pendulum {kind}": partial(pendulum, kind) for kind in PENDULUMS}
KINDS |= {f"budget {kind}": partial(budget, kind) for kind in small.BUDGETS}
for job in (rig, memory):
    KINDS |= {f"{job.__name__} {name}": partial(job, name) for name in plants.PLANTS}
JOBS = {f"{name} {seed}": partial(job, seed) for name, job in KINDS.items() for seed in SEEDS}


def table(rows: dict[str, Row]) -> str:
    kinds = ("oscillator", "pendulum", "budget", "motor", "rig", "memory")
    groups = ({name: row for name, row in rows.items() if name.startswith(k)} for k in kinds)
    return "\n\n".join(markdown(group, "job", _written) for group in groups if group)


def _written(column: str, figure: float) -> str:
    return ("no", "yes")[bool(figure)] if column == "ok" else f"{figure:.5g}"


if __name__ == "__main__":
    ledger = Ledger("real-plants")
    ledger.run_chosen(JOBS, __doc__)
    print(table(ledger.rows()))

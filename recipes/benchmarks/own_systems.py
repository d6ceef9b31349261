"""How much of the gap to the best known controller picard closes on the manual's three systems.

    python recipes/benchmarks/own_systems.py [--table] [PATTERN ...]

The controllers are worked out here from the systems' equations, without hamflow.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.optimize
import torch
from common.ledger import Ledger, Row, markdown

import hamflow

sys.path.append(str(Path(__file__).parents[1] / "own_systems"))
import service_desk as desk
from servo import Servo
from thermal import Room

SEEDS = (3, 4, 5)
EPISODES = {Room: 200, desk.Desks: 1_000, Servo: 200}
"""Controllers meet the same starts. At the desks they go on to meet different events."""


def mean_return(make_env, reward_is: str, policy, seeds: range | None = None) -> float:
    """In a bare loop, without hamflow."""
    env, total, seeds = make_env(), 0.0, seeds or range(EPISODES[make_env])
    for seed in seeds:
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            observation, reward, _, over, info = env.step(policy(observation))
            length = info.get("dt", getattr(env, "dt", None))
            total += reward * (length if reward_is == "rate" else 1) + info.get("lump", 0)
    return total / len(seeds)


def tuned(make_env, controller, start: np.ndarray):
    """`controller` with the gains that a search from `start` finds best on other episodes."""

    def cost(factors: np.ndarray) -> float:
        return -mean_return(make_env, "rate", partial(controller, start * factors), range(900, 920))

    ones = np.ones(len(start))
    options = {"maxfev": 80, "initial_simplex": np.vstack([ones, ones + 0.2 * np.diag(ones)])}
    return partial(
        controller,
        start * scipy.optimize.minimize(cost, ones, method="Nelder-Mead", options=options).x,
    )


def best_for_room():
    """Riccati's gains around the steady state, clipped, and then tuned for the holds."""
    dynamics = np.array([[-1 / 200 - 1 / 120, 1 / 200], [1 / 15, -1 / 15]])
    control = np.array([[0.0], [0.6]])
    value = scipy.linalg.solve_continuous_are(dynamics, control, np.diag([1.0, 0.0]), [[0.05]])

    def controller(gains, seen):
        warmth = (21 - seen["outside"]) * 200 / 120
        errors = np.array([seen["room"] - 21, seen["radiator"] - 21 - warmth])
        return np.clip(gains[2] * warmth / 9 - gains[:2] @ errors, 0, 6)

    return tuned(Room, controller, np.append(control.T @ value / 0.05, 1.0))


def best_for_servo():
    """Riccati's gains for the stepped motor, clipped, and then tuned for the clipping."""
    dt = Servo.dt
    current = np.array([0, -10 * dt, 1 - 200 * dt, 100 * dt])
    speed = np.array([0, 1 - 2 * dt, 0, 0]) + 100 * dt * current
    dynamics, control = np.hsplit(np.array([[1, 0, 0, 0] + dt * speed, speed, current]), [3])
    value = scipy.linalg.solve_discrete_are(dynamics, control, np.diag([1.0, 0, 0]), [[0.001]])
    gains = control.T @ value @ dynamics / (0.001 + control.T @ value @ control)
    return tuned(Servo, lambda gains, seen: [min(12, max(-12, -gains @ seen))], gains[0])


def best_for_desks():
    """The policy of least average cost, by value iteration on the uniformised chain."""
    customers, busy, desks = np.ogrid[: desk.ROOM + 1, :2, : len(desk.WAGES)]
    arrival, service = np.array(desk.ARRIVALS)[busy], desk.SERVICE * np.minimum(desks, customers)
    cost = np.array(desk.WAGES)[desks] + desk.WAITING * customers
    cost = cost + desk.LOSS * arrival * (customers == desk.ROOM)
    value = np.zeros((desk.ROOM + 1, 2))
    for _ in range(20_000):
        here = value[customers, busy]
        rate = arrival * (value[np.minimum(customers + 1, desk.ROOM), busy] - here) - cost
        rate += service * (value[np.maximum(customers - 1, 0), busy] - here)
        rate += desk.SWITCHING * (value[customers, 1 - busy] - here)
        value += rate.max(-1) / 10
    return lambda seen: rate[seen["customers"], seen["busy"]].argmax()


SYSTEMS = {
    "thermal": (Room, "rate", 1 / 120, 300_000, best_for_room, np.linspace(2, 4, 9)[:, None]),
    "service_desk": (desk.Desks, "amount", 1 / 30, 1_000_000, best_for_desks, range(5)),
    "servo": (Servo, "rate", 5.0, 1_000_000, best_for_servo, [[-0.1], [0.0], [0.1]]),
}
"""The class, its rewards, the discount rate, the budget, the best controller, constant actions."""


def yardsticks(name: str) -> Row:
    make_env, reward_is, _, _, best, constants = SYSTEMS[name]
    score = partial(mean_return, make_env, reward_is)
    return {"constant": max(score(lambda _, a=a: a) for a in constants), "best": score(best())}


def learn(name: str, seed: int) -> Row:
    torch.set_num_threads(1)
    make_env, reward_is, discount_rate, decisions, _, _ = SYSTEMS[name]
    started = time.perf_counter()
    env = hamflow.from_gymnasium(make_env, reward_is=reward_is)
    budget = {"discount_rate": discount_rate, "decisions": decisions}
    agent = hamflow.train("picard", env, seed=seed, progress=False, **budget)
    seconds = time.perf_counter() - started
    return {"return": mean_return(make_env, reward_is, agent.act), "seconds": seconds}


JOBS = {f"{name} yardsticks": partial(yardsticks, name) for name in SYSTEMS}
JOBS |= {f"{name} {seed}": partial(learn, name, seed) for seed in SEEDS for name in SYSTEMS}

if __name__ == "__main__":
    ledger = Ledger("own-systems")
    ledger.run_chosen(JOBS, __doc__)
    rows = ledger.rows()
    for job, row in rows.items():
        if "return" in row and (ends := rows.get(f"{job.split()[0]} yardsticks")):
            row["gap closed"] = (row["return"] - ends["constant"]) / (
                ends["best"] - ends["constant"]
            )
    print(markdown(rows, "job", lambda name, x: f"{x:.1%}" if name == "gap closed" else f"{x:.4g}"))

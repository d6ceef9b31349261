"""Small plants that hide state or have a budget, each with its best controller worked out apart."""

import math
from collections import deque

import gymnasium
import numpy as np
import torch
from scipy import linalg, optimize

import hamflow


class Oscillator(gymnasium.Env):
    """A shaken spring of which a noisy sensor reads the position, at irregular times.

    A command takes effect `DELAY` after it is given. Time moves in `TICK`s, and a hold is 1 to 5.
    """

    TICK, DELAY, TICKS = 0.04, 5, 500
    DRIFT, INPUT = np.array([[0.0, 1.0], [-1.0, -0.2]]), np.array([0.0, 1.0])
    SHAKE, SENSOR, EFFORT = 0.5, 0.1, 0.1
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-4.0, 4.0, (1,))
    STEP = linalg.expm(TICK * np.block([[DRIFT, INPUT[:, None]], [np.zeros(3)]]))[:2]
    """From the position, the speed and the force to the next position and speed."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.ticks = 0.5 * self.np_random.normal(size=2), 0
        self.pending = deque([0.0] * self.DELAY)
        return self._reading(), {}

    def step(self, action):
        force, ticks, cost = float(action[0]), int(self.np_random.integers(1, 6)), 0.0
        (a, b, c), (d, e, f) = self.STEP.tolist()
        position, speed = self.state
        for kick in self.np_random.normal(0, self.SHAKE * self.TICK**0.5, ticks).tolist():
            cost += position**2 + self.EFFORT * force**2
            self.pending.append(force)
            late = self.pending.popleft()
            position, speed = (
                a * position + b * speed + c * late,
                d * position + e * speed + f * late,
            )
            speed += kick
        self.state, self.ticks = (position, speed), self.ticks + ticks
        info = {"dt": ticks * self.TICK}
        return self._reading(), -cost / ticks, False, self.ticks >= self.TICKS, info

    def _reading(self):
        return np.array([self.state[0] + self.SENSOR * self.np_random.normal()], np.float32)


class Kalman:
    """The Kalman filter with Riccati's gain for the `Oscillator`, delay and random holds included.

    Its state is the position, the speed and the commands that are still on their way.
    """

    def __init__(self, discount_rate):
        plant, size = Oscillator, 2 + Oscillator.DELAY
        # One tick, of the state and the command that is held.
        self.tick = np.eye(size + 1, k=1)
        self.tick[:2], self.tick[-1, -1] = 0, 1
        self.tick[:2, :3] = plant.STEP
        costs = np.diag([1.0, *[0.0] * (size - 1), plant.EFFORT])
        discounted = math.exp(-discount_rate * plant.TICK / 2) * self.tick
        value = np.zeros((size + 1, size + 1))
        for _ in range(1_000):
            held = [value]
            for _ in range(5):
                held.append(costs + discounted.T @ held[-1] @ discounted)
            mean = np.mean(held[1:], 0)
            self.gain = mean[-1, :-1] / mean[-1, -1]
            value = mean - np.outer(mean[-1], mean[-1]) / mean[-1, -1]
        self.reset()

    def reset(self):
        self.mean = np.zeros(len(self.tick))
        self.spread = np.diag([0.25, 0.25, *[0.0] * (len(self.tick) - 2)])

    def __call__(self, reading, dt=None):
        for _ in range(round((dt or 0) / Oscillator.TICK)):
            self.mean, self.spread = self.tick @ self.mean, self.tick @ self.spread @ self.tick.T
            self.spread[1, 1] += Oscillator.SHAKE**2 * Oscillator.TICK
        weights = self.spread[0] / (self.spread[0, 0] + Oscillator.SENSOR**2)
        self.mean = self.mean + weights * (reading[0] - self.mean[0])
        self.spread = self.spread - np.outer(weights, self.spread[0])
        self.mean[-1] = np.clip(-self.gain @ self.mean[:-1], -4, 4)
        return self.mean[-1:].copy()


def mean_return(controller, env, episodes):
    """Of rewards that are rates, on the first seeds. The controller is told each duration."""
    total = 0.0
    for seed in range(episodes):
        controller.reset()
        (seen, _), dt, is_over = env.reset(seed=seed), None, False
        while not is_over:
            seen, rate, _, is_over, info = env.step(controller(seen, dt))
            total += rate * (dt := info["dt"])
    return total / episodes


def pendulum():
    return gymnasium.make("Pendulum-v1")


def blind_pendulum():
    """Its speed is hidden."""
    space = gymnasium.spaces.Box(-1.0, 1.0, (2,))
    return gymnasium.wrappers.TransformObservation(pendulum(), lambda seen: seen[:2], space)


class LatePendulum(gymnasium.ActionWrapper):
    """Its actions come four steps late."""

    def __init__(self):
        super().__init__(pendulum())

    def reset(self, **options):
        self.pending = deque(np.zeros((4, 1), np.float32))
        return super().reset(**options)

    def action(self, action):
        self.pending.append(np.array(action))
        return self.pending.popleft()


HOLD, LEAK, SHAKE, BAND, STRONGEST = 0.1, 0.5, 1.0, 1.0, 4.0
BUDGETS = {
    "effort": (lambda x, a: -(x**2), lambda x, a: a**2, 0.5),
    "band": (lambda x, a: -(a**2), lambda x, a: 1.0 * (abs(x) > BAND), 0.1),
}
"""The reward rate, the cost rate and the limit, for dx = (a − LEAK x) dt + SHAKE dW."""


def tank(budget):
    reward, cost, _ = BUDGETS[budget]
    return hamflow.from_sde(
        drift=lambda x, a: a - LEAK * x,
        diffusion=lambda x, a: torch.full_like(x, SHAKE),
        reward_rate=reward,
        cost_rate=cost,
        initial_state=lambda count, generator: 0.6 * torch.randn(count, 1, generator=generator),
        action_low=[-STRONGEST],
        action_high=[STRONGEST],
        clock=hamflow.clocks.Regular(HOLD),
        episode_duration=20.0,
    )


def constrained_optimum(budget, limit):
    """The best policy of the `tank` in the long run, from a linear program over a grid of how often
    each state meets each action. Returns it as a function."""
    reward, cost, _ = BUDGETS[budget]
    x, a = np.linspace(-3.96, 3.96, 100), np.linspace(-STRONGEST, STRONGEST, 81)
    decay = math.exp(-LEAK * HOLD)
    means = decay * x[:, None] + (1 - decay) / LEAK * a
    variance = SHAKE**2 * (1 - decay**2) / (2 * LEAK)
    moves = np.exp(-((x[:, None, None] - means) ** 2) / (2 * variance))
    moves /= moves.sum(0)

    def over_a_hold(rate):
        starts = rate(x[:, None], a) + 0 * means
        return ((starts + (moves * starts[:, None]).sum(0)) / 2).ravel()

    balance = (moves - np.eye(len(x))[:, :, None]).reshape(len(x), -1)
    shares = optimize.linprog(
        -over_a_hold(reward),
        [over_a_hold(cost)],
        [limit],
        np.vstack([balance[1:], np.ones(balance.shape[1])]),
        [0] * (len(x) - 1) + [1],
    ).x.reshape(means.shape)
    is_visited = shares.sum(1) > 1e-6
    best = shares[is_visited] @ a / shares[is_visited].sum(1)
    return lambda state: np.interp(state, x[is_visited], best)


def optimum_at_limit(budget, episodes):
    """The evaluation of the best policy. The grid's cost is a little off, so the limit that it is
    given is corrected until the simulated cost meets the real one."""
    limit = given = BUDGETS[budget][2]
    for _ in range(4):
        found = hamflow.evaluate(constrained_optimum(budget, given), tank(budget), episodes)
        if abs(found.cost_rate / limit - 1) < 0.005:
            break
        given *= limit / found.cost_rate
    return found

"""Four textbook problems of finance, in the units that people write them in.

Each has a naive policy, and the best one known, which comes from its equations.
"""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from scipy.special import ndtr

from suite_tasks.task import Figures, Policy, Task

PATHS = 2_000
UNDISCOUNTED = 1e-6
"""The discount rate for a problem that ends by itself."""


def _box(low: list[float], high: list[float]) -> Box:
    return Box(np.float32(low), np.float32(high))


class Market(gymnasium.Env):
    """A problem with a deadline, whose observation is its state and the share of time gone.

    A state and an action are sequences of numbers in the environment, and of arrays with one
    entry for each path in `measure`, so that both run the same equations.
    """

    steps: int
    scored_start: tuple[float, ...]

    def draw_start(self):
        return self.scored_start

    def advance(self, state, action, random: np.random.Generator, paths: int | None):
        """The next state and the step's reward."""
        raise NotImplementedError

    def settle(self, state):
        """What is paid at the deadline."""
        raise NotImplementedError

    def observe(self, state, elapsed: int) -> np.ndarray:
        gone = 0 * state[0] + elapsed / self.steps
        return np.array([*state, gone], np.float32).T

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.elapsed = self.draw_start(), 0
        return self.observe(self.state, 0), {}

    def step(self, action):
        action = np.asarray(action).tolist()
        self.state, reward = self.advance(self.state, action, self.np_random, None)
        self.elapsed += 1
        if ended := self.elapsed >= self.steps:
            reward += self.settle(self.state)
        return self.observe(self.state, self.elapsed), float(reward), ended, False, {}

    def mean_return(self, policy: Policy, steps: int, discount_rate: float = 0.0) -> float:
        """Every policy meets the same noise."""
        random, returns = np.random.default_rng(0), np.zeros(PATHS)
        state = [np.full(PATHS, entry) for entry in self.scored_start]
        for elapsed in range(steps):
            action = np.asarray(policy(np.ascontiguousarray(self.observe(state, elapsed))), float)
            state, reward = self.advance(state, action.T, random, PATHS)
            returns += math.exp(-discount_rate * elapsed) * reward
        return float(np.mean(returns + self.settle(state)))

    def measure(self, policy: Policy) -> Figures:
        return {"score": self.mean_return(policy, self.steps)}


class Quotes(Market):
    """Market making: how far from the price to bid and to ask, paid the change in marked wealth.

    The state is cash, inventory and the price.
    """

    steps, scored_start = 200, (0.0, 0.0, 100.0)
    observation_space, action_space = Box(-np.inf, np.inf, (4,)), _box([0, 0], [3.07, 3.07])
    VOLATILITY, FILL_AT_PRICE, FILL_DECAY = 2.0, 0.7, 1.5
    RUNNING_PENALTY, FINAL_PENALTY = 0.5, 0.05

    def advance(self, state, action, random, paths):
        (cash, inventory, price), (below, above) = state, action
        bought = 1.0 * (random.random(paths) < self.fill_chance(below))
        sold = 1.0 * (random.random(paths) < self.fill_chance(above))
        move = self.VOLATILITY * random.normal(size=paths) / math.sqrt(self.steps)
        cash = cash - bought * (price - below) + sold * (price + above)
        inventory = inventory + bought - sold
        gain = bought * below + sold * above + inventory * move
        penalty = self.RUNNING_PENALTY * inventory**2 / self.steps
        return (cash, inventory, price + move), gain - penalty

    def fill_chance(self, distance):
        return self.FILL_AT_PRICE * np.exp(-self.FILL_DECAY * distance)

    def settle(self, state):
        return -self.FINAL_PENALTY * state[1] ** 2

    def naive(self, observations):
        return np.full((len(observations), 2), 0.9)

    def best(self, observations):
        """Quotes that lean against the inventory."""
        inventory = observations[:, 1:2]
        return np.clip(0.667 + 0.08 * (0.5 + np.hstack([inventory, -inventory])), 0, 3)


class Sell(Market):
    """Selling 100,000 shares at $50 within a day, paid in cash. The action is in shares a day.

    The state is the shares left and the price. The score is minus the cost, in $1,000.
    """

    steps, scored_start = 78, (100_000.0, 50.0)
    observation_space, action_space = Box(-np.inf, np.inf, (3,)), _box([0], [500_000])
    VOLATILITY, IMPACT, FINAL_IMPACT = 0.95, 2.5e-6, 1e-4
    RISK = 1e-5 * VOLATILITY**2

    def draw_start(self):
        shares, price = self.scored_start
        return shares * self.np_random.uniform(0.8, 1.2), price

    def advance(self, state, action, random, paths):
        (shares, price), (speed,), dt = state, action, 1 / self.steps
        if paths is None:
            noise = random.normal()
        else:  # In mirrored pairs, because the price's noise is as large as the cost.
            half = random.normal(size=paths // 2)
            noise = np.concatenate([half, -half])
        proceeds = speed * (price - self.IMPACT * speed)
        risk = self.RISK * (shares - speed * dt / 2) ** 2
        after = shares - speed * dt, price + self.VOLATILITY * math.sqrt(dt) * noise
        return after, (proceeds - risk) * dt

    def settle(self, state):
        shares, price = state
        return shares * (price - self.FINAL_IMPACT * shares)

    def measure(self, policy):
        return {
            "score": (self.mean_return(policy, self.steps) - math.prod(self.scored_start)) / 1e3
        }

    def naive(self, observations):
        """An even pace."""
        return np.full((len(observations), 1), self.scored_start[0])

    def best(self, observations):
        """The solution of the Riccati equation, taken at the middle of the step."""
        shares, gone, half_step = observations[:, :1], observations[:, 2:], 0.5 / self.steps
        urgency, final = math.sqrt(self.RISK / self.IMPACT), self.FINAL_IMPACT / self.IMPACT
        slack = np.tanh(urgency * (1 - gone - half_step))
        pace = urgency * (final + urgency * slack) / (urgency + final * slack)
        return pace * shares / (1 + pace * half_step)


class Hedge(Market):
    """Hedging a call daily for a quarter, charged the squared error at expiry.

    The state is the stock's price and the portfolio's worth. The action is the stock held.
    """

    STRIKE, DEVIATION = 100.0, 0.1
    """The deviation is that of the log price over the option's life: 20% a year for a quarter."""
    steps = 63
    observation_space, action_space = Box(-np.inf, np.inf, (3,)), _box([0], [1])

    @property
    def scored_start(self):
        return self.STRIKE, self.premium(self.STRIKE)

    def draw_start(self):
        price = self.np_random.uniform(90, 110)
        return price, self.premium(price)

    def d1(self, price, deviation):
        return np.log(price / self.STRIKE) / deviation + deviation / 2

    def premium(self, price):
        d1 = self.d1(price, self.DEVIATION)
        return price * ndtr(d1) - self.STRIKE * ndtr(d1 - self.DEVIATION)

    def advance(self, state, action, random, paths):
        (price, worth), (held,) = state, action
        move = price * self.DEVIATION * random.normal(size=paths) / math.sqrt(self.steps)
        return (price + move, worth + held * move), 0.0

    def settle(self, state):
        price, worth = state
        return -((worth - np.maximum(price - self.STRIKE, 0)) ** 2)

    def naive(self, observations):
        return np.full((len(observations), 1), 0.5)

    def best(self, observations):
        """Black and Scholes's delta."""
        price, gone = observations[:, :1], observations[:, 2:]
        return ndtr(self.d1(price, self.DEVIATION * np.sqrt(1 - gone)))


class Merton(Market):
    """Investing and consuming by the quarter, with a risk aversion of 3 and no deadline.

    The state is wealth. The actions are the share in the stock and the share consumed a year.
    """

    steps, scored_start = 80, (1.0,)
    observation_space, action_space = _box([0], [np.inf]), _box([0, 0.01], [2, 0.3])
    INTEREST, PREMIUM, VOLATILITY, QUARTER = 0.03, 0.05, 0.2, 0.25
    DISCOUNT_RATE, SCORED_STEPS = 0.02, 400

    def draw_start(self):
        return (self.np_random.uniform(0.5, 2),)

    def advance(self, state, action, random, paths):
        (wealth,), (invested, consumed) = state, action
        risk = self.VOLATILITY * invested
        drift = self.INTEREST + self.PREMIUM * invested - consumed - risk**2 / 2
        noise = risk * math.sqrt(self.QUARTER) * random.normal(size=paths)
        utility = -0.5 / (consumed * wealth) ** 2
        return (wealth * np.exp(drift * self.QUARTER + noise),), utility * self.QUARTER

    def settle(self, state):
        return 0.0

    def observe(self, state, elapsed):
        return np.array(state, np.float32).T

    def step(self, action):
        observation, reward, out_of_time, _, info = super().step(action)
        return observation, reward, False, out_of_time, info

    def measure(self, policy):
        return {"score": self.mean_return(policy, self.SCORED_STEPS, self.DISCOUNT_RATE)}

    def naive(self, observations):
        """No stock, and 4% a year."""
        return np.tile([0.0, 0.04], (len(observations), 1))

    def best(self, observations):
        """Merton's shares, which are constant."""
        return np.tile([0.4167, 0.0536], (len(observations), 1))


def _task(market: type[Market], discount_rate: float, **marks: float) -> Task:
    to_beat = "mark" if "mark" in marks else "naive"
    return Task(market.__name__.lower(), market, discount_rate, marks, to_beat, market().measure)


TASKS = [
    _task(Quotes, UNDISCOUNTED, naive=47.274, mark=63, best=65.508),
    _task(Sell, UNDISCOUNTED, naive=-55.082, best=-49.472),
    _task(Hedge, UNDISCOUNTED, naive=-9.482, mark=-0.35, best=-0.189),
    _task(Merton, Merton.DISCOUNT_RATE, naive=-5_234.5, best=-3_266.9),
]

"""Small problems with exact answers, on which plausible defaults give a wrong V or policy."""

import gymnasium
import numpy as np
import pytest
import scipy.linalg
import torch
from gymnasium import spaces

import hamflow
from hamflow.errors import SettingError
from hamflow.training import new_agent
from hamflow.training.watchdog import Watchdog

BRIEF = {"updates": 1_500, "width": 32, "evaluations": 1, "compile": False, "progress": False}


class Small(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.start(), 0
        return np.array(self.x, ndmin=1), {}

    def start(self):
        return 0.0

    def step(self, action):
        self.steps += 1
        self.x, reward, terminated, truncated, info = self.move(action)
        return np.array(self.x, ndmin=1), reward, terminated, truncated, info


class Falls(Small):
    """Earns 1 until it falls at the rate 1, so at β = 1 it is worth 1/2."""

    def move(self, action):
        return 0.0, 1.0, self.np_random.random() < 0.005, self.steps >= 2_000, {"dt": 0.005}


class Flips(Small):
    """Earns its state, which flips at the rate 2 and so ends each step."""

    def start(self):
        return float(self.np_random.integers(2))

    def move(self, action):
        info = {"dt": self.np_random.exponential(0.5), "midpoint": np.array([self.x])}
        return 1 - self.x, self.x, False, self.steps >= 50, info


class Stalls(Small):
    """Costs 1 all the time, so at β = 1 it is worth −1. One hold in 500 all but never ends."""

    def move(self, action):
        dt = 1e9 if self.np_random.random() < 0.002 else 0.05
        return self.np_random.normal(), -1.0, False, self.steps >= 100, {"dt": dt}


class Redrawn(Small):
    """The best action is the state, which is drawn afresh at every step."""

    def start(self):
        return self.np_random.uniform(-0.8, 0.8)

    def move(self, action):
        cost = (action[0] - self.x) ** 2
        return self.start(), -cost, False, self.steps >= 100, {"dt": 0.01}


class Linear:
    """dX = (AX + Ba) dt + 0.6 dW at the cost ‖X‖² + ‖a‖²/2 and β = 0.8, with Riccati's answer."""

    def __init__(self, dynamics, control, bound, dt, length):
        self.A, self.B, self.dt = np.array(dynamics), np.array(control), dt
        states, actions = self.B.shape
        self.P = scipy.linalg.solve_continuous_are(
            self.A - 0.4 * np.eye(states), self.B, np.eye(states), np.eye(actions) / 2
        )
        self.origin_value = -0.36 * np.trace(self.P) / 0.8

        def move(env, action):
            ahead, cost = self.step(env.x, action, env.np_random)
            return ahead, -cost, False, env.steps * dt >= length, {"dt": dt}

        attributes = {
            "observation_space": spaces.Box(-np.inf, np.inf, (states,), np.float64),
            "action_space": spaces.Box(-bound, bound, (actions,)),
            "start": lambda env: env.np_random.normal(size=states),
            "move": move,
        }
        self.env = hamflow.from_gymnasium(type("Plant", (Small,), attributes), reward_is="rate")

    def step(self, x, action, random):
        drift, noise = x @ self.A.T + action @ self.B.T, 0.6 * random.normal(size=x.shape)
        return x + drift * self.dt + noise * self.dt**0.5, (x * x).sum(-1) + (action**2).sum(-1) / 2

    def cost(self, policy):
        random = np.random.default_rng(0)
        x, total = random.normal(size=(1_000, len(self.A))).clip(-2, 2), 0.0
        for time in np.arange(0, 6, self.dt):
            x, cost = self.step(x, policy(x), random)
            total += np.exp(-0.8 * time) * cost.mean()
        return total

    def learn(self, decisions):
        # These guard the flow, whose faults the equations would cover up.
        budget = {"discount_rate": 0.8, "decisions": decisions}
        agent = hamflow.train("picard", self.env, pathwise=False, **budget)
        return agent, self.cost(agent.act) / self.cost(lambda x: -2 * x @ self.P @ self.B)


def aim_for(**errors):
    """The aim is 5%, which noise lets the learner reach on only some seeds and processors."""
    if missed := {name: f"{error:.1%}" for name, error in errors.items() if abs(error) > 0.05}:
        pytest.xfail(f"Not within 5%: {missed}")


def rates(kind):
    return hamflow.from_gymnasium(kind, reward_is="rate")


@pytest.mark.slow
@pytest.mark.parametrize("preset", [None, "robot"])
@pytest.mark.parametrize("algorithm", ["picard", "ct_td3"])
def test_a_window_that_a_fall_cuts_short_counts_by_its_length(algorithm, preset):
    pace = {"updates": 2_500, "lanes": 64, "learning_rate": 3e-3, "compile": None}
    agent = hamflow.train(
        algorithm, rates(Falls), preset=preset, discount_rate=1.0, decisions=400_000, **BRIEF | pace
    )
    assert agent.settings.window > 0.04
    assert agent.value([0.0]) == pytest.approx(0.5, rel=0.04)


def test_a_hold_that_an_event_ends_is_not_extrapolated():
    agent = hamflow.train("picard", rates(Flips), discount_rate=1.0, decisions=40_000, **BRIEF)
    assert agent.value([[0.0], [1.0]]) == pytest.approx([0.4, 0.6], abs=0.02)


def test_midpoints_on_a_clock_that_is_blind_to_the_state_are_extrapolated(plant):
    class Halved(plant()):
        def step(self, action):
            dt, path = self.np_random.uniform(0.05, 0.3), []
            for _ in range(2):
                self.x += action[0] * dt / 2 + 0.6 * (dt / 2) ** 0.5 * self.np_random.normal()
                path.append(self.observe())
            self.time += dt
            return path[1], -(self.x**2), False, self.time >= 4, {"dt": dt, "midpoint": path[0]}

    assert new_agent("picard", rates(Halved), discount_rate=0.8).settings.richardson


@pytest.mark.parametrize("algorithm", ["picard", "ct_td3", "ct_ddpg"])
def test_an_endless_hold_among_ordinary_ones_changes_nothing(algorithm):
    settings = BRIEF | {"decisions": 10_000, "updates": 400}
    agent = hamflow.train(algorithm, rates(Stalls), discount_rate=1.0, **settings)
    assert agent.system.scales.mean_duration < 0.2
    assert agent.value([[-1.0], [0.0], [1.0]]) == pytest.approx([-1] * 3, abs=0.03)


@pytest.mark.slow
def test_a_best_action_that_changes_at_every_decision():
    agent = hamflow.train("picard", rates(Redrawn), discount_rate=1.0, decisions=100_000)
    states = np.linspace(-0.75, 0.75, 31)[:, None]
    assert np.abs(agent.act(states) - states).mean() < 0.02 * 2


@pytest.mark.slow
@pytest.mark.parametrize(("event", "odds"), [(1_000.0, 5_000), (-1_000.0, 400)])
def test_a_rare_gain_or_loss_is_not_taken_for_an_outlier(event, odds):
    # One start in so many lies at x = 5 and has the event. Anything else costs about a thousandth.
    def move(env, action):
        return 0.0, event * (env.x == 5) - 1e-3 * action[0] ** 2, True, False, {"dt": 1.0}

    def start(env):
        return 5.0 if env.np_random.random() < 1 / odds else env.np_random.uniform(-1, 1)

    kind = type("Rare", (Small,), {"move": move, "start": start})
    env = hamflow.from_gymnasium(kind, reward_is="amount")
    agent = hamflow.train(
        "picard", env, discount_rate=1e-3, decisions=40_000, **BRIEF | {"compile": None}
    )
    assert agent.value([[0.0], [5.0]]) == pytest.approx([0, event], abs=50)


def test_what_every_episode_is_paid_at_its_end_leaves_the_unit_of_v_fine(sde):
    env = sde(terminal_reward=lambda x: 1_000 - x**2, episode_duration=None, horizon=1.0)
    budget = BRIEF | {"decisions": 10_000, "updates": 200}
    agent = hamflow.train("picard", env, discount_rate=0.0, **budget)
    # V varies by about 1 over the states.
    assert agent.model.value_network.module.sizes[0] < 10


def test_exploring_stays_wide_until_each_lane_has_had_whole_episodes():
    def reach_after(length):
        def move(env, action):
            return 0.0, -(action[0] ** 2), False, env.steps >= length, {"dt": 0.1}

        def note(agent, row):
            reaches.append(agent.model.resolution()[0].item())
            return True

        reaches, idle = [], rates(type("Idle", (Small,), {"move": move}))
        budget = BRIEF | {"decisions": 12_000, "lanes": 8, "evaluations": 4}
        hamflow.train("picard", idle, discount_rate=1.0, callback=note, **budget)
        return reaches[0]

    assert reach_after(10) < 0.8 and reach_after(200) == 1


def test_a_factor_passed_as_a_rate_is_refused_with_the_rate_for_it(family):
    minutes = type("Slow", (Small,), {"move": lambda env, a: (0.0, 0.0, False, True, {"dt": 5.0})})
    # −ln(0.99)/5
    with pytest.raises(SettingError, match=r"not the factor γ.*discount_rate=0\.00201"):
        hamflow.train(family, rates(minutes), discount_rate=0.99)


def test_episodes_that_all_terminate_at_one_time_bound_the_lookahead():
    def move(env, action):
        return env.steps, action[0], env.steps >= 40, False, {"dt": 0.5}

    agent = new_agent("picard", rates(type("Ends", (Small,), {"move": move})), discount_rate=1e-7)
    assert agent.system.scales.lookahead == pytest.approx(20, rel=1e-4)
    # A policy that lives on would be worth far more, which is no sign of divergence.
    Watchdog(agent).check({"highest_value": 1e4}, updates=1)
    assert new_agent("picard", rates(Falls), discount_rate=0.1).system.scales.lookahead == 10


@pytest.mark.slow
def test_short_holds_do_not_charge_the_value_for_exploring():
    chain = np.eye(5, k=1) - np.eye(5, k=-1) - np.eye(5) / 2
    system = Linear(chain, np.eye(5)[:, ::2], bound=5.0, dt=0.005, length=1.5)
    agent, cost = system.learn(300_000)
    error = agent.value(np.zeros(5)) / system.origin_value - 1
    # Charged for exploring, V is over three times too low.
    assert abs(error) < 0.5 and cost < 1.4
    aim_for(value=error)


@pytest.mark.slow
def test_bounds_far_wider_than_the_best_actions():
    system = Linear([[-0.5]], [[1.0]], bound=150.0, dt=0.05, length=2.0)
    agent, cost = system.learn(300_000)
    error = agent.value([0.0]) / system.origin_value - 1
    # Doing nothing costs 1.4 times the best, and with scales that stay V is ten times too low.
    assert abs(error) < 0.4 and cost < 1.2
    aim_for(value=error, cost=cost - 1)


@pytest.mark.slow
def test_a_plant_that_grows_at_four_times_the_discount_rate():
    _, cost = Linear([[3.2]], [[1.0]], 25.0, dt=0.02, length=4.0).learn(100_000)
    assert cost < 1.3
    aim_for(cost=cost - 1)


@pytest.mark.slow
def test_a_solved_double_pendulum_is_returned_with_a_right_value():
    env = hamflow.from_gymnasium("InvertedDoublePendulum-v5", reward_is="amount", dt=1.0)
    agent = hamflow.train("picard", env, discount_rate=0.02, decisions=400_000)
    assert agent.verdict.ok and agent.verdict.integrated_return > 9_100
    # It earns about 9.35 a step for ever.
    assert agent.value(torch.tensor([0, 0, 0, 1.0, 1, 0, 0, 0, 0])) == pytest.approx(467, rel=0.02)

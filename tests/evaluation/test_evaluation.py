import json
import math
import threading

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats

import hamflow
from hamflow.cli import main
from hamflow.envs import TimedEnv
from hamflow.envs.sde import SDESimulator
from hamflow.errors import SettingError
from hamflow.training import new_agent


class Counter:
    """Acts 0.1 at an episode's first decision, 0.2 at its second, and so on."""

    count = 99

    def reset(self):
        self.count = 0

    def __call__(self, observation):
        self.count += 1
        return [0.1 * self.count]


def locked_counter():
    counter = Counter()
    counter.lock = threading.Lock()
    return counter


def counting_function():
    def control(observation):
        return counter(observation)

    control.reset = (counter := Counter()).reset
    return control


def test_returns_are_those_of_the_closed_form(sde):
    env = sde(
        reward_rate=lambda x, a: a[:, 0],
        terminal_reward=lambda x: torch.full((len(x),), 5.0),
        episode_duration=None,
        horizon=2.0,
    )
    result = hamflow.evaluate(lambda x: 1.5, env, 3, discount_rate=0.8)
    assert result.integrated_returns == pytest.approx([1.5 * 2 + 5] * 3)
    exact = 1.5 * (1 - math.exp(-1.6)) / 0.8 + 5 * math.exp(-1.6)
    assert result.discounted_returns == pytest.approx([exact] * 3)
    assert hamflow.evaluate(lambda x: 1.5, env, 3, discount_rate=0).discounted_return == (
        pytest.approx(8)
    )


def test_an_agent_its_act_and_its_keyword_agree_and_bring_its_discount_rate(sde):
    agent = new_agent("ct_td3", env := sde(episode_duration=0.5), discount_rate=0.3)
    result = hamflow.evaluate(agent, env, 5, 2)
    assert result == hamflow.evaluate(agent=agent, env=env, episodes=5, seed=2, discount_rate=0.3)
    as_function = hamflow.evaluate(agent.act, env, 5, 2)
    assert as_function.integrated_returns == pytest.approx(result.integrated_returns, rel=1e-4)
    assert result.standard_error == pytest.approx(stats.sem(result.integrated_returns))
    assert result.discounted_standard_error == pytest.approx(stats.sem(result.discounted_returns))
    with pytest.raises(SettingError, match="Pass discount_rate"):
        _ = as_function.discounted_return


@pytest.mark.parametrize(
    "make", [Counter, locked_counter, counting_function, lambda: Counter().__call__]
)
@pytest.mark.parametrize("is_own", [False, True])
def test_a_controller_with_state_has_one_episode_at_a_time(make, is_own, sde, plant):
    if is_own:

        def step(env, action):
            return env.observe(), action[0] + env.np_random.normal(), False, False, {"dt": 0.1}

        env = hamflow.from_gymnasium(
            plant(step=step), reward_is="rate", episode_duration=0.4, lanes=2
        )
    else:
        env = sde(
            drift=lambda x, a: -x,
            reward_rate=lambda x, a: (x + a)[:, 0],
            clock=hamflow.clocks.Regular(0.1),
            episode_duration=0.4,
        )
    idle, counted = (hamflow.evaluate(each, env, 3) for each in (lambda x: 0.0, make()))
    gains = np.subtract(counted.integrated_returns, idle.integrated_returns)
    assert gains == pytest.approx([0.1 * (0.1 + 0.2 + 0.3 + 0.4)] * 3, abs=1e-5)
    assert len(set(idle.integrated_returns)) == 3


def test_a_controller_may_use_autograd(sde):
    def descend(observation):
        x = torch.tensor(observation, requires_grad=True)
        return -torch.autograd.grad(x.square().sum() / 4, x)[0].numpy()

    ours, plain = (hamflow.evaluate(each, sde(), 2) for each in (descend, lambda x: -x / 2))
    assert ours.integrated_returns == pytest.approx(plain.integrated_returns)


def test_lanes_that_end_early_do_not_shift_the_noise_of_the_others(sde):
    class Quitting(SDESimulator):
        def hold(self, action, duration):
            return super().hold(action, duration)._replace(terminated=action[:, 0] > 1)

    usual = sde(drift=lambda x, a: 0 * x, reward_rate=lambda x, a: x[:, 0])
    env = TimedEnv(Quitting(usual.simulator.problem, 0.06, 2.0), usual.clock)
    stays = hamflow.evaluate(lambda x: 0.0, env, 40).integrated_returns
    quits = hamflow.evaluate(lambda x: 2.0 * (x[0] > 1), env, 40).integrated_returns
    assert 10 < np.equal(stays, quits).sum() < 35


def test_the_cost_rate_is_all_the_cost_over_all_the_time(sde):
    class Costly(SDESimulator):
        def hold(self, action, duration):
            hold = super().hold(action, duration)
            return hold._replace(cost=action[:, 0] * hold.duration, terminated=action[:, 0] > 1)

    usual = sde(
        drift=lambda x, a: 0 * x,
        diffusion=lambda x, a: 0 * x,
        clock=hamflow.clocks.Regular(0.1),
        episode_duration=1.0,
    )
    env = TimedEnv(Costly(usual.simulator.problem, 0.1, 1.0), usual.clock)
    result = hamflow.evaluate(lambda x: 2.0 if x[0] > 0 else 0.5, env, 10)
    brief = np.less(result.times, 0.5)
    assert 0 < brief.sum() < 10
    assert result.times == pytest.approx(np.where(brief, 0.1, 1.0))
    assert result.costs == pytest.approx(np.where(brief, 0.2, 0.5))
    assert result.cost_rate == pytest.approx(sum(result.costs) / sum(result.times))
    assert hamflow.evaluate(lambda x: 0.0, env, 2).cost_rate == 0
    assert hamflow.evaluate(lambda x: 0.0, usual, 2).cost_rate is None


def test_jumps_that_a_policy_causes_do_not_shift_later_holds(sde):
    holds = []

    def clock(count, generator):
        holds.append(hamflow.clocks.Uniform(0.02, 0.1)(count, generator))
        return holds[-1]

    jump = hamflow.Jump(lambda x, a: 10 * a[:, 0].abs(), lambda x, a, generator: -x)
    env, seen = sde(jumps=jump, clock=clock, episode_duration=0.5), []
    for push in (0.0, 3.0):
        holds.clear()
        hamflow.evaluate(lambda x, push=push: push, env, 4)
        seen.append(torch.cat(holds))
    assert torch.equal(*seen)


def test_a_function_gets_and_gives_the_user_s_own_forms():
    class Nested(gymnasium.Env):
        pair = spaces.Tuple([spaces.Discrete(3, start=4), spaces.Box(0, 9, (2, 2))])
        observation_space = spaces.Dict({"pair": pair, "level": spaces.Box(0, 9, ())})
        action_space, dt = spaces.Discrete(3, start=-1), 1.0

        def reset(self, *, seed=None, options=None):
            return {"pair": (5, np.array([[1, 2], [3, 4]])), "level": 7.0}, {}

        def step(self, action):
            return self.reset()[0], action, True, False, {}

    def policy(observation):
        choice, grid = observation["pair"]
        assert (choice, grid.tolist(), observation["level"]) == (5, [[1, 2], [3, 4]], 7)
        return -1

    env = hamflow.from_gymnasium(Nested, reward_is="amount")
    assert hamflow.evaluate(policy, env, 2).integrated_returns == (-1, -1)


@pytest.mark.parametrize(
    ("policy", "options", "cause"),
    [
        ("pid", {}, "a function of one observation"),
        (Counter, {}, "a callable object"),
        (lambda x: None, {}, "returned None"),
        (lambda x: [0.0, 1.0], {}, "has 1 entries"),
        (lambda x: [[0.0], [1.0]], {}, "Return one action"),
        (lambda x: math.nan, {}, "action holds NaN"),
        (lambda x: 0.0, {"discount_rate": -1}, "discount_rate is -1"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(policy, options, cause, sde):
    with pytest.raises(SettingError, match=cause):
        hamflow.evaluate(policy, sde(), **options)


def test_the_command_shows_standard_errors(tmp_path, capsys):
    agent = new_agent("td3", env := hamflow.make("lq", episode_duration=0.3))
    agent.save(tmp_path)
    assert main(["eval", str(tmp_path), "--discount-rate", "2"]) == 0
    shown = dict(line.split() for line in capsys.readouterr().out.splitlines())
    expected = hamflow.evaluate(agent, env, discount_rate=2)
    for name in ("standard_error", "discounted_return", "discounted_standard_error"):
        assert float(shown[name]) == pytest.approx(getattr(expected, name), rel=1e-5)
    assert main(["eval", str(tmp_path), "--episodes", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["standard_error"] is None

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hamflow
from hamflow.actions import Box
from hamflow.envs.harness import Harness, Plan
from hamflow.errors import SettingError
from hamflow.evaluation.pricing import steer
from hamflow.layouts import Layout


@given(
    st.sampled_from([0.0, 300.0]),
    st.floats(1e-3, 1e3),
    st.lists(st.tuples(st.floats(-9, 9), st.floats(1e-4, 10)), min_size=2),
)
def test_an_action_moves_as_fast_as_its_limit_allows_and_no_faster(centre, limit, decisions):
    harness = Harness(
        Plan(Layout.vector(1), Box((centre - 5,), (centre + 5,)), rate_limit=(limit,))
    )
    state, before = torch.zeros(1, harness.state_size), None
    for wanted, dt in decisions:
        action, state = harness.command(state, *torch.tensor([[[centre + wanted]], [[dt]]]))
        expected = centre + np.clip(wanted, -5, 5)
        if before is not None:
            assert abs(action.item() - before) <= limit * dt
            expected = np.clip(expected, before - limit * dt, before + limit * dt)
        before = action.item()
        assert before == pytest.approx(expected, abs=1e-3)


def test_no_step_of_training_or_of_the_verdict_breaks_the_rate_limit(family, plant, tiny):
    speeds, usual = [], plant()

    class Strict(usual):
        def reset(self, **options):
            self.last = None
            return super().reset(**options)

        def step(self, action):
            result = super().step(action)
            if self.last:
                speeds.append(abs(action.item() - self.last[0]) / self.last[1])
            self.last = action.item(), result[4]["dt"]
            return result

    env = hamflow.from_gymnasium(Strict, reward_is="rate")
    speeds.clear()
    hamflow.train(family, env, discount_rate=1, action_rate_limit=2.0, **tiny)
    assert len(speeds) > 4_000 and 1.99 < max(speeds) <= 2.0


def test_discrete_actions_have_no_rate(sde, tiny):
    env = sde(
        drift=lambda x, a: a[:, None] - x,
        reward_rate=lambda x, a: -(x**2),
        action_count=2,
        action_low=None,
        action_high=None,
    )
    with pytest.raises(SettingError, match="continuous actions"):
        hamflow.train("picard", env, discount_rate=1, action_rate_limit=1, **tiny)


def test_the_cost_of_equations_is_its_integral(sde):
    env = sde(
        diffusion=lambda x, a: 0 * x,
        initial_state=lambda n, generator: torch.ones(n, 1),
        cost_rate=lambda x, a, t: x + t,
        episode_duration=None,
        horizon=2.0,
    )
    found = hamflow.evaluate(lambda seen: [0.0], env, 2).cost_rate
    assert found == pytest.approx((2 * (1 - np.exp(-1)) + 2) / 2, rel=1e-3)


def test_a_limit_that_cannot_be_kept_fails_the_verdict(sde, tiny, tmp_path, capsys):
    env, rows = sde(cost_rate=lambda x, a: 1 + 0 * x), []
    settings = tiny | {"discount_rate": 1, "callback": lambda _, row: rows.append(row)}
    agent = hamflow.train("picard", env, cost_limit=0.5, **settings)
    assert not agent.verdict.ok and agent.verdict.cost_rate == pytest.approx(1)
    assert "The cost is 1 for a limit of 0.5" in capsys.readouterr().err
    assert rows[1]["cost_price"] > rows[0]["cost_price"] and rows[0]["cost_limit"] == 0.5
    # With no other part of a harness, it acts and exports without a state.
    hamflow.export(agent, tmp_path / "policy.pt2")
    exported = torch.export.load(tmp_path / "policy.pt2").module()(torch.ones(1, 1))
    assert exported.item() == pytest.approx(agent.act([1.0])[0], abs=1e-5)
    assert agent.act([1.0]) == agent.controller()([1.0])


def test_a_soft_agent_with_a_limit_samples_from_raw_observations(sde, tiny):
    env = sde(cost_rate=lambda x, a: a**2)
    agent = hamflow.train("ct_sac", env, discount_rate=1, cost_limit=0.5, **tiny)
    assert len(np.unique(agent.sample(np.ones((9, 1))))) == 9


def test_under_a_limit_of_0_rare_slips_do_not_drive_the_price_up():
    harness = Harness(Plan(Layout.vector(1), Box((-1.0,), (1.0,)), has_price=True))
    # Random actions cost about 0.5, and their reward varies by 2.
    harness.price_unit.fill_(4.0)
    for _ in range(10):
        steer(harness, 0.001, 0.0, 2.0)
    assert 0.3 < harness.price < 4
    for _ in range(10):
        steer(harness, 0.1, 0.0, 2.0)
    assert harness.price > 40

"""Paths that gradients pass through, and the refinement of an actor by them."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hamflow
from hamflow import clocks
from hamflow.algorithms import pathwise
from hamflow.envs.paths import Paths
from hamflow.training import new_agent


def seller(**changes):
    """Selling one unit in a day, at the cost ∫a² dt + 9x² in the end. The least is 9/10."""
    parts = {
        "drift": lambda x, a: -a,
        "diffusion": lambda x, a: 0 * x,
        "reward_rate": lambda x, a: -a[:, 0].square(),
        "terminal_reward": lambda x: -9 * x[:, 0].square(),
        "initial_state": lambda count, generator: torch.ones(count, 1),
        "clock": clocks.Uniform(0.1, 0.3),
    }
    return hamflow.from_sde(action_low=[-2], action_high=[2], horizon=1.0, **parts | changes)


def untrained(env, **choices):
    sizes = {"updates": 6_000, "width": 16, "depth": 1}
    return new_agent("picard", env, discount_rate=0.0, **sizes | choices)


def refined(agent, env):
    """Whether the actor moved."""
    before = [p.clone() for p in agent.model.parameters()]
    torch.manual_seed(0)
    agent.settings.refine(agent.model, env, agent.system)
    return not all(map(torch.equal, before, agent.model.parameters(), strict=True))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-1, 1), st.floats(0.1, 2), st.integers(0, 99))
def test_a_mirrored_pair_gives_a_linear_return_and_its_slope_exactly(action, noise, seed):
    env = seller(diffusion=lambda x, a: 0 * x + noise, terminal_reward=lambda x: 3 * x[:, 0])
    paths, held = Paths(env, 0.0, None), torch.tensor(action, requires_grad=True)
    starts = paths.starts(4, torch.Generator())
    stretch = paths.follow(lambda x: held.expand(8, 1), lambda x: x[:, 0], starts, 99, seed)
    pairs = stretch.returns.view(2, -1).mean(0)
    assert stretch.returns.std() > 0.01 and not len(stretch.ends)
    assert pairs.tolist() == pytest.approx([3 * (1 - action) - action**2] * 4, abs=1e-4)
    pairs.mean().backward()
    assert held.grad.item() == pytest.approx(-3 - 2 * action, abs=1e-4)


def test_an_endless_path_outlasts_its_episode_and_is_closed_by_the_value():
    env = hamflow.from_sde(
        drift=lambda x, a: a,
        diffusion=lambda x, a: 0 * x,
        reward_rate=lambda x, a: a[:, 0],
        initial_state=lambda count, generator: torch.zeros(count, 1),
        clock=clocks.Regular(0.5),
        action_low=[-1],
        action_high=[1],
        episode_duration=0.8,
    )
    paths = Paths(env, 0.3, None)
    starts = paths.starts(1, torch.Generator())
    stretch = paths.follow(torch.ones_like, lambda x: x[:, 0], starts, 4, 0)
    left = math.exp(-0.3 * 2)
    assert stretch.returns.tolist() == pytest.approx([(1 - left) / 0.3 + 2 * left] * 2)
    assert stretch.ends.tolist() == [[2, 2]] * 2


def test_an_untrained_actor_is_brought_to_the_least_cost():
    agent = untrained(env := seller())
    assert hamflow.evaluate(agent, env, 64).integrated_return < -1.5
    assert refined(agent, env)
    assert hamflow.evaluate(agent, env, 64).integrated_return == pytest.approx(-0.9, rel=0.03)


def test_a_misleading_slope_is_undone(monkeypatch):
    monkeypatch.setattr(pathwise, "PAIRS", 16)
    # The slope is that of −a, and the value that of a.
    env = seller(
        reward_rate=lambda x, a: (2 * a.detach() - a)[:, 0], terminal_reward=lambda x: 0 * x[:, 0]
    )
    assert not refined(untrained(env, updates=3_000), env)


def test_equations_outside_torch_leave_the_actor_and_say_so(capsys):
    env = seller(drift=lambda x, a: torch.from_numpy(-a.numpy()))
    assert not refined(untrained(env), env)
    assert "no usable gradient" in capsys.readouterr().err


@pytest.mark.parametrize("choice", [{"pathwise": False}, {"temperature": 0.1}, {"updates": 2_000}])
def test_some_runs_stay_model_free(choice):
    assert not refined(untrained(env := seller(), **choice), env)

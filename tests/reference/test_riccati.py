import dataclasses
import math

import pytest
import torch
from torch.func import grad, hessian, vmap

from hamflow.actions import Choices
from hamflow.errors import SettingError
from hamflow.problems import lq
from hamflow.reference import solve


def column(*numbers):
    return torch.tensor(numbers, dtype=torch.float64)[:, None]


def test_one_state_matches_the_scalar_formulas():
    hard, soft = solve(lq(), 0.0), solve(lq(), 0.2)
    state = column(0.0, 1.0)
    assert hard.value(state).tolist() == pytest.approx([-0.17466873, -0.56282146], abs=2e-8)
    assert hard.act(column(1.0)).item() == pytest.approx(-0.77630546, abs=1e-8)
    assert hard.advantage_rate(column(1.0), column(0.7)).item() == pytest.approx(-1.08973891)
    assert (soft.value(state) - hard.value(state)).tolist() == pytest.approx([0.02855489] * 2)
    assert hard.error == 0


def test_the_soft_policy_is_gaussian_with_variance_alpha_over_two_n():
    action = column(-2.0, -0.5, 0.7)
    expected = torch.distributions.Normal(-0.77630546, math.sqrt(0.2)).log_prob(action[:, 0])
    torch.testing.assert_close(solve(lq(), 0.2).log_prob(column(1, 1, 1), action), expected)


@pytest.mark.parametrize("temperature", [0.0, 0.2])
@pytest.mark.parametrize("states", [4, 16])
def test_the_hjb_equation_holds_by_autograd(states, temperature):
    task = dataclasses.replace(lq(states), discount_rate=0.3)
    problem, solution = task.problem, solve(task, temperature)
    generator = torch.Generator().manual_seed(0)
    state = task.value_states(8, generator).double()

    def value(one):
        return solution.value(one[None])[0]

    slope = vmap(grad(value))(state)
    curvature = vmap(hessian(value))(state).diagonal(dim1=1, dim2=2)

    def rate(action):
        generated = problem.drift(state, action) * slope
        generated += problem.diffusion(state, action).square() * curvature / 2
        return problem.reward_rate(state, action) + generated.sum(-1) - 0.3 * solution.value(state)

    other = problem.actions.random(8, generator).double()
    torch.testing.assert_close(solution.advantage_rate(state, other), rate(other))
    best = solution.act(state).requires_grad_()
    peak = rate(best)
    assert torch.autograd.grad(peak.sum(), best)[0].abs().max() < 1e-9
    # Each of the n/2 actions adds α log ∫ exp(−a²/2α) da to the peak of q.
    spread = states / 4 * temperature * math.log(2 * math.pi * temperature) if temperature else 0
    assert (peak + spread).abs().max() < 1e-9


def test_actions_are_clipped_to_the_bounds():
    assert solve(lq()).act(column(-100.0, 100.0)).tolist() == [[5.0], [-5.0]]


def test_an_unstable_state_out_of_reach_is_refused():
    system = dataclasses.replace(lq().structure, dynamics=column(1.0), control=column(0.0))
    with pytest.raises(SettingError, match="no stabilising solution"):
        solve(dataclasses.replace(lq(), structure=system))


def test_choices_are_refused():
    problem = dataclasses.replace(lq().problem, actions=Choices(2))
    with pytest.raises(SettingError, match="has real actions"):
        solve(dataclasses.replace(lq(), problem=problem))


def test_with_a_horizon_the_solution_meets_its_terminal_reward_and_its_equation():
    task = lq(3, horizon=2.0)
    solution, problem = solve(task, 0.0), task.problem
    states = torch.randn(6, 3, dtype=torch.float64)

    def value(state, time):
        return solution.value(torch.cat([state, torch.full_like(state[:, :1], time)], 1))

    torch.testing.assert_close(value(states, 2.0), problem.terminal_reward(states))
    timed = torch.cat([states, torch.full((6, 1), 1.7)], 1).double()
    now, action = timed[0, -1].item(), torch.randn(6, 2, dtype=torch.float64)
    drift = 1e-4 * problem.drift(states, action)
    change = (value(states + drift, now + 1e-4) - value(states - drift, now - 1e-4)) / 2e-4
    for nudge in 0.6 * torch.eye(3):
        change += (value(states + nudge, now) + value(states - nudge, now)) / 2 - value(states, now)
    rate = problem.reward_rate(states, action) + change - 0.8 * value(states, now)
    torch.testing.assert_close(solution.advantage_rate(timed, action), rate, atol=1e-4, rtol=0)
    assert solution.advantage_rate(timed, solution.act(timed)).abs().max() < 1e-12


@pytest.mark.parametrize("temperature", [0.0, 0.2])
def test_far_from_its_horizon_the_solution_is_the_steady_one(temperature):
    states = torch.randn(5, 2, dtype=torch.float64)
    early = solve(lq(2, horizon=30.0), temperature).value(torch.cat([states, torch.zeros(5, 1)], 1))
    torch.testing.assert_close(early, solve(lq(2), temperature).value(states))

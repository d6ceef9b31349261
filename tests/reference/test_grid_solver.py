import dataclasses
import functools
import math

import pytest
import torch

from hamflow.actions import Box, Choices
from hamflow.errors import SettingError
from hamflow.problems import TASKS, Axis, double_well, lq
from hamflow.reference import AccuracyError, refinement, solve

LATTICE, NODES = torch.linspace(-3, 3, 601), torch.linspace(-1.5, 1.5, 41)


@functools.cache
def solved(name, temperature):
    return solve(TASKS[name](), temperature)


def seeded():
    return torch.Generator().manual_seed(1)


def on_a_grid(states, **changes):
    problem = dataclasses.replace(lq(states).problem, **changes)
    return dataclasses.replace(lq(states), problem=problem, structure=(Axis(-6.0, 6.0),) * states)


def rms(difference):
    return float(difference.square().mean().sqrt())


@pytest.mark.parametrize("temperature", [0.0, 0.2])
@pytest.mark.parametrize("states", [1, 2])
def test_the_grid_agrees_with_riccati_to_within_its_own_error(states, temperature):
    exact, grid = solve(lq(states), temperature), solve(on_a_grid(states), temperature)
    state = lq(states).value_states(1000, seeded()).double()
    value = exact.value(state)
    value_range = float(value.quantile(0.99) - value.quantile(0.01))
    assert rms(grid.value(state) - value) / value_range < max(grid.error, 1e-5) < 0.002
    assert rms(grid.act(state) - exact.act(state)) < 0.01
    action = exact.act(state) + 0.5
    assert rms(grid.advantage_rate(state, action) - exact.advantage_rate(state, action)) < 0.03
    if temperature:
        assert rms(grid.log_prob(state, action) - exact.log_prob(state, action)) < 0.02


@pytest.mark.parametrize(
    ("name", "temperature", "start", "allowed"),
    [
        ("pendulum", 0.0, [[math.pi, 0.0], [0.3, 0.0], [-2.0, 4.0]], 0.03),
        ("double-well", 0.0, [[0.0], [1.0], [-1.8]], 0.01),
        ("double-well", 0.2, [[0.0], [1.0], [-1.8]], 0.01),
    ],
)
def test_v_is_what_its_policy_earns_in_simulation(name, temperature, start, allowed):
    task, solution, generator = TASKS[name](), solved(name, temperature), seeded()
    problem, start, step = task.problem, torch.tensor(start), 0.01
    state, earned = start.repeat(400, 1), 0.0
    for index in range(700):
        if temperature == 0:
            action, bonus = solution.act(state), 0.0
        else:
            action, bonus = draw(solution, state, generator)
        weight = step * math.exp(-task.discount_rate * step * (index + 0.5))
        noise = problem.diffusion(state, action) * torch.randn(state.shape, generator=generator)
        # Euler's steps would feed energy into the pendulum's swing.
        middle = state + (problem.drift(state, action) * step + noise * step**0.5) / 2
        earned += weight * (problem.reward_rate(middle, action) + bonus)
        state = state + problem.drift(middle, action) * step + noise * step**0.5
    returns = earned.view(400, -1)
    miss = (returns.mean(0) - solution.value(start)).abs()
    assert (miss < allowed + 3 * returns.std(0) / 20).all()


@functools.cache
def boltzmann_masses(solution):
    state, action = torch.cartesian_prod(LATTICE, NODES).split(1, -1)
    return solution.log_prob(state, action).view(len(LATTICE), -1).softmax(-1)


def draw(solution, state, generator):
    """Boltzmann actions for the double well, and their entropy bonus."""
    mass = boltzmann_masses(solution)[torch.bucketize(state[:, 0], LATTICE[:-1] + 0.005)]
    entropy = torch.special.entr(mass).sum(-1) + math.log(3 / 40)
    return NODES[mass.multinomial(1, generator=generator)], solution.temperature * entropy


def test_the_pendulum_wraps_around():
    solution = solved("pendulum", 0.0)
    state = TASKS["pendulum"]().value_states(100, seeded()).double()
    turned = state + state.new_tensor([-4 * math.pi, 0.0])
    torch.testing.assert_close(solution.value(turned), solution.value(state))
    torch.testing.assert_close(solution.act(turned), solution.act(state))


@pytest.mark.parametrize("name", ["pendulum", "double-well"])
def test_act_matches_a_brute_force_search(name):
    task, solution = TASKS[name](), solved(name, 0.0)
    state = task.value_states(300, seeded()).double()
    (low,), (high,) = task.problem.actions.low, task.problem.actions.high
    nodes = torch.linspace(low, high, 401, dtype=torch.float64).repeat(300)[:, None]
    rates = solution.advantage_rate(state.repeat_interleave(401, 0), nodes).view(300, 401)
    action = solution.act(state)
    assert low <= action.min() <= action.max() <= high
    loss = rates.amax(-1) - solution.advantage_rate(state, action)
    assert loss.max() < 0.01
    assert loss.mean() < 2e-4


def test_the_double_well_has_two_modes_at_zero():
    action = torch.linspace(-1.5, 1.5, 601, dtype=torch.float64)
    density = solved("double-well", 0.2).log_prob(torch.zeros(601, 1), action[:, None]).exp()
    peaks = (density[1:-1] > density[:-2]) & (density[1:-1] > density[2:])
    # V′(0) = 0 by symmetry, which leaves exp(−(a² − 1)²/α).
    assert action[1:-1][peaks].tolist() == pytest.approx([-1.0, 1.0])
    assert torch.trapezoid(density, action) == pytest.approx(1.0, abs=1e-4)


def test_act_never_blends_two_modes():
    action = solved("double-well", 0.0).act(torch.linspace(-0.01, 0.01, 200)[:, None])[:, 0]
    assert action.tolist() == pytest.approx([-1.0] * 100 + [1.0] * 100, abs=0.01)


@pytest.mark.parametrize("temperature", [0.0, 0.5])
def test_choices_that_only_pay_have_a_closed_form(temperature):
    pay = torch.tensor([0.0, 1.0, 0.5], dtype=torch.float64)
    task = on_a_grid(
        1,
        drift=lambda x, a: -0.5 * x,
        diffusion=lambda x, a: x.new_tensor([[0.36, 0.48]]).expand(len(x), 1, 2),
        reward_rate=lambda x, a: pay[a] - x[:, 0].square(),
        actions=Choices(3),
    )
    solution, state = solve(task, temperature), torch.tensor([[-1.0], [0.0], [2.0]])
    paid = temperature * float((pay / temperature).logsumexp(0)) if temperature else 1.0
    expected = (paid - 0.36 / 1.8) / 0.8 - state[:, 0].square() / 1.8
    torch.testing.assert_close(solution.value(state), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(solution.act(state), torch.tensor([1, 1, 1]))
    if temperature:
        log_prob = solution.log_prob(state, torch.arange(3))
        torch.testing.assert_close(log_prob, (pay / temperature).log_softmax(0).float())


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["lq", "double-well"])
def test_results_keep_the_dtype_and_the_count(name, dtype, count):
    solution, state = solved(name, 0.2), torch.ones(count, 1, dtype=dtype)
    action = solution.act(state)
    assert (action.dtype, action.shape) == (dtype, (count, 1))
    rate, log_prob = solution.advantage_rate(state, action), solution.log_prob(state, action)
    for result in (solution.value(state), rate, log_prob):
        assert (result.dtype, result.shape) == (dtype, (count,))


@pytest.mark.parametrize(("ratio", "margin"), [(1.5, 1), (2.0, 1), (4.0, 3)])
def test_the_error_estimate_covers_a_geometric_series(ratio, margin):
    estimates = [torch.full((5,), ratio**-level) for level in range(3)]
    assert refinement.remaining_error(*estimates) == pytest.approx(margin / ratio**2, rel=1e-5)


def test_an_accuracy_out_of_reach_is_an_error(monkeypatch):
    monkeypatch.setattr(refinement, "MOST_NODES", 1100)
    with pytest.raises(AccuracyError, match=r"is still .* the tolerance is 1e-07"):
        solve(double_well(), tolerance=1e-7)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (on_a_grid(3), "3 states, but the grid solver takes one or two"),
        (dataclasses.replace(lq(2), structure=(Axis(-6.0, 6.0),)), "one Axis for each state"),
        (dataclasses.replace(lq(), structure=(Axis(-1.0, 6.0),)), "Axis 0 runs from -1 to 6"),
        (dataclasses.replace(lq(), discount_rate=0.0), "discount_rate is 0.0"),
        (on_a_grid(2, actions=Box((0, 0), (1, 1))), "An action has 2 entries"),
        (on_a_grid(2, diffusion=lambda x, a: x.new_ones(len(x), 2, 1)), "correlated"),
        (on_a_grid(1, reward_rate=lambda x, a: x[:, 0].log()), "not finite"),
    ],
)
def test_unsolvable_tasks_are_refused(task, message):
    with pytest.raises(SettingError, match=message):
        solve(task)


def test_a_negative_temperature_is_refused():
    with pytest.raises(SettingError, match="temperature is -1"):
        solve(lq(), -1)


def test_the_hard_policy_has_no_density():
    with pytest.raises(SettingError, match="no density"):
        solved("lq", 0.0).log_prob(torch.zeros(1, 1), torch.zeros(1, 1))

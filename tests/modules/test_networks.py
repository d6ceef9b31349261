import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hamflow.actions import Box, Choices
from hamflow.formulas import hamiltonians
from hamflow.modules.actors import SquashedGaussian, squashed_log_prob
from hamflow.modules.critics import RateNetwork
from hamflow.modules.grid import ActionGrid
from hamflow.modules.layers import mlp
from hamflow.modules.observations import Normalizer

BOX = Box((-1.0, 10.0), (3.0, 11.0))


@pytest.mark.parametrize("mean", [-50.0, 50.0])
def test_a_saturated_gaussian_has_the_right_log_density_and_gradient(mean):
    mean, log_deviation = (torch.tensor([x], requires_grad=True) for x in (mean, -20.0))
    noise = torch.tensor([0.5])
    log_prob = squashed_log_prob(mean + log_deviation.exp() * noise, noise, log_deviation)
    # Far out, the slope of tanh is 4e^(−2|x|).
    exact = -0.125 + 20 - 0.5 * math.log(2 * math.pi) - (math.log(4) - 100)
    assert log_prob.item() == pytest.approx(exact, rel=1e-6)
    log_prob.backward()
    assert mean.grad.item() == pytest.approx(2 * mean.sign().item())
    assert log_deviation.grad.item() == pytest.approx(-1)


@given(st.sampled_from([-50.0, -1.0, 50.0]), st.sampled_from([-100.0, 0.0, 100.0]))
def test_a_saturated_actor_stays_finite_and_within_bounds(mean, spread):
    actor = SquashedGaussian(nn.Identity(), BOX, stochastic=True)
    outputs = torch.tensor([[mean, -mean, spread, spread]] * 50, requires_grad=True)
    action, log_prob = actor(outputs)
    (log_prob.sum() + action.sum()).backward()
    assert ((action >= torch.tensor(BOX.low)) & (action <= torch.tensor(BOX.high))).all()
    assert log_prob.isfinite().all() and outputs.grad.isfinite().all()
    assert actor.log_prob(outputs, action).isfinite().all()


def test_the_actor_s_density_integrates_to_one_in_the_user_s_units():
    actor = SquashedGaussian(nn.Identity(), BOX, stochastic=True)
    outputs = torch.tensor([0.3, -0.5, 0.0, 0.2])
    grid = ActionGrid(BOX, 201)
    mass = (actor.log_prob(outputs, grid.nodes) + grid.log_weight).exp().sum()
    assert mass.item() == pytest.approx(1, abs=0.01)
    action, log_prob = actor(outputs.expand(20, -1))
    torch.testing.assert_close(actor.log_prob(outputs, action), log_prob, atol=1e-3, rtol=0)


@given(st.floats(-2, 4), st.floats(9.5, 11.5))
def test_the_grid_finds_a_quadratic_s_peak_between_nodes_and_on_bounds(first, second):
    grid, centre = ActionGrid(BOX), torch.tensor([first, second])
    height, action = grid.peak(-(grid.nodes - centre).square().sum(-1)[None])
    nearest = centre.clamp(torch.tensor(BOX.low), torch.tensor(BOX.high))
    torch.testing.assert_close(action[0], nearest, atol=1e-3, rtol=0)
    assert height.item() == pytest.approx(-(nearest - centre).square().sum().item(), abs=1e-4)


def test_the_grid_s_weights_add_up_to_the_volume():
    grid = ActionGrid(BOX)
    level = torch.zeros(len(grid.nodes))
    assert hamiltonians.soft(level, 1.0, grid.log_weight).item() == pytest.approx(math.log(4))


def test_samples_from_the_grid_follow_the_boltzmann_policy():
    grid = ActionGrid(Box((-3.0,), (3.0,)))
    rate = -0.5 * (grid.nodes.T - 0.4) ** 2
    actions = grid.sample(rate.expand(40_000, -1), 0.2)
    assert actions.mean().item() == pytest.approx(0.4, abs=0.01)
    assert actions.var().item() == pytest.approx(0.2, rel=0.03)


@pytest.mark.parametrize("actions", [BOX, Choices(3)])
def test_rates_on_a_grid_equal_rates_pair_by_pair(actions):
    network = RateNetwork(Normalizer(3), actions, 2.0, 0.5, lambda i, o: mlp(i, o, 8, 2))
    pairs = ActionGrid(actions).pairs(torch.randn(4, 3))
    torch.testing.assert_close(network(*pairs), network(*(each.clone() for each in pairs)))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.sampled_from([1e-6, 1.0, 1e6]))
def test_the_normalizer_matches_the_statistics_of_all_its_batches(sizes, unit):
    batches = [unit * (index + torch.randn(size + 1, 2)) for index, size in enumerate(sizes)]
    normalizer = Normalizer(2)
    for batch in batches:
        normalizer.include(batch)
    normal = normalizer(torch.cat(batches))
    torch.testing.assert_close(normal.mean(0), torch.zeros(2), atol=1e-3, rtol=0)
    torch.testing.assert_close(normal.std(0, correction=0), torch.ones(2), atol=1e-3, rtol=0)


def test_a_constant_entry_is_not_magnified():
    normalizer = Normalizer(2)
    for _ in range(3):
        normalizer.include(torch.tensor([[0.0, 0.1]] * 7))
    assert normalizer(torch.tensor([1.0, 0.2])).tolist() == pytest.approx([1, 1])


def test_a_network_grows_only_linearly_far_from_its_data():
    network, far = mlp(3, 1, 16, 3).requires_grad_(False), 1e3 * torch.randn(50, 3)
    assert network(10 * far).norm() / network(far).norm() == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("side", [-1.0, 1.0])
def test_a_deterministic_actor_is_led_back_from_a_bound_and_not_further_out(side):
    actor = SquashedGaussian(nn.Identity(), Box((-1.0,), (1.0,)), stochastic=False)
    raw = torch.tensor([[30.0 * side, 0.0], [0.5 * side, 0.0]], requires_grad=True)
    inward, outward = (
        torch.autograd.grad(sign * side * actor(raw)[0].sum(), raw)[0][:, 0] * side
        for sign in (1, -1)
    )
    slope = 1 / math.cosh(0.5) ** 2
    assert inward[0] > 0.01 and outward[0] == 0
    assert [inward[1].item(), outward[1].item()] == pytest.approx([slope, -slope])

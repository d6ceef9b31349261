import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hamflow.formulas import ito
from hamflow.modules.layers import smooth_mlp


def function(x):
    return (x.sin() * x.roll(1, -1)).sum(-1) + x.square().sum(-1).add(1).log()


def by_hessian(point, drift, matrix):
    slope = torch.func.vmap(torch.func.grad(function))(point)
    hessian = torch.func.vmap(torch.func.hessian(function))(point)
    return (slope * drift).sum(-1) + (matrix @ matrix.mT * hessian).sum((1, 2)) / 2


@given(size=st.integers(1, 5), noises=st.integers(0, 4), seed=st.integers(0, 99))
def test_the_generator_equals_the_formula_with_the_whole_hessian(size, noises, seed):
    generator = torch.Generator().manual_seed(seed)
    point, drift = torch.randn(2, 3, size, generator=generator, dtype=torch.float64)
    diffusion = torch.randn(3, size, *[noises] * bool(noises), generator=generator).double()
    found = ito.image(function, point, drift, ito.noises_of(diffusion, None, generator))[0]
    matrix = diffusion if noises else diffusion.diag_embed()
    assert found == pytest.approx(by_hessian(point, drift, matrix))


def test_mixed_noises_are_right_on_average():
    point, drift, matrix = torch.randn(1, 6), torch.randn(1, 6), torch.randn(1, 6, 5)
    noises = ito.noises_of(matrix.expand(40_000, -1, -1), 2, torch.Generator().manual_seed(0))
    found = ito.image(function, point.expand(40_000, -1), drift.expand(40_000, -1), noises)[0]
    assert noises.shape[1] == 2
    assert (found.mean() - by_hessian(point, drift, matrix)).abs() < 4 * found.std() / 200


def test_the_generator_of_normalised_layers_matches_finite_differences():
    network = smooth_mlp(1, 1, 8, 2).double()
    point, step = torch.linspace(-1, 1, 5).double()[:, None], 1e-4
    with torch.no_grad():
        found = ito.image(network, point, 0 * point, torch.ones(5, 1, 1).double())[0]
        bend = (network(point + step) - 2 * network(point) + network(point - step)) / step**2
    torch.testing.assert_close(found, bend / 2, rtol=1e-4, atol=1e-7)

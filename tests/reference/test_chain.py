import dataclasses

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hamflow.problems import Axis, pendulum
from hamflow.reference.chain import Chain, hop_rates
from hamflow.reference.grid import Grid
from hamflow.reference.sampling import action_nodes

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


@seeded
@given(st.floats(-50, 50), st.floats(0, 10), st.floats(0.01, 1))
def test_hops_have_the_drift_and_the_least_variance_that_rates_allow(drift, variance, spacing):
    up, down = map(float, hop_rates(*torch.tensor([drift, variance, spacing], dtype=torch.float64)))
    assert min(up, down) >= 0
    assert (up - down) * spacing == pytest.approx(drift, abs=1e-9)
    assert (up + down) * spacing**2 == pytest.approx(max(variance, abs(drift) * spacing))


@seeded
@given(
    seed=st.integers(0, 2**32),
    cells=st.tuples(st.integers(3, 12), st.integers(3, 12)),
    periodic=st.booleans(),
    noise=st.sampled_from([0.0, 0.3, 3.0]),
    temperature=st.sampled_from([0.0, 0.5]),
)
def test_raising_v_elsewhere_never_lowers_the_hamiltonian(
    seed, cells, periodic, noise, temperature
):
    task = pendulum()
    problem = dataclasses.replace(task.problem, diffusion=lambda x, a: noise * (x + a).sin())
    grid = Grid((Axis(-3.0, 3.0, periodic), Axis(-5.0, 5.0)), cells)
    nodes = action_nodes(problem.actions, 2)
    chain = Chain(dataclasses.replace(task, problem=problem), grid, nodes, temperature)
    generator = torch.Generator().manual_seed(seed)
    value, rise = torch.randn(2, len(grid.nodes()), generator=generator, dtype=torch.float64)
    change = chain.improve(value + rise.relu())[0] - chain.improve(value)[0]
    assert (change[rise <= 0] >= -1e-12).all()

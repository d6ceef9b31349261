import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hamflow import clocks
from hamflow.errors import SettingError


@given(st.floats(1e-6, 1e3), st.floats(1, 100), st.sampled_from([clocks.Uniform, clocks.TwoTailed]))
def test_durations_stay_within_their_bounds(shortest, ratio, kind):
    durations = clocks.draw(kind(shortest, shortest * ratio), 200, torch.Generator())
    assert shortest <= durations.min() <= durations.max() <= shortest * ratio * (1 + 1e-12)


def test_two_tailed_has_its_shares():
    durations = clocks.draw(clocks.TwoTailed(1, 9, 0.6, 0.1), 100_000, torch.Generator())
    assert (durations == 1).double().mean() == pytest.approx(0.6, abs=0.01)
    assert (durations == 9).double().mean() == pytest.approx(0.1, abs=0.01)
    assert durations.mean() == pytest.approx(0.6 + 0.9 + 0.3 * 5, rel=0.02)


def test_any_function_is_a_clock():
    def poisson(count, generator):
        return 1e-9 + torch.empty(count).exponential_(4.0, generator=generator)

    assert clocks.mean_duration(poisson) == pytest.approx(0.25, rel=0.03)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: clocks.Regular(0), "must be positive"),
        (lambda: clocks.Regular(math.nan), "must be positive"),
        (lambda: clocks.Uniform(-0.1, 0.1), "must be positive"),
        (lambda: clocks.Uniform(0.2, 0.1), "shortest first"),
        (lambda: clocks.TwoTailed(0.1, 0.2, 0.7, 0.7), "more than 1"),
        (lambda: clocks.mean_duration(lambda n, g: torch.zeros(n)), "duration of 0.0"),
        (lambda: clocks.mean_duration(lambda n, g: 0.1), "one duration for each lane"),
        (lambda: clocks.mean_duration(0.1), "Regular"),
    ],
)
def test_a_bad_clock_is_refused_with_its_cause(build, cause):
    with pytest.raises(SettingError, match=cause):
        build()

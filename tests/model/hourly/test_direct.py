"""The direct path: its ramps, and what centring and inheriting leave unchanged."""

import numpy as np
import pytest
import torch

from pulse_interop.model.hourly.direct import TIME_RAMPS, DirectPath, time_ramps
from pulse_interop.model.hourly.features import FEATURES, PATIENT_FEATURES, variable_features
from pulse_interop.model.hourly.statistics import COUNT, HOURS_SINCE, LAST, NEVER, STATISTICS


def inputs(count, variables):
    return torch.randn(count, FEATURES, variables), torch.rand(count, PATIENT_FEATURES + TIME_RAMPS)


@pytest.fixture
def path():
    torch.manual_seed(0)
    path = DirectPath(variables=3, outputs=2).requires_grad_(False)
    for weight in path.parameters():
        weight.normal_()
    return path


@pytest.mark.parametrize(
    ("last", "hours_since", "count", "ramps"),
    [
        (0, NEVER, 0, 0),
        # Two whole ramps of the score and half of a third.
        (1.25, NEVER, 0, 2.5),
        (-9, NEVER, 0, 5),
        # The knots at 96, 48 and 24 hours; those at a count of 0.25, 0.5 and 1.
        (0, 24, 0, 3),
        (0, NEVER, 1, 3),
    ],
)
def test_each_knot_that_a_statistic_has_passed_raises_a_ramp(last, hours_since, count, ramps):
    path = DirectPath(variables=1, outputs=1).requires_grad_(False)
    path.variables[:, FEATURES:] = 1
    statistics = torch.zeros(1, len(STATISTICS), 1)
    statistics[0, [LAST, HOURS_SINCE, COUNT], 0] = torch.tensor([last, hours_since, count]).float()
    found = path(variable_features(statistics), inputs(1, 1)[1])
    assert found.item() == pytest.approx(ramps, abs=1e-5)


def test_an_unknown_time_before_the_icu_counts_as_none():
    unknown, none, admitted_later, a_day = time_ramps(
        np.full(4, 5.0), np.array([np.nan, 0, -1, 30])
    )
    assert unknown.tolist() == none.tolist() == admitted_later.tolist()
    assert (a_day - none).sum() == 4.5


def test_centring_changes_no_output(path):
    given = inputs(5, 3)
    before = path(*given)
    for _ in range(2):
        path.centre_on(*inputs(50, 3))
        torch.testing.assert_close(path(*given), before, atol=1e-4, rtol=0)


def test_an_inherited_output_is_the_same_beside_a_new_variable(path):
    path.centre_on(*inputs(50, 3))
    wider = DirectPath(variables=4, outputs=3).requires_grad_(False)
    wider.inherit(path, ([0, 2, 3], [0, 1, 2]), ([2], [1]))
    features, patient = inputs(5, 4)
    expected = path(features[:, :, [0, 2, 3]], patient)[:, 1]
    torch.testing.assert_close(wider(features, patient)[:, 2], expected, atol=1e-4, rtol=0)

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from pulse_interop.evaluation.curves import Calibration, Curves, Ranked
from pulse_interop.evaluation.metrics import Scored, measure
from pulse_interop.training.metrics import auroc, average_precision


def sample(stays, columns=1, seed=0):
    generator = np.random.default_rng(seed)
    risks = generator.beta(1, 4, (stays, columns))
    return (generator.random(risks.shape) < risks).astype(np.float32), risks


def scored(truth, risks):
    rows = np.arange(len(truth))
    return Scored(truth, risks, rows, rows, np.full(len(rows), 24.0))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5))))
def test_areas_equal_scikit_learns_when_risks_tie(pairs):
    truth, risks = np.array([(0, 2), (1, 2), *pairs], dtype=float).T
    assert auroc(truth, risks) == pytest.approx(reference.roc_auc_score(truth, risks))
    expected = reference.average_precision_score(truth, risks)
    assert average_precision(truth, risks) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("truth", [[], [1], [0, 0, 0], [1, 1, 1]])
def test_metrics_of_one_class_are_none(truth):
    truth, risks = np.array(truth, float)[:, None], np.linspace(0.1, 0.9, len(truth))[:, None]
    scores = measure(truth, risks, np.arange(len(truth)))
    for name in ("auroc", "average_precision", "calibration_slope"):
        assert scores.values[name] is None
    assert not any(scores.intervals.values())
    assert scores.text("auroc") == "undefined"


def test_a_task_of_several_labels_has_macro_and_micro_averages_over_the_labels_that_occur():
    truth, risks = sample(300, 4)
    truth[:, 3] = 0
    found = measure(truth, risks).values
    for name, function in (
        ("auroc", reference.roc_auc_score),
        ("average_precision", reference.average_precision_score),
    ):
        assert found[name] == pytest.approx(function(truth[:, :3], risks[:, :3]))
        assert found[f"micro_{name}"] == pytest.approx(function(truth, risks, average="micro"))


def test_calibration_metrics_equal_their_definitions():
    truth, risks = sample(500)
    risks = risks**2
    found = measure(truth, risks).values
    fit = LogisticRegression(C=1e12, tol=1e-9).fit(np.log(risks / (1 - risks)), truth[:, 0])
    assert found["calibration_slope"] == pytest.approx(fit.coef_[0, 0], abs=1e-4)
    logits = special.logit(risks[:, 0])
    shift = optimize.minimize_scalar(lambda a: reference.log_loss(truth, special.expit(a + logits)))
    assert found["calibration_intercept"] == pytest.approx(shift.x, abs=1e-4)
    assert found["brier"] == pytest.approx(reference.brier_score_loss(truth[:, 0], risks[:, 0]))
    assert found["observed_to_expected"] == pytest.approx(truth.sum() / risks.sum())


@pytest.mark.parametrize("risks", [[0.1, 0.2, 0.8, 0.9], [0.3] * 4])
def test_a_slope_that_no_finite_line_gives_is_none(risks):
    scores = measure(np.array([[0.0], [0], [1], [1]]), np.array(risks)[:, None])
    assert scores.values["calibration_slope"] is None


def test_intervals_are_as_wide_as_the_spread_between_samples():
    values = [measure(*sample(400, seed=seed)).values for seed in range(200)]
    intervals = [measure(*sample(400, seed=seed), np.arange(400)).intervals for seed in range(5)]
    for name in values[0]:
        width = np.diff([one[name] for one in intervals]).mean()
        assert width == pytest.approx(3.92 * np.std([one[name] for one in values]), rel=0.2)


def test_more_stays_of_the_same_patients_do_not_narrow_an_interval():
    truth, risks = sample(200)
    patients = np.arange(200)
    once = measure(truth, risks, patients)
    thrice = measure(*(np.repeat(column, 3, axis=0) for column in (truth, risks, patients)))
    assert thrice.intervals["auroc"] == pytest.approx(once.intervals["auroc"])


def test_a_paired_difference_cancels_what_both_models_share():
    truth, risks = sample(400)
    _, _, scores = scored(truth, risks).compare(scored(truth, risks / 2))
    assert (scores.values["auroc"], scores.intervals["auroc"]) == (0, (0, 0))
    assert scores.intervals["brier"][1] < 0


def test_fewer_than_ten_outcomes_give_no_interval():
    truth, risks = (np.arange(100.0) < 9)[:, None], sample(100)[1]
    scores = measure(truth, risks, np.arange(100))
    assert (scores.outcomes, scores.intervals["auroc"]) == (9, None)
    assert scores.values["auroc"] is not None


def test_a_common_outcome_is_counted_as_itself_and_needs_ten_stays_without_it():
    scores = measure((np.arange(100.0) >= 9)[:, None], sample(100)[1], np.arange(100))
    assert (scores.outcomes, scores.is_judged) == (91, False)


def test_intervals_of_many_patients_at_many_hours_match_a_plain_bootstrap_of_patients():
    generator, patients, hours = np.random.default_rng(0), 3000, 4
    severity = generator.normal(-1.5, 1, (patients, 1))
    truth = (generator.random((patients, 1)) < special.expit(severity)).repeat(hours, 1)
    risks = special.expit(severity + generator.normal(0, 0.5, (patients, hours)))
    owners = np.arange(patients).repeat(hours)
    found = measure(truth.reshape(-1, 1).astype(float), risks.reshape(-1, 1), owners, owners)
    assert (found.stays, found.predictions) == (patients, patients * hours)
    drawn = generator.integers(patients, size=(300, patients))
    for name, function in (("auroc", auroc), ("average_precision", average_precision)):
        plain = [function(truth[rows].ravel(), risks[rows].ravel()) for rows in drawn]
        assert found.values[name] == function(truth.ravel(), risks.ravel())
        assert np.diff(found.intervals[name]) == pytest.approx(3.92 * np.std(plain), rel=0.15)


def test_a_regressions_errors_equal_scikit_learns():
    truth, noise = np.random.default_rng(0).exponential(40, (2, 200, 1))
    predicted = truth / 2 + noise
    scores = measure(truth, predicted, np.arange(200), kind="regression")
    median = np.full_like(truth, np.median(truth))
    assert scores.values == pytest.approx(
        {
            "mean_absolute_error": reference.mean_absolute_error(truth, predicted),
            "root_mean_squared_error": reference.root_mean_squared_error(truth, predicted),
            "mean_error": predicted.mean() - truth.mean(),
            "mean_absolute_error_of_median": reference.mean_absolute_error(truth, median),
        }
    )
    assert all(low < scores.values[name] < high for name, (low, high) in scores.intervals.items())


def test_a_score_that_is_no_risk_is_only_ranked():
    ours = scored(*sample(300))
    _, theirs, difference = ours.compare(
        replace(ours, risks=np.rint(ours.risks * 24), kind="score")
    )
    assert list(theirs.values) == list(difference.values) == ["auroc", "average_precision"]


WORKED = (
    np.repeat([1.0, 0, 1, 0, 1, 0], [7, 3, 8, 12, 0, 10]),
    np.repeat([0.8, 0.5, 0.2], [10, 20, 10]),
)


def test_the_curves_of_a_worked_example():
    ranked = Ranked.in_groups(*WORKED, least=10)
    assert np.allclose(ranked.roc(), [[0, 3 / 25, 15 / 25, 1], [0, 7 / 15, 1, 1]])
    assert np.allclose(ranked.precision_recall(), [[7 / 15, 1, 1], [0.7, 0.5, 15 / 40]])
    assert np.allclose(ranked.net_benefit(), [[0.8, 0.5, 0.2], [-5 / 40, 0, 8.75 / 40]])


@pytest.mark.parametrize("hours", [1, 20])
def test_calibration_intervals_are_wilsons_for_the_patients_however_many_hours_they_have(hours):
    repeated = scored(*(column[:, None] for column in WORKED))[np.arange(40).repeat(hours)]
    curve = Calibration.in_groups(repeated, least=10 * hours)
    assert np.allclose([curve.predicted, curve.observed], [[0.2, 0.5, 0.8], [0, 0.4, 0.7]])
    expected = [
        stats.binomtest(outcomes, stays).proportion_ci(method="wilson")
        for outcomes, stays in ((0, 10), (8, 20), (7, 10))
    ]
    assert np.allclose(np.transpose([curve.low, curve.high]), expected, atol=0.01)


def test_the_drawn_roc_has_the_true_area_and_no_step_of_under_ten_stays():
    truth, risks = sample(1003)
    ranked = Curves.of(scored(truth, risks)).ranked
    false, true = ranked.roc()
    area = reference.roc_auc_score(truth, risks)
    assert np.trapezoid(true, false) == pytest.approx(area, abs=0.002)
    assert np.diff(ranked.predictions, prepend=0).min() >= 10

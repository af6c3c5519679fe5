import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from pulse_interop.training.metrics import auroc, average_precision, measure


def sample(stays, columns=1, seed=0):
    generator = np.random.default_rng(seed)
    risks = generator.beta(1, 4, (stays, columns))
    return (generator.random(risks.shape) < risks).astype(np.float32), risks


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
    assert found["brier"] == pytest.approx(reference.brier_score_loss(truth[:, 0], risks[:, 0]))
    assert found["observed_to_expected"] == pytest.approx(truth.sum() / risks.sum())


@pytest.mark.parametrize("risks", [[0.1, 0.2, 0.8, 0.9], [0.3] * 4])
def test_a_slope_that_no_finite_line_gives_is_none(risks):
    scores = measure(np.array([[0.0], [0], [1], [1]]), np.array(risks)[:, None])
    assert scores.values["calibration_slope"] is None


def test_intervals_are_as_wide_as_the_spread_between_samples():
    values = [measure(*sample(400, seed=seed)).values for seed in range(200)]
    for name, (low, high) in measure(*sample(400), np.arange(400)).intervals.items():
        assert high - low == pytest.approx(3.92 * np.std([one[name] for one in values]), rel=0.25)


def test_more_stays_of_the_same_patients_do_not_narrow_an_interval():
    truth, risks = sample(200)
    patients = np.arange(200)
    once = measure(truth, risks, patients)
    thrice = measure(*(np.repeat(column, 3, axis=0) for column in (truth, risks, patients)))
    assert thrice.intervals["auroc"] == pytest.approx(once.intervals["auroc"])


def test_a_paired_difference_cancels_what_both_models_share():
    truth, risks = sample(400)
    scores = measure(truth, risks, np.arange(400), minus=risks / 2)
    assert (scores.values["auroc"], scores.intervals["auroc"]) == (0, (0, 0))
    assert scores.intervals["brier"][1] < 0


def test_fewer_than_ten_outcomes_give_no_interval():
    truth, risks = (np.arange(100.0) < 9)[:, None], sample(100)[1]
    scores = measure(truth, risks, np.arange(100))
    assert (scores.outcomes, scores.intervals["auroc"]) == (9, None)
    assert scores.values["auroc"] is not None

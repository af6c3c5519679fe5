import numpy as np
import pyarrow as pa
import pytest

from pulse_interop import InputError
from pulse_interop.evaluation import baseline, features
from pulse_interop.evaluation.baseline import baseline_risks
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.hours import Hours
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.question import Question
from pulse_interop.training.metrics import auroc
from tests.tasks.worked import dataset, event, label, stay
from tests.training.judged import hospital
from tests.training.ward import labelled, part


def features_of(*stays, train=None, hours=(24,)):
    data, rows = dataset(*stays), np.arange(len(stays))
    chosen = features.Features.chosen(data, rows[train or ...], None if hours[1:] else hours[0])
    batches = chosen.batches(rows.repeat(len(hours)), np.tile(hours, len(stays)).astype(float))
    return np.vstack([batch for _, batch in batches])


def test_a_variables_statistics_equal_those_worked_by_hand():
    series = [event("hr", hour, value) for hour, value in ((-1, 80), (5, 100), (13, 60), (20, 70))]
    about = {"age": 70, "sex": "male", "hospital_admission_offset": -12}
    [row] = features_of(stay(*series, event("hr", 22), **about))
    whole = [80, 70, -10, 310, 75, np.std([80, 100, 60, 70])]
    extremes, means_and_counts = [60, 100, 80, 100, 60, 70], [77.5, 5, 90, 2, 65, 3, 70, 2]
    np.testing.assert_allclose(row, [70, 1, 12, *whole, *extremes, *means_and_counts], rtol=1e-6)


def test_what_was_not_known_at_the_hour_changes_no_feature():
    known = event("lact", 3, 2.0)
    later = event("lact", 23.5, 9.0, known=24.7), event("lact", 30, 8.0), event("hr", 25, 140)
    plain, leaky = features_of(stay(known), stay(known, *later, died_in_hospital=True), stay())[:2]
    np.testing.assert_array_equal(plain, leaky)


def test_at_many_hours_a_feature_rests_on_what_was_known_at_its_own_in_any_batch(monkeypatch):
    known, late = event("lact", 3, 2.0), event("lact", 5, 9.0, known=6.5)
    stays = stay(), stay(known), stay(known, late), stay()
    whole = features_of(*stays, hours=(4, 6, 7))
    empty, plain, leaky, last = whole.reshape(4, 3, -1)
    np.testing.assert_array_equal([plain[0], plain[1], *empty], [leaky[0], leaky[1], *last])
    assert np.nansum(leaky[2] - plain[2]) != 0
    monkeypatch.setattr(features, "_PREDICTIONS_AT_ONCE", 2)
    np.testing.assert_allclose(features_of(*stays, hours=(4, 6, 7)), whole, rtol=1e-6)


def test_a_treatment_marked_as_not_given_is_the_same_as_none():
    given, denied, absent = features_of(
        stay(event("mech_vent", 1)), stay(event("mech_vent", 1, 0)), stay()
    )
    np.testing.assert_array_equal(denied, absent)
    assert np.nansum(given) > np.nansum(absent)


def test_only_training_stays_choose_the_variables():
    stays = stay(event("hr", 1, 80)), stay(event("lact", 1, 2))
    assert features_of(*stays, train=[True, False]).shape == (2, 23)


def test_the_trees_learn_the_signal_and_never_read_the_test_labels():
    labels, parts = label(hospital(), "mortality_hospital"), part(hospital()).parts
    risks = baseline_risks(hospital(), labels, parts)
    truth = labels.of_stays(risks["stay_id"]).table["mortality_hospital"].to_numpy()
    assert auroc(truth, risks["mortality_hospital"].to_numpy()) > 0.75

    is_test = parts["part"].to_numpy() == "test"
    flipped = labelled(
        hospital(),
        labels.table.set_column(2, "mortality_hospital", [labels.table[2].to_numpy() ^ is_test]),
    )
    assert baseline_risks(hospital(), flipped, parts) == risks


def test_class_risks_sum_to_one_though_a_class_never_occurs():
    grade, stays = Target("grade", "multiclass", ("0", "1", "2")), hospital().stay_table
    schema = pa.schema([("stay_id", pa.string()), grade.field])
    labels = pa.table([stays["stay_id"], stays["died_in_hospital"].cast(pa.int8())], schema)
    risks = baseline_risks(
        hospital(), labelled(hospital(), labels), part(hospital()).parts
    ).to_pandas()[grade.risk_columns]
    np.testing.assert_allclose(risks.sum(axis=1), 1)
    assert risks["grade.2"].max() < 0.01


def test_a_split_with_no_training_stays_is_refused():
    labels = label(hospital(), "mortality_hospital")
    parts = pa.table({"stay_id": labels.stay_ids, "part": ["test"] * len(labels)})
    with pytest.raises(InputError, match="train and validation parts"):
        baseline_risks(hospital(), labels, parts)


def test_trees_for_many_hours_learn_an_amount_from_a_sample_of_them(monkeypatch):
    monkeypatch.setattr(baseline, "MOST_EXAMPLES", 3000)
    stays, hours = hospital().stay_table, Hours.parse("6..30")
    rows, when = hours.of_stays(stays)
    amount = (stays["age"].to_numpy()[rows] - when).astype(np.float32)
    table = pa.table({"stay_id": stays["stay_id"].take(rows), "hour": when, "amount": amount})
    labels, split = Labels(table, Question({"amount": None}, hours)), part(hospital())
    risks, tested = (
        baseline_risks(hospital(), labels, split.parts),
        labels.of_stays(split.stay_ids("test")),
    )
    assert risks.select([0, 1]) == tested.table.select([0, 1])
    truth = tested.table["amount"].to_numpy()
    assert np.abs(risks["amount"].to_numpy() - truth).mean() < np.std(truth) / 3


def test_each_folds_risks_come_from_trees_that_never_saw_its_labels():
    labels = label(hospital(), "mortality_hospital")
    folds = [part(hospital(), f"fold={fold}/2") for fold in (1, 2)]
    risks = baseline_risks(hospital(), labels, *(fold.parts for fold in folds))
    assert risks["stay_id"] == labels.table["stay_id"]
    is_first = np.isin(risks["stay_id"], folds[0].stay_ids("test"))
    flipped = labels.table.set_column(
        2, labels.table.field(2), [labels.table[2].to_numpy() ^ is_first]
    )
    after = baseline_risks(hospital(), labelled(hospital(), flipped), *(one.parts for one in folds))
    assert after.filter(is_first) == risks.filter(is_first)
    assert after.filter(~is_first) != risks.filter(~is_first)

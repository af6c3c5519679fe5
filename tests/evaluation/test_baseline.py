import numpy as np
import pyarrow as pa
import pytest

from pulse_interop import InputError
from pulse_interop.evaluation.baseline import baseline_risks, features
from pulse_interop.schemas.labels import Target
from pulse_interop.training.metrics import auroc
from tests.tasks.worked import dataset, event, label, stay
from tests.training.judged import hospital
from tests.training.ward import labelled, part


def features_of(*stays, train=None):
    data = dataset(*stays)
    train = np.array(train or [True] * len(stays))
    return features(data, data.stay_table["stay_id"], train, 24)


def test_a_variables_statistics_equal_those_worked_by_hand():
    series = [event("hr", hour, value) for hour, value in ((-1, 80), (5, 100), (13, 60), (20, 70))]
    [row] = features_of(stay(*series, event("hr", 22), age=70, sex="male"))
    whole = [80, 70, -10, 310, 75, np.std([80, 100, 60, 70])]
    extremes, means_and_counts = [60, 100, 80, 100, 60, 70], [77.5, 5, 90, 2, 65, 3, 70, 2]
    np.testing.assert_allclose(row, [70, 1, *whole, *extremes, *means_and_counts], rtol=1e-6)


def test_what_was_not_known_at_the_hour_changes_no_feature():
    known = event("lact", 3, 2.0)
    later = event("lact", 23.5, 9.0, known=24.7), event("lact", 30, 8.0), event("hr", 25, 140)
    plain, leaky = features_of(stay(known), stay(known, *later, died_in_hospital=True), stay())[:2]
    np.testing.assert_array_equal(plain, leaky)


def test_a_treatment_marked_as_not_given_is_the_same_as_none():
    given, denied, absent = features_of(
        stay(event("mech_vent", 1)), stay(event("mech_vent", 1, 0)), stay()
    )
    np.testing.assert_array_equal(denied, absent)
    assert np.nansum(given) > np.nansum(absent)


def test_only_training_stays_choose_the_variables():
    stays = stay(event("hr", 1, 80)), stay(event("lact", 1, 2))
    assert features_of(*stays, train=[True, False]).shape == (2, 22)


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

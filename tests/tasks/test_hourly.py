"""Labels at every hour, on real stays."""

import numpy as np
import pandas as pd
import pytest

import pulse_interop as pi
from pulse_interop.tasks.labelling import onsets
from tests.tasks.worked import dataset, event, label, stay

TASKS = (
    "all,aki_24h,sepsis_6h,circulatory_failure_12h,respiratory_failure_12h,remaining_los,"
    "map<65 in 8h,tgcs<10 in 24h"
)


@pytest.fixture(scope="module")
def every_hour(demo):
    return pi.labels(demo("mimic-iv"), TASKS, "all", cohort="all").set_index(["stay_id", "hour"])


@pytest.fixture(scope="module")
def reference(open_data):
    file = open_data / "mimic-iv-demo-reference/stays.csv"
    return pd.read_csv(file, dtype={"stay_id": str}).set_index("stay_id")


@pytest.mark.parametrize("hours", ["3", "25", "47..50", "12,100"])
def test_a_label_is_the_same_alone_and_with_all_hours(demo, every_hour, hours):
    alone = pi.labels(demo("mimic-iv"), TASKS, hours, cohort="all").set_index(["stay_id", "hour"])
    assert alone.shape[1] == 25
    pd.testing.assert_frame_equal(alone, every_hour.loc[alone.index])


def test_a_stays_labels_do_not_depend_on_the_stays_beside_it(demo, every_hour):
    some = demo("mimic-iv").subset(demo("mimic-iv").stays()["stay_id"][::3])
    fewer = pi.labels(some, TASKS, "all", cohort="all").set_index(["stay_id", "hour"])
    pd.testing.assert_frame_equal(fewer, every_hour.loc[fewer.index, fewer.columns])


def test_aki_agrees_with_mimic_code_before_its_first_onset(every_hour, reference):
    first = reference[["aki_creatinine_hour", "aki_urine_hour"]].min(axis=1).rename("onset")
    hours = every_hour["aki_24h"].reset_index().join(first, on="stay_id", how="inner")
    before = hours[~(hours["hour"] >= hours["onset"])]
    theirs = before["onset"] <= before["hour"] + 24
    # A null counts as a disagreement.
    agreement = (before["aki_24h"] == theirs).fillna(False).groupby(theirs).agg(["mean", "size"])
    assert (agreement["mean"] > 0.95).all()
    assert (agreement["size"] > 900).all()


def test_sepsis_finds_the_stays_that_mimic_code_finds(every_hour, reference):
    # Once it has begun, a stay has no more labels. Nor has any stay at its very end.
    labels = every_hour["sepsis_6h"].unstack().loc[reference.index]
    ours = labels[1.0].isna() | (labels == 1).any(axis=1)
    theirs = reference["sepsis_sofa_hour"].notna()
    assert ours[theirs].mean() > 0.9
    assert (ours == theirs).mean() > 0.85


def test_each_positive_label_has_the_hour_of_its_event():
    events = event("crea", 1, 1), event("crea", 30.5, 2), event("map", 12.25, 50)
    data = dataset(stay(*events, event("tx_rbc", 25), died_in_hospital=True, death_offset=90))
    tasks = "aki_24h,map<65 in 8h,transfusion_12h,mortality_hospital,los_3d,sofa_renal"
    found = onsets(data, label(data, tasks, "2,10", cohort="all"))
    assert {task: np.nan_to_num(hours).tolist() for task, hours in found.items()} == {
        "aki_24h": [0, 30.5],
        "map<65 in 8h": [0, 13],
        "transfusion_12h": [25, 25],
        "mortality_hospital": [90, 90],
    }

import logging
import subprocess
import sys

import pandas as pd
import pytest

import pulse_interop as pi
from pulse_interop.api.labels import label_table
from pulse_interop.tasks.label_files import label_hours
from tests.tasks.worked import dataset, event, stay

TEN = [event("hr", hour, 80) for hour in range(10)]
TASKS = "mortality_icu,sofa_liver,phenotype"
STAYS = dataset(
    stay(*TEN, event("bili", 70, 1.5), died_in_icu=True, codes=[("icd10", "I10")]),
    stay(*TEN, los=50),
    stay(*TEN, age=9, codes=[("icd10", "Z00")]),
)


def test_labels_are_a_frame_that_says_what_was_left_out():
    frame = pi.labels(STAYS, hours=48)
    assert frame["stay_id"].tolist() == ["0", "1"]
    assert frame["sofa_liver"].tolist() == [1, pd.NA]
    assert frame.attrs["attrition"]["age under 18"] == 1
    assert frame.attrs["unavailable"]["sofa_renal"] == "the dataset has no record of crea"


@pytest.mark.parametrize("form", ["labels.parquet", "labels.csv", "frame"])
def test_labels_come_back_unchanged_from_each_form(tmp_path, form):
    out = None if form == "frame" else tmp_path / form
    frame = pi.labels(STAYS, TASKS, 48, out=out, cohort="all")
    # A CSV file has nowhere to keep its hour and cohort.
    stated = {"hours": 48, "cohort": "all"} if form == "labels.csv" else {}
    back = label_table(STAYS, labels=out or frame, **stated)
    assert back.equals(label_table(STAYS, TASKS, 48, cohort="all"), check_metadata=True)
    assert label_hours(back) == 48


def test_labels_made_for_another_hour_are_refused():
    with pytest.raises(pi.InputError, match="made for hour 48, not 24"):
        label_table(STAYS, hours=24, labels=pi.labels(STAYS, TASKS, 48))


def test_a_users_own_labels_are_kept_to_the_cohort_and_the_tasks_asked(caplog):
    caplog.set_level(logging.INFO)
    own = pd.DataFrame({"stay_id": [2, 1], "delirium": [1, 0], "notes": ["seen at 9:00", ""]})
    assert label_table(STAYS, "delirium", labels=own).to_pydict() == {
        "stay_id": ["1"],
        "delirium": [0],
    }
    assert "1 of 3 stays (removed, age under 18: 1; not in the labels: 1)" in caplog.text
    with pytest.raises(pi.InputError, match="no task aki"):
        label_table(STAYS, "aki", labels=own)


def test_asking_only_for_unavailable_tasks_is_an_error_with_the_reason():
    with pytest.raises(pi.InputError, match="sofa_renal, since the dataset has no record of crea"):
        label_table(STAYS, "sofa_renal")


def test_an_existing_file_is_not_replaced_unasked(tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(pi.InputError, match="--overwrite"):
        pi.labels(STAYS, out=tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == "mine"


def test_training_from_a_label_file_needs_neither_polars_nor_pydantic():
    program = (
        "import sys; sys.modules.update(polars=None, pydantic=None); "
        "import pulse_interop.api.labels, pulse_interop.tasks.splits"
    )
    subprocess.run([sys.executable, "-c", program], check=True)

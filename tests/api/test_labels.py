import logging
import subprocess
import sys

import pandas as pd
import pytest

import pulse_interop as pi
from pulse_interop.api.labels import labels_of, recognised
from pulse_interop.api.questions import parse_label_file, parse_question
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


def label_table(data, tasks=None, hours=None, labels=None, cohort=None):
    if labels is None:
        return labels_of(data, parse_question(tasks, hours, cohort))
    return recognised(data, labels_of(data, parse_label_file(labels, tasks, hours, cohort)))


def saved_as(form, folder, *arguments, **keywords):
    """Return labels in one of the ways that users pass them on."""
    out = folder / form if form.startswith("labels") else None
    frame = pi.labels(*arguments, out=out, **keywords)
    if form == "pandas.parquet":
        frame.to_parquet(out := folder / form)
    elif form == "pandas without attrs.parquet":
        frame.attrs = {}
        frame.to_parquet(out := folder / form)
    return out or frame


FORMS = ["labels.parquet", "labels.csv", "frame", "pandas.parquet", "pandas without attrs.parquet"]


@pytest.mark.parametrize("hours", [6, 24, "6,48", "40..60", "all"])
@pytest.mark.parametrize("form", FORMS)
def test_labels_come_back_with_their_hours_and_definitions_from_each_form(tmp_path, form, hours):
    given = saved_as(form, tmp_path, STAYS, TASKS, hours, cohort="all")
    back = label_table(STAYS, labels=given, cohort="all")
    expected = label_table(STAYS, TASKS, hours, cohort="all")
    assert back.table.equals(expected.table, check_metadata=True)
    assert back.question == expected.question


def test_labels_have_an_hour_unless_it_is_24_alone():
    assert list(pi.labels(STAYS, "mortality_icu")) == ["stay_id", "mortality_icu"]
    both = pi.labels(STAYS, "mortality_icu", "24,60").to_numpy().tolist()
    assert both == [["0", 24, 1], ["0", 60, 1], ["1", 24, 0]]


def test_a_column_named_hour_says_when_and_is_no_task():
    own = pd.DataFrame({"Stay_ID": [1, 0, 0], "Hour": [12, 18, 12], "delirium": [0, 1, 0]})
    found = label_table(STAYS, labels=own)
    assert found.table.to_pydict() == {
        "stay_id": ["0", "0", "1"],
        "hour": [12, 18, 12],
        "delirium": [0, 1, 0],
    }
    assert (found.question.tasks, str(found.question.hours)) == ({"delirium": None}, "12,18")


def test_labels_with_no_hour_are_used_only_at_the_hours_that_are_asked():
    own = pd.DataFrame({"stay_id": [0], "delirium": [1]})
    assert label_table(STAYS, labels=own).hours.tolist() == [24]
    assert label_table(STAYS, hours="10..12", labels=own).hours.tolist() == [10, 11, 12]


@pytest.mark.parametrize(
    ("hours", "message"),
    [([12, None], "stay 0 has no hour"), ([12, -3], "the hour -3"), ([12, 12], "at hour 12 more")],
)
def test_a_row_with_no_usable_hour_is_refused(hours, message):
    own = pd.DataFrame({"stay_id": [0, 0], "hour": hours, "delirium": [0, 1]})
    with pytest.raises(pi.InputError, match=message):
        label_table(STAYS, labels=own)


def test_labels_made_for_another_hour_are_refused():
    with pytest.raises(pi.InputError, match="made for hour 48, not 24"):
        label_table(STAYS, hours=24, labels=pi.labels(STAYS, TASKS, 48))


def test_a_users_own_labels_are_kept_to_the_cohort_and_the_tasks_asked(caplog):
    caplog.set_level(logging.INFO)
    own = pd.DataFrame({"stay_id": [2, 1], "delirium": [1, 0], "notes": ["seen at 9:00", ""]})
    assert label_table(STAYS, "delirium", labels=own).table.to_pydict() == {
        "stay_id": ["1"],
        "hour": [24],
        "delirium": [0],
    }
    assert "1 of 3 stays (removed, not in the labels: 1; age under 18: 1)" in caplog.text
    with pytest.raises(pi.InputError, match="no task aki"):
        label_table(STAYS, "aki", labels=own)


def test_asking_only_for_unavailable_tasks_is_an_error_with_the_reason():
    with pytest.raises(pi.InputError, match="sofa_renal, since the dataset has no record of crea"):
        label_table(STAYS, "sofa_renal")


def test_an_existing_file_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(pi.InputError, match="not replaced"):
        pi.labels(STAYS, out=tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == "mine"


def test_training_from_a_label_file_needs_neither_polars_nor_pydantic():
    program = (
        "import sys; sys.modules.update(polars=None, pydantic=None); "
        "import pulse_interop.api.labels, pulse_interop.tasks.splits"
    )
    subprocess.run([sys.executable, "-c", program], check=True)

"""With a moment, only the patients who were in an ICU about then are read."""

from contextlib import closing
from datetime import datetime

import pytest

from pulse_interop.adapters.registry import open_adapter
from pulse_interop.schemas.errors import InputError

MOMENT = datetime(2150, 3, 20, 8)
LOCAL = 2_000_000_001
# Each person's ICU visit: its start, its end and its type.
VISITS = {
    1: ("2150-03-03 14:00", "2150-03-06 14:00", 32817),
    2: ("2150-03-18 14:00", "2150-03-25 14:00", 32817),
    3: ("2150-02-01 14:00", None, 32817),
    4: ("2150-03-01 14:00", "2150-03-10 00:00", 32220),
    5: ("2150-03-01 14:00", "1900-01-01 00:00", 32817),
    6: ("2150-04-01 14:00", None, 32817),
}


@pytest.fixture
def folder(cdm):
    names = ("visit_detail_start_datetime", "visit_detail_end_datetime")
    return cdm(
        visit_detail=[
            dict(zip((*names, "visit_detail_type_concept_id"), visit, strict=True))
            | {"person_id": person, "visit_detail_id": person}
            for person, visit in VISITS.items()
        ],
        measurement=[{"person_id": person, "measurement_concept_id": LOCAL} for person in VISITS],
        concept=[
            {
                "concept_id": number,
                "concept_name": "Ours",
                "vocabulary_id": "X",
                "concept_code": "1",
            }
            for number in (LOCAL, LOCAL + 1)
        ],
    )


def at(moment, location, **options):
    adapter = open_adapter("omop", str(location), options)
    adapter.moment = moment
    return closing(adapter)


def test_files_give_the_stays_that_may_hold_the_moment_and_an_empty_icu_is_no_error(folder):
    with at(MOMENT, folder) as adapter:
        assert adapter.stays()["patient_id"].to_list() == [2, 3, 4, 5]
    with at(datetime(2140, 1, 1), folder) as adapter:
        assert adapter.stays().is_empty()
    with at(MOMENT, folder, icu_concepts="7") as adapter, pytest.raises(InputError, match="No ICU"):
        adapter.stays()


def test_a_database_sends_only_their_rows_and_the_concepts_in_those(postgres, folder):
    postgres.load(folder, "current")
    with at(MOMENT, postgres.url, schema="current") as adapter:
        assert adapter.stays()["patient_id"].to_list() == [2, 3, 4, 5]
        [records] = [batch for part in adapter.parts() for batch in adapter.records(part)]
        assert records["patient_id"].to_pylist() == [2, 3, 4, 5]
        assert set(records["label"].to_pylist()) == {"Ours"}
        assert len(adapter._vocabulary.concepts) == 1


def test_a_cohort_gives_its_entries_about_then(cdm):
    entries = [
        {"subject_id": person, "cohort_start_date": start[:10], "cohort_end_date": end[:10]}
        for person, (start, end, _) in list(VISITS.items())[:2]
    ]
    with at(MOMENT, cdm(cohort=entries), cohort_table="cohort") as adapter:
        assert adapter.stays()["patient_id"].to_list() == [2]


def test_a_feed_that_stopped_long_ago_still_has_the_patients_whose_hospital_visit_is_open(cdm):
    extract = "2150-03-06 14:00"
    folder = cdm(
        visit_detail=[
            {"person_id": person, "visit_detail_id": person, "visit_detail_end_datetime": end}
            for person, end in ((1, extract), (2, "2150-03-05 14:00"))
        ],
        visit_occurrence=[
            {"person_id": person, "visit_type_concept_id": 32220, "visit_end_datetime": extract}
            for person in (1, 2)
        ],
    )
    with at(MOMENT, folder) as adapter:
        assert adapter.stays()["patient_id"].to_list() == [1]

import polars as pl
import pytest

import pulse_interop as pi

# One woman, in hospital from 2 to 10 March and in the ICU from the 3rd at 14:00 to the 6th.
ORDINARY_ROWS = {
    "person": {"person_id": 1, "gender_concept_id": 8532, "year_of_birth": 2100},
    "death": {"person_id": 1, "death_date": None},
    "visit_occurrence": {
        "visit_occurrence_id": 10,
        "person_id": 1,
        "visit_concept_id": 9201,
        "visit_start_datetime": "2150-03-02 09:00",
        "visit_end_datetime": "2150-03-10 11:00",
        "discharged_to_concept_id": 8536,
    },
    "visit_detail": {
        "visit_detail_id": 100,
        "visit_occurrence_id": 10,
        "person_id": 1,
        "visit_detail_concept_id": 32037,
        "visit_detail_start_datetime": "2150-03-03 14:00",
        "visit_detail_end_datetime": "2150-03-06 14:00",
    },
    "measurement": {
        "person_id": 1,
        "measurement_concept_id": 3027018,
        "measurement_type_concept_id": 32817,
        "measurement_datetime": "2150-03-03 15:00",
        "value_as_number": 80,
    },
    "observation": {
        "person_id": 1,
        "observation_concept_id": 4127294,
        "observation_type_concept_id": 32817,
        "observation_datetime": "2150-03-03 15:00",
        "visit_occurrence_id": 10,
    },
    "drug_exposure": {
        "person_id": 1,
        "drug_concept_id": 1321341,
        "drug_type_concept_id": 32818,
        "drug_exposure_start_datetime": "2150-03-04 08:00",
        "drug_exposure_end_datetime": "2150-03-06 08:00",
    },
    "procedure_occurrence": {
        "person_id": 1,
        "procedure_concept_id": 44790095,
        "procedure_type_concept_id": 32817,
        "procedure_date": "2150-03-04",
    },
    "condition_occurrence": {
        "person_id": 1,
        "visit_occurrence_id": 10,
        "condition_start_date": "2150-03-03",
    },
}
ALWAYS = ("person", "visit_occurrence", "visit_detail", "measurement")


@pytest.fixture
def cdm(tmp_path_factory):
    """cdm(measurement=[{...}]) writes a CDM whose rows differ so from the ordinary ones."""

    def write(**tables):
        folder = tmp_path_factory.mktemp("cdm")
        for name, rows in {**{name: [{}] for name in ALWAYS}, "death": [], **tables}.items():
            if rows is not None:
                ordinary = ORDINARY_ROWS.get(name, {})
                frame = pl.DataFrame([ordinary | row for row in rows or [{}]], strict=False)
                frame.head(len(rows)).write_csv(folder / f"{name}.csv")
        return folder

    return write


@pytest.fixture
def convert(cdm):
    return lambda options=None, **tables: pi.convert("omop", cdm(**tables), **(options or {}))

"""CLIF's ICU visits, with the outcomes and diagnoses of their hospitalisations."""

from typing import Final

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.clif.categories import category
from pulse_interop.tables import CODE, NUMBER, TEXT, WRITTEN_TIME, Tables

_ADT: Final = {
    "hospitalization_id": TEXT,
    "in_dttm": WRITTEN_TIME,
    "out_dttm": WRITTEN_TIME,
    "location_category": CODE,
}
_HOSPITALIZATION: Final = {
    "patient_id": TEXT,
    "hospitalization_id": TEXT,
    "admission_dttm": WRITTEN_TIME,
    "discharge_dttm": WRITTEN_TIME,
    "age_at_admission": NUMBER,
    "discharge_category": CODE,
}
# The categories of discharge, as the shared table of destinations has them. Any other is a place
# to which the patient went alive.
_DESTINATIONS: Final = {"expired": "died", "still_admitted": "still a patient", "missing": ""}


def icu_visits(tables: Tables, adt: str, hospitalization: str, patient: str) -> pa.Table:
    """Return a row for each bed in an ICU. CLIF has no id for a stay, so rows share one."""
    moves = tables.read(adt, _ADT, {"hospital_id": TEXT})
    in_icu = columns.among(category(moves["location_category"]), ["icu"])
    visits, is_last = moves.filter(in_icu), _is_last(moves).filter(in_icu)
    admission = _rows_for(visits, tables.read(hospitalization, _HOSPITALIZATION))
    person = _rows_for(admission, tables.read(patient, {"patient_id": TEXT, "sex_category": TEXT}))

    discharge = category(admission["discharge_category"]).cast(TEXT)
    is_place = pc.invert(pc.is_in(discharge, pa.array(_DESTINATIONS)))
    named = columns.translated(discharge, _DESTINATIONS).cast(TEXT)
    destination = pc.if_else(pc.and_(is_place, discharge.is_valid()), "home", named)
    return pa.table(
        {
            "stay_id": visits["hospitalization_id"],
            "patient_id": admission["patient_id"],
            "hospital_stay_id": visits["hospitalization_id"],
            "site": visits["hospital_id"],
            "age": admission["age_at_admission"],
            "sex": person["sex_category"],
            "admitted_at": visits["in_dttm"],
            "discharged_at": visits["out_dttm"],
            "may_merge": pa.repeat(True, len(visits)),
            "destination": pc.if_else(is_last, destination, None),
            "hospital_destination": destination,
            "hospital_admitted_at": admission["admission_dttm"],
            "hospital_discharged_at": admission["discharge_dttm"],
            "records_deaths": pa.repeat(True, len(visits)),
        }
    )


def _is_last(moves: pa.Table) -> pa.Array:
    """Mark the bed from which each patient left the hospital."""
    entered = pc.struct_field(moves["in_dttm"], "time")
    frame = pl.DataFrame(pa.table({"id": moves["hospitalization_id"], "entered": entered}))
    return frame.select(pl.col("entered") == pl.max("entered").over("id")).to_series().to_arrow()


def _rows_for(owners: pa.Table, table: pa.Table) -> pa.Table:
    """Look rows up rather than join them, so that a row listed twice cannot multiply stays."""
    key = "hospitalization_id" if "hospitalization_id" in table.column_names else "patient_id"
    return table.take(pc.index_in(owners[key], table[key]))


def deaths(tables: Tables, patient: str) -> pa.Table:
    people = tables.read(patient, {"patient_id": TEXT, "death_dttm": WRITTEN_TIME})
    dead = people.filter(pc.struct_field(people["death_dttm"], "time").is_valid())
    return dead.rename_columns({"death_dttm": "died_at"})


def diagnoses(tables: Tables, table: str) -> pa.Table:
    wanted = {"hospitalization_id": TEXT, "diagnosis_code": TEXT, "diagnosis_code_format": CODE}
    billed = tables.read(table, wanted)
    versions = columns.extracted(category(billed["diagnosis_code_format"]), r"icd_?(?P<n>9|10)")
    return pa.table(
        {
            "hospital_stay_id": billed["hospitalization_id"],
            "system": columns.prefixed("icd", versions),
            "code": billed["diagnosis_code"],
        }
    )

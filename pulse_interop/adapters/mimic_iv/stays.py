"""MIMIC-IV's ICU stays, with the outcomes and diagnoses of their admissions."""

from datetime import timedelta
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.columns import prefixed
from pulse_interop.tables.base import CODE, INTEGER, NUMBER, TEXT, WRITTEN_TIME, Tables

# State death records were searched up to a year after each patient's last discharge.
_FOLLOW_UP: Final = timedelta(days=365)


def stays(hosp: Tables, icu: Tables) -> pa.Table:
    stay = icu.read(
        "icustays",
        {
            "subject_id": INTEGER,
            "hadm_id": INTEGER,
            "stay_id": INTEGER,
            "intime": WRITTEN_TIME,
            "outtime": WRITTEN_TIME,
        },
    )
    patients = hosp.read(
        "patients",
        {
            "subject_id": INTEGER,
            "gender": TEXT,
            "anchor_age": NUMBER,
            "anchor_year": NUMBER,
            "dod": WRITTEN_TIME,
        },
    )
    admissions = hosp.read(
        "admissions",
        {
            "hadm_id": INTEGER,
            "admittime": WRITTEN_TIME,
            "dischtime": WRITTEN_TIME,
            "deathtime": WRITTEN_TIME,
            "hospital_expire_flag": TEXT,
        },
    )
    # Looked up rather than joined, so that a row listed twice cannot multiply stays.
    patient = patients.take(pc.index_in(stay["subject_id"], patients["subject_id"]))
    admission = admissions.take(pc.index_in(stay["hadm_id"], admissions["hadm_id"]))
    years_since_anchor = pc.subtract(pc.year(_clock(stay["intime"])), patient["anchor_year"])
    return pa.table(
        {
            "stay_id": stay["stay_id"],
            "patient_id": stay["subject_id"],
            "hospital_stay_id": stay["hadm_id"],
            "age": pc.add(patient["anchor_age"], years_since_anchor),
            "sex": patient["gender"],
            "admitted_at": stay["intime"],
            "discharged_at": stay["outtime"],
            "died_in_hospital": admission["hospital_expire_flag"],
            "died_at": admission["deathtime"],
            "death_date": _clock(patient["dod"]).cast(pa.date32()),
            "hospital_admitted_at": admission["admittime"],
            "hospital_discharged_at": admission["dischtime"],
            "followed_until": _later(admission["dischtime"], _FOLLOW_UP),
        }
    )


def _clock(times: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.struct_field(times, "time")


def _later(times: pa.ChunkedArray, span: timedelta) -> pa.ChunkedArray:
    clock, *claims = times.flatten()
    return pc.make_struct(pc.add(clock, span), *claims, field_names=WRITTEN_TIME.names)


def diagnoses(hosp: Tables) -> pa.Table:
    billed = hosp.read("diagnoses_icd", {"hadm_id": INTEGER, "icd_code": CODE, "icd_version": CODE})
    return pa.table(
        {
            "hospital_stay_id": billed["hadm_id"],
            "system": prefixed("icd", billed["icd_version"]),
            "code": billed["icd_code"],
        }
    )

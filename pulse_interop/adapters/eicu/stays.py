"""eICU's unit stays, with their outcomes and diagnoses."""

from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.eicu.layout import STAY, days
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.base import CODE, INTEGER, NUMBER, TEXT, Tables

_PATIENT: Final = {
    STAY: INTEGER,
    "uniquepid": TEXT,
    "patienthealthsystemstayid": INTEGER,
    "hospitalid": TEXT,
    "gender": TEXT,
    "age": TEXT,
    "unitdischargeoffset": NUMBER,
    "unitdischargestatus": TEXT,
    "hospitaladmitoffset": NUMBER,
    "hospitaldischargeoffset": NUMBER,
    "hospitaldischargestatus": TEXT,
}

# One column holds both versions. ICD-9's E codes have three digits before the dot, and ICD-10's
# have two. Its V codes are taken for ICD-9's, since ICD-10's are only traffic accidents.
_ICD9: Final = r"^(?:\d|V\d|E\d{3})"


def stays(tables: Tables) -> pa.Table:
    """eICU has no time of death; a death is at the discharge that reports it."""
    rows = tables.read("patient", _PATIENT)
    died_in_icu = _expired(rows, "unitdischargestatus")
    # A few who died in the unit are written as leaving the hospital alive, minutes later.
    died_in_hospital = pc.if_else(
        died_in_icu.fill_null(False), True, _expired(rows, "hospitaldischargestatus")
    )
    return pa.table(
        {
            "stay_id": rows[STAY],
            "patient_id": rows["uniquepid"],
            "hospital_stay_id": rows["patienthealthsystemstayid"],
            "site": rows["hospitalid"],
            "age": pc.if_else(
                columns.matching(rows["age"], "^>"), 90, columns.numbers(rows["age"])
            ),
            "sex": rows["gender"],
            "los": days(rows["unitdischargeoffset"]),
            "died_in_icu": died_in_icu,
            "died_in_hospital": died_in_hospital,
            "hospital_admission_offset": days(rows["hospitaladmitoffset"]),
            "hospital_discharge_offset": days(rows["hospitaldischargeoffset"]),
        }
    )


def diagnoses(tables: Tables) -> pa.Table:
    # A diagnosis is listed again at each review of the patient.
    rows = tables.read("diagnosis", {STAY: INTEGER, "icd9code": CODE}).unify_dictionaries()
    rows = rows.drop_null().group_by(rows.column_names, use_threads=False).aggregate([])
    listed = pc.split_pattern(rows["icd9code"].cast(TEXT), ",").combine_chunks()
    codes = pc.utf8_trim_whitespace(listed.flatten())
    return pa.table(
        {
            "stay_id": rows[STAY].take(listed.value_parent_indices()),
            "system": pc.if_else(columns.matching(codes, _ICD9), "icd9", "icd10"),
            "code": codes,
        }
    )


def _expired(rows: pa.Table, column: str) -> pa.ChunkedArray:
    status = pc.utf8_lower(rows[column])
    if unknown := set(status.unique().to_pylist()) - {"alive", "expired", None}:
        raise InputError(f'patient: "{min(unknown)}" in {column} is neither Alive nor Expired')
    return pc.equal(status, "expired")

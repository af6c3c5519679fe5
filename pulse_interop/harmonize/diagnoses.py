"""Raw diagnoses become each ICU stay's distinct ICD codes."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.contract import RAW_DIAGNOSES, Frame
from pulse_interop.harmonize.frames import to_arrow
from pulse_interop.schemas.stays import DIAGNOSES


def harmonize_diagnoses(
    frame: Frame | None, stays: pa.Table
) -> tuple[pa.Table, list[dict[str, Any]]]:
    """Return the diagnoses table and its entries in the audit."""
    if frame is None:
        return DIAGNOSES.empty_table(), []
    raw = to_arrow(frame, RAW_DIAGNOSES, "diagnoses")
    coded = raw.filter(pc.field("code").is_valid() & pc.field("system").isin(["icd9", "icd10"]))
    owners = {key: pc.is_in(coded[key], stays[key].drop_null()) for key in RAW_DIAGNOSES.names[:2]}
    owners["hospital_stay_id"] = pc.and_(owners["hospital_stay_id"], coded["stay_id"].is_null())

    own = coded.filter(owners["stay_id"])
    of_hospital_stay = coded.filter(owners["hospital_stay_id"]).drop_columns("stay_id")
    shared = of_hospital_stay.join(stays.select(list(owners)), "hospital_stay_id")
    found = pa.concat_tables(table.select(DIAGNOSES.names) for table in (own, shared))
    codes = pc.utf8_upper(pc.utf8_trim_whitespace(pc.replace_substring(found["code"], ".", "")))
    found = found.drop_columns("code").append_column("code", codes)
    distinct = found.group_by(DIAGNOSES.names, use_threads=False).aggregate([])

    kept = own.num_rows + of_hospital_stay.num_rows
    audit = [
        {"table": "diagnoses", "reason": reason, "rows": rows}
        for reason, rows in (
            (None, kept),
            ("not an ICD-9 or ICD-10 code", raw.num_rows - coded.num_rows),
            ("not of an ICU stay", coded.num_rows - kept),
        )
    ]
    return distinct.sort_by([(name, "ascending") for name in DIAGNOSES.names]), audit

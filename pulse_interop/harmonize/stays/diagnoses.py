"""Raw diagnoses become each ICU stay's distinct ICD codes."""

from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.contract import RAW_DIAGNOSES, Frame
from pulse_interop.harmonize.frames import to_arrow, with_all_columns
from pulse_interop.schemas.stays import DIAGNOSES


def harmonize_diagnoses(
    frame: Frame | None, stays: pa.Table, visits: pl.DataFrame
) -> tuple[pa.Table, list[dict[str, Any]]]:
    """Return the diagnoses table and its entries in the audit. See `Admissions.visits`."""
    if frame is None:
        return DIAGNOSES.empty_table(), []
    raw = with_all_columns(to_arrow(frame, RAW_DIAGNOSES, "diagnoses"), RAW_DIAGNOSES)
    coded = raw.filter(pc.field("code").is_valid() & pc.field("system").isin(["icd9", "icd10"]))
    of_visits = pa.table(
        {
            "visit": visits["stay_id"].to_arrow().cast(pa.string()),
            "stay_id": stays["stay_id"].take(visits["stay"].to_arrow()),
        }
    )
    own = coded.filter(pc.is_in(coded["stay_id"], of_visits["visit"]))
    is_billed = pc.is_in(coded["hospital_stay_id"], stays["hospital_stay_id"].drop_null())
    of_hospital_stay = coded.filter(pc.and_(is_billed, coded["stay_id"].is_null()))
    of_hospital_stay = of_hospital_stay.drop_columns("stay_id")
    joined = (
        own.rename_columns({"stay_id": "visit"}).join(of_visits, "visit"),
        of_hospital_stay.join(stays.select(["stay_id", "hospital_stay_id"]), "hospital_stay_id"),
    )
    found = pa.concat_tables(table.select(DIAGNOSES.names) for table in joined)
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

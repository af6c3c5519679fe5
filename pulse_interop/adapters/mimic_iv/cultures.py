"""MIMIC-IV's `microbiologyevents`: when each specimen was taken, and none of its results."""

from collections.abc import Iterator
from typing import Final

import pyarrow as pa

from pulse_interop.adapters import columns
from pulse_interop.adapters.mimic_items import PREFIX
from pulse_interop.tables.base import CODE, INTEGER, TIME, Tables

TABLE: Final = "microbiologyevents"
_COLUMNS: Final = {
    "subject_id": INTEGER,
    "micro_specimen_id": INTEGER,
    "chartdate": TIME,
    "charttime": TIME,
    "spec_type_desc": CODE,
}


def specimens(hosp: Tables, piece: str) -> Iterator[pa.Table]:
    for rows in hosp.batches(TABLE, _COLUMNS, part=piece):
        timed = rows.filter(rows["charttime"].is_valid())
        dated = rows.filter(rows["charttime"].is_null())
        yield _taken(timed, timed["charttime"])
        yield _taken(dated, dated["chartdate"].cast(pa.date32()))


def _taken(rows: pa.Table, time: pa.ChunkedArray) -> pa.Table:
    return pa.table(
        {
            "patient_id": rows["subject_id"],
            "time": time,
            "code": columns.prefixed(f"{PREFIX}specimen/", rows["spec_type_desc"]),
            # A specimen has a row for each test, organism and antibiotic, and counts once.
            "record": rows["micro_specimen_id"].cast(pa.uint64()),
        }
    )

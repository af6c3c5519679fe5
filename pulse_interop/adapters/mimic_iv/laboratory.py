"""MIMIC-IV's `labevents`."""

from collections.abc import Iterator
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.mimic_iv.items import Items
from pulse_interop.tables.base import CODE, INTEGER, NUMBER, TEXT, WRITTEN_TIME, Tables

_COLUMNS: Final = {
    # Not hadm_id, which many results from within a stay lack.
    "subject_id": INTEGER,
    "itemid": INTEGER,
    "charttime": WRITTEN_TIME,
    "storetime": WRITTEN_TIME,
    "value": CODE,
    "valuenum": NUMBER,
    "valueuom": CODE,
}

# A result beyond the assay's range often stands only at the head of the comment: "<0.01.  ...".
_BOUND: Final = r"^(?P<bound>[<>]=?\d*\.?\d+)\.?(?:\s|$)"


def results(hosp: Tables, piece: str, items: Items) -> Iterator[pa.Table]:
    for rows in hosp.batches(
        "labevents", _COLUMNS, {"labevent_id": INTEGER, "comments": TEXT}, piece
    ):
        text = _wording(rows)
        yield pa.table(
            {
                "patient_id": rows["subject_id"],
                "time": rows["charttime"],
                "known_time": rows["storetime"],
                **items.describe(rows["itemid"]),
                "kind": columns.constant("lab", len(rows)),
                "value": pc.coalesce(rows["valuenum"], columns.numbers(text)),
                "unit": rows["valueuom"],
                "text": text,
                "record": columns.record_ids(rows["labevent_id"].fill_null(0)),
            }
        )


def _wording(rows: pa.Table) -> pa.DictionaryArray:
    text = columns.wording(rows["value"])
    no_result = pc.and_(rows["valuenum"].is_null(), text.is_null())
    bounds = columns.extracted(pc.if_else(no_result, rows["comments"], None), _BOUND)
    return columns.either(no_result, bounds, text)

"""Raw diagnoses become each ICU stay's distinct ICD codes."""

from typing import Any, Final

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.columns import per_value
from pulse_interop.adapters.contract import RAW_DIAGNOSES, Frame
from pulse_interop.harmonize.frames import to_arrow, with_all_columns
from pulse_interop.schemas.stays import DIAGNOSES
from pulse_interop.tables import CODE

# A hospital has millions of diagnoses, so they stay dictionary-encoded until the end.
_ENCODED: Final = pa.schema(dict.fromkeys(RAW_DIAGNOSES.names, CODE))


def harmonize_diagnoses(
    frame: Frame | None, stays: pa.Table, visits: pl.DataFrame
) -> tuple[pa.Table, list[dict[str, Any]]]:
    """Return the diagnoses table and its entries in the audit. See `Admissions.visits`."""
    if frame is None:
        return DIAGNOSES.empty_table(), []
    given = with_all_columns(to_arrow(frame, _ENCODED, "diagnoses"), _ENCODED)
    given = given.drop_columns("code").append_column("code", per_value(given["code"], _plain))
    raw = pl.DataFrame(given).rename({"stay_id": "visit"})
    coded = raw.filter(pl.col("code").is_not_null(), pl.col("system").is_in(["icd9", "icd10"]))

    ids = pl.DataFrame(stays.select(["stay_id", "hospital_stay_id"])).cast(pl.Categorical)
    of_visits = visits.select(visit=pl.col("stay_id").cast(pl.Categorical))
    of_visits = of_visits.with_columns(ids["stay_id"].gather(visits["stay"]))
    owners = (
        (coded, of_visits, "visit"),
        (coded.filter(pl.col("visit").is_null()), ids, "hospital_stay_id"),
    )
    kept = sum(len(rows.join(owner, key, how="semi")) for rows, owner, key in owners)
    found = pl.concat(rows.join(owner, key).select(DIAGNOSES.names) for rows, owner, key in owners)

    audit = [
        {"table": "diagnoses", "reason": reason, "rows": rows}
        for reason, rows in (
            (None, kept),
            ("not an ICD-9 or ICD-10 code", len(raw) - len(coded)),
            ("not of an ICU stay", len(coded) - kept),
        )
    ]
    return _distinct_in_order(found).to_arrow().cast(DIAGNOSES), audit


def _distinct_in_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Sorting by one integer takes a fraction of the memory that sorting by three texts does."""
    key = np.zeros(len(rows), np.int64)
    for column in rows:
        texts = column.unique().cast(pl.String).sort()
        key = key * len(texts) + column.cast(pl.Enum(texts)).to_physical().to_numpy()
    return rows[np.unique(key, return_index=True)[1]]


def _plain(codes: pa.Array) -> pa.Array:
    return pc.utf8_upper(pc.utf8_trim_whitespace(pc.replace_substring(codes, ".", "")))

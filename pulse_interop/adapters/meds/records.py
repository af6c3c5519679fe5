"""The rows of a MEDS file as raw records."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns, standard_codes
from pulse_interop.adapters.meds.codes import Dictionary
from pulse_interop.tables import CODE, INTEGER, NUMBER, TEXT, TIME, file_batches

REQUIRED: Final = {"subject_id": INTEGER, "time": TIME, "code": CODE}
_VALUES: Final = {"numeric_value": NUMBER, "text_value": CODE}
# Columns that the standard leaves to each conversion, and the raw records' names for them.
_OF_SITES: Final = {
    "unit": ("unit", CODE),
    "end": ("end_time", TIME),
    "order_id": ("link", CODE),
    "statusdescription": ("status", CODE),
    "ordercategorydescription": ("order_description", CODE),
}
_OF_OUR_EXPORT: Final = {
    "stay_id": ("stay_id", CODE),
    "occurred_at": ("occurred_at", TIME),
    "replaced_at": ("replaced_at", TIME),
    "order_name": ("order_name", CODE),
    "order_description": ("order_description", CODE),
    "event_id": ("link", INTEGER),
}


def of_file(file: Path, dictionary: Dictionary, is_our_export: bool) -> Iterator[pa.Table]:
    """A file holds whole subjects, so the end of each infusion is in the file of its start."""
    extensions = _OF_OUR_EXPORT if is_our_export else _OF_SITES
    optional = _VALUES | {name: kind for name, (_, kind) in extensions.items()}
    edges = []
    for rows in file_batches(file, REQUIRED, optional):
        coded = dictionary.describe(rows["code"])
        del coded["diagnosis"]
        records = {"patient_id": rows["subject_id"], "time": rows["time"], **coded}
        records |= {name: rows[column] for column, (name, _) in extensions.items()}
        records["value"] = rows["numeric_value"]
        text = rows["text_value"] if is_our_export else columns.wording(rows["text_value"])
        records["text"] = columns.either(text.is_valid(), text, coded["text"])
        if is_our_export:
            records["edge"] = columns.only(records["link"].is_valid(), coded["edge"])
        else:
            unit = columns.either(rows["unit"].is_valid(), rows["unit"], coded["unit"])
            records["unit"] = _with_analytes(unit, coded["synonyms"])
            # Rows have no ids, so equal rows count once unless they are of different orders.
            records["record"] = pl.Series(records["link"].cast(TEXT)).hash().to_arrow()
        table, is_edge = pa.table(records), records["edge"].is_valid()
        edges.append(table.filter(is_edge))
        yield table.filter(pc.invert(is_edge)).drop_columns(["edge", "link"])
    if sum(map(len, edges)):
        yield from _joined(pa.concat_tables(edges))


def _with_analytes(units: pa.DictionaryArray, synonyms: pa.DictionaryArray) -> pa.DictionaryArray:
    for codes in synonyms.dictionary.to_pylist():
        if (row := standard_codes.first_mapped(codes.splitlines())).analyte:
            annotated = {
                unit: standard_codes.with_analyte(unit, row) or unit
                for unit in units.dictionary.to_pylist()
            }
            is_of_row = columns.among(synonyms, [codes])
            units = columns.either(is_of_row, columns.translated(units, annotated), units)
    return units


def _joined(edges: pa.Table) -> Iterator[pa.Table]:
    """Give each start the time and the amount of its end: the first with the first, and so on."""
    keys = ["patient_id", "code", "link"]
    rows = pl.DataFrame(edges.select([*keys, "edge", "time"])).with_row_index("row")
    rows = rows.with_columns(rank=pl.col("time").rank("ordinal").over(*keys, "edge"))
    starts, ends = rows.filter(edge="start"), rows.filter(edge="end")
    pairs = starts.join(ends, [*keys, "rank"], how="left", nulls_equal=True, suffix="_of_end")
    in_order = pl.when(pl.col("time_of_end") >= pl.col("time")).then("row_of_end")
    start = edges.take(pairs["row"].to_arrow())
    end = edges.take(pairs.select(in_order).to_series().to_arrow())

    ended = {
        "end_time": end["occurred_at" if "occurred_at" in edges.column_names else "time"],
        "amount": end["value"],
        "amount_unit": end["unit"],
    }
    if "status" in edges.column_names:
        ended["status"] = end["status"]
    kept = {name: start[name] for name in edges.column_names if name not in ("edge", "link")}
    yield pa.table(kept | ended)

    absorbed = edges.take(ends["row"].to_arrow()).drop_columns(["edge", "link", "drop"])
    is_end = pa.array(np.ones(len(absorbed), dtype=bool))
    yield absorbed.append_column("drop", columns.where(is_end, "the end of another row"))

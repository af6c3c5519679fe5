"""A table as a Parquet or CSV file."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

# What makes a spreadsheet take a cell for a formula. A negative number is left alone.
_FORMULA = r"^(\s*[=+@]|[\t\r]|\s*-.*[^\d.]|\s*-.*\n)"


def write_table(table: pa.Table, path: Path) -> None:
    """Write `.parquet`, or else CSV in which a spreadsheet will run no cell as a formula."""
    if path.suffix.lower() == ".parquet":
        pq.write_table(table, path)
    else:
        names = _inert(pa.array(table.column_names, pa.string())).to_pylist()
        arrow_csv.write_csv(pa.table(list(map(_csv_cells, table.columns)), names), path)


def _csv_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ";")
    if pa.types.is_primitive(column.type):
        return column
    return _inert(column.cast(pa.string()))


def _inert(text: pa.ChunkedArray) -> pa.ChunkedArray:
    quoted = pc.binary_join_element_wise("'", text, "")
    return pc.if_else(pc.match_substring_regex(text, _FORMULA), quoted, text)

"""Fast work on Arrow columns. A look-up in encoded text is done once for each distinct value."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Scalar = TypeVar("Scalar", bound=np.generic)


def is_valid(cells: pa.Array | pa.ChunkedArray) -> npt.NDArray[np.bool_]:
    """Mark the cells that are not null, ten times faster than by way of Arrow's own `is_valid`."""
    cells = one_array(cells)
    if cells.null_count in (0, len(cells)):
        return np.full(len(cells), not cells.null_count)
    bits = np.unpackbits(np.frombuffer(cells.buffers()[0], np.uint8), bitorder="little")
    return bits[cells.offset : cells.offset + len(cells)].view(bool)


def masked(values: npt.NDArray[np.generic], valid: npt.NDArray[np.bool_]) -> pa.Array:
    """Return numbers or times with nulls, several times faster than `pa.array` with a mask."""
    buffers = map(pa.py_buffer, (np.packbits(valid, bitorder="little"), values.view(np.uint8)))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), list(buffers))


def stored_values(cells: pa.Array) -> npt.NDArray[Any]:
    """Return numbers or times without a copy. What stands in a null's place is arbitrary."""
    kind, stop = cells.type.to_pandas_dtype(), cells.offset + len(cells)
    return np.frombuffer(cells.buffers()[1], kind, stop)[cells.offset :]


def taken(table: pa.Table, rows: npt.NDArray[np.integer]) -> pa.Table:
    """Do as `Table.take`, which is three times slower on columns that have nulls."""
    return pa.table([taken_cells(column, rows) for column in table.columns], table.column_names)


def taken_cells(column: pa.Array | pa.ChunkedArray, rows: npt.NDArray[np.integer]) -> pa.Array:
    cells = one_array(column)
    if pa.types.is_dictionary(cells.type):
        indices = taken_cells(cells.indices, rows)
        return pa.DictionaryArray.from_arrays(indices, cells.dictionary, safe=False)
    if cells.null_count == len(cells):
        return pa.nulls(len(rows), cells.type)
    if cells.null_count and pa.types.is_primitive(cells.type) and cells.type != pa.bool_():
        return masked(stored_values(cells).take(rows), is_valid(cells).take(rows)).view(cells.type)
    return cells.take(rows)


def one_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column in one piece, copying only if it is in several."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def among(column: pa.ChunkedArray, test: Callable[[str], bool]) -> npt.NDArray[np.bool_]:
    """Mark the rows whose text passes a test."""
    encoded = one_array(column)
    passes = np.fromiter(map(test, encoded.dictionary.to_numpy(zero_copy_only=False)), bool)
    return _of_each_row(encoded, passes, np.False_)


def only_variables(shard: pa.Table, names: Collection[str]) -> pa.Table:
    return taken(shard, np.flatnonzero(places(shard["event"], list(names)) >= 0))


def numbered(shard: pa.Table, stay_table: pa.Table) -> pa.Table:
    """Replace each `stay_id` by its row in the stay table."""
    ids = one_array(shard["stay_id"])
    # Hashing the shard's few ids is cheaper than hashing the whole table's for every shard.
    found = pc.index_in(stay_table["stay_id"], ids.dictionary).fill_null(-1).to_numpy()
    rows = np.zeros(len(ids.dictionary), dtype=np.int32)
    rows[found[found >= 0]] = np.flatnonzero(found >= 0)
    position = shard.column_names.index("stay_id")
    return shard.set_column(position, "stay_id", pa.array(rows).take(ids.indices))


def places(
    column: pa.ChunkedArray, names: Sequence[str | None] | pa.Array
) -> npt.NDArray[np.int32]:
    """Return where each row of a dictionary-encoded column is in `names`, or -1."""
    encoded = one_array(column).dictionary_encode()
    found = pc.index_in(encoded.dictionary, pa.array(names, pa.string())).fill_null(-1)
    return _of_each_row(encoded, found.to_numpy(), np.int32(-1))


def _of_each_row(
    encoded: pa.DictionaryArray, by_text: npt.NDArray[Scalar], of_null: Scalar
) -> npt.NDArray[Scalar]:
    indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    return np.asarray(np.append(by_text, of_null).take(indices.to_numpy()))

"""The distinct combinations in some columns, so that each is worked out once and not per row."""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt
import pyarrow as pa


def combinations(
    columns: Iterable[pa.Array], rows: int
) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int32]]:
    """Return one example row for each combination, and each row's index among the examples."""
    key, span = np.zeros(rows, np.int64), 1
    encoded = (column.dictionary_encode() for column in columns if column.null_count < rows)
    # Columns that share their indices, as those from `spread` do, tell the same rows apart.
    for column in {_place(column.indices): column for column in encoded}.values():
        size = len(column.dictionary) + bool(column.null_count)
        if size == 1:
            continue
        if span * size >= 2**62:
            key, span = _numbered(key).astype(np.int64), rows
        indices = column.indices
        if column.null_count:
            indices = indices.cast(pa.int32()).fill_null(size - 1)
        key *= size
        key += indices.to_numpy()
        span *= size
    index = _numbered(key)
    examples = np.empty(index.max(initial=-1) + 1, np.int64)
    examples[index] = np.arange(rows)
    return examples, index


def spread(texts: pa.Array, index: pa.Array) -> pa.DictionaryArray:
    """Give each row its combination's text, with no work for each row.

    Nulls stay in the dictionary, where much of Arrow does not expect them. So use this only for
    the columns of records that say what a row is, which are read once for each combination.
    """
    return pa.DictionaryArray.from_arrays(index, texts, safe=False)


def _place(array: pa.Array) -> tuple[int, ...]:
    return array.offset, *(buffer.address for buffer in array.buffers() if buffer)


def _numbered(keys: npt.NDArray[np.int64]) -> npt.NDArray[np.int32]:
    indices: npt.NDArray[np.int32] = pa.array(keys).dictionary_encode().indices.to_numpy()
    return indices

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
    for column in columns:
        if column.null_count == rows:
            continue
        encoded = column.dictionary_encode()
        size = len(encoded.dictionary) + bool(encoded.null_count)
        if size == 1:
            continue
        if span * size >= 2**62:
            key, span = _numbered(key).astype(np.int64), rows
        indices = encoded.indices
        if encoded.null_count:
            indices = indices.cast(pa.int32()).fill_null(size - 1)
        key *= size
        key += indices.to_numpy()
        span *= size
    index = _numbered(key)
    examples = np.empty(index.max() + 1, np.int64)
    examples[index] = np.arange(rows)
    return examples, index


def _numbered(keys: npt.NDArray[np.int64]) -> npt.NDArray[np.int32]:
    indices: npt.NDArray[np.int32] = pa.array(keys).dictionary_encode().indices.to_numpy()
    return indices

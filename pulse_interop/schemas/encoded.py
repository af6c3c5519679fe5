"""Look-ups on a shard's dictionary-encoded columns, done once for each distinct value."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc


def among(column: pa.ChunkedArray, test: Callable[[str], bool]) -> pa.Array:
    """Mark the rows whose text passes a test."""
    encoded = column.combine_chunks()
    passes = pa.array(map(test, encoded.dictionary.to_pylist()), pa.bool_())
    return passes.take(encoded.indices).fill_null(False)


def only_variables(shard: pa.Table, names: Collection[str]) -> pa.Table:
    return shard.filter(places(shard["event"], list(names)) >= 0)


def numbered(shard: pa.Table, stay_table: pa.Table) -> pa.Table:
    """Replace each `stay_id` by its row in the stay table."""
    ids = shard["stay_id"].combine_chunks()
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
    encoded = column.combine_chunks().dictionary_encode()
    found = pc.index_in(encoded.dictionary, pa.array(names, pa.string())).fill_null(-1)
    numbers: npt.NDArray[np.int32] = found.take(encoded.indices).fill_null(-1).to_numpy()
    return numbers

"""Events placed by numbers: a stay's row in the stay table, and whole seconds from admission."""

from typing import Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

HOUR: Final = 3600
DAY: Final = 24 * HOUR


def seconds(days: pa.ChunkedArray) -> npt.NDArray[np.float64]:
    """Round offsets, so that no window's edge depends on a float's last bit. Null becomes NaN."""
    rounded: npt.NDArray[np.float64] = np.rint(days.to_numpy() * DAY)
    return rounded


def stay_rows(stay_ids: pa.ChunkedArray, stay_table: pa.Table) -> pa.Array:
    """Find each dictionary-encoded id's row in the stay table."""
    encoded = stay_ids.combine_chunks()
    # Hashing the shard's few ids is cheaper than hashing the whole table's for every shard.
    found = pc.index_in(stay_table["stay_id"], encoded.dictionary).fill_null(-1).to_numpy()
    rows = np.zeros(len(encoded.dictionary), dtype=np.int32)
    rows[found[found >= 0]] = np.flatnonzero(found >= 0)
    return pa.array(rows).take(encoded.indices)

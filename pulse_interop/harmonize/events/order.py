"""The one order of a shard's rows, in which the source's own order never shows."""

from typing import Final, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.placement import EARLIEST
from pulse_interop.harmonize.events.rows import Numbers, Rows
from pulse_interop.harmonize.times import Indices
from pulse_interop.schemas.cut import changes

# An offset takes up to 48 bits of a sort key, and the stay the rest.
MAX_SHARD_STAYS: Final = 2**14


class Clashes(NamedTuple):
    """The rows that share their stay, time and code with another, in order."""

    rows: Indices
    # A rising number for each such group.
    group: npt.NDArray[np.int64]


def order_rows(rows: Rows, values: Numbers, catalogue: Catalogue) -> tuple[Indices, Clashes]:
    """Sort by stay, time and code as integers, and only the few rows that then tie by content."""
    # Most sources keep whole seconds, which leave room in the key for the fast sort.
    ticks = (rows.offset - EARLIEST) / 1e6
    keys = ticks.astype(np.int64)
    if not np.array_equal(keys, ticks):
        keys = (rows.offset - EARLIEST).astype(np.int64)
    keys += rows.stay * np.int64(keys.max(initial=0) + 1)
    if not _fits(int(keys.max(initial=0)) * len(catalogue.items), len(keys)):
        order = argsort(keys)
        keys[order] = np.cumsum(changes(keys.take(order)))
    keys *= len(catalogue.items)
    keys += catalogue.code_rank.take(rows.item)
    order = argsort(keys)
    first = changes(keys.take(order))

    places = np.flatnonzero(~(first & np.append(first[1:], True)))
    tied, group = order[places], np.cumsum(first[places], dtype=np.int64)
    # What is learned later comes last, so that it cannot reorder what was known before.
    content = {
        "group": group,
        "known": rows.known[tied],
        "value": values[tied],
        "text": pc.rank(rows.text.dictionary, tiebreaker="dense").take(
            rows.text.indices.take(tied)
        ),
        "identity": catalogue.identity_rank[rows.item[tied]],
        "record": rows.record.take(tied),
        "end": rows.end[tied],
        "amount": rows.amount[tied],
        "written": rows.value[tied],
        "superseded": rows.superseded[tied],
        "item": rows.item[tied],
    }
    by_content = pc.sort_indices(pa.table(content), [(name, "ascending") for name in content])
    order[places] = tied[by_content.to_numpy()]
    return order, Clashes(order[places], group)


def _fits(largest_key: int, rows: int) -> bool:
    return largest_key.bit_length() + rows.bit_length() <= 63


def argsort(keys: npt.NDArray[np.integer]) -> Indices:
    """Sort with each row's number packed under its key where it fits: four times faster."""
    bits = len(keys).bit_length()
    if not _fits(int(keys.max(initial=0)), len(keys)):
        return np.argsort(keys)
    packed: Indices = np.left_shift(keys, bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed

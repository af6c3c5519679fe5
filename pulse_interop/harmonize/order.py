"""The one order of a shard's rows, in which the source's own order never shows."""

from typing import Final, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.harmonize.items import Catalogue
from pulse_interop.harmonize.rows import Indices, Numbers, Rows

# An offset takes 48 bits of a sort key, and the stay the rest.
_OFFSET_BITS: Final = 48
MAX_SHARD_STAYS: Final = 2**14


class Clashes(NamedTuple):
    """The rows that share their stay, time and code with another, in order."""

    rows: Indices
    # A rising number for each such group.
    group: npt.NDArray[np.int64]


def order_rows(rows: Rows, values: Numbers, catalogue: Catalogue) -> tuple[Indices, Clashes]:
    """Sort by stay, time and code as integers, and only the few rows that then tie by content."""
    times = (rows.stay.astype(np.int64) << _OFFSET_BITS) + rows.offset.astype(np.int64)
    order = np.argsort(times)
    moments = np.cumsum(changes(times.take(order)))
    keys = moments * len(catalogue.items) + catalogue.code_rank.take(rows.item.take(order))
    within_moment = np.argsort(keys)
    order, first = order.take(within_moment), changes(keys.take(within_moment))

    places = np.flatnonzero(~(first & np.append(first[1:], True)))
    tied, group = order[places], np.cumsum(first[places])
    # What is learned later comes last, so that it cannot reorder what was known before.
    content = {
        "group": group,
        "known": rows.known[tied],
        "value": values[tied],
        "text": rows.text.take(tied).dictionary_decode(),
        "identity": catalogue.identity_rank[rows.item[tied]],
        "record": rows.record.take(tied),
        "end": rows.end[tied],
        "amount": rows.amount[tied],
        "superseded": rows.superseded[tied],
        "item": rows.item[tied],
    }
    by_content = pc.sort_indices(pa.table(content), [(name, "ascending") for name in content])
    order[places] = tied[by_content.to_numpy()]
    return order, Clashes(order[places], group)


def changes(keys: npt.NDArray[np.number]) -> npt.NDArray[np.bool_]:
    """Mark the first of each run of equal keys."""
    changed = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=changed[1:])
    return changed

"""The second pass: all the rows of some stays become their events, in one order."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.harmonize.audit import Fate, Tally, tally
from pulse_interop.harmonize.items import IDENTITY, Catalogue
from pulse_interop.harmonize.order import order_rows
from pulse_interop.harmonize.placement import DAY
from pulse_interop.harmonize.rows import Indices, Numbers, Rows
from pulse_interop.harmonize.values import convert_values
from pulse_interop.harmonize.versions import repeated_rows, superseded_times
from pulse_interop.schemas.cut import changes, positions
from pulse_interop.schemas.events import EVENTS


@dataclass(frozen=True)
class ShardSummary:
    """What the audit and the stays table need from a shard. The lists go by stay, in days."""

    fates: Tally
    events: list[int]
    last_known: list[float]
    last_heart_rate: list[float]


def build_events(
    rows: Rows, stay_ids: pa.Array, catalogue: Catalogue
) -> tuple[pa.Table, ShardSummary]:
    """Return the events, with their text dictionary-encoded."""
    values, fates = convert_values(rows, catalogue)
    order, clashes = order_rows(rows, values, catalogue)
    superseded = rows.superseded.copy()
    superseded[clashes.rows] = np.fmin(
        superseded[clashes.rows], superseded_times(rows, clashes, catalogue)
    )
    fates[repeated_rows(rows, values, fates, clashes, catalogue)] = Fate.REPEATED
    order = order[fates.take(order) < Fate.REFUSED]

    stay, item = rows.stay.take(order), rows.item.take(order)
    offset, known = rows.offset.take(order) / DAY, rows.known.take(order) / DAY
    amount = rows.amount.take(order)
    no_amount = ~np.isfinite(amount)
    starts = changes(stay)
    events = {
        "stay_id": pa.DictionaryArray.from_arrays(stay, stay_ids, safe=False),
        **{name: _take_names(catalogue.names[name], item) for name in IDENTITY},
        "value": _nullable(values.take(order)),
        "offset": offset,
        "position": positions(starts, offset),
        "known_offset": known,
        "superseded_offset": _nullable(superseded.take(order) / DAY),
        "end_offset": _nullable(rows.end.take(order) / DAY),
        "amount": _masked(amount, no_amount),
        "amount_unit": _take_names(catalogue.names["amount_unit"], item, no_amount),
        "text": rows.text.take(order),
    }
    pulse = catalogue.where("variable", "hr").take(item)
    # A record with only today's date is known at midnight, which an open stay has yet to reach.
    timed = known - offset < 0.999
    summary = ShardSummary(
        tally(rows.item, fates),
        np.bincount(stay, minlength=len(stay_ids)).tolist(),
        _latest(np.where(timed, known, offset), stay, len(stay_ids)),
        _latest(offset[pulse], stay[pulse], len(stay_ids)),
    )
    return pa.table({name: events[name] for name in EVENTS.names}), summary


def _masked(values: npt.NDArray[np.number], missing: npt.NDArray[np.bool_]) -> pa.Array:
    # Several times faster than pa.array(values, mask=missing).
    present = pa.py_buffer(np.packbits(~missing, bitorder="little"))
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [present, pa.py_buffer(values)])


def _nullable(numbers: Numbers) -> pa.Array:
    return _masked(numbers, np.isnan(numbers))


def _take_names(
    names: pa.DictionaryArray, items: Indices, missing: npt.NDArray[np.bool_] | bool = False
) -> pa.DictionaryArray:
    indices = names.indices.fill_null(-1).to_numpy().take(items)
    indices = _masked(indices, (indices < 0) | missing)
    return pa.DictionaryArray.from_arrays(indices, names.dictionary, safe=False)


def _latest(times: Numbers, sorted_stays: npt.NDArray[np.int32], stays: int) -> list[float]:
    latest = np.full(stays, np.nan)
    starts = np.flatnonzero(changes(sorted_stays))
    latest[sorted_stays[starts]] = np.maximum.reduceat(times, starts)
    found: list[float] = latest.tolist()
    return found

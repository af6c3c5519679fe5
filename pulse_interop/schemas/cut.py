"""The one place that decides what was known at the time of a prediction."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Hours: TypeAlias = float | npt.NDArray[np.float64]


def is_known(events: pa.Table, hours: Hours, *, draw_times: bool = False) -> pa.ChunkedArray:
    """Mark the events that were known, and not yet replaced, `hours` after admission.

    `hours` is one time for all, or one for each row. With `draw_times`, a result counts from when
    it was drawn and in its final form, as in most published work; that leaks.
    """
    now, superseded = np.divide(hours, 24), events["superseded_offset"]
    if draw_times:
        return pc.and_(pc.less_equal(events["offset"], now), pc.is_null(superseded))
    current = pc.fill_null(pc.greater(superseded, now), True)
    return pc.and_(pc.less_equal(events["known_offset"], now), current)


def known_spans(
    events: pa.Table, hours: npt.NDArray[np.float64], *, draw_times: bool = False
) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
    """Apply `is_known` at many sorted `hours` at once: each event is known at hours[first:stop]."""
    times, superseded = hours / 24, events["superseded_offset"]
    first = np.searchsorted(times, events["offset" if draw_times else "known_offset"].to_numpy())
    stop = np.full(events.num_rows, len(times))
    replaced = superseded.is_valid().to_numpy()
    stop[replaced] = 0 if draw_times else np.searchsorted(times, superseded.drop_null().to_numpy())
    return first, np.maximum(first, stop)


def known_at(events: pa.Table, hours: Hours, *, draw_times: bool = False) -> pa.Table:
    """Return whole stays' `events` as they stood then: see `is_known`."""
    visible = is_known(events, hours, draw_times=draw_times)
    now = np.divide(hours[visible.to_numpy()] if isinstance(hours, np.ndarray) else hours, 24)
    events = events.filter(visible)

    running = pc.fill_null(pc.greater(events["end_offset"], now), False)
    withheld = {
        name: pc.if_else(running, None, events[name])
        for name in ("end_offset", "amount", "amount_unit")
    }
    withheld["superseded_offset"] = pa.nulls(events.num_rows, pa.float64())
    withheld["position"] = positions(stay_starts(events), events["offset"].to_numpy())
    return pa.table({name: withheld.get(name, events[name]) for name in events.column_names})


def stay_starts(events: pa.Table) -> npt.NDArray[np.bool_]:
    """Mark the first row of each stay."""
    stay_ids = events["stay_id"]
    starts = np.ones(events.num_rows, dtype=bool)
    if events.num_rows > 1:
        starts[1:] = pc.not_equal(stay_ids[1:], stay_ids[:-1]).to_numpy()
    return starts


def positions(
    starts: npt.NDArray[np.bool_], offsets: npt.NDArray[np.number]
) -> npt.NDArray[np.int32]:
    """Rank sorted `offsets` within each stay, from 0; equal offsets share a rank."""
    rank = np.cumsum(starts | changes(offsets), dtype=np.int32)
    first_rows = np.flatnonzero(starts)
    return rank - np.repeat(rank[first_rows], np.diff(first_rows, append=len(rank)))


def changes(key: npt.NDArray[Any], *others: npt.NDArray[Any]) -> npt.NDArray[np.bool_]:
    """Mark the first of each run of rows that are equal in every key."""
    changed = np.ones(len(key), bool)
    np.not_equal(key[1:], key[:-1], out=changed[1:])
    for other in others:
        changed[1:] |= other[1:] != other[:-1]
    return changed

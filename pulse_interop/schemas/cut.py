"""The one place that decides what was known at the time of a prediction."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc


def known_at(
    events: pa.Table, hours: float | npt.NDArray[np.float64], *, draw_times: bool = False
) -> pa.Table:
    """Return whole stays' `events` as they stood `hours` after admission.

    `hours` is one time for all, or one for each row. With `draw_times`, a result counts from when
    it was drawn and in its final form, as in most published work; that leaks.
    """
    now = pa.array(np.broadcast_to(np.divide(hours, 24), events.num_rows))
    superseded = events["superseded_offset"]
    if draw_times:
        visible = pc.and_(pc.less_equal(events["offset"], now), pc.is_null(superseded))
    else:
        current = pc.fill_null(pc.greater(superseded, now), True)
        visible = pc.and_(pc.less_equal(events["known_offset"], now), current)
    events, now = events.filter(visible), pc.filter(now, visible)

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
    moved = starts.copy()
    moved[1:] |= offsets[1:] != offsets[:-1]
    rank = np.cumsum(moved, dtype=np.int32)
    first_rows = np.flatnonzero(starts)
    return rank - np.repeat(rank[first_rows], np.diff(first_rows, append=len(rank)))

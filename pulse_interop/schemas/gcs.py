"""The total of the Glasgow Coma Scale, where a hospital charts only its three parts.

It is added as a dataset is read, so that models and labels find it in stored datasets too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.encoded import places

Floats = npt.NDArray[np.float64]
Integers = npt.NDArray[np.int64]

TOTAL: Final = "tgcs"
# As in MIT's mimic-code, a part holds for 6 hours, and one with no such value is normal.
NORMAL_PARTS: Final = {"egcs": 4, "vgcs": 5, "mgcs": 6}
PART_HOLDS_SECONDS: Final = 6 * 3600
COLUMNS: Final = ("stay_id", "event", "value", "offset", "known_offset", "superseded_offset")
_STAY_SECONDS: Final = 1 << 34


@dataclass(frozen=True)
class _Scores:
    """Some rows of the events, in order of stay and time, the lowest score of a time last."""

    rows: Integers
    # The stay and the second in one number, so that no span of hours reaches into another stay.
    time: Integers
    value: Floats
    known: Floats
    superseded: Floats

    @classmethod
    def of(cls, events: pa.Table, rows: Integers) -> Self:
        own = events.select(COLUMNS).take(rows)
        stay = np.cumsum(
            changes(own["stay_id"].combine_chunks().dictionary_encode().indices.to_numpy()),
            dtype=np.int64,
        )
        value, offset, known, superseded = (
            own[name].fill_null(np.inf).to_numpy() for name in COLUMNS[2:]
        )
        time = stay * _STAY_SECONDS + np.rint(offset * 86_400).astype(np.int64)
        return cls(rows, time, value, known, superseded)[np.lexsort((-value, time))]

    def __getitem__(self, chosen: Integers | npt.NDArray[np.bool_]) -> Self:
        return type(self)(*(column[chosen] for column in vars(self).values()))

    def latest(self, time: Integers, within: int, known_by: Floats) -> Floats:
        """Return the last score up to each time that stood at `known_by`, or NaN."""
        found = np.full(len(time), np.nan)
        first = np.searchsorted(self.time, time - within)
        row = np.searchsorted(self.time, time, side="right") - 1
        seeking = np.flatnonzero(row >= first)
        while len(seeking):
            tried, now = row[seeking], known_by[seeking]
            stands = (self.known[tried] <= now) & (now < self.superseded[tried])
            found[seeking[stands]] = self.value[tried[stands]]
            row[seeking] -= 1
            seeking = seeking[~stands & (row[seeking] >= first[seeking])]
        return found


def with_gcs_parts(variables: Sequence[str]) -> list[str]:
    """Whatever reads the total also rests on its parts."""
    return [*variables, *(NORMAL_PARTS if TOTAL in variables else ())]


def with_gcs_totals(events: pa.Table) -> pa.Table:
    """Add a total wherever a part was charted, unless one as low was charted at that time.

    A total rests only on the parts known by then. One that arrives or is corrected later gives a
    new version of it, so that a record cut at any hour has the same totals.
    """
    which = places(events["event"], [*NORMAL_PARTS, TOTAL])
    rows = np.flatnonzero((which >= 0) & events["value"].is_valid().to_numpy())
    if not (which[rows] < len(NORMAL_PARTS)).any():
        return events
    every = _Scores.of(events, rows)
    *each, charted = (every[which[every.rows] == one] for one in range(len(NORMAL_PARTS) + 1))
    parts = dict(zip(NORMAL_PARTS, each, strict=True))
    row, time, known, superseded = _versions(every)

    total, has_part = np.zeros(len(time)), np.zeros(len(time), dtype=bool)
    for name, scores in parts.items():
        latest = scores.latest(time, PART_HOLDS_SECONDS, known)
        total += np.nan_to_num(latest, nan=NORMAL_PARTS[name])
        has_part |= ~np.isnan(scores.latest(time, 0, known))
    added = has_part & ~(charted.latest(time, 0, known) <= total)
    if not added.any():
        return events

    own = {
        "event": pa.repeat(TOTAL, added.sum()),
        "value": pa.array(total[added]),
        "known_offset": pa.array(known[added]),
        "superseded_offset": pa.array(superseded[added], mask=np.isinf(superseded[added])),
    }
    copied = events.take(row[added])
    totals = pa.table({name: own.get(name, copied[name]) for name in events.column_names})
    order = np.insert(np.arange(len(events)), row[added] + 1, len(events) + np.arange(len(totals)))
    return pa.concat_tables([events, totals.cast(events.schema)]).take(order)


def _versions(scores: _Scores) -> tuple[Integers, Integers, Floats, Floats]:
    """For each time, list the spans in which what is known of its scores does not change."""
    starts = changes(scores.time)
    last_row = np.maximum.reduceat(scores.rows, np.flatnonzero(starts))[np.cumsum(starts) - 1]
    row, time = np.tile(last_row, 2), np.tile(scores.time, 2)
    known = np.concatenate([scores.known, scores.superseded])
    order = np.lexsort((known, time))
    order = order[changes(time[order], known[order])]
    # Each time's last change is at infinity, or retracts its last score, so starts no version.
    begins = np.flatnonzero(time[order][1:] == time[order][:-1])
    first, following = order[begins], order[begins + 1]
    return row[first], time[first], known[first], known[following]

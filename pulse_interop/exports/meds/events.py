"""A dataset's events as MEDS rows."""

from dataclasses import dataclass, field
from typing import Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.combinations import combinations
from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.encoded import is_valid, masked, one_array, taken

COLUMNS: Final = (
    *("stay_id", "kind", "event", "unit", "value", "text", "order_name", "order_description"),
    *("offset", "known_offset", "end_offset", "superseded_offset", "amount", "amount_unit"),
)
_TEXT: Final = pa.dictionary(pa.int32(), pa.string())
_TIME: Final = pa.timestamp("us")
# The standard's five columns, then those with which the `meds` source reads the dataset back.
ROWS: Final = pa.schema(
    {
        "subject_id": pa.int64(),
        "time": _TIME,
        "code": _TEXT,
        "numeric_value": pa.float32(),
        "text_value": _TEXT,
        "stay_id": _TEXT,
        "occurred_at": _TIME,
        "replaced_at": _TIME,
        "event_id": pa.int64(),
        "order_name": _TEXT,
        "order_description": _TEXT,
    }
)


@dataclass
class EventRows:
    """Turns shards into rows, and remembers the items that it has met."""

    # These three run over the stay table.
    stay_ids: pa.Array
    subject_ids: npt.NDArray[np.int64]
    admitted_at: npt.NDArray[np.datetime64]
    # What each code stands for, in tables of `code`, `kind`, `event`, `unit` and `is_end`.
    items: list[pa.Table] = field(default_factory=list)
    _ended: int = 0

    def of(self, events: pa.Table) -> list[pa.Table]:
        """An infusion's end and total are a row of their own, since they are known later.

        `events` has each stay's row in the stay table as its `stay_id`.
        """
        admitted_at = self.admitted_at.view(np.int64).take(events["stay_id"].to_numpy())
        events = events.append_column("admitted_at", pa.array(admitted_at))
        has_end = is_valid(events["end_offset"]) | is_valid(events["amount"])
        event_ids = masked(self._ended + np.cumsum(has_end, dtype=np.int64), has_end)
        ended = taken(events, np.flatnonzero(has_end))
        self._ended += len(ended)
        starts = self._rows(
            events,
            code=self._codes(events, "unit", is_end=False),
            time=self._at(events, events["known_offset"]),
            occurred_at=self._at(events, events["offset"]),
            replaced_at=self._at(events, events["superseded_offset"]),
            numeric_value=events["value"],
            text_value=events["text"],
            event_id=event_ids,
            order_name=events["order_name"],
            order_description=events["order_description"],
        )
        ends = self._rows(
            ended,
            code=self._codes(ended, "amount_unit", is_end=True),
            time=self._at(ended, pc.max_element_wise(ended["known_offset"], ended["end_offset"])),
            occurred_at=self._at(ended, ended["end_offset"]),
            numeric_value=ended["amount"],
            event_id=event_ids.drop_null(),
        )
        return [starts, ends]

    def _rows(self, events: pa.Table, **columns: pa.Array | pa.ChunkedArray) -> pa.Table:
        stays = events["stay_id"].to_numpy()
        starts = changes(stays)
        indices, names = np.cumsum(starts, dtype=np.int32) - 1, self.stay_ids.take(stays[starts])
        columns["stay_id"] = pa.DictionaryArray.from_arrays(indices, names, safe=False)
        columns["subject_id"] = pa.array(self.subject_ids.take(stays))
        return in_schema(columns, len(events))

    @staticmethod
    def _at(events: pa.Table, days: pa.ChunkedArray) -> pa.Array:
        if days.null_count == len(days):
            return pa.nulls(len(days), _TIME)
        times = np.rint(one_array(days).fill_null(0).to_numpy() * 86_400e6).astype(np.int64)
        times += events["admitted_at"].to_numpy()
        return masked(times, is_valid(days)).view(_TIME)

    def _codes(self, events: pa.Table, unit: str, *, is_end: bool) -> pa.Array:
        if not len(events):
            return pa.nulls(0, _TEXT)
        parts = [one_array(events[name]) for name in ("kind", "event", unit)]
        examples, index = combinations(parts, len(events))
        kinds, names, units = (part.take(examples).cast(pa.string()) for part in parts)
        prefixes = pc.binary_join_element_wise(pc.utf8_upper(kinds), "_END" * is_end, "")
        codes = pc.binary_join_element_wise(prefixes, names, units, "//", null_handling="skip")
        found = {"code": codes, "kind": kinds, "event": names, "unit": units}
        self.items.append(pa.table(found | {"is_end": pa.repeat(is_end, len(codes))}))
        return pa.DictionaryArray.from_arrays(index, codes, safe=False)


def in_schema(columns: dict[str, pa.Array | pa.ChunkedArray], rows: int) -> pa.Table:
    """Return MEDS rows, with nulls in the columns that are not given."""
    filled = (columns.get(one.name, pa.nulls(rows, one.type)) for one in ROWS)
    return pa.table(dict(zip(ROWS.names, filled, strict=True))).cast(ROWS, safe=False)

"""The stays and hours at which predictions are made, and the events that go with each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from pulse_interop.schemas.cut import known_spans
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import numbered
from pulse_interop.schemas.events import EVENTS
from pulse_interop.tables.streams import prefetched
from pulse_interop.tasks.hours import Floats, Rows
from pulse_interop.tasks.timeline import Times, admissions
from pulse_interop.tasks.times import HOUR, Mask


@dataclass(frozen=True)
class Predictions:
    """Rows of the stay table and hours after admission, in order of row and then of hour."""

    rows: Rows
    hours: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | Mask) -> Self:
        return type(self)(self.rows[chosen], self.hours[chosen])

    @cached_property
    def seconds(self) -> Times:
        """The seconds from admission."""
        return np.rint(self.hours * HOUR).astype(np.int64)

    @cached_property
    def times(self) -> Times:
        """The times on the axis that all stays share."""
        return admissions(self.rows) + self.seconds

    def by_shard(
        self, dataset: Dataset, columns: Sequence[str]
    ) -> Iterator[tuple[pa.Table, slice, Self]]:
        """Read the events once. Yield each shard, where its stays' predictions lie, and those.

        `stay_id` is the stay's row, and other text is dictionary-encoded. Every prediction is
        yielded once, also if its stay has no events.
        """
        done = 0
        for shard in prefetched(dataset.shards(columns, encoded=True)):
            if shard.num_rows:
                events = numbered(shard, dataset.stay_table)
                stop = int(np.searchsorted(self.rows, events["stay_id"][-1].as_py(), "right"))
                yield events, slice(done, stop), self[done:stop]
                done = stop
        if done < len(self):
            yield _no_events(columns), slice(done, len(self)), self[done:]

    def knowing(self, events: pa.Table) -> tuple[Rows, Rows]:
        """Return `first` and `stop`: each event is known to the predictions `self[first:stop]`."""
        hours, hour_index = np.unique(self.hours, return_inverse=True)
        keys = self.rows * len(hours) + hour_index
        stay_keys = events["stay_id"].to_numpy().astype(np.int64) * len(hours)
        first, stop = known_spans(events, hours)
        return np.searchsorted(keys, stay_keys + first), np.searchsorted(keys, stay_keys + stop)


def _no_events(columns: Sequence[str]) -> pa.Table:
    types = {field.name: field.type for field in EVENTS} | {"stay_id": pa.int32()}
    encoded = {pa.string(): pa.dictionary(pa.int32(), pa.string())}
    return pa.table({name: pa.array([], encoded.get(types[name], types[name])) for name in columns})

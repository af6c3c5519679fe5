"""Stays whose events are numbers, from which a batch is gathered at any hour."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Final, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Floats = npt.NDArray[np.float64]
Integers = npt.NDArray[np.int64]

# The dataset's columns, so that `known_at` applies, with each name as its place in the vocabulary.
ENCODED: Final = pa.schema(
    [
        ("stay_id", pa.int32()),
        ("event", pa.uint16()),
        ("value", pa.float64()),
        ("unit", pa.uint16()),
        ("offset", pa.float64()),
        ("order_name", pa.uint16()),
        ("order_description", pa.uint16()),
        ("known_offset", pa.float64()),
        ("superseded_offset", pa.float64()),
        ("end_offset", pa.float64()),
        ("amount", pa.float32()),
        ("amount_unit", pa.uint16()),
    ]
)
SEXES: Final = ("female", "male")


@dataclass(frozen=True)
class EncodedStays:
    """Each stay is a span of `events`, which may be memory-mapped. Indexing copies no events."""

    events: pa.Table
    # The stay's row in the stay table that was encoded.
    rows: Integers
    starts: Integers
    lengths: Integers
    ages: Floats
    # 0 is unknown.
    sexes: Integers
    observed_hours: Floats
    # The time in hospital before the stay, or NaN.
    hours_before_icu: Floats

    @classmethod
    def of(cls, events: pa.Table, stay_table: pa.Table) -> Self:
        """Find the spans in `events`, whose `stay_id` is a row of `stay_table`."""
        starts, lengths = np.zeros((2, stay_table.num_rows), dtype=np.int64)
        passed = 0
        for chunk in events["stay_id"].chunks:
            runs = pc.run_end_encode(chunk)
            stays, ends = runs.values.to_numpy(), runs.run_ends.to_numpy().astype(np.int64)
            lengths[stays] = np.diff(ends, prepend=0)
            starts[stays] = passed + ends - lengths[stays]
            passed += len(chunk)
        sexes = pc.index_in(stay_table["sex"], pa.array(SEXES)).fill_null(-1).to_numpy()
        return cls(
            events=events,
            rows=np.arange(stay_table.num_rows),
            starts=starts,
            lengths=lengths,
            ages=stay_table["age"].to_numpy(),
            sexes=sexes.astype(np.int64) + 1,
            observed_hours=stay_table["observed_until"].fill_null(np.inf).to_numpy() * 24,
            hours_before_icu=hours_before_icu(stay_table),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Integers | npt.NDArray[np.bool_] | slice) -> Self:
        return replace(self, **{name: column[chosen] for name, column in self._columns()})

    def joined(self, other: Self) -> Self:
        """Append more spans of the same events."""
        pairs = ((name, [column, getattr(other, name)]) for name, column in self._columns())
        return replace(self, **{name: np.concatenate(pair) for name, pair in pairs})

    def _columns(self) -> list[tuple[str, Any]]:
        return [(name, column) for name, column in vars(self).items() if name != "events"]

    def gathered(self) -> pa.Table:
        """Return these stays' events in one piece, with `stay_id` counting them from 0."""
        # Stays that lie next to each other are one slice.
        firsts = np.flatnonzero(self.starts != np.append(-1, self.starts + self.lengths)[:-1])
        lengths = np.add.reduceat(self.lengths, firsts)
        spans = zip(self.starts[firsts].tolist(), lengths.tolist(), strict=True)
        events = pa.concat_tables(
            [self.events.slice(0, 0), *(self.events.slice(*span) for span in spans)]
        )
        stay = np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)
        return events.combine_chunks().set_column(0, "stay_id", [stay])

    def segmented(self, limit: int) -> Self:
        """Cut each stay into consecutive spans of at most `limit` events."""
        counts = -(-self.lengths // limit)
        segments = self[np.repeat(np.arange(len(self)), counts)]
        skipped = limit * ranks(counts)
        lengths = np.minimum(segments.lengths - skipped, limit)
        return replace(segments, starts=segments.starts + skipped, lengths=lengths)

    def batches(self, budget: int) -> list[slice]:
        """Divide the stays, in order, into batches of up to `budget` events or of one stay."""
        ends, total = [], 0
        # A stay with few events still costs its leading tokens.
        for index, length in enumerate(np.maximum(self.lengths, 64).tolist()):
            if total and total + length > budget:
                ends.append(index)
                total = 0
            total += length
        bounds = [0, *ends, len(self)] if len(self) else []
        return [slice(*pair) for pair in pairwise(bounds)]


def hours_before_icu(stay_table: pa.Table) -> Floats:
    return np.asarray(-24 * stay_table["hospital_admission_offset"].to_numpy())


def ranks(lengths: Integers) -> Integers:
    """Count from 0 within each of some consecutive runs."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)

"""All that the report counts in a dataset's events, in one pass and in flat memory."""

from typing import Final, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from pulse_interop.adapters.combinations import combinations
from pulse_interop.harmonize.events.answers import parts_of
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import is_valid, numbered, one_array, taken
from pulse_interop.schemas.events import EVENTS
from pulse_interop.tables.streams import batched, prefetched

_COLUMNS: Final = ("stay_id", "event", "code", "value", "text")
# Values are counted at this precision, so that memory does not grow with the number of events.
_SIGNIFICANT_DIGITS: Final = 3
# So many shards' counts are added up at once.
_SHARDS_AT_ONCE: Final = 16
_KEYS: Final = ("event", "code", "value", "text")


class EventCounts(NamedTuple):
    """A patient lies whole in one shard, so the shards' counts of patients add up."""

    # The `events`, `stays` and `patients`, the patients `measured`, and the `most` events of one.
    by_event: pl.DataFrame
    by_code: pl.DataFrame
    # The `rows` of each event, code and value.
    values: pl.DataFrame
    # The `rows` and `patients` of each unmapped code and text, among the results with no number.
    texts: pl.DataFrame
    # The `patients` for whom such a code has a text like 120/80.
    with_parts: pl.DataFrame


def count_events(dataset: Dataset) -> EventCounts:
    patients = one_array(dataset.stay_table["patient_id"]).dictionary_encode().indices

    def grouped(shard: pa.Table) -> tuple[pl.DataFrame, pl.DataFrame]:
        return _grouped(numbered(shard, dataset.stay_table), patients)

    no_events = EVENTS.empty_table().select(_COLUMNS)
    total = _counts(*grouped(no_events.set_column(0, "stay_id", no_events[0].dictionary_encode())))
    groups = prefetched(map(grouped, prefetched(dataset.shards(_COLUMNS, encoded=True))))
    for some in batched((_counts(*one) for one in groups), _SHARDS_AT_ONCE, lambda _: 1):
        total = EventCounts(*map(_added, zip(total, *some, strict=True)))
    return EventCounts(*(counts.cast({pl.Categorical: pl.String}) for counts in total))


def _grouped(events: pa.Table, patients: pa.Array) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Count the rows of each kind in each stay, and those of each value."""
    has_number = is_valid(events["value"])
    by_stay = _distinct(events.drop_columns("value").append_column("has_number", [has_number]))
    by_stay = by_stay.with_columns(patient=pl.Series(patients).gather(by_stay["stay_id"]))
    numbers = taken(events.select(["event", "code", "value"]), np.flatnonzero(has_number))
    return by_stay, _distinct(numbers)


def _distinct(table: pa.Table) -> pl.DataFrame:
    examples, index = combinations(map(one_array, table.columns), table.num_rows)
    found = pl.DataFrame(table.take(examples)).cast({pl.String: pl.Categorical})
    return found.with_columns(rows=np.bincount(index))


def _counts(by_stay: pl.DataFrame, values: pl.DataFrame) -> EventCounts:
    worded = by_stay.filter(
        ~pl.col("has_number"), pl.col("text").is_not_null(), pl.col("event") == pl.col("code")
    )
    patients = pl.n_unique("patient").cast(pl.Int64).alias("patients")
    split = [text for text in worded["text"].unique() if parts_of(text)]
    return EventCounts(
        _coverage(by_stay, ["event"]),
        _coverage(by_stay, ["event", "code"]),
        values.with_columns(pl.col("value").round_sig_figs(_SIGNIFICANT_DIGITS)),
        worded.group_by("code", "text").agg(patients, pl.sum("rows")),
        worded.filter(pl.col("text").is_in(split)).group_by("code").agg(patients),
    )


def _coverage(by_stay: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    by_patient = by_stay.group_by(*keys, "patient").agg(
        pl.sum("rows"), pl.any("has_number"), stays=pl.n_unique("stay_id")
    )
    counts = by_patient.group_by(keys).agg(
        events=pl.sum("rows"),
        stays=pl.sum("stays"),
        patients=pl.len(),
        measured=pl.sum("has_number"),
        most=pl.max("rows"),
    )
    return counts.cast({pl.UInt32: pl.Int64})


def _added(pieces: tuple[pl.DataFrame, ...]) -> pl.DataFrame:
    counts = pl.concat(pieces)
    keys = [name for name in counts.columns if name in _KEYS]
    return counts.group_by(keys).agg(
        pl.max(name) if name == "most" else pl.sum(name)
        for name in counts.columns
        if name not in keys
    )

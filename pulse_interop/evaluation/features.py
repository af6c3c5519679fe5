"""What the baseline's trees read: some facts of the stay, and each variable as it was known."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.model.hourly.history import History
from pulse_interop.model.hourly.statistics import statistics
from pulse_interop.model.readings import runs
from pulse_interop.model.stays import Floats, Integers, hours_before_icu
from pulse_interop.model.vocabulary import KnownVariable, Vocabulary
from pulse_interop.schemas.cut import is_known
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import places
from pulse_interop.schemas.variables import variables
from pulse_interop.training.metrics import Array

MOST_VARIABLES: Final = 128
MOST_HOURLY_VARIABLES: Final = 72
RECENT_HOURS: Final = 8
_STATISTICS: Final = 20
_TIMES: Final = ["offset", "known_offset", "superseded_offset"]
_SAMPLED_VALUES: Final = 20_000
_PREDICTIONS_AT_ONCE: Final = 8192


@dataclass(frozen=True)
class Features:
    """At one hour, summaries of the stay so far. At several, the network's trailing statistics."""

    dataset: Dataset
    vocabulary: Vocabulary
    hour: float | None
    draw_times: bool = False

    @classmethod
    def chosen(
        cls, dataset: Dataset, stay_rows: Integers, hour: float | None, *, draw_times: bool = False
    ) -> Self:
        """Let some stays choose the variables: the dictionary's, then the most widely recorded."""
        coverage: dict[str, int] = {}
        samples: dict[str, Floats] = {}
        for shard in _shards(dataset):
            wanted = np.isin(shard["stay_id"].to_numpy(), stay_rows)
            if hour:
                wanted &= is_known(shard, hour, draw_times=draw_times).to_numpy()
            events = shard.filter(wanted).unify_dictionaries().group_by("event", use_threads=False)
            found = events.aggregate([("stay_id", "count_distinct"), ("value", "list")])
            for name, stays, values in zip(
                found["event"].to_pylist(),
                found["stay_id_count_distinct"].to_pylist(),
                found["value_list"],
                strict=True,
            ):
                coverage[name] = coverage.get(name, 0) + stays
                sample = np.append(samples.get(name, []), values.values.drop_null().to_numpy())
                samples[name] = sample[:: len(sample) // _SAMPLED_VALUES + 1].copy()
        ranked = sorted(coverage, key=lambda name: (name not in variables(), -coverage[name], name))
        names = ranked[: MOST_VARIABLES if hour else MOST_HOURLY_VARIABLES]
        vocabulary = Vocabulary(tuple(map(_described, names)))
        measured = vocabulary.measured({place: samples[name] for place, name in enumerate(names)})
        return cls(dataset, measured, hour, draw_times)

    def batches(self, stay_rows: Integers, hours: Floats) -> Iterator[tuple[slice, Array]]:
        """Yield the features of predictions, which are in order of stay and hour, in turn."""
        stays = self.dataset.stay_table
        male = pc.equal(stays["sex"], "male").cast(pa.float64())
        fixed = np.column_stack([stays["age"].to_numpy(), male.to_numpy(), hours_before_icu(stays)])
        for rows, events in self._events(stay_rows):
            stay = stay_rows[rows]
            if self.hour:
                columns = [fixed[stay], self._summaries(events, stay, self.hour)]
            else:
                history = History.of(
                    events, stay, hours[rows], self.vocabulary, draw_times=self.draw_times
                )
                trailing = statistics(history, hours[rows], self.vocabulary)
                columns = [fixed[stay], hours[rows, None], trailing.reshape(len(stay), -1)]
            yield rows, np.hstack(columns, dtype=np.float32)

    def _events(self, stay_rows: Integers) -> Iterator[tuple[slice, pa.Table]]:
        """Yield runs of the predictions, each with its stays' events. Variables become numbers."""
        done = 0
        for shard in _shards(self.dataset):
            variable = places(shard["event"], self.vocabulary.names)
            events = shard.drop_columns("event").append_column("event", [variable])
            events = events.filter(variable >= 0).combine_chunks()
            owners = events["stay_id"].to_numpy()
            stop = int(np.searchsorted(stay_rows, owners.max(initial=-1), "right"))
            for rows in _runs_between(done, stop):
                first, last = np.searchsorted(owners, stay_rows[rows][[0, -1]] + [0, 1])
                yield rows, events[first:last]
            done = max(done, stop)
        # The last stays may have no events.
        for rows in _runs_between(done, len(stay_rows)):
            yield rows, events[:0]

    def _summaries(self, events: pa.Table, stay: Integers, hour: float) -> Array:
        known = is_known(events, hour, draw_times=self.draw_times).to_numpy()
        events = events.filter(known & np.isin(events["stay_id"].to_numpy(), stay))
        count = len(self.vocabulary.names)
        row = np.searchsorted(stay, events["stay_id"].to_numpy())
        cells = row * count + events["event"].to_numpy()
        values, times = events["value"].to_numpy(), events["offset"].to_numpy() * 24
        summaries = np.full((len(stay) * count, _STATISTICS), np.nan, dtype=np.float32)
        for column, (found, statistic) in enumerate(_statistics(cells, values, times, hour)):
            summaries[found, column] = statistic
        return summaries.reshape(len(stay), -1)


def _shards(dataset: Dataset) -> Iterator[pa.Table]:
    """Yield the events, with each `stay_id` as the stay's row in the stay table."""
    stay_ids = dataset.stay_table["stay_id"].combine_chunks()
    flags = [one.name for one in variables().values() if one.zero_is_absent]
    for shard in dataset.clinical_shards(["stay_id", "event", "value", *_TIMES]):
        # A treatment's 0 says that it was not given. For a rate, that is a reading like any other.
        given = (places(shard["event"], flags) < 0) | (shard["value"].to_numpy() != 0)
        stay = places(shard["stay_id"], stay_ids).astype(np.int64)
        yield shard.drop_columns("stay_id").append_column("stay_id", [stay]).filter(given)


def _described(name: str) -> KnownVariable:
    known = variables().get(name)
    return KnownVariable(name, known.kind if known else "chart", known.unit if known else None)


def _runs_between(first: int, stop: int) -> Iterator[slice]:
    for start in range(first, stop, _PREDICTIONS_AT_ONCE):
        yield slice(start, min(start + _PREDICTIONS_AT_ONCE, stop))


def _statistics(
    cells: Integers, values: Array, times: Array, hours: float
) -> Iterator[tuple[Integers, Array]]:
    """Yield each statistic with the cells, each a stay's variable, that have it."""
    order = np.argsort(cells, kind="stable")
    cells, values, times = cells[order], values[order], times[order]
    whole = _Series(cells, values)
    for statistic in (whole.first, whole.last, whole.last - whole.first, whole.total):
        yield whole.cells, statistic
    yield whole.cells, whole.median()
    yield whole.cells, whole.deviation()
    late = times > hours / 2
    for period in (slice(None), ~late, late):
        series = _Series(cells[period], values[period])
        for extreme in (np.minimum, np.maximum):
            yield series.cells, extreme.reduceat(series.values, series.starts)
    for period in (slice(None), ~late, late, times > hours - RECENT_HOURS):
        series = _Series(cells[period], values[period])
        yield series.cells, series.mean
        # An event with no value, such as ventilation, still counts.
        found, counts = np.unique(cells[period], return_counts=True)
        yield found, counts.astype(float)


class _Series:
    """The values of each cell in time order, one cell after another."""

    def __init__(self, cells: Integers, values: Array) -> None:
        valued = ~np.isnan(values)
        self.owners, self.values = cells[valued], values[valued]
        self.starts, self.counts = runs(self.owners)
        self.cells = self.owners[self.starts]
        self.first, self.last = self.values[self.starts], self.values[self.starts + self.counts - 1]
        self.total = np.add.reduceat(self.values, self.starts)
        self.mean = self.total / self.counts

    def median(self) -> Array:
        ranked = self.values[np.lexsort([self.values, self.owners])]
        middle = (
            ranked[self.starts + (self.counts - 1) // 2],
            ranked[self.starts + self.counts // 2],
        )
        return np.asarray(np.mean(middle, axis=0))

    def deviation(self) -> Array:
        squares = np.square(self.values - np.repeat(self.mean, self.counts))
        deviation: Array = np.sqrt(np.add.reduceat(squares, self.starts) / self.counts)
        return deviation

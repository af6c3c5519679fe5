"""Counts and distributions of a dataset's events, gathered one shard at a time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import polars as pl

from pulse_interop.inspection.suppression import MIN_CELL_SIZE
from pulse_interop.schemas.dataset import Dataset

# Values are counted at this precision, so that memory does not grow with the number of events.
_SIGNIFICANT_DIGITS = 3


@dataclass(frozen=True)
class Distribution:
    """Distinct values in order, and how often each occurs."""

    values: npt.NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    counts: npt.NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    def quantile(self, share: float) -> float:
        return float(self.values[np.searchsorted(self.counts.cumsum(), share * self.size)])

    def outside(self, low: float, high: float) -> int:
        return int(self.counts[(self.values < low) | (self.values > high)].sum())

    def without_zeros(self) -> "Distribution":
        return Distribution(self.values[self.values != 0], self.counts[self.values != 0])


@dataclass(frozen=True)
class Profile:
    """The kept events of one variable or one code."""

    events: int = 0
    stays: int = 0
    patients: int = 0
    # Those with a number.
    measured_patients: int = 0
    most_events_of_a_patient: int = 0
    distribution: Distribution = field(default_factory=Distribution)

    def fewest_patients(self, events: int) -> int:
        """Return how many patients, at the least, any so many of these events are spread over."""
        if not self.events:
            return 0
        others = self.events - events
        return max(self.patients - others, math.ceil(events / self.most_events_of_a_patient))

    @property
    def quartiles(self) -> list[float]:
        """Empty if the values are of too few patients to show, or to judge by."""
        if self.measured_patients < MIN_CELL_SIZE:
            return []
        return [self.distribution.quantile(share) for share in (0.25, 0.5, 0.75)]


@dataclass(frozen=True)
class Profiles:
    # By variable. An unmapped event goes by its code.
    by_event: dict[str, Profile]
    # By event and code.
    by_code: dict[tuple[str, str], Profile]


def profile(dataset: Dataset) -> Profiles:
    """Read the events once."""
    stays = pl.DataFrame(dataset.stay_table.select(["stay_id", "patient_id"]))
    values, by_code, by_event = None, None, None
    for shard in dataset.shards(["stay_id", "event", "code", "value"], encoded=True):
        events = pl.DataFrame(shard)
        counts = events.group_by("event", "code", "value").len("count")
        counts = counts.with_columns(
            pl.col("event", "code").cast(pl.String),
            pl.col("value").round_sig_figs(_SIGNIFICANT_DIGITS),
        )
        seen = events.group_by("event", "code", "stay_id").agg(
            events=pl.len(), numbers=pl.count("value")
        )
        seen = seen.cast({pl.Categorical: pl.String}).join(stays, on="stay_id")
        values = _added(values, counts, ["event", "code", "value"])
        by_code = _added(by_code, _coverage(seen, ["event", "code"]), ["event", "code"])
        by_event = _added(by_event, _coverage(seen, ["event"]), ["event"])
    if values is None or by_code is None or by_event is None:
        return Profiles({}, {})
    return Profiles(
        {event: found for (event,), found in _profiles(by_event, values, ["event"])},
        {
            (event, code): found
            for (event, code), found in _profiles(by_code, values, ["event", "code"])
        },
    )


def _coverage(seen: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    # A patient lies whole in one shard, so shards' distinct counts add up.
    patients = seen.group_by(*keys, "patient_id").agg(
        pl.sum("events", "numbers"), stays=pl.n_unique("stay_id")
    )
    return patients.group_by(keys).agg(
        pl.sum("events", "stays"),
        patients=pl.len(),
        measured=(pl.col("numbers") > 0).sum(),
        most=pl.max("events"),
    )


def _added(total: pl.DataFrame | None, more: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    more = more.cast({pl.UInt32: pl.Int64})
    both = more if total is None else pl.concat([total, more])
    counts = [name for name in both.columns if name not in keys]
    return both.group_by(keys).agg(
        pl.max(name) if name == "most" else pl.sum(name) for name in counts
    )


def _profiles(
    coverage: pl.DataFrame, values: pl.DataFrame, keys: list[str]
) -> Iterable[tuple[tuple[str, ...], Profile]]:
    counts = values.drop_nulls("value").group_by(*keys, "value").agg(pl.sum("count"))
    lists = counts.sort("value").group_by(keys).agg("value", "count")
    for row in coverage.join(lists, on=keys, how="left").iter_rows(named=True):
        distribution = Distribution(
            np.array(row["value"] or [], np.float64), np.array(row["count"] or [], np.int64)
        )
        found = Profile(
            row["events"], row["stays"], row["patients"], row["measured"], row["most"], distribution
        )
        yield tuple(row[key] for key in keys), found

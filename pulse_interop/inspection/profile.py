"""How common each variable and code is, and how its values are distributed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import polars as pl

from pulse_interop.inspection.counts import EventCounts
from pulse_interop.inspection.suppression import MIN_CELL_SIZE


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


def profile(counts: EventCounts) -> Profiles:
    by_event = _profiles(counts.by_event, counts.values, ["event"])
    by_code = _profiles(counts.by_code, counts.values, ["event", "code"])
    return Profiles(
        {event: found for (event,), found in by_event},
        {(event, code): found for (event, code), found in by_code},
    )


def _profiles(
    coverage: pl.DataFrame, values: pl.DataFrame, keys: list[str]
) -> Iterable[tuple[tuple[str, ...], Profile]]:
    counts = values.group_by(*keys, "value").agg(count=pl.sum("rows"))
    lists = counts.sort("value").group_by(keys).agg("value", "count")
    for row in coverage.join(lists, on=keys, how="left").iter_rows(named=True):
        distribution = Distribution(
            np.array(row["value"] or [], np.float64), np.array(row["count"] or [], np.int64)
        )
        found = Profile(
            row["events"], row["stays"], row["patients"], row["measured"], row["most"], distribution
        )
        yield tuple(row[key] for key in keys), found

"""How often each variable was charted in training, and at what level, to judge a feed against."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import places
from pulse_interop.schemas.variables import variables

# Vital signs come every few hours, and routine labs every day or two.
INTERVALS: Final = (4, 24, 48)
NEARLY_ALWAYS: Final = 0.9
_MIN_PATIENTS: Final = 10
_SAMPLED_STAYS: Final = 1000
# A few very long stays must not stand for all.
_FIRST_HOURS: Final = 7 * 24


@dataclass(frozen=True)
class Charting:
    """One variable in one dataset."""

    # The share of stays that have it.
    coverage: float
    # The shortest of `INTERVALS` that nearly always holds a value, if one does.
    interval: int | None
    # The 10th, 50th and 90th percentiles, each stay counting once.
    low: float
    median: float
    high: float
    # The 0.1th and 99.9th percentiles of all values.
    lowest: float
    highest: float
    # Whether it had an `interval` in each of the datasets that are pooled here.
    in_every_dataset: bool = True

    @classmethod
    def pooled(cls, several: list[Self], datasets: int) -> Self:
        """Describe a variable that `several` of a model's `datasets` had."""
        intervals = [one.interval for one in several if one.interval]
        return cls(
            coverage=sum(one.coverage for one in several) / len(several),
            interval=max(intervals, default=None),
            low=min(one.low for one in several),
            median=float(np.median([one.median for one in several])),
            high=max(one.high for one in several),
            lowest=min(one.lowest for one in several),
            highest=max(one.highest for one in several),
            in_every_dataset=len(intervals) == datasets,
        )

    @property
    def has_floor(self) -> bool:
        """Whether a very low value is suspect. One of a troponin is only a more sensitive assay."""
        return self.lowest > 0 and self.high < 10 * self.low

    @property
    def limits(self) -> tuple[float, float]:
        """A value outside these is far beyond anything in training."""
        spread = self.highest - self.lowest
        return self.lowest / 2 if self.has_floor else self.lowest - spread, self.highest + spread


def charting_from_json(fields: Mapping[str, Any]) -> dict[str, Charting]:
    return {name: Charting(**one) for name, one in fields.items()}


def measure_charting(dataset: Dataset, stays: pa.Table) -> dict[str, Charting]:
    """Describe each measured variable that enough of these stays' patients have."""
    stays = stays.take(np.arange(0, len(stays), len(stays) // _SAMPLED_STAYS + 1))
    values = measurements(dataset, stays).query(f"0 < hour <= {_FIRST_HOURS}")
    lengths = np.minimum(stays["observed_until"].fill_null(0).to_numpy() * 24, _FIRST_HOURS)
    patients = stays["patient_id"].to_numpy()
    return {
        str(name): _described(own, lengths)
        for name, own in values.groupby("variable", observed=True)
        if len(set(patients[own["stay"].unique()])) >= _MIN_PATIENTS
    }


def measurements(dataset: Dataset, stays: pa.Table) -> pd.DataFrame:
    """Return the values of all variables but treatments: `stay` is a row of `stays`."""
    return pd.concat(measurement_batches(dataset, stays), ignore_index=True)


def measurement_batches(
    dataset: Dataset, stays: pa.Table, hours: float = np.inf
) -> Iterable[pd.DataFrame]:
    names = [name for name, variable in variables().items() if not variable.is_treatment]
    stay_ids = stays["stay_id"].combine_chunks()
    columns = ["stay_id", "event", "value", "offset", "known_offset"]
    for shard in dataset.clinical_shards(columns, stay_ids=stay_ids, variables=names, hours=hours):
        stay, variable = places(shard["stay_id"], stay_ids), places(shard["event"], names)
        value, offset, known = (shard[name].to_numpy() for name in columns[2:])
        kept = (variable >= 0) & ~np.isnan(value)
        yield pd.DataFrame(
            {
                "stay": stay[kept],
                "variable": pd.Categorical.from_codes(variable[kept], pd.Index(names)),
                "value": value[kept],
                "hour": offset[kept] * 24,
                "known_hour": known[kept] * 24,
            }
        )


def _described(values: pd.DataFrame, lengths: np.ndarray[Any, Any]) -> Charting:
    stay, hour = values["stay"].to_numpy(), values["hour"].to_numpy()

    def is_nearly_always_within(interval: int) -> bool:
        whole, number = lengths // interval, np.ceil(hour / interval)
        filled = np.unique((stay * _FIRST_HOURS + number)[number <= whole[stay]])
        return bool(len(filled) >= max(NEARLY_ALWAYS * whole.sum(), _MIN_PATIENTS))

    weights = 1 / np.bincount(stay)[stay]
    usual = np.percentile(values["value"], [10, 50, 90], method="inverted_cdf", weights=weights)
    extremes = np.percentile(values["value"], [0.1, 99.9])
    low, median, high, lowest, highest = (float(f"{one:.4g}") for one in (*usual, *extremes))
    coverage = round(len(np.unique(stay)) / len(lengths), 3)
    interval = next(filter(is_nearly_always_within, INTERVALS), None)
    return Charting(coverage, interval, low, median, high, lowest, highest)

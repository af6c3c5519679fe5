"""Forecasts, answered from the median of each hour that follows a prediction."""

from dataclasses import dataclass

import numpy as np

from pulse_interop.tasks.definitions import HourlyMedian
from pulse_interop.tasks.hours import Floats
from pulse_interop.tasks.matching import DECIMALS
from pulse_interop.tasks.predictions import Predictions
from pulse_interop.tasks.records import Records
from pulse_interop.tasks.timeline import (
    NEVER,
    Series,
    Times,
    admissions,
    group_starts,
    ranges,
    stay_of,
)
from pulse_interop.tasks.times import HOUR, Mask


@dataclass(frozen=True)
class Medians:
    records: Records
    predictions: Predictions

    def first_passed(self, forecast: HourlyMedian) -> Times:
        """Return the end of the first hour after each prediction whose median passes the limit."""
        times, found = self.predictions.times, np.full(len(self.predictions), NEVER)
        series = self.records.series(forecast.variable)
        # Hours are counted from the prediction, which need not be at a whole hour.
        past_the_hour = self.predictions.seconds % HOUR
        for phase in np.unique(past_the_hour).tolist():
            medians = _hourly_medians(series, phase)
            passing = medians.where(_passes(medians.value, forecast)).spells()
            found[past_the_hour == phase] = passing.first_from(times[past_the_hour == phase] + 1)
        return found

    def already_passed(self, forecast: HourlyMedian) -> Mask:
        return _passes(self._last_known(forecast.variable), forecast)

    def _last_known(self, name: str) -> Floats:
        """Return the latest value that was known at each prediction, or NaN."""
        events = self.records.versions(name)
        first, stop = self.predictions.knowing(events)
        final = events["is_final"].to_numpy()
        # The events are in time order, so the latest is the one with the highest row.
        latest = np.full(len(self.predictions), -1)
        [lasting] = np.nonzero(final & (first < stop))
        np.maximum.at(latest, first[lasting], lasting)
        latest = np.maximum.accumulate(latest)
        corrected, prediction = ranges(first, np.where(final, first, stop))
        np.maximum.at(latest, prediction, corrected)
        own = np.append(events["stay_id"].to_numpy(), -1)[latest] == self.predictions.rows
        return np.where(own, np.append(events["value"].to_numpy(), np.nan)[latest], np.nan)


def _hourly_medians(series: Series, phase: int) -> Series:
    """Return each hour's median at its end, which is `phase` seconds past a whole hour."""
    ends = series.start + (admissions(stay_of(series.start)) + phase - series.start) % HOUR
    values = series.value[np.lexsort((series.value, ends))]
    first = group_starts(ends)
    counts = np.diff(first, append=len(ends))
    middle = (values[first + (counts - 1) // 2] + values[first + counts // 2]) / 2
    return Series.of_moments(ends[first], middle)


def _passes(values: Floats, forecast: HourlyMedian) -> Mask:
    rounded = values.round(DECIMALS)
    return rounded < forecast.limit if forecast.above is None else rounded > forecast.limit

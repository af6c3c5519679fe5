"""A shard's events as one series for each variable."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas import gcs
from pulse_interop.schemas.encoded import among, only_variables, places, taken
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.hours import Floats, Rows
from pulse_interop.tasks.timeline import NEVER, Series, Times, admissions, stay_of
from pulse_interop.tasks.times import HOUR, seconds

COLUMNS: Final = (
    *("stay_id", "event", "value", "unit", "text", "kind"),
    *("offset", "end_offset", "known_offset", "superseded_offset"),
)
# Hospitals that chart an infusion's rate do so about hourly.
RATE_HOLDS: Final = 4 * HOUR


def is_rate(unit: str | None) -> bool:
    return (unit or "").endswith(("/min", "/h"))


def is_treatment(name: str) -> bool:
    return name in variables() and variables()[name].is_treatment


@dataclass(frozen=True)
class Records:
    """Gives final results at the times they were drawn, as labels use them."""

    # Whole stays in time order, with `COLUMNS`, as `Predictions.by_shard` yields them.
    events: pa.Table
    # The variables that will be asked for.
    names: Sequence[str]
    # For each row of the stay table, the seconds from admission to death, or NaN.
    deaths: Floats

    def versions(self, name: str) -> pa.Table:
        """Return all of a variable's events, with orders and results that were later corrected."""
        return self._by_variable[name]

    def final(self, name: str, *, orders: bool = False) -> pa.Table:
        events = self.versions(name)
        kept = events["is_final"] if orders else pc.and_not(events["is_final"], events["is_order"])
        return events if pc.all(kept, min_count=0).as_py() else events.filter(kept)

    def series(self, name: str, *, orders: bool = False) -> Series:
        """Return a measurement's values, or a treatment's spells with their rates."""
        events = self.final(name, orders=orders)
        if is_treatment(name):
            return while_given(events, RATE_HOLDS if is_rate(variables()[name].unit) else 0)
        return as_series(events)

    def infused_stays(self) -> Rows:
        """List the stays with any infusion, mapped or not."""
        given = self.events.select(["stay_id", "unit"]).take(
            np.flatnonzero(among(self.events["kind"], "input".__eq__))
        )
        return np.unique(given["stay_id"].to_numpy()[among(given["unit"], is_rate)])

    def death_times(self, times: Times) -> Times:
        """Return when the patient whom each time belongs to died, if that is known."""
        rows = stay_of(times)
        died = ~np.isnan(self.deaths[rows])
        after = np.nan_to_num(self.deaths[rows]).astype(np.int64)
        return np.where(died, admissions(rows) + after, NEVER)

    @cached_property
    def _by_variable(self) -> dict[str, pa.Table]:
        found = _split(self.events, self.names)
        if gcs.TOTAL in self.names:
            scores = only_variables(self.events, gcs.with_gcs_parts([gcs.TOTAL]))
            found |= _split(gcs.with_gcs_totals(scores), [gcs.TOTAL])
        return found


def _split(events: pa.Table, names: Sequence[str]) -> dict[str, pa.Table]:
    """Return each named variable's events, marked with `is_final` and `is_order`."""
    variable = places(events["event"], names)
    rows = np.flatnonzero(variable >= 0)
    # NumPy sorts small integers in linear time.
    rows = rows[np.argsort(variable[rows].astype(np.min_scalar_type(len(names))), kind="stable")]
    named = taken(events.drop_columns(["event", "unit"]), rows)
    named = named.append_column("is_final", named["superseded_offset"].is_null())
    named = named.append_column("is_order", [among(named["kind"], "order".__eq__)])
    starts = np.searchsorted(variable[rows], np.arange(len(names) + 1))
    return {name: named[starts[at] : starts[at + 1]] for at, name in enumerate(names)}


def as_series(events: pa.Table) -> Series:
    admitted = admissions(events["stay_id"].to_numpy())
    start = seconds(events["offset"])
    end = np.fmax(seconds(events["end_offset"]), start)
    return Series(
        admitted + start.astype(np.int64),
        admitted + end.astype(np.int64),
        events["value"].to_numpy(),
    )


def while_given(events: pa.Table, holds: int) -> Series:
    """Return a treatment's spells. A row with no end lasts until the next, if within `holds`.

    A value of 0 is a treatment that has stopped, and no value is one given at an unknown rate.
    """
    rows = as_series(events)
    following = np.append(rows.start, NEVER)[1:]
    continued = events["end_offset"].is_null().to_numpy() & (following - rows.start <= holds)
    spells = Series(rows.start, np.where(continued, following, rows.end), rows.value)
    return spells.where(rows.value != 0)

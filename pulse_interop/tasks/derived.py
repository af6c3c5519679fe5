"""Variables that tasks use but that no source records as such.

Frames here have `stay` (its row in the stay table), `event`, `start` and `end` (seconds from
admission; a moment has no end), `value`, `text` and `stay_end`, in the order of stay and start.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import polars as pl

from pulse_interop.tasks.times import DAY, HOUR

# These two limits are those of MIT's mimic-code.
GCS_PART_HOLDS: Final = 6 * HOUR
FIO2_HOLDS: Final = 4 * HOUR
# Hospitals that chart an infusion's rate do so about hourly.
RATE_HOLDS: Final = 4 * HOUR
# Some hospitals note ventilation once a day. No derived variable looks further back or ahead.
VENTILATION_MARKS_JOIN: Final = 30 * HOUR

NORMAL_GCS: Final = {"egcs": 4, "vgcs": 5, "mgcs": 6}
SERIES: Final = ("stay", "start", "end", "value")


@dataclass(frozen=True)
class Span:
    """The times after `start`, up to and including `end`, in seconds from admission."""

    start: int
    end: int

    def holds(self, time: pl.Expr) -> pl.Expr:
        return time.is_between(self.start, self.end, closed="right")


@dataclass(frozen=True)
class Derived:
    inputs: tuple[str, ...]
    compute: Callable[[pl.LazyFrame, Span], pl.LazyFrame]
    # Whether one of the inputs will do; otherwise a site must record them all.
    from_any: bool = False


def rows_of(events: pl.LazyFrame, *names: str) -> pl.LazyFrame:
    return events.filter(pl.col("event").is_in(names))


def while_given(rows: pl.LazyFrame, holds: int) -> pl.LazyFrame:
    """Return a treatment's spells. A row with no end lasts until the next, if within `holds`.

    A value of 0 is a treatment that has stopped, and no value is one given at an unknown rate.
    """
    following = pl.col("start").shift(-1).over("stay")
    joined = pl.when(following - pl.col("start") <= holds).then(following)
    spells = rows.with_columns(end=pl.coalesce("end", joined))
    return spells.filter(pl.col("value").ne_missing(0)).select(SERIES)


def _latest(moments: pl.LazyFrame, other: pl.LazyFrame, within: int | None = None) -> pl.LazyFrame:
    return moments.join_asof(other, on="start", by="stay", tolerance=within, check_sortedness=False)


def _gcs(events: pl.LazyFrame, window: Span) -> pl.LazyFrame:
    """The total as charted, and the sum of the parts, a part with no recent value being normal."""
    totals = rows_of(events, *NORMAL_GCS).filter(window.holds(pl.col("start"))).select(SERIES)
    for part in NORMAL_GCS:
        scores = rows_of(events, part).group_by("stay", "start", maintain_order=True)
        totals = _latest(totals, scores.agg(pl.min("value").alias(part)), GCS_PART_HOLDS)
    total = pl.sum_horizontal(pl.col(part).fill_null(best) for part, best in NORMAL_GCS.items())
    charted = rows_of(events, "tgcs").select(SERIES)
    return pl.concat([totals.with_columns(value=total).select(SERIES), charted])


def _invasive_vent(events: pl.LazyFrame, window: Span) -> pl.LazyFrame:
    """Ventilation of no stated kind counts as invasive."""
    rows = rows_of(events, "mech_vent").filter(pl.col("text").ne_missing("noninvasive"))
    return while_given(rows, VENTILATION_MARKS_JOIN)


def _pf_ratio(events: pl.LazyFrame, window: Span) -> pl.LazyFrame:
    """Each PaO2 over the latest FiO2. With no recent FiO2 there is no ratio."""
    fio2 = rows_of(events, "fio2").group_by("stay", "start", maintain_order=True)
    paired = _latest(rows_of(events, "po2"), fio2.agg(fio2=pl.max("value")), FIO2_HOLDS)
    ratio = 100 * pl.col("value") / pl.col("fio2")
    return paired.drop_nulls("fio2").with_columns(value=ratio).select(SERIES)


def _pf_ratio_ventilated(events: pl.LazyFrame, window: Span) -> pl.LazyFrame:
    until = pl.coalesce("end", "start").cum_max().over("stay")
    ventilated = _invasive_vent(events, window).select("stay", "start", until=until)
    ratios = _latest(_pf_ratio(events, window), ventilated)
    return ratios.filter(pl.col("start") <= pl.col("until")).select(SERIES)


def _urine_per_day(events: pl.LazyFrame, window: Span) -> pl.LazyFrame:
    """The window's urine scaled to a day, for a stay that lasts through the window."""
    passed = rows_of(events, "urine").filter(
        window.holds(pl.col("start")), pl.col("stay_end") >= window.end
    )
    daily = pl.sum("value") * DAY / (window.end - window.start)
    return passed.group_by("stay").agg(pl.max("start"), end=pl.max("end"), value=daily)


DERIVED: Final = {
    "gcs": Derived((*NORMAL_GCS, "tgcs"), _gcs, from_any=True),
    "invasive_vent": Derived(("mech_vent",), _invasive_vent),
    "pf_ratio": Derived(("po2", "fio2"), _pf_ratio),
    "pf_ratio_ventilated": Derived(("po2", "fio2", "mech_vent"), _pf_ratio_ventilated),
    "urine_per_day": Derived(("urine",), _urine_per_day),
}

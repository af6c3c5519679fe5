"""Raw stays become the stays table: one row each, times as days from ICU admission."""

import logging
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Final

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.contract import (
    RAW_DEATHS,
    RAW_STAYS,
    Adapter,
    ClockOptions,
    VisitOptions,
)
from pulse_interop.harmonize.frames import to_arrow, with_all_columns
from pulse_interop.harmonize.stays.deaths import with_outcomes, with_recorded_deaths
from pulse_interop.harmonize.stays.visits import merge_visits, read_visits
from pulse_interop.harmonize.times import MICROS_PER_DAY, Times
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.moment import NO_CLOCK
from pulse_interop.schemas.stays import STAYS

logger = logging.getLogger(__name__)

_SEXES: Final = {
    **dict.fromkeys(("female", "f", "woman", "w"), "female"),
    **dict.fromkeys(("male", "m", "man"), "male"),
    **dict.fromkeys(("", "unknown", "u", "other", "o", "not specified", "?"), None),
}
_OLDEST: Final = 130
# De-identification makes a patient over 89 exactly 300 years old at their first admission.
_OVER_89: Final = (299, 320)
# The stays table's offsets, and the columns of `visits` that hold them.
_OFFSETS: Final = {
    "los": "end",
    "observed_until": "observed",
    "death_offset": "death",
    "hospital_admission_offset": "hospital_start",
    "hospital_discharge_offset": "hospital_end",
    "follow_up_offset": "followed",
}
IMPOSSIBLE_AGE: Final = "impossible age, left unknown"
OPEN_SURVIVOR: Final = "marked alive but not discharged, outcome left unknown"
# A stay is counted under the first that holds.
_NOTES: Final = {
    "death before admission, left unknown": pl.col("died_earlier"),
    "left hospital before admission, outcome left unknown": pl.col("left_earlier"),
    IMPOSSIBLE_AGE: pl.col("impossible_age"),
    OPEN_SURVIVOR: pl.col("open_survivor"),
    "admitted on a date with no time, so hours count from midnight": pl.col("start_is_date"),
}


class EmptyIcuError(Exception):
    """Nobody was in an ICU about the moment that was asked for, which is no fault of the input."""


@dataclass(frozen=True)
class Admissions:
    """The stays, before their events have been read."""

    # With the columns that `visits` and `deaths` give.
    stays: pl.DataFrame
    times: Times
    # The stay of each of the source's ids, as `merge_visits` gives it.
    visits: pl.DataFrame
    audit: list[dict[str, Any]]

    @cached_property
    def ids(self) -> pa.Table:
        ids = self.stays.select("stay_id", "patient_id").to_arrow()
        return ids.cast(pa.schema(dict.fromkeys(ids.column_names, pa.string())))

    def finish(self, records: pl.DataFrame) -> pa.Table:
        """Return the stays table, with what only the events tell. See `ShardSummary`."""
        stays = _with_record_ends(_with_true_midnights(self.stays.hstack(records)))
        columns = {name: stays[name].to_arrow() for name in STAYS.names if name in stays.columns}
        columns["admitted_at"] = pa.array(self.times.instant)
        ahead = (self.times.local - self.times.instant) / np.timedelta64(1, "m")
        columns["utc_offset"] = pa.array(ahead, mask=np.isnan(ahead) | ~self.times.has_zone)
        for name, micros in _OFFSETS.items():
            days = stays[micros].cast(pl.Float64).to_numpy() / MICROS_PER_DAY
            columns[name] = pa.array(days, mask=np.isnan(days))
        return pa.table(columns).select(STAYS.names).cast(STAYS)


def harmonize_stays(adapter: Adapter[Any]) -> Admissions:
    """Return the usable stays, in order of patient and admission."""
    options = adapter.options
    timezone = options.timezone if isinstance(options, ClockOptions) else None
    options = options if isinstance(options, VisitOptions) else VisitOptions.model_validate({})
    given = to_arrow(adapter.stays(), RAW_STAYS, "stays")
    if adapter.moment and not given.num_rows:
        raise EmptyIcuError
    dropped: Counter[str] = Counter()
    raw = _one_row_each(with_all_columns(given, RAW_STAYS), dropped)
    listed = adapter.deaths()
    deaths = to_arrow(RAW_DEATHS.empty_table() if listed is None else listed, RAW_DEATHS, "deaths")

    # An admission in the hour that the clocks repeat is the earlier, so no event is too early.
    times = Times.read(raw["admitted_at"], timezone, repeated_hour="earliest")
    visits = read_visits(raw, times, given.column_names)
    visits = with_recorded_deaths(visits, raw, with_all_columns(deaths, RAW_DEATHS), times)
    visits = _usable(visits.with_columns(sex=_sexes(raw["sex"])), dropped)
    if adapter.moment:
        if unplaced := dropped["no admission time"]:
            logger.warning(f"Stays with no admission time, which get no risk: {unplaced:,}.")
        visits = _chosen_about(adapter.moment, visits)
    stays, members = merge_visits(visits, options.transfer_gap)
    if stays.is_empty():
        raise InputError("The input holds no usable ICU stay among those that were chosen.")
    dropped["not chosen"] = len(visits) - len(members)
    dropped["joined to an earlier visit"] = len(members) - len(stays)
    stays = _with_possible_ages(with_outcomes(stays, options.follow_up_days))
    if dated := stays["start_is_date"].sum():
        logger.warning(
            f"ICU stays that begin on a date with no time: {dated:,}. Their hours count from "
            "that day's midnight."
        )
    return Admissions(stays, times[stays["row"].to_numpy()], members, _audit(stays, dropped))


def _one_row_each(raw: pa.Table, dropped: Counter[str]) -> pa.Table:
    named = raw.filter(pc.field("stay_id").is_valid())
    distinct = named.filter(
        pl.DataFrame(named.flatten()).select(_is_first()).to_series().to_arrow()
    )
    dropped["no stay id"] = raw.num_rows - named.num_rows
    dropped["listed twice"] = named.num_rows - distinct.num_rows
    whole = distinct.filter(pc.invert(distinct["may_merge"].fill_null(False)))
    counts = whole["stay_id"].value_counts()
    if len(counts) < whole.num_rows:
        example = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"]
        raise InputError(
            f'Stay "{example}" is listed more than once, with different details. '
            "Give each ICU stay one row."
        )
    patients = pc.coalesce(distinct["patient_id"], distinct["stay_id"])
    return distinct.drop_columns("patient_id").append_column("patient_id", patients)


def _is_first() -> pl.Expr:
    return pl.struct(pl.all()).is_first_distinct()


def _usable(visits: pl.DataFrame, dropped: Counter[str]) -> pl.DataFrame:
    start = pl.col("start")
    needs_start = pl.col("may_merge").is_not_null() | start.is_not_null().any()
    faults = {
        "no admission time": start.is_null() & needs_start & pl.col("los").is_null(),
        "discharged before admission": (pl.col("end") < 0)
        | ((pl.col("end") == 0) & (pl.col("end_from") < 0)),
    }
    for reason, fault in faults.items():
        usable = visits.remove(fault)
        dropped[reason], visits = len(visits) - len(usable), usable
    if visits.is_empty():
        reasons = "".join(f" Left out, {reason}: {rows:,}." for reason, rows in (+dropped).items())
        raise InputError(f"The input holds no usable ICU stay.{reasons}")
    return visits


def _chosen_about(moment: datetime, visits: pl.DataFrame) -> pl.DataFrame:
    """Choose the patients who were in an ICU within a day of the moment, with all their visits."""
    if visits["start"].is_null().all():
        raise InputError(NO_CLOCK)
    elapsed = int(np.datetime64(moment, "us").astype(np.int64)) - pl.col("start")
    is_near = (elapsed >= -MICROS_PER_DAY) & (elapsed <= pl.col("end") + MICROS_PER_DAY).fill_null(
        True
    )
    chosen = visits.with_columns(is_chosen=pl.col("is_chosen") & is_near.any().over("patient_id"))
    if not chosen["is_chosen"].any():
        raise EmptyIcuError
    return chosen


def _sexes(written: pa.ChunkedArray) -> pl.Series:
    spellings = pl.Series(written).str.strip_chars().str.to_lowercase().fill_null("")
    for spelling in sorted(set(spellings) - set(_SEXES)):
        raise InputError(
            f'"{spelling}" is not a known spelling of sex. Write female or male (F or M), '
            "and leave other or unknown empty."
        )
    return spellings.replace_strict(_SEXES, return_dtype=pl.String)


def _with_possible_ages(stays: pl.DataFrame) -> pl.DataFrame:
    age = pl.when(pl.col("age").is_between(*_OVER_89)).then(90).otherwise("age")
    possible = age.is_between(0, _OLDEST)
    return stays.with_columns(age=pl.when(possible).then(age), impossible_age=~possible)


def _audit(stays: pl.DataFrame, dropped: Counter[str]) -> list[dict[str, Any]]:
    notes = pl.coalesce(pl.when(holds).then(pl.lit(note)) for note, holds in _NOTES.items())
    kept = stays.group_by(note=notes).len("rows").to_dicts()
    left_out = [{"reason": reason, "rows": rows} for reason, rows in dropped.items()]
    return [{"table": "stays", **entry} for entry in (*left_out, *kept)]


def _with_true_midnights(stays: pl.DataFrame) -> pl.DataFrame:
    """An end at 00:00 stands if the stay has clock times and nothing is charted later that day."""
    end, midnight = pl.col("end"), pl.col("end_from")
    has_clock = ~pl.col("start_at_midnight") | pl.col("last_timed").is_not_null()
    charted_later = (pl.col("last_timed") > midnight).fill_null(False)
    stands = ~pl.col("end_is_date") & has_clock & ~charted_later & (midnight >= 0)
    moves = {"end": pl.lit(True), "hospital_end": pl.lit(True), "death": pl.col("died_in_icu")}
    return stays.with_columns(
        pl.when(stands, also, pl.col(name) == end).then(midnight).otherwise(name).alias(name)
        for name, also in moves.items()
    )


def _with_record_ends(stays: pl.DataFrame) -> pl.DataFrame:
    """Say how far each stay was surely observed, and end those that end with their record."""
    last_sign = pl.coalesce("last_heart_rate", "last_known").clip(0)
    end = pl.coalesce("end", pl.when("ends_with_record").then(last_sign))
    # A source of visits holds the wards' charts too, so they do not show when the ICU was left.
    in_icu = pl.when(pl.col("may_merge").is_null()).then("last_heart_rate")
    surely = pl.min_horizontal("end", pl.max_horizontal("end_from", in_icu, 0))
    return stays.with_columns(
        end=end,
        observed=pl.coalesce(
            pl.when(pl.col("end").is_not_null()).then(surely),
            "extent",
            end,
            pl.max_horizontal("seen_until", "last_known", 0),
        ),
        death=pl.coalesce("death", pl.when("died_in_icu").then(end)),
    )

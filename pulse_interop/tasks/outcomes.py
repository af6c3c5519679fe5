"""Labels that follow from the stay table and the diagnoses."""

from typing import Final

import polars as pl
import pyarrow as pa

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.tasks.definitions import (
    DeathAfterAdmission,
    DeathInWindow,
    LongStay,
    Outcome,
    Phenotype,
    Readmission,
    RemainingStay,
)
from pulse_interop.tasks.phenotypes import phenotype_of
from pulse_interop.tasks.predictions import Predictions
from pulse_interop.tasks.times import DAY, HOUR

StayTask = (
    Outcome
    | DeathInWindow
    | DeathAfterAdmission
    | LongStay
    | RemainingStay
    | Readmission
    | Phenotype
)

# Labelling this many predictions at a time keeps the intermediate columns small.
_BATCH: Final = 200_000
_LACKING: Final = {
    "died_in_hospital": "the source has no deaths in hospital",
    "died_in_icu": "the source has no deaths in the ICU",
    "death_offset": "the source has no times of death",
    "follow_up_offset": "no follow-up after discharge is stated",
    "los": "the source has no ICU length of stay (--hospital-los takes the hospital's)",
    "hospital_discharge_offset": "the source has no hospital discharge",
    "readmission": "the source cannot place a patient's later stays in time",
    "diagnoses": "the source has no ICD codes",
}


class UnavailableError(Exception):
    """Says why no stay of a dataset can have a task's label."""


def in_seconds(days: str) -> pl.Expr:
    """The Polars twin of `times.seconds`."""
    return (pl.col(days) * DAY).round().cast(pl.Int64)


def label_stays(
    dataset: Dataset, name: str, task: StayTask, predictions: Predictions
) -> pa.ChunkedArray:
    """Return a label, or null, for each prediction."""
    stays, now = pl.DataFrame(dataset.stay_table), pl.col("now")
    kind = task.target(name).field.type
    batches = (predictions[at : at + _BATCH] for at in range(0, len(predictions), _BATCH))
    match task:
        case Outcome():
            _require(dataset, task.outcome)
            label = pl.col(task.outcome)
        case DeathInWindow():
            _require(dataset, "died_in_hospital", "death_offset")
            start = now + round((task.gap or 0) * HOUR)
            label = _dies_in_hospital(start, start + round(task.window * HOUR))
        case DeathAfterAdmission():
            _require(dataset, "follow_up_offset", "death_offset")
            label = _dies_by(in_seconds("hospital_admission_offset") + round(task.days * DAY), now)
        case LongStay():
            limit = round(task.days * DAY)
            label = pl.when(now < limit).then(_lasts_over(_length(dataset, task), limit))
            if len(predictions) and predictions.hours.min() * HOUR >= limit:
                raise UnavailableError(f"the answer is known by hour {predictions.hours.min():g}")
        case RemainingStay():
            label = _hours_left(_length(dataset, task), now, task.at_most)
        case Readmission():
            _require(dataset, "follow_up_offset", "readmission")
            stays = stays.select(returns=_returns_within(round(task.days * DAY)))
            label = pl.col("returns")
        case Phenotype():
            _require(dataset, "diagnoses")
            names = _phenotypes(dataset, stays).to_arrow().cast(kind)
            return pa.chunked_array([names.take(some.rows) for some in batches], kind)
    used = stays.select(sorted({*label.meta.root_names()} - {"now"}))
    frames = (used[some.rows].with_columns(now=some.seconds) for some in batches)
    labels = (frame.select(label).to_series().to_arrow() for frame in frames)
    return pa.chunked_array([one.cast(kind, safe=False) for one in labels], kind)


def _length(dataset: Dataset, task: LongStay | RemainingStay) -> str:
    length = "hospital_discharge_offset" if task.hospital else "los"
    _require(dataset, length)
    return length


def _require(dataset: Dataset, *outcomes: str) -> None:
    for outcome in outcomes:
        if outcome not in dataset.manifest.outcomes:
            raise UnavailableError(_LACKING[outcome])


def _dies_in_hospital(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    died, death = pl.col("died_in_hospital"), in_seconds("death_offset")
    discharge = in_seconds("hospital_discharge_offset")
    # A death that ends a stay with a date alone lies anywhere after `observed_until`.
    ends_stay = pl.col("died_in_icu") & (death == in_seconds("los"))
    seen = in_seconds("observed_until")
    last_seen = pl.when(ends_stay, seen < death).then(seen).otherwise(_earliest_death())
    straddles = (last_seen < death) & ((last_seen < start) | ((last_seen < end) & (end < death)))
    return (
        pl.when(died)
        .then(pl.when(death > start, ~straddles.fill_null(False)).then(death <= end))
        .when(discharge <= start)
        .then(None)
        .when(~died | (in_seconds("observed_until") >= end))
        .then(False)
    )


def _earliest_death() -> pl.Expr:
    """A death with only a date is placed at the local midnight that ends that day."""
    death, zone = in_seconds("death_offset"), pl.col("utc_offset").cast(pl.Int64)
    clock = (pl.col("admitted_at").dt.epoch("s") + zone.fill_null(0) * 60 + death) % DAY
    # The zone is that of the admission, and summer time may have begun or ended since.
    is_midnight = (clock == 0) | (zone.is_not_null() & clock.is_in([HOUR, DAY - HOUR]))
    return pl.when(is_midnight).then(death - DAY).otherwise(death)


def _dies_by(horizon: pl.Expr, now: pl.Expr) -> pl.Expr:
    death, followed = in_seconds("death_offset"), in_seconds("follow_up_offset")
    undated = death.is_null() & pl.col("died_in_hospital")
    within_day = (_earliest_death() <= horizon) & (horizon < death)
    return (
        pl.when((horizon <= now) | followed.is_null() | undated | within_day.fill_null(False))
        .then(None)
        .when(death.is_not_null())
        .then(death <= horizon)
        .when(followed >= horizon)
        .then(False)
    )


def _lasts_over(length: str, limit: int) -> pl.Expr:
    still_here = pl.when(in_seconds("observed_until") > limit).then(True)
    longer = in_seconds(length) > limit
    if length == "los":
        # A discharge with only a date lies anywhere between `observed_until` and `los`.
        longer = pl.when(~longer).then(False)
    return pl.coalesce(longer, still_here)


def _hours_left(length: str, now: pl.Expr, at_most: float) -> pl.Expr:
    still_here = pl.when(in_seconds("observed_until") - now >= at_most * HOUR).then(at_most)
    left = ((in_seconds(length) - now) / HOUR).clip(0, at_most)
    # An ICU stay whose discharge is a date alone ended at some time after `observed_until`.
    uncertain = (in_seconds("observed_until") < in_seconds(length)) & (length == "los")
    return pl.coalesce(pl.when(~uncertain.fill_null(False)).then(left), still_here)


def _returns_within(limit: int) -> pl.Expr:
    admitted = pl.col("admitted_at")
    next_admitted = admitted.shift(-1).over("patient_id", order_by=["admitted_at", "stay_id"])
    horizon, followed = in_seconds("los") + limit, in_seconds("follow_up_offset")
    return (
        pl.when(pl.col("died_in_icu") | admitted.is_null() | horizon.is_null() | followed.is_null())
        .then(None)
        .when((next_admitted - admitted).dt.total_seconds() <= horizon)
        .then(True)
        .when((followed >= horizon) | (in_seconds("death_offset") <= followed))
        .then(False)
        .when(pl.col("died_in_hospital"))
        .then(False)
    )


def _phenotypes(dataset: Dataset, stays: pl.DataFrame) -> pl.Series:
    """A stay with no code at all was not coded, so its label is null."""
    diagnoses = pl.DataFrame(dataset.diagnosis_table)
    codes = diagnoses.select("system", "code").unique()
    found = pl.Series([phenotype_of(*code) for code in codes.iter_rows()], dtype=pl.String)
    held = (
        diagnoses.join(codes.with_columns(phenotype=found), on=["system", "code"])
        .group_by("stay_id")
        .agg(pl.col("phenotype").drop_nulls().unique().sort())
    )
    return stays.join(held, on="stay_id", how="left", maintain_order="left")["phenotype"]

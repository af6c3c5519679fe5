"""Raw stays are visits: when each began and ended, and which of them are one ICU stay.

The frames here have times as whole microseconds from the row's own admission. A time that may be
any moment of a day is that day's end, and `<name>_from` is that day's start.
"""

from collections.abc import Collection
from typing import Final

import numpy as np
import polars as pl
import pyarrow as pa

from pulse_interop.harmonize.terms import meaning_of
from pulse_interop.harmonize.times import MICROS_PER_DAY, MICROS_PER_MINUTE, Indices, Micros, Times
from pulse_interop.schemas.errors import InputError

# Where an end is mandatory, an open visit gets one such as 2099-12-31 or 1900-01-01. The year alone
# tells nothing, since de-identified dates lie as far off.
_LONGEST_VISIT: Final = 3 * 365 * MICROS_PER_DAY
_AGE_TOLERANCE: Final = 5

_OF_FIRST_VISIT: Final = ("stay_id", "patient_id", "site", "age", "sex", "row", "start")
OFFSETS: Final = (
    *("end", "end_from", "extent", "seen_until", "death", "death_from", "followed", "extracted"),
    *("hospital_start", "hospital_end"),
)


def read_visits(raw: pa.Table, admissions: Times, columns: Collection[str]) -> pl.DataFrame:
    """Return what each row says of its time in the ICU and in hospital.

    `columns` are those that the adapter gave.
    """
    rows = np.arange(raw.num_rows)

    def span(name: str, *, exact: bool = True) -> tuple[pl.Series, pl.Series]:
        times = Times.read(raw[name], admissions.timezone)
        return day_or_time(times, admissions, rows, exact=exact)

    def offset(name: str) -> pl.Series:
        return _integers(np.rint(raw[name].to_numpy() * MICROS_PER_DAY))

    plain = [field.name for field in raw.schema if not pa.types.is_struct(field.type)]
    end_from, end = span("discharged_at")
    visits = pl.DataFrame(raw.select(plain)).with_columns(
        row=rows,
        is_chosen=pl.col("is_chosen").fill_null(True),
        start=pl.Series(admissions.instant).cast(pl.Int64),
        start_at_midnight=admissions.at_midnight(),
        start_is_date=admissions.is_date,
        end_is_date=Times.read(raw["discharged_at"], None).is_date,
        end_from=end_from,
        end=end,
        los=offset("los"),
        extent=offset("observed_until"),
        hospital_start=pl.coalesce(
            offset("hospital_admission_offset"), span("hospital_admitted_at")[0]
        ),
        hospital_end=pl.coalesce(
            offset("hospital_discharge_offset"), span("hospital_discharged_at")[1]
        ),
        followed=pl.coalesce(offset("follow_up_offset"), _followed(raw, admissions)),
        extracted=span("extracted_at", exact=False)[0],
        destination=_destinations(raw["destination"]),
        hospital_destination=_destinations(raw["hospital_destination"]),
    )
    return _with_open_ends(_with_stated_length(visits), columns)


def day_or_time(
    times: Times, admissions: Times, stays: Indices, *, exact: bool = True
) -> tuple[pl.Series, pl.Series]:
    """Return the earliest and the latest offset of each time, where a midnight may be a date."""
    earliest = times.since(admissions, stays, exact=exact)
    latest = np.where(times.at_midnight(), earliest + times.rest_of_day(), earliest)
    return _integers(earliest), _integers(latest)


def _followed(raw: pa.Table, admissions: Times) -> pl.Series:
    times = Times.read(raw["followed_until"], admissions.timezone)
    until = times.since(admissions, np.arange(raw.num_rows), exact=False)
    return _integers(np.where(times.is_date, until + times.rest_of_day(), until))


def _integers(micros: Micros) -> pl.Series:
    return pl.Series(micros).cast(pl.Int64, strict=False)


def _destinations(written: pa.ChunkedArray) -> pl.Series:
    texts = written.unique().drop_null().to_pylist()
    meanings = [meaning_of(text, "destinations.csv") for text in texts]
    return pl.Series(written).replace_strict(texts, meanings, default=None, return_dtype=pl.String)


def _with_stated_length(visits: pl.DataFrame) -> pl.DataFrame:
    """Let `los` stand in for a time of discharge. It may be rounded, but may not contradict one."""
    los, end, end_from = pl.col("los"), pl.col("end"), pl.col("end_from")
    is_real = end.abs() <= _LONGEST_VISIT
    contradicts = is_real & ~los.is_between(end_from - MICROS_PER_DAY, end + MICROS_PER_DAY)
    for stay in visits.filter(contradicts).head(1).iter_rows(named=True):
        raise InputError(
            f'Stay "{stay["stay_id"]}" has a los of {stay["los"] / MICROS_PER_DAY:g} days, but its '
            f"admitted_at and discharged_at are {stay['end_from'] / MICROS_PER_DAY:.3g} days "
            "apart. Give los in days, or leave it out."
        )
    stated = los.is_not_null() & ~(is_real & (end == end_from)).fill_null(False)
    return visits.with_columns(
        end=pl.when(stated).then(los).otherwise(end),
        end_from=pl.when(stated).then(los).otherwise(end_from),
    )


def _with_open_ends(visits: pl.DataFrame, columns: Collection[str]) -> pl.DataFrame:
    """Take away the ends that are no discharge, and say of each visit whether it is over."""
    end, hospital_end = pl.col("end"), pl.col("hospital_end")
    has_ends = not {"los", "discharged_at"}.isdisjoint(columns)
    has_hospital_ends = not {"hospital_discharged_at", "hospital_discharge_offset"}.isdisjoint(
        columns
    )

    def is_open(claim: str, destination: str, written_end: pl.Expr) -> pl.Expr:
        still_here = (pl.col(destination) == "still here") | (written_end.abs() > _LONGEST_VISIT)
        claimed = pl.col(claim).fill_null(pl.when(still_here).then(True))
        return pl.when(written_end > _LONGEST_VISIT).then(True).otherwise(claimed)

    def real(written_end: pl.Expr, claim: str, value: pl.Expr) -> pl.Expr:
        return pl.when(pl.col(claim).ne_missing(True), written_end.abs() <= _LONGEST_VISIT).then(
            value
        )

    placeholder = pl.min_horizontal(
        pl.when(one > _LONGEST_VISIT).then(one) for one in (end, hospital_end)
    )
    visits = visits.with_columns(
        hospital_stay_is_open=is_open(
            "hospital_stay_is_open", "hospital_destination", hospital_end
        ),
        # Follow-up that is counted from a placeholder is one too.
        followed=pl.when(~(pl.col("followed") >= placeholder).fill_null(False)).then("followed"),
    )
    # An open hospital stay ends at the time of the extract, and so does its last ICU visit.
    until_extract = pl.col("hospital_stay_is_open") & (end >= hospital_end) & (hospital_end >= 0)
    visits = visits.with_columns(
        is_open=pl.when(until_extract).then(True).otherwise(is_open("is_open", "destination", end))
    ).with_columns(
        ends_with_record=pl.coalesce("ends_with_record", ~pl.col("is_open"), False),
        end=real(end, "is_open", end),
        end_from=real(end, "is_open", pl.col("end_from")),
        seen_until=pl.when("is_open", end.is_between(0, _LONGEST_VISIT)).then("end_from"),
        hospital_end=real(hospital_end, "hospital_stay_is_open", hospital_end),
    )
    left_hospital = hospital_end.is_not_null() | ~pl.col("hospital_stay_is_open").fill_null(True)
    over = end.is_not_null() | pl.col("ends_with_record") | left_hospital
    over |= ~pl.col("is_open").fill_null(has_ends)
    hospital_over = ~pl.col("hospital_stay_is_open").fill_null(has_hospital_ends | ~over)
    return visits.with_columns(is_over=over, hospital_stay_is_over=left_hospital | hospital_over)


def merge_visits(visits: pl.DataFrame, transfer_gap: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the stays, in order of patient and admission, and the stay of each visit.

    The second frame has each visit's `stay_id`, the row of its `stay`, and the `shift` from that
    stay's admission to its own. `transfer_gap` is in minutes.
    """
    apart = pl.col("may_merge").eq_missing(False)
    # Of visits that start together, the one that was made for the ICU names the stay.
    of_hospital = pl.col("stay_id").eq_missing(pl.col("hospital_stay_id"))
    visits = visits.sort("patient_id", apart, "start", of_hospital, "stay_id", "end", "row")
    visits = visits.with_columns(joins=_joins_earlier_visit(transfer_gap) & ~apart)
    _refuse_confused_ids(visits)
    visits = visits.with_columns(run=(~pl.col("joins")).cum_sum())
    visits = visits.with_columns(
        shift=(pl.col("start") - pl.first("start").over("run")).fill_null(0)
    )
    stays = _merged(visits) if visits["joins"].any() else visits

    stays = stays.sort("patient_id", "start", "stay_id", nulls_last=True)
    number = pl.col("stay_id").cum_count().over("stay_id")
    # No FHIR or OMOP id can hold this sign.
    numbered = pl.when(number > 1).then(pl.format("{}#{}", "stay_id", number)).otherwise("stay_id")
    stays = stays.with_columns(stay_id=numbered).filter("is_chosen").with_row_index("stay")
    members = visits.join(stays.select("run", "stay"), "run").select("stay_id", "stay", "shift")
    return stays, members.sort("stay", "shift", "stay_id")


def _joins_earlier_visit(transfer_gap: float) -> pl.Expr:
    start, stay_id = pl.col("start"), pl.col("stay_id")

    def reach(end: pl.Expr) -> pl.Expr:
        return (start + end).cum_max().forward_fill().shift().over("patient_id")

    # A patient who came back on the day of a padded midnight may well have left at midnight.
    whole_day = pl.col("end_is_date") | pl.col("start_at_midnight")
    end = pl.when(whole_day).then("end").otherwise("end_from")
    follows = start <= reach(end) + round(transfer_gap * MICROS_PER_MINUTE)
    # A visit that was never closed must not swallow the patient's next admission.
    soon = (start - start.shift() < MICROS_PER_DAY) | (stay_id == stay_id.shift())
    follows |= pl.col("end").shift(fill_value=0).is_null() & soon
    overlaps = start < reach(pl.col("end_from").fill_null(1))
    same_patient = pl.col("patient_id") == pl.col("patient_id").shift()
    joins = pl.when(pl.col("may_merge")).then(follows).otherwise(overlaps)
    return (same_patient & joins).fill_null(False)


def _merged(visits: pl.DataFrame) -> pl.DataFrame:
    visits = visits.with_columns(pl.col(OFFSETS) + pl.col("shift"))
    first = visits.group_by("run").agg(
        pl.first(*_OF_FIRST_VISIT, "start_at_midnight", "start_is_date"),
        pl.min("hospital_start"),
        pl.max("died_in_icu", "died_in_hospital", "followed", "is_chosen"),
        pl.col("death", "death_from").drop_nulls().last(),
    )
    # The visit that ends last, or the last to begin if that is still open.
    is_last_and_open = pl.col("end").is_null() & pl.col("run").is_last_distinct()
    last = visits.sort("run", is_last_and_open, "end", maintain_order=True)
    last = last.unique("run", keep="last").drop(set(first.columns) - {"run"})
    return first.join(last, "run")


def _refuse_confused_ids(visits: pl.DataFrame) -> None:
    """Refuse stays that cannot be one patient's, and one stay under two ids."""
    previous = visits.select(pl.col("stay_id", "patient_id", "site", "age", "sex", "start").shift())
    pairs = visits.hstack(previous.rename(lambda name: f"other_{name}")).filter(
        pl.col("may_merge").is_null(), pl.col("patient_id") == pl.col("other_patient_id")
    )
    years = (pl.col("start") - pl.col("other_start")) / (365.25 * MICROS_PER_DAY)
    aged = pl.col("age") - pl.col("other_age")
    unlike = ~aged.is_between(-_AGE_TOLERANCE, years + _AGE_TOLERANCE)
    unlike |= pl.col("sex") != pl.col("other_sex")
    elsewhere = (pl.col("site") != pl.col("other_site")) & years.is_not_null()
    for pair in pairs.filter(elsewhere, pl.col("joins") | unlike).head(1).iter_rows(named=True):
        raise InputError(
            f'The stays "{pair["other_stay_id"]}" and "{pair["stay_id"]}" have one patient_id, but '
            "they are at two sites and overlap, or differ in age or sex. If each site numbers its "
            "own patients, put the site into the patient_id."
        )
    for pair in pairs.filter("joins", years == 0).head(1).iter_rows(named=True):
        raise InputError(
            f'The stays "{pair["other_stay_id"]}" and "{pair["stay_id"]}" of one patient begin '
            "together and overlap, so their events would count twice. Give each ICU stay one row."
        )

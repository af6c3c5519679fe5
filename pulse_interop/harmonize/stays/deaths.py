"""Who died, where and when. A survivor needs evidence, and with none the outcome is unknown.

The frames are those of `visits`.
"""

import logging
from collections.abc import Sequence
from typing import Final

import numpy as np
import polars as pl
import pyarrow as pa

from pulse_interop.harmonize.stays.visits import day_or_time
from pulse_interop.harmonize.times import MICROS_PER_DAY, Times

# A death is often written down as earlier than the discharge that reports it.
_PAPERWORK: Final = 2 * MICROS_PER_DAY
_ALIVE: Final = ("left hospital", "ward")

logger = logging.getLogger(__name__)


def with_recorded_deaths(
    visits: pl.DataFrame, raw: pa.Table, deaths: pa.Table, admissions: Times
) -> pl.DataFrame:
    """Add `death` and `death_from`, from the visit's own row or else its patient's `deaths`."""
    rows, zone = np.arange(raw.num_rows), admissions.timezone
    stated = pl.Series(np.rint(raw["death_offset"].to_numpy() * MICROS_PER_DAY))
    stated = stated.cast(pl.Int64, strict=False)
    timed = _spans(Times.read(raw["died_at"], zone), admissions, rows)
    dated = _spans(Times.read(raw["death_date"], zone), admissions, rows)
    # A date is believed over a time that lies before admission.
    use_date = (timed["death"] < 0).fill_null(True) & dated["death"].is_not_null()
    listed = _likeliest(visits, deaths, admissions)
    own = {
        name: pl.coalesce(stated, dated[name].zip_with(use_date, timed[name]), listed[name])
        for name in ("death", "death_from")
    }
    return visits.with_columns(
        is_dead=pl.col("patient_id").is_in(pl.Series(deaths["patient_id"]).implode()), **own
    )


def _spans(times: Times, admissions: Times, rows: np.ndarray) -> pl.DataFrame:
    earliest, latest = day_or_time(times, admissions, rows)
    day_end = earliest + pl.Series(times.rest_of_day()).cast(pl.Int64, strict=False)
    # A time before admission, on the day of admission, says only that the death was that day.
    that_day = ((latest < 0) & (day_end > 0)).fill_null(False)
    return pl.DataFrame({"death_from": earliest, "death": day_end.zip_with(that_day, latest)})


def _likeliest(visits: pl.DataFrame, deaths: pa.Table, admissions: Times) -> pl.DataFrame:
    """Give each visit its patient's first death after which they were not seen alive."""
    listed = pl.DataFrame(deaths.select(["patient_id"])).with_row_index("listed")
    end = pl.max_horizontal("end_from", "hospital_end") - _PAPERWORK
    alive = (pl.col("start") + pl.max_horizontal(end, 0)).max().over("patient_id") - pl.col("start")
    pairs = visits.select("row", "patient_id", alive=alive).join(listed, "patient_id")
    times = Times.read(deaths["died_at"], admissions.timezone)[pairs["listed"].to_numpy()]
    pairs = pairs.hstack(_spans(times, admissions, pairs["row"].to_numpy())).drop_nulls("death")
    contradicted = pl.col("death") < pl.col("alive")
    # Where all are contradicted, the last is nearest the truth.
    order = pl.when(contradicted).then(-pl.col("death")).otherwise("death")
    chosen = pairs.sort(contradicted, order, "death_from").unique("row", keep="first")
    return visits.select("row").join(chosen, "row", how="left", maintain_order="left")


def with_outcomes(stays: pl.DataFrame, follow_up_days: float | None) -> pl.DataFrame:
    """Decide `died_in_hospital`, `died_in_icu`, `death` and `followed`."""
    death, hospital_end = pl.col("death"), pl.col("hospital_end")
    died_earlier = (death < 0) | ((death == 0) & (pl.col("death_from") < 0))
    left_earlier = (hospital_end < 0).fill_null(False)
    reports_death = pl.any_horizontal(pl.col("destination", "hospital_destination") == "died")
    stays = stays.with_columns(
        pl.when(~died_earlier).then(pl.col("death", "death_from")).name.keep(),
        died_earlier=died_earlier.fill_null(False),
        left_earlier=left_earlier,
        open_survivor=~pl.col("is_over") & ~(pl.col("died_in_icu") & pl.col("died_in_hospital")),
        is_dead=pl.col("is_dead") | death.is_not_null(),
        hospital_end=pl.when(~left_earlier).then(hospital_end),
        hospital_stay_is_over=pl.col("hospital_stay_is_over") & ~left_earlier,
        reports_death=reports_death.fill_null(False),
    )
    stays = stays.with_columns(
        # Where destinations name the dead, the others must not all be left unknown.
        no_death=(pl.col("records_deaths").fill_null(False) | pl.col("reports_death").any())
        & ~pl.col("is_dead"),
        died_in_icu=pl.when(_icu_reports_death()).then(True).otherwise("died_in_icu"),
    )
    stays = stays.with_columns(died_in_hospital=_died_in_hospital())
    stays = stays.with_columns(death=_time_of_death())
    stays = stays.with_columns(died_in_icu=_died_in_icu(), followed=_followed(follow_up_days))
    # A death in the ICU gives the time of an end that has only a date.
    times_end = pl.col("died_in_icu") & death.is_between("end_from", "end", closed="left")
    return stays.with_columns(
        pl.when(times_end).then(death).otherwise(name).alias(name) for name in ("end", "end_from")
    )


def without_one_sided(outcomes: Sequence[str], stays: pa.Table) -> list[str]:
    """Leave out a death that is known only of the dead, since its rate would be 100%."""
    ended, kept = pl.DataFrame(stays).drop_nulls("los"), list(outcomes)
    for name in ("died_in_icu", "died_in_hospital"):
        died = ended[name]
        if name in kept and died.any() and died.all() and 2 * died.null_count() > len(died):
            logger.warning(
                f"The outcome {name} is left out: the source shows deaths but no survivor, and "
                f"says nothing of {died.null_count():,} stays that have ended."
            )
            kept.remove(name)
    return kept


def _icu_reports_death() -> pl.Expr:
    # Some sources copy the hospital's destination to each of its wards.
    later = pl.coalesce("death_from", "hospital_end") > pl.col("end") + MICROS_PER_DAY
    return (pl.col("destination") == "died") & ~later.fill_null(False)


def _died_in_hospital() -> pl.Expr:
    death, death_from, end = pl.col("death"), pl.col("death_from"), pl.col("hospital_end")
    flag, is_over = pl.col("died_in_hospital"), pl.col("hospital_stay_is_over")
    icu_only = pl.all_horizontal(
        pl.col("hospital_start", "hospital_end", "hospital_stay_is_open").is_null()
    )
    went_home = icu_only & pl.col("is_over") & (pl.col("destination") == "left hospital")
    left_alive = (is_over & pl.col("hospital_destination").is_in(_ALIVE)) | went_home

    last_seen = pl.coalesce(end, "end")
    dated = death_from < death
    may_be_before = pl.when(dated).then(death_from < last_seen).otherwise(death <= last_seen)
    may_be_before |= pl.col("hospital_stay_is_open") & death.is_not_null()
    long_before = death < last_seen - _PAPERWORK
    # Where the dead have a destination of their own, another says that a death on the day of
    # discharge came after it. Some sites send everyone home.
    may_be_after = dated & (death >= last_seen) & pl.col("reports_death").any()
    return (
        pl.when(flag | pl.col("died_in_icu") | pl.col("reports_death"))
        .then(True)
        .when(~flag)
        .then(pl.when(is_over, ~long_before.fill_null(False)).then(False))
        .when(left_alive, long_before)
        .then(None)
        .when(may_be_before, ~(left_alive & may_be_after).fill_null(False))
        .then(True)
        .when(left_alive | (death_from >= end) | _returns_after(end))
        .then(False)
        .when(pl.col("no_death"), end.is_not_null() | ~pl.col("hospital_stay_is_open"), is_over)
        .then(False)
    )


def _returns_after(end: pl.Expr) -> pl.Expr:
    """A later admission is a sign of life."""
    return pl.max("start").over("patient_id") > pl.col("start") + end


def _time_of_death() -> pl.Expr:
    """A stay that death ended gives the time that a date, or a flag alone, lacks."""
    death, end, hospital_end = pl.col("death"), pl.col("end"), pl.col("hospital_end")
    in_icu, in_hospital = pl.col("died_in_icu"), pl.col("died_in_hospital")

    def fits(time: pl.Expr) -> pl.Expr:
        return time.is_between("death_from", death)

    return pl.coalesce(
        pl.when(in_icu, fits(end) | death.is_null()).then(end),
        pl.when(in_hospital, fits(hospital_end) | death.is_null()).then(hospital_end),
        pl.when(in_hospital, in_icu.is_null(), fits(end)).then(end),
        death,
    )


def _died_in_icu() -> pl.Expr:
    death, end, flag = pl.col("death"), pl.col("end"), pl.col("died_in_icu")
    survived = pl.any_horizontal(
        ~flag,
        ~pl.col("died_in_hospital"),
        death > end,
        pl.col("destination").is_in(_ALIVE),
        _returns_after(end),
        pl.col("no_death") & pl.col("died_in_hospital").is_null(),
    )
    # A source with no ends says nothing of the ICU unless it has the flag.
    has_end = end.is_not_null() | pl.col("ends_with_record") | flag.is_not_null()
    return (
        pl.when(flag | (flag.is_null() & pl.col("died_in_hospital") & (death <= end)))
        .then(True)
        .when(pl.col("is_over"), has_end, survived)
        .then(False)
    )


def _followed(follow_up_days: float | None) -> pl.Expr:
    """Many sites record only deaths in hospital, so follow-up is never assumed."""
    until = pl.col("followed")
    if follow_up_days is not None:
        left = pl.coalesce("hospital_end", "end", pl.when(pl.col("extracted") >= 0).then(0))
        stated = left + round(follow_up_days * MICROS_PER_DAY)
        until = pl.min_horizontal(until, stated)
    doubtful = pl.col("died_earlier") | pl.col("left_earlier")
    doubtful |= pl.col("is_dead") & pl.col("death").is_null() & ~pl.col("died_in_hospital")
    return pl.when(until.is_not_null(), ~doubtful.fill_null(False)).then(
        pl.min_horizontal(until, "extracted")
    )

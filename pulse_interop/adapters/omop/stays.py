"""Each ICU stay's patient and outcomes."""

import logging

import polars as pl

from pulse_interop.adapters.omop import cdm, concepts
from pulse_interop.adapters.omop.options import OmopOptions
from pulse_interop.adapters.omop.visits import Visits, at_midnight
from pulse_interop.tables import INTEGER, TEXT, TIME, Tables

logger = logging.getLogger(__name__)


def describe_stays(tables: Tables, visits: Visits, options: OmopOptions) -> pl.DataFrame:
    """Return columns of RAW_STAYS."""
    people = {"person_id": visits.icu["person_id"].drop_nulls().unique().to_list()}
    deaths = _deaths(tables, people)
    hospital = visits.hospital.select(
        hospital_stay_id="id",
        hospital="care_site_id",
        hospital_admitted_at="start",
        hospital_discharged_at="end",
        discharged_to="destination",
    )
    stays = (
        visits.icu.join(hospital, "hospital_stay_id", how="left")
        .join(_people(tables, people), "person_id", how="left")
        .join(deaths, "person_id", how="left")
    )
    return stays.select(
        *("hospital_stay_id", "hospital_admitted_at", "hospital_discharged_at"),
        *("sex", "died_at", "death_date"),
        stay_id="id",
        patient_id="person_id",
        site=pl.coalesce("hospital", "care_site_id"),
        age=_age(),
        admitted_at="start",
        discharged_at="end",
        observed_until=(pl.col("seen_until") - pl.col("start")).dt.total_microseconds() / 86_400e6,
        died_in_hospital=_died_in_hospital(deaths_are_recorded=len(deaths) > 0),
        followed_until=_followed_until(options),
    ).sort("stay_id")


def _people(tables: Tables, among: cdm.Filters) -> pl.DataFrame:
    required = dict.fromkeys(("person_id", "gender_concept_id", "year_of_birth"), INTEGER)
    optional = {"month_of_birth": INTEGER, "day_of_birth": INTEGER, "gender_source_value": TEXT}
    people = cdm.read(tables, "person", required, optional | {"birth_datetime": TIME}, among)
    born = pl.col("birth_datetime").dt
    written = pl.col("gender_source_value").str.to_lowercase()
    spellings = {"f": "female", "female": "female", "m": "male", "male": "male"}
    described = people.select(
        "person_id",
        year=pl.coalesce("year_of_birth", born.year()),
        month=pl.coalesce("month_of_birth", born.month(), 1),
        day=pl.coalesce("day_of_birth", born.day(), 1),
        sex=pl.coalesce(
            pl.col("gender_concept_id").replace_strict(concepts.SEXES, default=None),
            written.replace_strict(spellings, default=None),
        ),
    )
    # Of a person listed twice, only what both rows agree on is certain.
    facts = pl.exclude("person_id")
    agreed = pl.when(facts.drop_nulls().n_unique() == 1).then(facts.drop_nulls().first())
    return described.group_by("person_id").agg(agreed)


def _age() -> pl.Expr:
    today = pl.col("start").dt
    date_in_year = today.month().cast(pl.Int64) * 100 + today.day()
    birthday_to_come = date_in_year < pl.col("month") * 100 + pl.col("day")
    return today.year() - pl.col("year") - birthday_to_come.fill_null(False)


def _deaths(tables: Tables, among: cdm.Filters) -> pl.DataFrame:
    if "death" not in tables.names():
        logger.warning("There is no death table, so deaths are known only from discharges.")
        return pl.DataFrame(
            schema={"person_id": pl.Int64, "died_at": pl.Datetime, "death_date": pl.Date}
        )
    columns = {"person_id": INTEGER, **cdm.start_column(tables, "death", "death")}
    deaths = cdm.read(tables, "death", columns, cdm.time_columns("death"), among)
    time = pl.coalesce("death_datetime", "death_date")
    described = deaths.select(
        "person_id", death_date=time.dt.date(), died_at=pl.when(~at_midnight(time)).then(time)
    )
    return described.sort(pl.all(), nulls_last=True).unique("person_id", keep="first")


def _died_in_hospital(*, deaths_are_recorded: bool) -> pl.Expr:
    came, left = pl.col("hospital_admitted_at"), pl.col("hospital_discharged_at")
    date, destination = pl.col("death_date"), pl.col("discharged_to")
    during = (date >= came.dt.date()) & (date <= left.dt.date()).fill_null(True)
    ended_by_death = pl.col("died_at").is_between(left - pl.duration(days=2), left)
    # Some ETLs send everyone home, and then the destination says nothing against a death.
    discharged_dead = destination.is_in(concepts.DIED)
    says_nothing = ~discharged_dead.any() & (pl.col("died_at") <= left).fill_null(True)
    return (
        pl.when(discharged_dead | ended_by_death | during & (destination.is_null() | says_nothing))
        .then(True)
        .when(destination.is_not_null() | (left.is_not_null() & deaths_are_recorded))
        .then(False)
    )


def _followed_until(options: OmopOptions) -> pl.Expr:
    """Many sites record only deaths in hospital, so follow-up is never assumed."""
    limits = [pl.lit(None, pl.Datetime)]
    if options.follow_up_days is not None:
        left = pl.coalesce("hospital_discharged_at", "end", "start")
        limits.append(left + pl.duration(seconds=options.follow_up_days * 86_400))
    if options.followed_until is not None:
        limits.append(pl.lit(options.followed_until, pl.Datetime) + pl.duration(days=1))
    return pl.min_horizontal(limits)

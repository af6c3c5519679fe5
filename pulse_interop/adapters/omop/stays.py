"""What a CDM says of each ICU visit: its patient, its hospital stay, and the recorded deaths."""

import logging
from datetime import date
from typing import Final

import polars as pl

from pulse_interop.adapters.omop import cdm, concepts
from pulse_interop.adapters.omop.options import OmopOptions
from pulse_interop.adapters.omop.times import clock
from pulse_interop.adapters.omop.visits import Visits
from pulse_interop.tables import INTEGER, TEXT, TIME, Tables

logger = logging.getLogger(__name__)

# The columns of RAW_STAYS, and those of a hospital stay that they come from.
_OF_HOSPITAL: Final = {
    "hospital_admitted_at": "start",
    "hospital_discharged_at": "end",
    "hospital_stay_is_open": "is_open",
    "hospital_destination": "destination",
}
# The columns whose last date is when the CDM was made, by table.
_LAST_DATES: Final = {
    "cdm_source": ("source_release_date", "cdm_release_date"),
    "observation_period": ("observation_period_end_date",),
}


def describe_stays(tables: Tables, visits: Visits, options: OmopOptions) -> pl.DataFrame:
    """Return columns of RAW_STAYS, a row for each ICU visit."""
    is_icu_only = pl.col("is_icu_only")
    hospital = visits.hospital.select(
        *(pl.when(~is_icu_only).then(own).alias(name) for name, own in _OF_HOSPITAL.items()),
        hospital_stay_id="id",
        hospital="care_site_id",
        # With no ward's visit around them, the ICU's visits say only how the ICU was left.
        left_icu_for=pl.when(is_icu_only).then("destination"),
        still_in_icu=pl.when(is_icu_only).then("is_open"),
    )
    stays = visits.icu.join(hospital, "hospital_stay_id", how="left").join(
        _people(tables, {"person_id": visits.people}), "person_id", how="left"
    )
    is_last = clock("start") == clock("start").max().over("hospital_stay_id")
    # Some ETLs copy the hospital's destination to each of its wards, where it says nothing.
    own_destination = pl.when(pl.col("destination").ne_missing(pl.col("hospital_destination")))
    return stays.select(
        *("hospital_stay_id", *_OF_HOSPITAL, "sex"),
        stay_id="id",
        patient_id="person_id",
        site=pl.coalesce("hospital", "care_site_id"),
        age=_age(),
        admitted_at="start",
        discharged_at="end",
        may_merge=not options.has_cohort,
        is_open=pl.coalesce("is_open", pl.when(is_last).then("still_in_icu")),
        destination=pl.coalesce(
            own_destination.then("destination"), pl.when(is_last).then("left_icu_for")
        ),
        followed_until=pl.lit(options.followed_until, pl.Date),
        extracted_at=_extracted_at(_last_dates(tables) if options.states_follow_up else []),
    ).sort("stay_id")


def read_deaths(tables: Tables, people: list[int]) -> pl.DataFrame | None:
    """Return columns of RAW_DEATHS."""
    if "death" not in tables.names():
        logger.warning("There is no death table, so deaths are known only from discharges.")
        return None
    person = {"person_id": INTEGER}
    deaths = cdm.read(tables, "death", person, None, {"person_id": people}, {"died_at": "death"})
    return deaths.rename({"person_id": "patient_id"})


def records_any_death(tables: Tables) -> bool:
    """Say whether the CDM has the death of anyone, in an ICU or not."""
    rows = tables.batches("death", {"person_id": INTEGER}) if "death" in tables.names() else ()
    return any(batch.num_rows for batch in rows)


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
    today = clock("start").dt
    date_in_year = today.month().cast(pl.Int64) * 100 + today.day()
    birthday_to_come = date_in_year < pl.col("month") * 100 + pl.col("day")
    return today.year() - pl.col("year") - birthday_to_come.fill_null(False)


def _last_dates(tables: Tables) -> list[date]:
    """One person's observation period often ends with their last visit, so only the last counts."""
    dates: list[date | None] = []
    for table, names in _LAST_DATES.items():
        present = table in tables.names() and set(names).intersection(tables.columns(table))
        if present:
            rows = cdm.read(tables, table, dict.fromkeys(present, TIME))
            dates += rows.select(pl.all().max().dt.date()).row(0)
    return list(filter(None, dates))


def _extracted_at(dates: list[date]) -> pl.Expr:
    """A stay that begins after a release has shifted dates, so that release says nothing of it."""
    possible = (pl.when(clock("start").dt.date() <= one).then(one) for one in dates)
    return pl.min_horizontal(pl.lit(None, pl.Date), *possible)

"""A seeded synthetic hospital. Every patient in it is invented."""

from dataclasses import dataclass, fields
from typing import Final

import numpy as np
import polars as pl

from pulse_interop.testing.hospital import records
from pulse_interop.testing.hospital.physiology import Courses, Numbers, run_courses, system_failure

NAME: Final = "Synthetic Hospital (invented patients)"
SITES: Final = 4
FOLLOW_UP_DAYS: Final = 365
_MINUTES_PER_DAY: Final = 24 * 60


@dataclass(frozen=True)
class Hospital:
    """What happened, in canonical variables and units. Edit it with `dataclasses.replace`.

    Ids are integers. Times have no zone and fall on whole minutes.

    stays: stay_id, patient_id, hospital_stay_id, site, birth_year (all were born on 1 January),
        age, sex, height, weight (the one that drugs are dosed by), admitted_at, discharged_at,
        hospital_admitted_at, hospital_discharged_at, died_in_icu, died_in_hospital, died_at (the
        patient's death, also after discharge) and followed_until.
    events: stay_id, variable, kind, time, known_time, end_time, value, amount (millilitres
        transfused) and revises (the row corrects the one with its stay, variable and time). It may
        also have status, specimen and text, as raw records do.
    diagnoses: hospital_stay_id, system ("icd9" or "icd10") and code (with no dot).
    """

    stays: pl.DataFrame
    events: pl.DataFrame
    diagnoses: pl.DataFrame

    def records(self, *, superseded: bool = True) -> pl.DataFrame:
        """Return the events with their stay's patient_id, hospital_stay_id, weight and admitted_at.

        A source that overwrites a result when it is corrected asks for no `superseded` ones.
        """
        absent = (name for name in ("status", "specimen", "text") if name not in self.events)
        events = self.events.with_columns(**dict.fromkeys(absent, pl.lit(None, pl.String)))
        if not superseded:
            result = ["stay_id", "variable", "time"]
            corrected = pl.col("revises").any().over(result)
            latest = pl.col("known_time") == pl.col("known_time").max().over(result)
            events = events.filter(~corrected | latest)
        stays = self.stays.select(
            "stay_id", "patient_id", "hospital_stay_id", "weight", "admitted_at"
        )
        return events.join(stays, on="stay_id", maintain_order="left")


def synthetic_hospital(patients: int = 300, seed: int = 0) -> Hospital:
    """Invent a hospital. A few hundred patients give every task both of its classes."""
    random = np.random.default_rng(seed)
    people = _people(random, patients)
    frailty = (people["age"].to_numpy() - 64) / 16

    first = run_courses(random, frailty)
    returns = ~first.died & _happens(random, -1.9 + 0.6 * first.burden)
    second = run_courses(random, frailty[returns] + 1)
    courses = Courses(
        *(np.concatenate([getattr(c, f.name) for c in (first, second)]) for f in fields(Courses))
    )
    stays = _stays(random, pl.concat([people, people.filter(returns)]), courses)
    failure = system_failure(random, courses.severity)
    return Hospital(
        stays.drop("row").sort("stay_id"),
        _events(random, stays, failure, courses),
        _diagnoses(random, stays, failure),
    )


def _happens(random: np.random.Generator, log_odds: Numbers) -> np.typing.NDArray[np.bool_]:
    return random.logistic(size=len(log_odds)) < log_odds


def _after(time: str | pl.Expr, minutes: str | pl.Expr) -> pl.Expr:
    return (pl.col(time) if isinstance(time, str) else time) + pl.duration(minutes=minutes)


def _people(random: np.random.Generator, patients: int) -> pl.DataFrame:
    male = random.random(patients) < 0.56
    height = np.round(random.normal(163 + 13 * male, 7))
    return pl.DataFrame(
        {
            "patient_id": 100_001 + np.arange(patients),
            "site": random.integers(1, SITES + 1, patients),
            "age": (18 + 72 * random.beta(3.6, 2, patients)).astype(np.int64),
            "sex": np.where(male, "male", "female"),
            "height": height,
            "weight": np.round(27 * random.lognormal(0, 0.18, patients) * (height / 100) ** 2, 1),
            "year": random.integers(2012, 2022, patients),
            # Early enough that a return falls in the same year, and so at the same age.
            "minute_of_year": random.integers(
                10 * _MINUTES_PER_DAY, 240 * _MINUTES_PER_DAY, patients
            ),
        }
    )


def _stays(random: np.random.Generator, people: pl.DataFrame, courses: Courses) -> pl.DataFrame:
    """Place each course in time and settle its outcomes. A patient's second row is a return."""
    count = len(people)
    risk = 1.1 * courses.burden + (people["age"].to_numpy() - 64) / 30
    drawn = people.with_columns(
        row=np.arange(count),
        minutes=courses.minutes,
        died_in_icu=courses.died,
        dies_on_ward=_happens(random, risk - 3.2),
        dies_at_home=_happens(random, risk - 1.9),
        from_ward=random.random(count) < 0.4,
        before=random.integers(120, _MINUTES_PER_DAY, count),
        on_ward=random.integers(2 * _MINUTES_PER_DAY, 8 * _MINUTES_PER_DAY, count),
        at_home=(
            2 * _MINUTES_PER_DAY
            + random.exponential(20 * _MINUTES_PER_DAY, count).clip(0, 70 * _MINUTES_PER_DAY)
        ).astype(int),
    )

    def previous(name: str) -> pl.Expr:
        return pl.col(name).shift().over("patient_id")

    def last(name: str, of: str) -> pl.Expr:
        return pl.col(name).last().over(of)

    returned = ~pl.col("patient_id").is_first_distinct()
    final = pl.col("patient_id").is_last_distinct()
    from_home = returned & ~pl.col("from_ward")
    gap = previous("minutes") + previous("on_ward") + from_home * previous("at_home")
    arrival = pl.col("minute_of_year") + gap.fill_null(0)
    placed = drawn.with_columns(
        stay_id=pl.col("patient_id") * 10 + 2_000_000 + returned,
        hospital_stay_id=pl.col("patient_id") * 10 + 1_000_000 + from_home,
        admitted_at=_after(pl.datetime("year", 1, 1), arrival - arrival % 2),
        died_in_hospital=pl.col("died_in_icu") | (final & pl.col("dies_on_ward")),
    ).with_columns(discharged_at=_after("admitted_at", "minutes"))
    in_hospital = placed.with_columns(
        hospital_admitted_at=_after("admitted_at", -pl.col("before"))
        .first()
        .over("hospital_stay_id"),
        hospital_discharged_at=_after("discharged_at", pl.col("on_ward") * ~pl.col("died_in_icu"))
        .last()
        .over("hospital_stay_id"),
        died_in_hospital=last("died_in_hospital", "hospital_stay_id"),
    ).with_columns(
        died_at=pl.when("died_in_hospital")
        .then("hospital_discharged_at")
        .when("dies_at_home")
        .then(_after("hospital_discharged_at", "at_home"))
    )
    return in_hospital.select(
        *("row", "stay_id", "patient_id", "hospital_stay_id", "site"),
        (pl.col("year") - pl.col("age")).alias("birth_year"),
        *("age", "sex", "height", "weight", "admitted_at", "discharged_at"),
        *("hospital_admitted_at", "hospital_discharged_at", "died_in_icu", "died_in_hospital"),
        died_at=last("died_at", "patient_id"),
        followed_until=pl.col("hospital_discharged_at") + pl.duration(days=FOLLOW_UP_DAYS),
    )


def _events(
    random: np.random.Generator, stays: pl.DataFrame, failure: dict[str, Numbers], courses: Courses
) -> pl.DataFrame:
    on_arrival = stays.unpivot(["height", "weight"], index="row").with_columns(
        kind=pl.lit("chart"), minute=0, known_minute=0
    )
    charted = [
        on_arrival,
        *records.measurements(random, failure, courses.minutes),
        *records.treatments(random, failure, courses.minutes),
    ]
    return (
        pl.concat(charted, how="diagonal_relaxed")
        .join(stays.select("row", "stay_id", "admitted_at"), on="row")
        .select(
            *("stay_id", "variable", "kind"),
            time=_after("admitted_at", "minute"),
            known_time=_after("admitted_at", "known_minute"),
            end_time=_after("admitted_at", "end_minute"),
            value="value",
            amount="amount",
            revises=pl.col("revises").fill_null(False),
        )
        .sort("stay_id", "time", "variable", "known_time")
    )


def _diagnoses(
    random: np.random.Generator, stays: pl.DataFrame, failure: dict[str, Numbers]
) -> pl.DataFrame:
    # American hospitals changed over in October 2015.
    old = pl.col("hospital_discharged_at") < pl.datetime(2015, 10, 1)
    return (
        pl.concat(records.diagnoses(random, failure))
        .join(stays, on="row")
        .select(
            "hospital_stay_id",
            system=pl.when(old).then(pl.lit("icd9")).otherwise(pl.lit("icd10")),
            code=pl.when(old).then("icd9").otherwise("icd10"),
        )
        .unique()
        .sort(pl.all())
    )

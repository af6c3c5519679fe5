"""The synthetic hospital as hospitals really keep their records.

Each way of being untidy changes what is recorded, or how the files spell it, but not what
happened. So a conversion must give the tidy result, a more cautious one, or a refusal.
"""

import gzip
import random
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Final

import polars as pl

from pulse_interop.testing.hospital import Hospital

_WITH_CLOCKS: Final = ("table", "fhir", "omop", "mimic-iv", "clif", "hirid")
_WITH_VISITS: Final = ("table", "fhir", "omop", "mimic-iv", "clif")
# MEDS is Parquet with typed times, so it has no other spellings.
_WITH_STAYS: Final = (*_WITH_VISITS, "meds")
_TIME: Final = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d)?)Z?")
# The files that hold the times of stays.
_OF_STAYS: Final = re.compile(
    r"stays|admissions|visit_|death|Encounter|Patient|_adt|_hospitalization|_patient\."
)
# It has no summer time, so that a clock's reading is never ambiguous.
_ZONE, _AHEAD_OF_UTC = "Asia/Tokyo", timedelta(hours=9)


@dataclass(frozen=True)
class Way:
    """One way of being untidy, in the sources whose format allows it."""

    sources: tuple[str, ...]
    change: Callable[[Hospital], Hospital] = lambda hospital: hospital
    # From a file's name and text to its new text.
    respell: Callable[[str, str], str] = lambda name, text: text
    # Whether the records still tell all that the tidy ones do.
    is_lossless: bool = True
    # What a site that writes so must say when it converts.
    options: Mapping[str, str] = field(default_factory=dict)


def write_untidy(source: str, hospital: Hospital, path: Path, ways: Iterable[str]) -> Path:
    """Write `hospital` in a source's layout, in some of `WAYS`, and return the input to convert."""
    chosen = [way for name, way in WAYS.items() if name in set(ways)]
    for way in chosen:
        hospital = way.change(hospital)
    writer = import_module(f"pulse_interop.testing.writers.{source.replace('-', '_')}")
    location: Path = writer.write(hospital, path)

    def respelt(name: str, text: str) -> str:
        for way in chosen:
            text = way.respell(name, text)
        return text

    for file in filter(Path.is_file, list(path.rglob("*"))):
        if file.suffix == ".parquet":
            rows = pl.read_parquet(file)
            text = respelt(file.name, rows.write_csv())
            pl.read_csv(text.encode(), schema=rows.schema).write_parquet(file)
            continue
        if file.suffix == ".json":
            continue
        opener = partial(gzip.open, compresslevel=1) if file.suffix == ".gz" else open
        with opener(file, "rb") as written:
            text = written.read().decode()
        with opener(file, "wb") as rewritten:
            rewritten.write(respelt(file.name, text).encode())
    return location


def _with_stays(hospital: Hospital, **columns: pl.Expr) -> Hospital:
    return replace(hospital, stays=hospital.stays.with_columns(**columns))


def _with_events(hospital: Hospital, like: str, **columns: Any) -> Hospital:
    """Add a changed copy of each event of the variable `like`, two minutes later."""
    later = pl.col("time", "known_time") + timedelta(minutes=2)
    copies = hospital.events.filter(variable=like, revises=False).with_columns(later, **columns)
    return replace(hospital, events=pl.concat([hospital.events, copies], how="diagonal_relaxed"))


def _labs_at_midnight(hospital: Hospital) -> Hospital:
    is_lab = pl.col("kind") == "lab"
    final = hospital.records(superseded=False).select(hospital.events.columns)
    return replace(
        hospital,
        events=final.with_columns(
            time=pl.when(is_lab).then(pl.col("time").dt.truncate("1d")).otherwise("time"),
            known_time=pl.when(~is_lab).then("known_time"),
            revises=False,
        ),
    )


def _ends_at_midnight(hospital: Hospital) -> Hospital:
    ends = ("discharged_at", "hospital_discharged_at", "died_at")
    return _with_stays(hospital, **{name: pl.col(name).dt.truncate("1d") for name in ends})


def _still_in_the_icu(hospital: Hospital, end: datetime | None = None) -> Hospital:
    """Extract the records 40 hours into a third of the stays, and flag them as alive."""
    extracted = pl.col("admitted_at") + timedelta(hours=40)
    is_open = (pl.col("discharged_at") > extracted) & pl.col("patient_id").is_unique()
    is_open &= pl.col("patient_id") % 3 == 0
    cuts = hospital.stays.select(
        "stay_id", "hospital_stay_id", cut=pl.when(is_open).then(extracted)
    )
    events = hospital.events.join(cuts.drop("hospital_stay_id"), "stay_id", maintain_order="left")
    events = events.remove(pl.max("known_time").over("stay_id", "variable", "time") > pl.col("cut"))
    ended = pl.min_horizontal("end_time", "cut")
    events = events.with_columns(end_time=pl.when(pl.col("end_time").is_not_null()).then(ended))
    unknown = {
        **dict.fromkeys(("discharged_at", "hospital_discharged_at"), end),
        **dict.fromkeys(("died_in_icu", "died_in_hospital"), False),
        **dict.fromkeys(("died_at", "followed_until")),
    }
    stays = hospital.stays.with_columns(
        pl.when(is_open).then(value).otherwise(name).alias(name) for name, value in unknown.items()
    )
    billed = hospital.diagnoses.join(cuts.drop_nulls("cut"), "hospital_stay_id", how="anti")
    return Hospital(stays, events.drop("cut"), billed)


def _left_hospital_before_arriving(hospital: Hospital) -> Hospital:
    before = pl.col("hospital_admitted_at") - timedelta(hours=5)
    is_chosen = pl.col("patient_id") % 2 == 0
    end = pl.when(is_chosen).then(before).otherwise("hospital_discharged_at")
    return _with_stays(hospital, hospital_discharged_at=end)


def _as_two_visits(hospital: Hospital, overlap: timedelta) -> Hospital:
    moved = pl.col("admitted_at") + timedelta(hours=6)
    is_long = pl.col("discharged_at") > moved + overlap
    first = hospital.stays.with_columns(
        discharged_at=pl.when(is_long).then(moved + overlap).otherwise("discharged_at"),
        died_in_icu=pl.col("died_in_icu") & ~is_long,
    )
    second = hospital.stays.filter(is_long).with_columns(
        stay_id=pl.col("stay_id") + 5, admitted_at=moved
    )
    return replace(hospital, stays=pl.concat([first, second]))


def _midnights_as_dates(name: str, text: str) -> str:
    # OMOP's date has a column of its own, beside which the time is left empty.
    text = re.sub(r"(\d{4}-\d\d-\d\d),\1 00:00:00", r"\1,", text)
    return re.sub(r"[ T]00:00(?::00)?Z?(?=[\",\n])", "", text)


def _in_utc(name: str, text: str, *, only_stays: bool = False) -> str:
    def instant(time: re.Match[str]) -> str:
        return f"{(datetime.fromisoformat(time[1]) - _AHEAD_OF_UTC).isoformat()}Z"

    return _TIME.sub(r"\1" if only_stays and not _OF_STAYS.search(name) else instant, text)


def _reordered(name: str, text: str, reorder: Callable[[list[str]], list[str]]) -> str:
    lines = text.splitlines(keepends=True)
    header = 0 if name.endswith(".ndjson") else 1
    return "".join([*lines[:header], *reorder(lines[header:])])


def _unknown_destinations(name: str, text: str) -> str:
    if name.startswith("visit_occurrence"):
        return re.sub(r"(?<=,)(8536|4216643)\b", "2000000001", text)
    return re.sub(r'"code":"(home|exp)"', '"code":"local-7"', text)


def _false_deaths(name: str, text: str) -> str:
    earlier = re.sub(r"\b20\d\d-", "2001-", text.partition("\n")[2])
    return text + earlier if name.startswith("death") else text


def _decimal_commas(name: str, text: str) -> str:
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";"))


_NOREPINEPHRINE: Final[dict[str, Any]] = {
    "variable": pl.lit("norepi_rate"),
    "kind": pl.lit("input"),
}

# They are applied in this order.
WAYS: Final = {
    "venous gases": Way(
        _WITH_STAYS, partial(_with_events, like="po2", value=35.0, specimen=pl.lit("venous"))
    ),
    "pulmonary pressures": Way(
        ("table", "fhir", "omop", "clif"),
        partial(_with_events, like="map", value=18.0, specimen=pl.lit("pulmonary artery")),
    ),
    "held infusions": Way(
        _WITH_VISITS,
        partial(_with_events, like="temp", **_NOREPINEPHRINE, value=None, status=pl.lit("stopped")),
        is_lossless=False,
    ),
    "retracted infusions": Way(
        ("table", "fhir", "mimic-iv", "meds", "hirid"),
        partial(
            _with_events,
            like="temp",
            **_NOREPINEPHRINE,
            value=0.3,
            end_time=pl.col("time") + timedelta(hours=1),
            status=pl.lit("entered-in-error"),
        ),
    ),
    "ventilators on standby": Way(
        ("table",),
        partial(
            _with_events,
            like="temp",
            variable=pl.lit("mech_vent"),
            kind=pl.lit("procedure"),
            value=None,
            text=pl.lit("Standby"),
        ),
        is_lossless=False,
    ),
    "open stays": Way((*_WITH_STAYS, "eicu"), _still_in_the_icu, is_lossless=False),
    "placeholder ends": Way(
        (*_WITH_STAYS, "eicu"),
        partial(_still_in_the_icu, end=datetime(2099, 12, 31)),
        is_lossless=False,
    ),
    "impossible ends": Way(
        (*_WITH_STAYS, "eicu"), _left_hospital_before_arriving, is_lossless=False
    ),
    "transfers": Way(
        ("fhir", "omop", "clif", "meds"), partial(_as_two_visits, overlap=timedelta())
    ),
    "overlapping stays": Way(_WITH_VISITS, partial(_as_two_visits, overlap=timedelta(hours=1))),
    "padded labs": Way((*_WITH_CLOCKS, "meds"), _labs_at_midnight, is_lossless=False),
    "dated labs": Way(_WITH_CLOCKS, _labs_at_midnight, _midnights_as_dates, is_lossless=False),
    "padded ends": Way(_WITH_STAYS, _ends_at_midnight, is_lossless=False),
    "dated ends": Way(_WITH_VISITS, _ends_at_midnight, _midnights_as_dates, is_lossless=False),
    "unknown destinations": Way(("fhir", "omop"), respell=_unknown_destinations, is_lossless=False),
    "false deaths": Way(("omop",), respell=_false_deaths),
    "times in UTC": Way(_WITH_VISITS, respell=_in_utc, options={"timezone": _ZONE}),
    "mixed zones": Way(
        _WITH_VISITS, respell=partial(_in_utc, only_stays=True), options={"timezone": _ZONE}
    ),
    "rows twice": Way(
        (*_WITH_CLOCKS, "eicu", "meds"), respell=partial(_reordered, reorder=lambda rows: rows * 2)
    ),
    "rows in any order": Way(
        (*_WITH_CLOCKS, "eicu", "meds", "p12"),
        respell=partial(_reordered, reorder=lambda rows: random.Random(0).sample(rows, len(rows))),
    ),
    "decimal commas": Way(("table",), respell=_decimal_commas),
}

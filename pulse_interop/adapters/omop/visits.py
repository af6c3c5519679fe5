"""Finds ICU stays, and the hospital stay around each, among a CDM's visits."""

from dataclasses import dataclass
from typing import Final

import polars as pl
import pyarrow as pa

from pulse_interop.adapters.omop import cdm, concepts
from pulse_interop.adapters.omop.options import OmopOptions
from pulse_interop.adapters.omop.vocabulary import Vocabulary
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import INTEGER, TEXT, Tables

# How each table's column names begin.
_PREFIXES: Final = {"visit_detail": "visit_detail", "visit_occurrence": "visit"}
# CDM 5.4's name, then 5.3's.
_DESTINATION: Final = ("discharged_to_concept_id", "discharge_to_concept_id")
_DAY: Final = pl.duration(days=1)


@dataclass(frozen=True)
class Visits:
    """Both frames have `id`, `person_id`, `start`, `end`, `care_site_id` and `destination`.

    A visit that is still open has no `end`, and may have the time of extraction as `seen_until`.
    """

    # With `hospital_stay_id`.
    icu: pl.DataFrame
    # With `visit_ids`, the visits that make up each.
    hospital: pl.DataFrame


def find_visits(tables: Tables, options: OmopOptions, vocabulary: Vocabulary) -> Visits:
    """Look in `visit_detail`, and failing that in `visit_occurrence`."""
    present = [table for table in _PREFIXES if table in tables.names()] or ["visit_occurrence"]
    icu_concepts = set(options.icu_concepts)
    care_sites = _care_site_ids(tables, options.icu_care_sites)
    if not icu_concepts and not care_sites:
        icu_concepts = {*concepts.ICU, *vocabulary.descendants(concepts.ICU_ANCESTORS)}

    for table in present:
        marks = {f"{_PREFIXES[table]}_concept_id": icu_concepts, "care_site_id": care_sites}
        found = pl.concat(_visits(tables, table, {name: ids}) for name, ids in marks.items())
        if len(found):
            icu = _joined_up(found, options.transfer_gap)
            return in_hospital(tables, icu, by_time=table == "visit_occurrence")
    raise InputError(_no_stay_found(tables, present, vocabulary))


def cohort_stays(tables: Tables, table: str, cohort_id: int | None) -> pl.DataFrame:
    """Return a cohort's entries as ICU stays."""
    definition = "cohort_definition_id"
    columns = {"subject_id": INTEGER, **cdm.start_column(tables, table, "cohort_start")}
    optional = {definition: INTEGER, **cdm.time_columns("cohort_start", "cohort_end")}
    among = None if cohort_id is None else {definition: [cohort_id]}
    entries = cdm.read(tables, table, columns, optional, among)
    if entries[definition].n_unique() != 1:
        there = cdm.read(tables, table, columns, optional)[definition].drop_nulls().unique().sort()
        raise InputError(
            f"The table {table} holds the cohorts {', '.join(map(str, there[:40]))}. Choose one "
            "with --set cohort_id=ID."
            if len(there)
            else f"The table {table} holds no cohort."
        )
    return (
        entries.select(*_span("cohort"), person_id="subject_id")
        .with_columns(
            id=pl.format("{}-{}", "person_id", pl.col("start").dt.strftime("%Y%m%dT%H%M")),
            seen_until="end",
            care_site_id=pl.lit(None, pl.Int64),
            destination=pl.lit(None, pl.Int64),
            visit_ids=pl.lit([], pl.List(pl.Int64)),
        )
        .unique()
    )


def in_hospital(tables: Tables, icu: pl.DataFrame, *, by_time: bool) -> Visits:
    """Give each ICU stay its own visit or, `by_time`, the run of inpatient visits around it."""
    people = icu["person_id"].drop_nulls().unique().to_list()
    visits = _visits(tables, "visit_occurrence", {"person_id": people})
    if not by_time:
        own = visits.sort(pl.all(), nulls_last=True).unique("id", keep="first")
        icu = icu.with_columns(hospital_stay_id=pl.col("visit_ids").list.last())
        return Visits(icu, own.with_columns(visit_ids=pl.concat_list("id")))

    icu_visits = pl.col("id").is_in(icu["visit_ids"].explode(empty_as_null=False).implode())
    wards = pl.col("concept_id").is_in([*concepts.INPATIENT, *concepts.ICU])
    hospital = _joined_up(visits.filter(wards | icu_visits), 0)
    around = hospital.select("person_id", hospital_stay_id="id", came="start", left="end")
    overlapping = icu.join(around, "person_id").filter(
        (pl.col("came") < pl.col("end")).fill_null(True) | (pl.col("came") == pl.col("start")),
        (pl.col("left") >= pl.col("start")).fill_null(True),
    )
    latest = overlapping.group_by("id").agg(pl.col("hospital_stay_id").sort_by("came").last())
    return Visits(icu.join(latest, "id", how="left"), hospital)


def _visits(tables: Tables, table: str, among: cdm.Filters) -> pl.DataFrame:
    prefix = _PREFIXES[table]
    ids = (f"{table}_id", "person_id", f"{prefix}_concept_id", "visit_occurrence_id")
    optional = ("care_site_id", f"{prefix}_type_concept_id", *_DESTINATION)
    rows = cdm.read(
        tables,
        table,
        {
            **dict.fromkeys(ids, INTEGER),
            **cdm.start_column(tables, table, f"{prefix}_start"),
            **cdm.start_column(tables, table, f"{prefix}_end"),
        },
        dict.fromkeys(optional, INTEGER) | {**cdm.time_columns(f"{prefix}_start", f"{prefix}_end")},
        among,
    )
    start, end = _span(prefix)
    over = pl.col(f"{prefix}_type_concept_id").ne_missing(concepts.STILL_A_PATIENT)
    return rows.select(
        *("person_id", "visit_occurrence_id", "care_site_id", start, pl.when(over).then(end)),
        seen_until=end,
        id=f"{table}_id",
        concept_id=f"{prefix}_concept_id",
        destination=pl.coalesce(_DESTINATION).replace([0, concepts.STILL_A_PATIENT], None),
    )


def _span(prefix: str) -> tuple[pl.Expr, pl.Expr]:
    """A visit with only dates, which the CDM writes as midnights, runs to its last day's end."""
    start, end = (
        pl.coalesce(f"{prefix}_{edge}_datetime", f"{prefix}_{edge}_date")
        for edge in ("start", "end")
    )
    timed = pl.col(f"{prefix}_end_datetime").is_not_null() & ~at_midnight(start)
    whole_days = at_midnight(end) & ~timed
    return start.alias("start"), pl.when(whole_days).then(end + _DAY).otherwise(end).alias("end")


def at_midnight(time: pl.Expr) -> pl.Expr:
    return time == time.dt.truncate("1d")


def _joined_up(visits: pl.DataFrame, gap_minutes: float) -> pl.DataFrame:
    """Merge each person's visits that overlap or follow one another, under the first one's id."""
    person, start, end = pl.col("person_id"), pl.col("start"), pl.col("end")
    # A visit that ends before it starts stands alone, to be left out and counted.
    faulty = (end < start).fill_null(False) | start.is_null()
    reached = end.fill_null(start).cum_max().shift().over("person_id", "faulty")
    follows = (start <= reached + pl.duration(seconds=gap_minutes * 60)).fill_null(False)
    last_out = pl.col("end").fill_null(pl.datetime(9999, 1, 1))
    return (
        visits.drop_nulls(["id", "person_id"])
        .with_columns(faulty=faulty)
        .sort(person, "faulty", "start", "id", "end", "care_site_id", "destination")
        .unique("id", keep="first", maintain_order=True)
        .group_by(run=(~follows | pl.col("faulty")).cum_sum())
        .agg(
            pl.first("id", "person_id", "start", "care_site_id"),
            end=pl.when(end.last().is_not_null()).then(end.max()),
            destination=pl.col("destination").sort_by(last_out, "start", "id").last(),
            seen_until=pl.col("seen_until").sort_by("start", "id").last(),
            visit_ids=pl.col("visit_occurrence_id").drop_nulls(),
        )
        .drop("run")
    )


def _care_site_ids(tables: Tables, given: tuple[str, ...]) -> set[int]:
    ids = {int(site) for site in given if site.removeprefix("-").isdecimal()}
    names = {site for site in given if not site.removeprefix("-").isdecimal()}
    known = _care_site_names(tables) if names else {}
    for name in sorted(names):
        found = {site for site, other in known.items() if (other or "").lower() == name.lower()}
        if not found:
            there = "; ".join(sorted(set(filter(None, known.values())))[:40]) or "none"
            raise InputError(f'No care site is named "{name}". Those there are: {there}.')
        ids |= found
    return ids


def _care_site_names(tables: Tables) -> dict[int, str | None]:
    if "care_site" not in tables.names():
        return {}
    sites = cdm.read(tables, "care_site", {"care_site_id": INTEGER}, {"care_site_name": TEXT})
    return dict(sites.iter_rows())


def _no_stay_found(tables: Tables, searched: list[str], vocabulary: Vocabulary) -> str:
    names = _care_site_names(tables)
    lines = []
    for table in searched:
        columns = {f"{_PREFIXES[table]}_concept_id": INTEGER}, {"care_site_id": INTEGER}
        counts = pa.concat_tables(
            batch.group_by(batch.column_names).aggregate([([], "count_all")])
            for batch in cdm.matching_batches(tables, table, *columns)
        )
        keys = counts.column_names[:2]
        totals = pl.DataFrame(counts).group_by(keys).sum().sort("count_all", *keys, descending=True)
        for concept_id, site, visits in totals.head(30).iter_rows():
            concept = f"{concept_id} {vocabulary.concept(concept_id).name or ''}".strip()
            place = "" if site is None else f", care site {site} {names.get(site) or ''}".rstrip()
            lines.append(f"  {table}: concept {concept}{place} ({visits:,} visits)")
    return "\n".join(
        [
            "No ICU stay was found. The commonest visits are:",
            *(lines or ["  none"]),
            "Name the ICUs with --set icu_concepts=ID,ID or --set icu_care_sites=ID,NAME, or take "
            "the stays from a cohort with --set cohort_table=NAME.",
        ]
    )

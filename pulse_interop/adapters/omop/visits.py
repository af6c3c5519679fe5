"""Finds ICU visits, and the hospital stay around each, among a CDM's visits."""

from dataclasses import dataclass
from datetime import datetime
from typing import Final

import polars as pl
import pyarrow as pa

from pulse_interop.adapters.omop import cdm, concepts
from pulse_interop.adapters.omop.options import OmopOptions
from pulse_interop.adapters.omop.times import clock
from pulse_interop.adapters.omop.vocabulary import Vocabulary
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import INTEGER, TEXT, Tables

# How each table's column names begin.
PREFIXES: Final = {"visit_detail": "visit_detail", "visit_occurrence": "visit"}
# CDM 5.4's names, then 5.3's.
DESTINATION_CONCEPTS: Final = ("discharged_to_concept_id", "discharge_to_concept_id")
_DESTINATION_WORDS: Final = ("discharged_to_source_value", "discharge_to_source_value")
# A visit whose end is further off than this was never closed, and leads to no other.
_LONGEST_VISIT: Final = pl.duration(days=365)


@dataclass(frozen=True)
class Visits:
    """Both frames have `id`, `person_id`, `care_site_id`, `start`, `end`, `is_open`, `destination`.

    The times are as they were written.
    """

    # With `hospital_stay_id`.
    icu: pl.DataFrame
    # With `visit_ids`, the visits that make up each, and `is_icu_only`.
    hospital: pl.DataFrame

    @property
    def people(self) -> list[int]:
        return self.icu["person_id"].unique().to_list()


def icu_marks(
    tables: Tables, options: OmopOptions, vocabulary: Vocabulary
) -> dict[str, list[cdm.Filters]]:
    """Return the filters of which any makes a visit an ICU's, for each table in turn."""
    icu_concepts = set(options.icu_concepts)
    care_sites = _care_site_ids(tables, options.icu_care_sites)
    if not icu_concepts and not care_sites:
        icu_concepts = vocabulary.icu_concepts()
    by_table: dict[str, list[cdm.Filters]] = {}
    for table in _visit_tables(tables):
        marks = {f"{PREFIXES[table]}_concept_id": icu_concepts, "care_site_id": care_sites}
        by_table[table] = [{name: ids} for name, ids in marks.items() if ids]
    return by_table


def find_visits(
    tables: Tables, options: OmopOptions, vocabulary: Vocabulary, people: list[int] | None
) -> Visits:
    """Look in `visit_detail`, and failing that in `visit_occurrence`: for `people`, or for all."""
    whose = {} if people is None else {"person_id": people}
    for table, marks in icu_marks(tables, options, vocabulary).items():
        found = (_visits(tables, table, {**among, **whose}, vocabulary) for among in marks)
        if len(icu := pl.concat(found).unique(maintain_order=True)) or people == []:
            parent = pl.col("visit_id") if table == "visit_detail" else pl.lit(None, pl.Int64)
            return _in_hospital(tables, icu.with_columns(parent=parent), options, vocabulary)
    raise InputError(no_stay_found(tables, vocabulary))


def cohort_visits(
    tables: Tables,
    cohort: tuple[Tables, str],
    options: OmopOptions,
    vocabulary: Vocabulary,
    people: list[int] | None,
) -> Visits:
    """Return a cohort's entries as ICU visits. `cohort` is where its table is, and its name."""
    definition, table = "cohort_definition_id", cohort[1]
    columns = {"subject_id": INTEGER}, {definition: INTEGER}
    among = None if options.cohort_id is None else {definition: [options.cohort_id]}
    entries = cdm.read(*cohort, *columns, among, {"start": "cohort_start", "end": "cohort_end"})
    if entries[definition].n_unique() != 1:
        there = cdm.read(*cohort, *columns)[definition].drop_nulls().unique().sort()
        raise InputError(
            f"The table {table} holds the cohorts {', '.join(map(str, there[:40]))}. Choose one "
            "with --set cohort_id=ID."
            if len(there)
            else f"The table {table} holds no cohort."
        )
    entries = entries if people is None else entries.filter(pl.col("subject_id").is_in(people))
    icu = entries.drop_nulls("subject_id").select(
        *("start", "end"),
        **dict.fromkeys(("care_site_id", "visit_id", "parent"), pl.lit(None, pl.Int64)),
        id=pl.format("{}-{}", "subject_id", clock("start").dt.strftime("%Y%m%dT%H%M")),
        person_id="subject_id",
        is_open=pl.lit(None, pl.Boolean),
        destination=pl.lit(None, pl.String),
    )
    return _in_hospital(tables, icu, options, vocabulary)


def _in_hospital(
    tables: Tables, icu: pl.DataFrame, options: OmopOptions, vocabulary: Vocabulary
) -> Visits:
    """Give each ICU visit its `parent` or, with none, the run of inpatient visits around it."""
    people = icu["person_id"].unique().to_list()
    visits = _visits(tables, "visit_occurrence", {"person_id": people}, vocabulary)
    visits = visits.sort(pl.all(), nulls_last=True).unique("id", keep="first")
    concept = pl.col("concept_id").fill_null(0)
    is_ward = concept.is_in(vocabulary.with_local_concepts(concepts.INPATIENT))
    is_icu = concept.is_in({*vocabulary.icu_concepts(), *options.icu_concepts})
    is_icu |= pl.col("id").is_in(icu.filter(pl.col("parent").is_null())["visit_id"].implode())
    visits = visits.with_columns(is_icu_only=is_icu & ~is_ward, visit_ids=pl.concat_list("id"))

    parents = visits.remove("is_icu_only").join(icu, left_on="id", right_on="parent", how="semi")
    has_parent = pl.col("parent").is_in(parents["id"].implode()).fill_null(False)
    others = icu.remove(has_parent).with_row_index()
    inpatient = visits.filter(is_ward | is_icu).join(others, "person_id", how="semi")
    runs = _runs(inpatient)
    around = runs.select("person_id", hospital_stay_id="id", came=clock("start"), left="reach")
    overlapping = others.join(around, "person_id").filter(
        (pl.col("came") < _reach()).fill_null(True) | (pl.col("came") == clock("start")),
        (pl.col("left") >= clock("start")).fill_null(True),
    )
    latest = overlapping.group_by("index").agg(pl.col("hospital_stay_id").sort_by("came").last())
    placed = [
        icu.filter(has_parent).with_columns(hospital_stay_id="parent"),
        others.join(latest, "index", how="left").drop("index"),
    ]
    runs = runs.join(latest, left_on="id", right_on="hospital_stay_id", how="semi").drop("reach")
    hospital = pl.concat([runs, parents.select(runs.columns)]).unique("id", keep="first")
    return Visits(pl.concat(placed), hospital)


def _visits(tables: Tables, table: str, among: cdm.Filters, vocabulary: Vocabulary) -> pl.DataFrame:
    prefix = PREFIXES[table]
    ids = (f"{table}_id", "person_id", f"{prefix}_concept_id", "visit_occurrence_id")
    optional = ("care_site_id", *open_marks(table))
    rows = cdm.read(
        tables,
        table,
        dict.fromkeys(ids, INTEGER),
        dict.fromkeys(optional, INTEGER) | dict.fromkeys(_DESTINATION_WORDS, TEXT),
        among,
        {edge: f"{prefix}_{edge}" for edge in ("start", "end")},
    )
    went_to = rows.select(pl.coalesce(DESTINATION_CONCEPTS)).to_series()
    named = {one: vocabulary.codes_and_name(one) for one in went_to.drop_nulls().unique() if one}
    destination = pl.concat_str(
        went_to.replace_strict(named, default=None, return_dtype=pl.String),
        pl.coalesce(_DESTINATION_WORDS),
        separator="\n",
        ignore_nulls=True,
    )
    return rows.select(
        *("person_id", "care_site_id", "start", "end"),
        id=f"{table}_id",
        visit_id="visit_occurrence_id",
        concept_id=f"{prefix}_concept_id",
        is_open=pl.when(is_marked_open(table)).then(True),
        destination=destination.replace("", None),
    ).drop_nulls(["id", "person_id"])


def is_marked_open(table: str) -> pl.Expr:
    """Sites write Still patient as a visit's type, or as its destination."""
    return pl.any_horizontal(pl.col(open_marks(table)) == concepts.STILL_A_PATIENT)


def open_marks(table: str) -> list[str]:
    return [f"{PREFIXES[table]}_type_concept_id", *DESTINATION_CONCEPTS]


def _reach() -> pl.Expr:
    """Return the last moment at which a visit may have lasted. A midnight may be a date."""
    end = clock("end")
    return pl.when(end == end.dt.truncate("1d")).then(end + pl.duration(days=1)).otherwise(end)


def _runs(visits: pl.DataFrame) -> pl.DataFrame:
    """Join each person's visits that overlap or follow one another, under the first one's id."""
    start, reach = clock("start"), pl.col("reach")
    leads_to = pl.when(reach.is_between(start, start + _LONGEST_VISIT)).then(reach).otherwise(start)
    follows = (start <= leads_to.cum_max().shift().over("person_id")).fill_null(False)
    # The last to end, or the last to begin if that is still open.
    leaving = pl.coalesce(reach, pl.when(pl.col("id") == pl.last("id")).then(datetime.max), start)
    return (
        visits.with_columns(reach=_reach())
        .sort("person_id", start, "id")
        .group_by(run=(~follows).cum_sum())
        .agg(
            pl.first("id", "person_id", "start", "care_site_id"),
            pl.col("end", "reach", "is_open", "destination").sort_by(leaving, start, "id").last(),
            pl.col("is_icu_only").all(),
            visit_ids="id",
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


def _visit_tables(tables: Tables) -> list[str]:
    return [table for table in PREFIXES if table in tables.names()]


def no_stay_found(tables: Tables, vocabulary: Vocabulary) -> str:
    """Say which visits there are, and how to name the ICUs among them."""
    names = _care_site_names(tables)
    lines = []
    for table in _visit_tables(tables):
        columns = {f"{PREFIXES[table]}_concept_id": INTEGER}, {"care_site_id": INTEGER}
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

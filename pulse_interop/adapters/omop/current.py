"""The patients in an ICU near one moment, found without reading the CDM's history."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Final

import polars as pl

from pulse_interop.adapters.omop import cdm, concepts, times
from pulse_interop.adapters.omop.options import OmopOptions
from pulse_interop.adapters.omop.records import LAYOUTS
from pulse_interop.adapters.omop.visits import (
    DESTINATION_CONCEPTS,
    PREFIXES,
    icu_marks,
    is_marked_open,
    no_stay_found,
    open_marks,
)
from pulse_interop.adapters.omop.vocabulary import Vocabulary
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import INTEGER, Tables

# A day for the time zone, and another for an end that has only a date.
_MARGIN: Final = timedelta(days=2)
# An open visit may have an end such as 1900-01-01 or 1970-01-01.
_PLACEHOLDERS_UNTIL: Final = datetime(1971, 1, 1)


def current_people(
    tables: Tables, options: OmopOptions, vocabulary: Vocabulary, moment: datetime
) -> list[int]:
    """Return the people who may have been in an ICU. A CDM that has no ICU at all is refused."""
    for table, marks in icu_marks(tables, options, vocabulary).items():
        found = (
            find(tables, table, among, moment)
            for among in marks
            for find in (_people_near, _people_until_extract)
        )
        if people := sorted(set().union(*found)):
            return people
        for among in marks:
            visits = cdm.matching_batches(tables, table, dict.fromkeys(among, INTEGER), None, among)
            if any(batch.num_rows for batch in visits):
                return []
    raise InputError(no_stay_found(tables, vocabulary))


def current_subjects(cohort: tuple[Tables, str], moment: datetime) -> list[int]:
    """Return the people who may have been in a cohort."""
    tables, table = cohort
    view = _until(_since(tables, "cohort_end", moment), "cohort_start", moment + _MARGIN)
    edges = {"start": "cohort_start", "end": "cohort_end"}
    entries = cdm.read(view, table, {"subject_id": INTEGER}, moments=edges)
    return (
        entries.filter(_is_near(moment, pl.lit(False)))["subject_id"]
        .drop_nulls()
        .unique()
        .to_list()
    )


def concepts_of(tables: Tables, people: list[int]) -> set[int]:
    """Return the concepts in some people's visits and clinical rows."""
    found: set[int] = set()
    for table in {*PREFIXES, *LAYOUTS}.intersection(tables.names()):
        named = LAYOUTS[table].concept_columns if table in LAYOUTS else DESTINATION_CONCEPTS
        columns = {"person_id": INTEGER}, dict.fromkeys(named, INTEGER)
        for batch in cdm.matching_batches(tables, table, *columns, {"person_id": people}):
            found.update(*(batch[name].unique().drop_null().to_pylist() for name in named))
    return found


def _people_near(tables: Tables, table: str, among: cdm.Filters, moment: datetime) -> set[int]:
    prefix = PREFIXES[table]
    may_say_open = open_marks(table)
    columns = dict.fromkeys(("person_id", *among), INTEGER), dict.fromkeys(may_say_open, INTEGER)
    edges = {edge: f"{prefix}_{edge}" for edge in ("start", "end")}
    begun = _until(tables, edges["start"], moment + _MARGIN)

    def views() -> Iterator[Tables]:
        yield _since(begun, edges["end"], moment)
        yield _until(begun, edges["end"], _PLACEHOLDERS_UNTIL)
        for name in set(may_say_open).intersection(tables.columns(table)):
            yield begun.narrowed(name, [concepts.STILL_A_PATIENT])

    # A file is its own view, and is read once.
    visits = pl.concat(
        cdm.read(one, table, *columns, among, edges) for one in dict.fromkeys(views())
    )
    return set(visits.filter(_is_near(moment, is_marked_open(table)))["person_id"].drop_nulls())


def _people_until_extract(
    tables: Tables, table: str, among: cdm.Filters, moment: datetime
) -> set[int]:
    """An ICU visit that ends when its open hospital visit does is open too, however long ago."""
    hospital, person = "visit_occurrence", {"person_id": INTEGER}
    begun = _until(tables, f"{PREFIXES[hospital]}_start", moment + _MARGIN)
    extracted = {"extracted": f"{PREFIXES[hospital]}_end"}
    found: set[int] = set()
    for name in set(open_marks(hospital)).intersection(tables.columns(hospital)):
        is_open = {name: [concepts.STILL_A_PATIENT]}
        visits = cdm.read(begun, hospital, person | {name: INTEGER}, None, is_open, extracted)
        whose = {**among, "person_id": visits["person_id"].drop_nulls().unique().to_list()}
        ends = {"end": f"{PREFIXES[table]}_end"}
        icu = cdm.read(tables, table, dict.fromkeys(whose, INTEGER), None, whose, ends)
        both = icu.join(visits, "person_id")
        found.update(both.filter(times.clock("end") >= times.clock("extracted"))["person_id"])
    return found


def _is_near(moment: datetime, is_open: pl.Expr) -> pl.Expr:
    start, end = times.clock("start"), times.clock("end")
    is_over = end.is_between(_PLACEHOLDERS_UNTIL, moment - _MARGIN).fill_null(False)
    return (start <= moment + _MARGIN) & (is_open | ~is_over)


def _since(tables: Tables, edge: str, moment: datetime) -> Tables:
    for name in times.both_columns(edge):
        tables = tables.during(name, first=moment - _MARGIN)
    return tables


def _until(tables: Tables, edge: str, last: datetime) -> Tables:
    for name in times.both_columns(edge):
        tables = tables.during(name, last=last)
    return tables

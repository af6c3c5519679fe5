"""ICD codes, from the source columns. They are labels, so no condition is ever an event."""

from collections.abc import Iterator
from typing import Final

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.columns import per_value
from pulse_interop.adapters.omop import cdm, concepts, times
from pulse_interop.adapters.omop.vocabulary import ICD_SYSTEMS, Vocabulary
from pulse_interop.tables import CODE, INTEGER, Tables

_ICD9: Final = r"(\d{3}|V\d\d)(\.?\d\d?)?|E[089]\d\d(\.?\d)?"
_ICD10: Final = r"[A-Z]\d[\dA-Z](\.?[\dA-Z]{1,4})?"


def read_diagnoses(tables: Tables, hospital: pl.DataFrame, vocabulary: Vocabulary) -> pl.DataFrame:
    """Return columns of RAW_DIAGNOSES for the `hospital` stays."""
    icd = vocabulary.concepts.filter(pl.col("vocabulary_id").is_in(list(ICD_SYSTEMS)))
    people = hospital["person_id"].unique().to_list()
    rows = pl.concat(_candidates(tables, people, icd["concept_id"].to_arrow()))

    by_visit = hospital.select(hospital_stay_id="id", visit_id="visit_ids").explode("visit_id")
    date, start, end = (times.clock(name).dt.date() for name in ("date", "start", "end"))
    by_date = (
        rows.filter(pl.col("visit_id").is_null())
        .join(hospital.select("person_id", "start", "end", hospital_stay_id="id"), "person_id")
        .filter(date.is_between(start, end))
    )
    columns = ("hospital_stay_id", "concept_id", "written")
    placed = pl.concat([rows.join(by_visit, "visit_id").select(columns), by_date.select(columns)])
    return placed.join(icd, "concept_id", how="left").select(
        "hospital_stay_id",
        system=pl.coalesce(pl.col("vocabulary_id").replace(ICD_SYSTEMS), _system_by_form()),
        code=pl.coalesce("concept_code", "written"),
    )


def _candidates(tables: Tables, people: list[int], icd_ids: pa.Array) -> Iterator[pl.DataFrame]:
    # A code of history or status, such as Z95.1, maps to the observation table.
    billed = {"observation_type_concept_id": concepts.HINDSIGHT_TYPES}
    for table, prefix, start, among in (
        ("condition_occurrence", "condition", "condition_start", {}),
        ("observation", "observation", "observation", billed),
    ):
        if table not in tables.names():
            continue
        value, concept = f"{prefix}_source_value", f"{prefix}_source_concept_id"
        [date] = dated = times.required_column(tables, table, start)
        required = {**dict.fromkeys(("person_id", *among), INTEGER), **dated}
        optional = {value: CODE, concept: INTEGER, "visit_occurrence_id": INTEGER}
        filters = {**among, "person_id": people}
        for batch in cdm.matching_batches(tables, table, required, optional, filters):
            looks_right = per_value(batch[value], _has_icd_form).fill_null(False)
            found = batch.filter(pc.or_(looks_right, pc.is_in(batch[concept], icd_ids)))
            yield pl.DataFrame(found).select(
                "person_id",
                visit_id="visit_occurrence_id",
                date=date,
                concept_id=concept,
                written=pl.col(value).cast(pl.String).str.to_uppercase(),
            )


def _has_icd_form(codes: pa.Array) -> pa.Array:
    return pc.match_substring_regex(codes, f"^({_ICD9}|{_ICD10})$", ignore_case=True)


def _system_by_form() -> pl.Expr:
    """Without its dot, E870 is in both systems. The stay's other codes then tell which it is."""
    nine, ten = (pl.col("written").str.contains(f"^({form})$") for form in (_ICD9, _ICD10))
    lead = (nine.cast(pl.Int32) - ten.cast(pl.Int32)).sum().over("hospital_stay_id")
    return (
        pl.when(nine & (~ten | (lead > 0)))
        .then(pl.lit("icd9"))
        .when(ten & (~nine | (lead < 0)))
        .then(pl.lit("icd10"))
    )

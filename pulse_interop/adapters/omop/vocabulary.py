"""What concepts mean: from the site's vocabulary tables if it has them, and from our own."""

from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Final, NamedTuple

import polars as pl

from pulse_interop.adapters.omop import cdm, concepts
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.tables import INTEGER, TEXT, Tables

MAPPING: Final = Path(__file__).with_name("mapping.csv")
TABLES: Final = ("concept", "concept_ancestor")

# The mapping's codes for a treatment that took place, and for a drug that went into a vein.
GIVEN: Final = "omop-given/"
INTRAVENOUS: Final = "omop-iv/"

ICD_SYSTEMS: Final = {"ICD9CM": "icd9", "ICD10CM": "icd10", "ICD10": "icd10"}
BILLING: Final = (*ICD_SYSTEMS, "ICD9Proc", "ICD10PCS", "DRG")
# A full vocabulary has millions of concepts, most of them packs of drugs.
_WORTH_KEEPING: Final = (*BILLING, "LOINC", "SNOMED", "RxNorm", "UCUM", "Visit")


class Concept(NamedTuple):
    name: str | None = None
    vocabulary: str | None = None
    code: str | None = None


@cache
def mapped() -> dict[str, dict[str, str]]:
    """Return the mapping's rows by code."""
    return {row["code"]: row for row in bundled_rows(MAPPING)}


@cache
def unit_codes() -> dict[int, str]:
    """Return UCUM codes by unit concept, for a site without the vocabulary."""
    rows = bundled_rows(MAPPING.with_name("units.csv"))
    return {int(row["unit_concept_id"]): row["unit"] for row in rows}


class Vocabulary:
    """Knows nothing where `tables` has no `concept` or no `concept_ancestor`."""

    def __init__(self, tables: Tables) -> None:
        self.concepts = _concepts(tables)
        treatments = [code for code in mapped() if code.startswith((GIVEN, INTRAVENOUS))]
        roots = {*concepts.ICU_ANCESTORS, *(int(code.split("/")[1]) for code in treatments)}
        self._ancestors = _ancestors(tables, roots)

    def concept(self, concept_id: int | None) -> Concept:
        if concept_id and len(self.concepts):
            place = self.concepts["concept_id"].search_sorted(concept_id)
            found, *fields = self.concepts.row(min(place, len(self.concepts) - 1))
            if found == concept_id:
                return Concept(*fields)
        return Concept()

    def lineage(self, concept_id: int) -> list[int]:
        """Return a concept, then those of its ancestors that we know of, nearest first."""
        return [concept_id, *self._ancestors.get(concept_id, ())]

    def descendants(self, ancestors: Iterable[int]) -> set[int]:
        roots = set(ancestors)
        return {concept for concept, above in self._ancestors.items() if roots.intersection(above)}


def _concepts(tables: Tables) -> pl.DataFrame:
    texts = ("concept_name", "vocabulary_id", "concept_code")
    if "concept" not in tables.names():
        return pl.DataFrame(schema={"concept_id": pl.Int64, **dict.fromkeys(texts, pl.String)})
    columns = {"concept_id": INTEGER, **dict.fromkeys(texts, TEXT)}
    found = cdm.read(tables, "concept", columns, among={"vocabulary_id": _WORTH_KEEPING})
    return found.drop_nulls("concept_id").unique("concept_id").sort("concept_id")


def _ancestors(tables: Tables, roots: Collection[int]) -> dict[int, list[int]]:
    if "concept_ancestor" not in tables.names():
        return {}
    above, below, levels = (
        "ancestor_concept_id",
        "descendant_concept_id",
        "max_levels_of_separation",
    )
    links = cdm.read(
        tables,
        "concept_ancestor",
        {above: INTEGER, below: INTEGER},
        {levels: INTEGER},
        {above: roots},
    )
    nearest_first = links.filter(pl.col(above) != pl.col(below)).sort(levels, above)
    return dict(nearest_first.group_by(below).agg(above).iter_rows())

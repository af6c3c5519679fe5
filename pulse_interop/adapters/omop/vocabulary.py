"""What concepts mean: from the site's vocabulary tables if it has them, and from our own."""

from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Final, NamedTuple

import polars as pl

from pulse_interop.adapters import standard_codes
from pulse_interop.adapters.omop import cdm, concepts
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.schemas.variables import variables
from pulse_interop.tables import INTEGER, TEXT, Tables

TABLES: Final = ("concept", "concept_ancestor")

ICD_SYSTEMS: Final = {"ICD9CM": "icd9", "ICD10CM": "icd10", "ICD10": "icd10"}
BILLING: Final = (*ICD_SYSTEMS, "ICD9Proc", "ICD10PCS", "DRG", "CPT4", "HCPCS")
_PREFIXES: Final = {"LOINC": "loinc/", "SNOMED": "snomed/", "RxNorm": "rxnorm/"}
# A full vocabulary has millions of concepts, most of them packs of drugs.
_WORTH_KEEPING: Final = (*BILLING, *_PREFIXES, "UCUM", "Visit")


class Concept(NamedTuple):
    name: str | None = None
    vocabulary: str | None = None
    code: str | None = None


@cache
def unit_codes() -> dict[int, str]:
    """Return UCUM codes by unit concept, for a site without the vocabulary."""
    rows = bundled_rows(Path(__file__).with_name("units.csv"))
    return {int(row["unit_concept_id"]): row["unit"] for row in rows}


class Vocabulary:
    """Knows nothing where `tables` has no `concept` or no `concept_ancestor`."""

    def __init__(self, tables: Tables) -> None:
        self.concepts = _concepts(tables)
        treatments = [
            concept_id
            for concept_id, row in standard_codes.by_concept_id().items()
            if row.variable and variables()[row.variable].is_treatment
        ]
        self._ancestors = _ancestors(tables, {*concepts.ICU_ANCESTORS, *treatments})

    def concept(self, concept_id: int | None) -> Concept:
        if concept_id and len(self.concepts):
            place = self.concepts["concept_id"].search_sorted(concept_id)
            found, *fields = self.concepts.row(min(place, len(self.concepts) - 1))
            if found == concept_id:
                return Concept(*fields)
        return Concept()

    def standard_code(self, concept_id: int) -> str | None:
        """Return a concept's LOINC, SNOMED or RxNorm code, as the table of standard codes would."""
        if row := standard_codes.by_concept_id().get(concept_id):
            return row.code
        concept = self.concept(concept_id)
        prefix = _PREFIXES.get(concept.vocabulary or "")
        return prefix and f"{prefix}{concept.code}"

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

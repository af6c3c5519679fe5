"""What concepts mean: from the site's vocabulary tables if it has them, and from our own."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, reduce
from itertools import starmap
from operator import or_
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa

from pulse_interop.adapters import standard_codes
from pulse_interop.adapters.omop import cdm, concepts
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.schemas.variables import variables
from pulse_interop.tables import CODE, INTEGER, TEXT, Tables

TABLES: Final = ("concept", "concept_ancestor", "concept_relationship", "source_to_concept_map")

ICD_SYSTEMS: Final = {"ICD9CM": "icd9", "ICD10CM": "icd10", "ICD10": "icd10"}
BILLING: Final = (*ICD_SYSTEMS, "ICD9Proc", "ICD10PCS", "DRG", "CPT4", "HCPCS")
_PREFIXES: Final = {"LOINC": "loinc/", "SNOMED": "snomed/", "RxNorm": "rxnorm/"}
# A full vocabulary has millions of concepts, most of them packs of drugs.
_WORTH_KEEPING: Final = (*BILLING, *_PREFIXES, "UCUM", "Visit")
_CONCEPT_TEXTS: Final = ("concept_name", "vocabulary_id", "concept_code")
_IS_VALID: Final = pl.col("invalid_reason").fill_null("").str.strip_chars() == ""


class Concept(NamedTuple):
    name: str | None = None
    vocabulary: str | None = None
    code: str | None = None


_UNKNOWN: Final = Concept()


@dataclass
class SourceCode:
    """What `source_to_concept_map` says of a source value: its name, and its concepts."""

    description: str | None = None
    drugs: set[int] = field(default_factory=set)
    others: set[int] = field(default_factory=set)


@cache
def unit_codes() -> dict[int, str]:
    """Return UCUM codes by unit concept, for a site without the vocabulary."""
    rows = bundled_rows(Path(__file__).with_name("units.csv"))
    return {int(row["unit_concept_id"]): row["unit"] for row in rows}


class Vocabulary:
    """Every one of the vocabulary's tables is optional. `holding` says where each is kept."""

    def __init__(
        self,
        holding: Callable[[str], Tables],
        needed: Callable[[], Collection[int]] | None = None,
    ) -> None:
        """With `needed`, only the concepts that it lists are read, once one is asked for."""
        self._holding, self._needed = holding, needed
        # The table of relationships is very large, and only those of local concepts are of use.
        last_id = None if needed else self.concepts["concept_id"].last()
        may_have_local = last_id is None or last_id in concepts.LOCAL
        self._maps_to = _maps_to(holding("concept_relationship")) if may_have_local else {}
        self._source_codes = _source_codes(holding("source_to_concept_map"), self.maps_to)
        treatments = [
            concept_id
            for concept_id, row in standard_codes.by_concept_id().items()
            if row.variable and variables()[row.variable].is_treatment
        ]
        self._ancestors = _ancestors(
            holding("concept_ancestor"), {*concepts.ICU_ANCESTORS, *treatments}
        )

    @cached_property
    def concepts(self) -> pl.DataFrame:
        """`concept_id`, in order, with each concept's name, vocabulary and code."""
        return _concepts(self._holding("concept"), self._needed and self._needed_and_targets)

    @cached_property
    def _ids(self) -> npt.NDArray[np.int64]:
        return self.concepts["concept_id"].to_numpy()

    def concept(self, concept_id: int | None) -> Concept:
        if concept_id and len(ids := self._ids):
            place = min(int(ids.searchsorted(concept_id)), len(ids) - 1)
            if ids[place] == concept_id:
                return Concept(*self.concepts.row(place)[1:])
        return _UNKNOWN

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

    def maps_to(self, concept_id: int) -> int:
        """Return the one standard concept that a local one maps to, or else the concept itself."""
        return self._maps_to.get(concept_id, concept_id)

    def source_code(self, source_value: str) -> SourceCode:
        return self._source_codes.get(source_value) or SourceCode()

    def codes_and_name(self, concept_id: int) -> str:
        """Return the codes and the name of a destination or an answer, one a line."""
        standard = self.maps_to(concept_id)
        lines = [f"omop/{concept_id}", f"omop/{standard}", self.standard_code(standard)]
        return "\n".join(dict.fromkeys(filter(None, [*lines, self.concept(concept_id).name])))

    def with_local_concepts(self, standard: Iterable[int]) -> set[int]:
        """Add the local concepts that map to these."""
        targets = set(standard)
        return targets | {local for local, target in self._maps_to.items() if target in targets}

    def icu_concepts(self) -> set[int]:
        roots = set(concepts.ICU_ANCESTORS)
        below = (one for one, above in self._ancestors.items() if roots.intersection(above))
        return self.with_local_concepts([*concepts.ICU, *below])

    def _needed_and_targets(self) -> set[int]:
        needed = set(self._needed() if self._needed else ())
        listed = (one.drugs | one.others for one in self._source_codes.values())
        return needed.union(map(self.maps_to, needed), *listed)


def _source_codes(tables: Tables, maps_to: Callable[[int], int]) -> dict[str, SourceCode]:
    if "source_to_concept_map" not in tables.names():
        return {}
    columns = {"source_code": TEXT, "target_concept_id": INTEGER}
    optional = ("source_code_description", "target_vocabulary_id", "invalid_reason")
    rows = cdm.read(tables, "source_to_concept_map", columns, dict.fromkeys(optional, TEXT))
    found: dict[str, SourceCode] = defaultdict(SourceCode)
    valid = rows.filter(_IS_VALID).drop_nulls("source_code").sort(pl.all())
    for code, target, description, system in valid.select(*columns, *optional[:2]).iter_rows():
        listed = found[" ".join(code.split())]
        listed.description = listed.description or description
        if target:
            known = standard_codes.by_concept_id().get(target)
            is_drug = (system or (known.code if known else "")).lower().startswith("rxnorm")
            (listed.drugs if is_drug else listed.others).add(maps_to(target))
    return dict(found)


def _concepts(tables: Tables, ids: Callable[[], Collection[int]] | None) -> pl.DataFrame:
    columns = {"concept_id": INTEGER, **dict.fromkeys(_CONCEPT_TEXTS, TEXT)}
    found = [pa.schema(columns).empty_table()]
    if "concept" in tables.names():
        wanted: cdm.Filters = {"vocabulary_id": _WORTH_KEEPING, "concept_id": concepts.LOCAL}
        is_wanted = reduce(or_, starmap(cdm.holds, wanted.items()))
        # A database is asked once for each condition. A file is its own view, and is read once.
        views = list(dict.fromkeys(starmap(tables.narrowed, wanted.items())))
        if ids and views != [tables]:
            views = [tables.narrowed("concept_id", ids())]
        for view in views:
            found += (batch.filter(is_wanted) for batch in view.batches("concept", columns))
    rows = pl.DataFrame(pa.concat_tables(found))
    return rows.drop_nulls("concept_id").unique("concept_id").sort("concept_id")


def _maps_to(tables: Tables) -> dict[int, int]:
    """A concept that maps to several, as a blood pressure may, is left out."""
    if "concept_relationship" not in tables.names():
        return {}
    local, standard = "concept_id_1", "concept_id_2"
    links = cdm.read(
        tables,
        "concept_relationship",
        {local: INTEGER, standard: INTEGER, "relationship_id": CODE},
        {"invalid_reason": TEXT},
        {local: concepts.LOCAL},
    )
    is_map = pl.col("relationship_id").cast(pl.String).str.to_lowercase() == "maps to"
    pairs = links.filter(is_map, _IS_VALID, pl.col(standard) != 0).select(local, standard).unique()
    return dict(pairs.filter(pl.col(local).is_unique()).iter_rows())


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

"""What a clinical row is, judged from its concepts, source value and unit alone."""

import re
from collections.abc import Collection
from typing import Final, NamedTuple

from pulse_interop.adapters.omop import concepts
from pulse_interop.adapters.omop.vocabulary import (
    BILLING,
    GIVEN,
    INTRAVENOUS,
    Vocabulary,
    mapped,
    unit_codes,
)
from pulse_interop.schemas.variables import variables

_CONCENTRATION: Final = re.compile(r"/ ?\d* ?([dmunµμ]|mc)?l\b|/mm3|/[hl]pf|osm", re.IGNORECASE)
_RATE: Final = re.compile(r"(/|per) ?(24)? ?(min|minute|h|hr|hour|d|day)\b", re.IGNORECASE)
_VEIN: Final = re.compile(r"i\.?v\b|ivp|intra-?ven", re.IGNORECASE)


class Written(NamedTuple):
    """The columns of a row that say what it is. A table lacks some of them."""

    concept_id: int | None = None
    source_value: str | None = None
    source_concept_id: int | None = None
    type_concept_id: int | None = None
    unit_concept_id: int | None = None
    unit_source_value: str | None = None
    route_concept_id: int | None = None
    route_source_value: str | None = None


class Item(NamedTuple):
    """Columns of RAW_RECORDS."""

    code: str | None
    synonyms: str | None
    label: str | None
    kind: str | None
    unit: str | None
    amount_unit: str | None
    text: str | None
    drop: str | None


def describe(
    table: str, row: Written, vocabulary: Vocabulary, administration_types: Collection[int]
) -> Item:
    source_value = " ".join((row.source_value or "").split())
    codes = [f"omop/{row.concept_id}"] if row.concept_id else []
    if source_value:
        codes += [f"{code}/{source_value}" for code in codes]
        codes.append(f"omop-source/{source_value}")
    unit = _unit(row, vocabulary)
    kind = _kind(table, row, unit, administration_types)
    if row.concept_id and kind in ("input", "procedure"):
        lineage = vocabulary.lineage(row.concept_id)
        codes += [f"{prefix}{concept}" for prefix in _prefixes(row) for concept in lineage]

    known = next((mapped()[code] for code in codes if code in mapped()), {})
    if known and kind in (None, "procedure"):
        kind = variables()[known["variable"]].kind
    # A quantity is a rate only if its unit says so. A total divided by the time that it took
    # would tell the model how an infusion was going to end.
    is_total = table in ("drug_exposure", "device_exposure") and not _RATE.search(unit or "")
    return Item(
        code=codes[0] if codes else None,
        synonyms="\n".join(codes[1:]) or None,
        label=vocabulary.concept(row.concept_id).name or known.get("label") or source_value or None,
        kind=kind,
        unit=None if is_total or kind == "order" else unit,
        amount_unit=unit if is_total and kind != "order" else None,
        text=known.get("text") or None,
        drop="coded after discharge" if _is_hindsight(row, vocabulary) else None,
    )


def _unit(row: Written, vocabulary: Vocabulary) -> str | None:
    """The concept comes first: an ETL that converts a value leaves the old unit as its source."""
    if not row.unit_concept_id:
        return row.unit_source_value
    return (
        unit_codes().get(row.unit_concept_id)
        or vocabulary.concept(row.unit_concept_id).code
        or row.unit_source_value
        or f"concept {row.unit_concept_id}"
    )


def _kind(
    table: str, row: Written, unit: str | None, administration_types: Collection[int]
) -> str | None:
    if table == "drug_exposure":
        return "input" if row.type_concept_id in administration_types else "order"
    if table == "device_exposure" and row.type_concept_id in concepts.ORDER_TYPES:
        return "order"
    if table in ("device_exposure", "procedure_occurrence"):
        return "procedure"
    # Many sites give every row the type EHR. Only a laboratory reports concentrations.
    is_lab = row.type_concept_id in concepts.LAB_TYPES or _CONCENTRATION.search(unit or "")
    return "lab" if is_lab else None


def _prefixes(row: Written) -> tuple[str, ...]:
    """Phenylephrine up the nose is no vasopressor."""
    if row.route_concept_id == concepts.INTRAVENOUS or _VEIN.match(row.route_source_value or ""):
        return GIVEN, INTRAVENOUS
    return () if row.route_concept_id else (GIVEN,)


def _is_hindsight(row: Written, vocabulary: Vocabulary) -> bool:
    return (
        row.type_concept_id in concepts.HINDSIGHT_TYPES
        or row.concept_id == concepts.DIAGNOSIS_RELATED_GROUP
        or vocabulary.concept(row.source_concept_id).vocabulary in BILLING
    )

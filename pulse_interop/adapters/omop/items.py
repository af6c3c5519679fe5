"""What a clinical row is, judged from its concepts, source value and unit alone."""

import re
from collections.abc import Collection
from typing import Final, NamedTuple

from pulse_interop.adapters import standard_codes
from pulse_interop.adapters.omop import concepts
from pulse_interop.adapters.omop.vocabulary import BILLING, Vocabulary, unit_codes
from pulse_interop.adapters.standard_codes import Route, StandardCode
from pulse_interop.schemas.variables import variables

_CONCENTRATION: Final = re.compile(r"/ ?\d* ?([dmunµμ]|mc)?l\b|/mm3|/[hl]pf|osm", re.IGNORECASE)
_RATE: Final = re.compile(r"(/|per) ?(24)? ?(min|minute|h|hr|hour|d|day)\b", re.IGNORECASE)
# For a site's mapping: the codes of a treatment that took place, and of a drug given into a vein.
_PREFIXES: Final = {
    Route.INTRAVENOUS: ("omop-given/", "omop-iv/"),
    Route.UNSTATED: ("omop-given/",),
    Route.OTHER: (),
}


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
    has_number: bool | None = None


class Item(NamedTuple):
    """Columns of RAW_RECORDS."""

    code: str | None
    synonyms: str | None
    label: str | None
    specimen: str | None
    kind: str | None
    unit: str | None
    amount_unit: str | None
    text: str | None
    drop: str | None


def describe(
    table: str, row: Written, vocabulary: Vocabulary, administration_types: Collection[int]
) -> Item:
    source_value = " ".join((row.source_value or "").split())
    concept_id = _standard_concept(table, row, source_value, vocabulary)
    codes = _own_codes(row, source_value, concept_id)
    unit = _unit(row, vocabulary)
    kind = _kind(table, row, unit, administration_types)
    is_rate = bool(_RATE.search(unit or ""))
    if concept_id and kind in ("input", "procedure"):
        codes += _treatment_codes(concept_id, _route(row, vocabulary), vocabulary, is_rate)
    elif concept_id and kind != "order":
        codes += filter(None, [vocabulary.standard_code(concept_id)])
    if kind == "input" and not standard_codes.first_mapped(codes).variable:
        named = standard_codes.ingredient_in(vocabulary.concept(concept_id).name or source_value)
        if named.code and standard_codes.counts_by_route(
            named, _route(row, vocabulary), has_rate=is_rate
        ):
            codes.append(named.code)

    known = standard_codes.first_mapped(codes)
    if known.variable and kind in (None, "procedure"):
        kind = variables()[known.variable].kind
    # A quantity is a rate only if its unit says so. A total divided by the time that it took
    # would tell the model how an infusion was going to end.
    is_total = table in ("drug_exposure", "device_exposure") and not is_rate
    name, source_name, standard_name = (
        vocabulary.concept(one).name for one in (row.concept_id, row.source_concept_id, concept_id)
    )
    description = source_name or vocabulary.source_code(source_value).description
    # An ETL may file "pO2, venous" under the generic concept, so the site's own names count too.
    own_names = (
        source_value if standard_codes.is_worded(source_value) else None,
        description,
        name if _is_local(row.concept_id) else None,
    )
    return Item(
        code=codes[0] if codes else None,
        synonyms="\n".join(dict.fromkeys(codes[1:])) or None,
        label=name or standard_name or known.label or description or source_value or None,
        specimen=None if kind in ("input", "order") else "\n".join(filter(None, own_names)) or None,
        kind=kind,
        unit=None if is_total or kind == "order" else standard_codes.with_analyte(unit, known),
        amount_unit=unit if is_total and kind != "order" else None,
        text=known.text or None,
        drop="coded after discharge" if _is_hindsight(table, row, known, vocabulary) else None,
    )


def _is_local(concept_id: int | None) -> bool:
    return (concept_id or 0) in concepts.LOCAL


def _standard_concept(table: str, row: Written, source_value: str, vocabulary: Vocabulary) -> int:
    """Return the first standard concept that the row's concept or its source leads to, if any."""
    if row.concept_id and not _is_local(row.concept_id):
        return row.concept_id
    # A row does not say which of the site's vocabularies its source value is from.
    listed = vocabulary.source_code(source_value)
    targets = listed.drugs if table == "drug_exposure" else listed.others
    candidates = (
        vocabulary.maps_to(row.concept_id or 0),
        min(targets) if len(targets) == 1 else 0,
        vocabulary.maps_to(row.source_concept_id or 0),
    )
    return next((one for one in candidates if one and not _is_local(one)), row.concept_id or 0)


def _own_codes(row: Written, source_value: str, standard_id: int) -> list[str]:
    """List the codes by which a mapping can name a row. The first is the event's code."""
    codes = [f"omop/{row.concept_id}"] if row.concept_id else []
    if source_value:
        codes += [f"{code}/{source_value}" for code in codes]
        codes.append(f"omop-source/{source_value}")
    if _is_local(row.source_concept_id):
        codes.append(f"omop/{row.source_concept_id}")
    if standard_id and standard_id != row.concept_id:
        codes += [f"omop/{standard_id}/{source_value}"] if source_value else []
        codes.append(f"omop/{standard_id}")
    return codes


def _treatment_codes(
    concept_id: int, route: Route, vocabulary: Vocabulary, is_rate: bool
) -> list[str]:
    """A product or procedure also goes by the codes of its ancestors."""
    lineage = vocabulary.lineage(concept_id)
    codes = [f"{prefix}{concept}" for prefix in _PREFIXES[route] for concept in lineage]
    rows = map(standard_codes.by_code().get, filter(None, map(vocabulary.standard_code, lineage)))
    return codes + [
        row.code
        for row in filter(None, rows)
        if standard_codes.counts_by_route(row, route, has_rate=is_rate)
    ]


def _route(row: Written, vocabulary: Vocabulary) -> Route:
    concept_id = vocabulary.maps_to(row.route_concept_id or 0)
    codes = [f"omop/{concept_id}"] if concept_id and not _is_local(concept_id) else []
    names = (vocabulary.concept(concept_id).name, row.route_source_value)
    return standard_codes.route(codes, names)


def _unit(row: Written, vocabulary: Vocabulary) -> str | None:
    """The concept comes first: an ETL that converts a value leaves the old unit as its source."""
    if not row.unit_concept_id:
        return row.unit_source_value
    concept_id = vocabulary.maps_to(row.unit_concept_id)
    concept = vocabulary.concept(concept_id)
    return (
        unit_codes().get(concept_id)
        or (row.unit_source_value if _is_local(concept_id) else None)
        # SNOMED's code for a unit is a number, and its name is the unit.
        or (concept.code if concept.vocabulary == "UCUM" else concept.name)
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


def _is_hindsight(table: str, row: Written, known: StandardCode, vocabulary: Vocabulary) -> bool:
    # Type concepts are often wrong, and a measured number was there before any bill was written.
    if row.has_number and (table == "measurement" or known.variable):
        return False
    coded_as = (vocabulary.concept(one) for one in (row.concept_id, row.source_concept_id))
    return (
        row.type_concept_id in concepts.HINDSIGHT_TYPES
        or row.concept_id == concepts.DIAGNOSIS_RELATED_GROUP
        or any(concept.vocabulary in BILLING for concept in coded_as)
    )

"""What one event resource says, apart from who, when and its plain number.

Each function returns cells of a raw record, and is called once for resources that are alike.
"""

import re
from functools import lru_cache
from typing import Final, NamedTuple

import orjson

from pulse_interop.adapters import mimic_items, standard_codes
from pulse_interop.adapters.fhir import terminology
from pulse_interop.adapters.fhir.bundles import CORRECTED
from pulse_interop.adapters.fhir.directory import Directory, drug
from pulse_interop.adapters.fhir.layouts import Element
from pulse_interop.adapters.fhir.terminology import codes, codings, unit, wording

# The `drop` of an observation that only holds its components.
PANEL: Final = "panel"
_NO_VALUE: Final = "no number, code or short text"
# Such a resource takes back its earlier versions, and a server may leave out its value.
_RETRACTED: Final = ("entered-in-error", "cancelled")
# Anything longer is prose, which may name people.
_LONGEST_TEXT: Final = 64

_STANDARD_ROUTES: Final = ("snomed/", "edqm/")
# MIMIC's medication record marks these as completed.
_WITHHELD: Final = re.compile(r"not (given|flushed|started|applied)|hold dose", re.IGNORECASE)


class _Concept(NamedTuple):
    """What a CodeableConcept says. Many resources that differ in other ways share one."""

    cells: Element
    known: standard_codes.StandardCode
    # A specific code beside a generic one, or a name, may say where a result was taken.
    site: str


def observation(resource: Element) -> Element:
    """Describe an Observation, or a component with its Observation's other elements."""
    coded = _concept(resource.get("code"))
    cells, known, status = coded.cells | _result(resource), coded.known, _status(resource)
    kind = _kind(resource.get("category") or ())
    answered = cells.get("value") is not None or cells.get("text")
    return cells | {
        "kind": kind,
        "unit": standard_codes.with_analyte(cells.get("unit"), known),
        "status": status,
        "specimen": _specimen(resource, coded),
        "revises": status in CORRECTED,
        "provisional": status == "preliminary",
        "drop": _first_reason(
            (not answered and resource.get("component"), PANEL),
            (cells["code"] in mimic_items.lab_copies(), mimic_items.LAB_COPY),
            (not answered and status not in _RETRACTED, _NO_VALUE),
        ),
    }


def administration(resource: Element, directory: Directory) -> Element:
    """Describe a MedicationAdministration."""
    dosage, given = resource.get("dosage") or {}, drug(resource, directory)
    cells, known, _ = _concept(given)
    rate = dosage.get("rateQuantity")
    has_rate = bool(rate or dosage.get("rateRatio"))
    route = dosage.get("route")
    if not known.variable and (known := standard_codes.ingredient_in(cells["label"])).code:
        cells = cells | {"synonyms": "\n".join(filter(None, [cells["synonyms"], known.code]))}
    if not standard_codes.counts_by_route(known, _route(route), has_rate=has_rate):
        code = f"{cells['code']} ({wording(route) or 'no route'})"
        cells = cells | {"code": code, "synonyms": None}
    method = wording(dosage.get("method"))
    return (
        cells
        | ({"unit": unit(rate)} if rate else _ratio(dosage.get("rateRatio")))
        | {
            "kind": "input",
            "amount_unit": unit(dosage.get("dose")),
            "order_name": wording(resource.get("category")),
            "order_description": method,
            "status": "not-done" if _WITHHELD.match(method or "") else _status(resource),
        }
    )


def procedure(resource: Element) -> Element:
    """Describe a Procedure."""
    concept = resource.get("code")
    texts = (mimic_items.VENTILATION.get(code) for code in codes(concept))
    text = next(filter(None, texts), _concept(concept).known.text)
    systems = map(terminology.icd_version, codings(concept))
    return _concept(concept).cells | {
        "kind": "procedure",
        "text": text or None,
        "order_name": wording(resource.get("category")),
        "status": _status(resource),
        "drop": "coded for billing, afterwards" if codings(concept) and all(systems) else None,
    }


def _concept(concept: Element | None) -> _Concept:
    return _concept_in(orjson.dumps(concept or {}))


@lru_cache(20_000)
def _concept_in(json: bytes) -> _Concept:
    concept = orjson.loads(json)
    found = codes(concept)
    cells = {
        "code": found[0] if found else None,
        "synonyms": "\n".join(found[1:]) or None,
        "label": terminology.label(concept),
    }
    standard = [code for code in found if code.startswith(("loinc/", "snomed/"))]
    names = (concept.get("text"), *(coding.get("display") for coding in codings(concept)))
    site = "\n".join([*standard, *(str(one) for one in names if standard_codes.is_worded(one))])
    return _Concept(cells, standard_codes.first_mapped(found), site)


def _result(resource: Element) -> Element:
    if (quantity := resource.get("valueQuantity")) and quantity["value"] is not None:
        # A result beyond what can be measured stands at its bound, and `text` says so.
        return {"value": quantity["value"], "unit": unit(quantity), "text": quantity["comparator"]}
    for name in ("valueInteger", "valueBoolean"):
        if resource.get(name) is not None:
            return {"value": float(resource[name])}
    if answer := resource.get("valueCodeableConcept"):
        coded = terminology.lines([{"coding": codings(answer)}])
        return {"value": _score(answer), "text": _short(wording(answer)), "answer": coded}
    if text := resource.get("valueString"):
        return {"text": _short(text)}
    if bounds := resource.get("valueRange"):
        return _range(bounds)
    return _ratio(resource.get("valueRatio"))


def _score(answer: Element) -> float | None:
    for coding in codings(answer):
        for extension in filter(None, coding["extension"] or ()):
            if (extension["url"] or "").endswith(("ordinalValue", "itemWeight")):
                score: float | None = extension["valueDecimal"]
                return score
    return None


def _range(bounds: Element) -> Element:
    ends = {sign: end for sign, end in zip((">=", "<="), bounds.values(), strict=True) if end}
    ends = {sign: end for sign, end in ends.items() if end["value"] is not None}
    units = {unit(end) for end in ends.values()}
    if len(units) != 1:
        return {}
    middle = sum(end["value"] for end in ends.values()) / len(ends)
    return {"value": middle, "unit": units.pop(), "text": "range" if len(ends) > 1 else min(ends)}


def _ratio(ratio: Element | None) -> Element:
    above, below = ((ratio or {}).get(name) or {} for name in ("numerator", "denominator"))
    if above.get("value") is None or not below.get("value"):
        return {}
    top, bottom = unit(above), unit(below)
    if bottom and bottom != "1":
        top = f"{top or ''}/{bottom if bottom.isalnum() else f'({bottom})'}"
    return {"value": above["value"] / below["value"], "unit": top}


def _short(text: str | None) -> str | None:
    return text if text and len(text) <= _LONGEST_TEXT else None


def _kind(categories: list[Element] | tuple[()]) -> str | None:
    for coding in (coding for category in categories for coding in codings(category)):
        if coding["system"] == f"{terminology.MIMIC_SYSTEM}observation-category":
            return "output" if coding["code"] in ("Output", "Drains") else "chart"
        if coding["code"] == "laboratory":
            return "lab"
    return None


def _route(route: Element | None) -> standard_codes.Route:
    standard = [code for code in codes(route) if code.startswith(_STANDARD_ROUTES)]
    names = (coding.get(name) for coding in codings(route) for name in ("code", "display"))
    return standard_codes.route(standard, [(route or {}).get("text"), *names])


def _specimen(resource: Element, coded: _Concept) -> str | None:
    body_site, panel = resource.get("bodySite"), resource.get("panel")
    found = (
        resource.get("specimen"),
        body_site and terminology.lines([body_site]),
        panel and _concept(panel).site,
        coded.site,
    )
    return "\n".join(filter(None, found)) or None


def _status(resource: Element) -> str | None:
    return (resource.get("status") or "").strip().lower() or None


def _first_reason(*cases: tuple[object, str]) -> str | None:
    return next((reason for holds, reason in cases if holds), None)

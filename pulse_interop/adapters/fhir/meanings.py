"""What one event resource says, apart from who, when and its plain number.

Each function returns cells of a raw record, and is called once for resources that are alike.
"""

import re
from typing import Final

from pulse_interop.adapters import mimic_items
from pulse_interop.adapters.fhir import terminology
from pulse_interop.adapters.fhir.bundles import CORRECTED
from pulse_interop.adapters.fhir.directory import Directory, drug
from pulse_interop.adapters.fhir.layouts import Element
from pulse_interop.adapters.fhir.terminology import MAPPING, codes, codings, column, unit, wording

# The `drop` of an observation that only holds its components.
PANEL: Final = "panel"
_NO_VALUE: Final = "no number, code or short text"
_NO_EVENT: Final = {
    "entered-in-error": "entered in error",
    "cancelled": "cancelled",
    "not-done": "not done",
    "preparation": "not done",
    "registered": "no result yet",
}
# Anything longer is prose, which may name people.
_LONGEST_TEXT: Final = 64

# LOINC numbers the answers of each part of the Glasgow Coma Scale in order.
_GCS_ANSWERS: Final = (
    ("LA6553-7", "LA6554-5", "LA6555-2", "LA6556-0"),
    ("LA6557-8", "LA6558-6", "LA6559-4", "LA6560-2", "LA6561-0"),
    ("LA6562-8", "LA6563-6", "LA6564-4", "LA6565-1", "LA6566-9", "LA6567-7"),
)
_SCORES: Final = {code: score for part in _GCS_ANSWERS for score, code in enumerate(part, 1)}

_INTRAVENOUS_CODES: Final = {"47625008", "255560000", "418114005", "419993007"}
_INTRAVENOUS: Final = re.compile(r"ven(ous|.se?)|\bi\.?v|infus|central|osseous", re.IGNORECASE)
# MIMIC's medication record marks these as completed.
_WITHHELD: Final = re.compile(r"not (given|flushed|started|applied)|hold dose", re.IGNORECASE)


def observation(resource: Element) -> Element:
    """Describe an Observation, or a component with its Observation's other elements."""
    cells = _coded(resource.get("code")) | _result(resource)
    kind = _kind(resource.get("category") or ())
    answered = cells.get("value") is not None or cells.get("text")
    return cells | {
        "kind": kind,
        "revises": _status(resource) in CORRECTED,
        "provisional": _status(resource) == "preliminary",
        "drop": _first_reason(
            (not answered and resource.get("component"), PANEL),
            _invalid(resource),
            (cells["code"] in mimic_items.lab_copies(), mimic_items.LAB_COPY),
            (not answered, _NO_VALUE),
        ),
    }


def administration(resource: Element, directory: Directory) -> Element:
    """Describe a MedicationAdministration."""
    dosage, given = resource.get("dosage") or {}, drug(resource, directory)
    cells = _coded(given)
    needs_vein = any(code in column(MAPPING, "route") for code in codes(given))
    if needs_vein and (route := _other_route(dosage.get("route"))):
        # Epinephrine in a muscle or phenylephrine in the nose is no vasopressor.
        cells |= {"code": f"{cells['code']} ({route})", "synonyms": None}
    rate = dosage.get("rateQuantity")
    method = wording(dosage.get("method"))
    return (
        cells
        | ({"unit": unit(rate)} if rate else _ratio(dosage.get("rateRatio")))
        | {
            "kind": "input",
            "amount_unit": unit(dosage.get("dose")),
            "order_name": wording(resource.get("category")),
            "order_description": method,
            "drop": _first_reason(_invalid(resource), (_WITHHELD.match(method or ""), "not done")),
        }
    )


def procedure(resource: Element) -> Element:
    """Describe a Procedure."""
    concept = resource.get("code")
    texts = column(MAPPING, "text") | mimic_items.VENTILATION
    systems = map(terminology.icd_version, codings(concept))
    return _coded(concept) | {
        "kind": "procedure",
        "text": next((texts[code] for code in codes(concept) if code in texts), None),
        "order_name": wording(resource.get("category")),
        "drop": _first_reason(
            _invalid(resource), (codings(concept) and all(systems), "coded for billing, afterwards")
        ),
    }


def _coded(concept: Element | None) -> Element:
    code, *synonyms = codes(concept) or [""]
    return {
        "code": code or None,
        "synonyms": "\n".join(synonyms) or None,
        "label": terminology.label(concept),
    }


def _result(resource: Element) -> Element:
    if (quantity := resource.get("valueQuantity")) and quantity["value"] is not None:
        # A result beyond what can be measured stands at its bound, and `text` says so.
        return {"value": quantity["value"], "unit": unit(quantity), "text": quantity["comparator"]}
    for name in ("valueInteger", "valueBoolean"):
        if resource.get(name) is not None:
            return {"value": float(resource[name])}
    if answer := resource.get("valueCodeableConcept"):
        return {"value": _score(answer), "text": _short(wording(answer))}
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
    scores = (_SCORES.get(coding["code"]) for coding in codings(answer))
    return next(filter(None, scores), None)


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


def _other_route(route: Element | None) -> str | None:
    by_code = any(coding.get("code") in _INTRAVENOUS_CODES for coding in codings(route))
    by_name = any(map(_INTRAVENOUS.search, terminology.spellings([route] if route else [])))
    return None if by_code or by_name else wording(route)


def _status(resource: Element) -> str:
    return str(resource.get("status")).strip().lower()


def _invalid(resource: Element) -> tuple[object, str]:
    reason = _NO_EVENT.get(_status(resource), "")
    return reason, reason


def _first_reason(*cases: tuple[object, str]) -> str | None:
    return next((reason for holds, reason in cases if holds), None)

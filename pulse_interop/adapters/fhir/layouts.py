"""The elements that are read of each resource, as R4 names them, and how to fit a resource to them.

A layout is `str`, `float`, `bool`, a list of one layout, or a dict of layouts.
"""

from collections.abc import Mapping
from typing import Any, Final, TypeAlias

from pulse_interop.schemas.errors import InputError

# A resource, or any object inside one.
Element: TypeAlias = dict[str, Any]

_CODING: Final = {"system": str, "code": str, "display": str}
_CONCEPT: Final = {"coding": [_CODING], "text": str}
_CATEGORY: Final = {"coding": [{"system": str, "code": str}]}
_ANSWER: Final = {
    "coding": [{**_CODING, "extension": [{"url": str, "valueDecimal": float}]}],
    "text": str,
}
_QUANTITY: Final = {"value": float, "comparator": str, "unit": str, "system": str, "code": str}
_RATIO: Final = {"numerator": _QUANTITY, "denominator": _QUANTITY}
_IDENTIFIER: Final = {"system": str, "value": str}
_REFERENCE: Final = {"reference": str, "identifier": _IDENTIFIER}
# A reference whose `display` is read, for when its target cannot be.
_NAMED_REFERENCE: Final = {**_REFERENCE, "display": str}
_PERIOD: Final = {"start": str, "end": str}
_TIMING: Final = {"event": [str], "repeat": {"boundsPeriod": _PERIOD}}
_EVENT: Final = {"id": str, "status": str, "subject": _REFERENCE}
_NAMED: Final = {"id": str, "identifier": [_IDENTIFIER]}

RESULT: Final = {
    "code": _CONCEPT,
    "valueQuantity": _QUANTITY,
    "valueCodeableConcept": _ANSWER,
    "valueString": str,
    "valueInteger": float,
    "valueBoolean": bool,
    "valueRange": {"low": _QUANTITY, "high": _QUANTITY},
    "valueRatio": _RATIO,
}
_SAMPLES: Final = {
    "origin": _QUANTITY,
    "period": float,
    "interval": float,
    "intervalUnit": str,
    "factor": float,
    "dimensions": float,
    "data": str,
}

EVENTS: Final[dict[str, Element]] = {
    "Observation": {
        **_EVENT,
        **RESULT,
        "valueSampledData": _SAMPLES,
        "meta": {"lastUpdated": str},
        "encounter": _REFERENCE,
        "category": [_CATEGORY],
        "effectiveDateTime": str,
        "effectiveInstant": str,
        "effectivePeriod": _PERIOD,
        "effectiveTiming": _TIMING,
        "issued": str,
        "bodySite": _CONCEPT,
        # `names` is no element of FHIR's. It takes what a contained Specimen says of its type.
        "specimen": {"reference": str, "display": str, "names": str},
        "component": [RESULT],
    },
    "MedicationAdministration": {
        **_EVENT,
        "context": _REFERENCE,
        "category": _CONCEPT,
        "medicationCodeableConcept": _CONCEPT,
        "medicationReference": _NAMED_REFERENCE,
        "effectiveDateTime": str,
        "effectivePeriod": _PERIOD,
        "effectiveTiming": _TIMING,
        "dosage": {
            "route": _CONCEPT,
            "method": _CONCEPT,
            "dose": _QUANTITY,
            "rateQuantity": _QUANTITY,
            "rateRatio": _RATIO,
        },
    },
    "Procedure": {
        **_EVENT,
        "encounter": _REFERENCE,
        "category": _CONCEPT,
        "code": _CONCEPT,
        "performedDateTime": str,
        "performedPeriod": _PERIOD,
        "effectiveTiming": _TIMING,
    },
}

# What events refer to.
CONTEXT: Final[dict[str, Element]] = {
    "Patient": {
        **_NAMED,
        "meta": {"security": [_CODING]},
        "gender": str,
        "birthDate": str,
        "deceasedBoolean": bool,
        "deceasedDateTime": str,
        "link": [{"type": str, "other": _REFERENCE}],
    },
    "Encounter": {
        **_NAMED,
        "status": str,
        "subject": _REFERENCE,
        "partOf": _REFERENCE,
        "class": [_CODING],
        "type": [_CONCEPT],
        "serviceType": [_CONCEPT],
        "serviceProvider": _REFERENCE,
        "period": _PERIOD,
        "location": [
            {
                "location": _NAMED_REFERENCE,
                "status": str,
                "physicalType": _CONCEPT,
                "period": _PERIOD,
            }
        ],
        "hospitalization": {"dischargeDisposition": _CONCEPT},
        "diagnosis": [{"condition": [_REFERENCE]}],
    },
    "Location": {**_NAMED, "name": str, "type": [_CONCEPT], "partOf": _REFERENCE},
    "Medication": {
        **_NAMED,
        "code": _CONCEPT,
        "ingredient": [{"itemCodeableConcept": _CONCEPT, "itemReference": _REFERENCE}],
    },
}

LAYOUTS: Final = {
    **EVENTS,
    **CONTEXT,
    "Condition": {
        "id": str,
        "code": _CONCEPT,
        "encounter": _REFERENCE,
        "verificationStatus": _CONCEPT,
    },
    "Specimen": {"type": _CONCEPT},
    "OperationOutcome": {
        "issue": [{"severity": str, "code": str, "details": _CONCEPT, "diagnostics": str}]
    },
}

# R5's names. "occurence" is that release's own spelling.
RENAMED: Final = {
    "Encounter": {"actualPeriod": "period", "admission": "hospitalization"},
    "MedicationAdministration": {
        "encounter": "context",
        "occurenceDateTime": "effectiveDateTime",
        "occurencePeriod": "effectivePeriod",
        "occurenceTiming": "effectiveTiming",
    },
    "Procedure": {
        "occurrenceDateTime": "performedDateTime",
        "occurrencePeriod": "performedPeriod",
        "occurrenceTiming": "effectiveTiming",
    },
}

_TYPE_NAMES: Final = {str: "text", float: "a number", bool: "true or false"}


def fitted(resource: Element, origin: str) -> Element:
    """Return the elements that are read, checked, under R4's names.

    A reference to a contained resource gains that resource, as `contained`.
    """
    kind = resource["resourceType"]
    targets = {
        name: inner
        for name, inner in contained(resource).items()
        if str(inner.get("resourceType")) in CONTEXT
    }
    try:
        return {"resourceType": kind, **_fit(_as_r4(resource), LAYOUTS[kind], kind, targets)}
    except ValueError as error:
        raise InputError(f"{origin}: {error}, so this is not valid FHIR.") from None


def contained(resource: Element) -> dict[str, Element]:
    """Return a resource's contained resources, by the reference that names each."""
    return {f"#{inner.get('id')}": inner for inner in _objects(resource.get("contained"))}


def _fit(value: Any, layout: Any, path: str, contained: Mapping[str, Element]) -> Any:
    if isinstance(layout, list):
        # R5 made lists of several single elements.
        items = value if isinstance(value, list) else [value]
        return [_fit(item, layout[0], path, contained) for item in items if item is not None]
    if not isinstance(layout, dict):
        if type(value) is layout or (layout is float and type(value) is int):
            return value
        raise ValueError(f"{path} should be {_TYPE_NAMES[layout]}")
    if not isinstance(value, dict):
        raise ValueError(f"{path} should be an object")
    element = {
        name: _fit(inner, layout[name], f"{path}.{name}", contained)
        for name, inner in value.items()
        if name in layout and inner is not None
    }
    is_reference = layout is _REFERENCE or layout is _NAMED_REFERENCE
    if is_reference and (target := contained.get(element.get("reference", ""))):
        kind = target["resourceType"]
        # Only what refers to nothing further is followed a second step, so there is no cycle.
        leaves = {key: inner for key, inner in contained.items() if not _refers(inner)}
        found = _fit(_as_r4(target), CONTEXT[kind], kind, leaves if _refers(target) else {})
        element |= {"identifier": next(iter(found.get("identifier", [])), None), "contained": found}
    return element


def _refers(resource: Element) -> bool:
    return any(name in resource for name in ("ingredient", "partOf", "subject", "location", "link"))


def _as_r4(resource: Element) -> Element:
    kind = resource["resourceType"]
    names = RENAMED.get(kind, {})
    r4 = {names.get(name, name): value for name, value in resource.items()}
    if kind in ("MedicationAdministration", "Procedure") and "category" in r4:
        r4["category"] = next(iter(_objects(r4["category"])), None)
    if kind == "MedicationAdministration":
        return _split(r4, "medication")
    if kind == "Medication":
        r4["ingredient"] = [_split(item, "item") for item in _objects(r4.get("ingredient"))]
    if kind == "Encounter":
        classes = _objects(r4.get("class"))
        r4["class"] = [coding for one in classes for coding in _objects(one.get("coding", one))]
        r4["serviceType"] = [one.get("concept", one) for one in _objects(r4.get("serviceType"))]
        r4["location"] = [
            {"physicalType": visit.get("form"), **visit} for visit in _objects(r4.get("location"))
        ]
        r4["diagnosis"] = [
            {"condition": one["reference"] if isinstance(one.get("reference"), dict) else one}
            for diagnosis in _objects(r4.get("diagnosis"))
            for one in _objects(diagnosis.get("condition"))
        ]
    return r4


def _split(element: Element, name: str) -> Element:
    """Turn R5's CodeableReference into R4's choice of two elements."""
    either = element.get(name)
    if not isinstance(either, dict):
        return element
    return {
        **element,
        f"{name}CodeableConcept": either.get("concept"),
        f"{name}Reference": either.get("reference"),
    }


def _objects(value: Any) -> list[Element]:
    return [item for item in (value if isinstance(value, list) else [value]) if type(item) is dict]

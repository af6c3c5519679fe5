"""FHIR's coded concepts and units, as this project writes them."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Final

from pulse_interop.adapters import mimic_items, standard_codes
from pulse_interop.adapters.fhir.layouts import Element
from pulse_interop.schemas.bundled import bundled_rows

MIMIC_SYSTEM: Final = "http://mimic.mit.edu/fhir/mimic/CodeSystem/mimic-"
_MIMIC_ITEMS: Final = ("chartevents-d-items", "d-labitems", "d-items", "medication-icu")
_NUBC: Final = "https://www.nubc.org/CodeSystem/PatDischargeStatus"
UCUM: Final = "http://unitsofmeasure.org"

# In order of preference: of several codings, the earliest here becomes the event's code.
PREFIXES: Final = {
    **{MIMIC_SYSTEM + name: mimic_items.PREFIX for name in _MIMIC_ITEMS},
    "http://loinc.org": "loinc/",
    "urn:oid:2.16.840.1.113883.6.1": "loinc/",
    "http://www.nlm.nih.gov/research/umls/rxnorm": "rxnorm/",
    "urn:oid:2.16.840.1.113883.6.88": "rxnorm/",
    "http://www.whocc.no/atc": "atc/",
    "http://fhir.de/CodeSystem/bfarm/atc": "atc/",
    "http://snomed.info/sct": "snomed/",
    "urn:oid:2.16.840.1.113883.6.96": "snomed/",
    _NUBC: "nubc/",
    "urn:oid:2.16.840.1.113883.6.301.5": "nubc/",
    # HL7 version 2 numbers its discharge dispositions as the NUBC does.
    "http://terminology.hl7.org/CodeSystem/v2-0112": "nubc/",
    "http://hl7.org/fhir/v2/0112": "nubc/",
    "http://standardterms.edqm.eu": "edqm/",
    "http://terminology.hl7.org/CodeSystem/v3-RoleCode": "role/",
    "http://hl7.org/fhir/v3/RoleCode": "role/",
    "http://www.cdc.gov/nhsn/cdaportal/terminology/codesystem/hsloc.html": "hsloc/",
    "urn:oid:2.16.840.1.113883.6.259": "hsloc/",
}
_RANKS: Final = {system: rank for rank, system in enumerate(PREFIXES)}

_ICD_SYSTEMS: Final = {
    "icd9": re.compile(r"icd-?9|113883\.6\.103$", re.IGNORECASE),
    "icd10": re.compile(r"icd-?10|113883\.6\.(3|90)$", re.IGNORECASE),
}


def codings(concept: Element | None) -> list[Element]:
    """List a CodeableConcept's codings."""
    return [coding for coding in (concept or {}).get("coding") or () if coding]


def codes(concept: Element | None) -> list[str]:
    """List a concept's codes as `system/code`, the preferred first. Text alone is `text/...`."""
    named = sorted(
        (_RANKS.get(system, len(_RANKS)), PREFIXES.get(system, f"{system}/") + coding["code"])
        for coding in codings(concept)
        if coding.get("code") and (system := _system(coding.get("system") or "local"))
    )
    generic = [code for _, code in named if standard_codes.is_generic(code)]
    specific = [code for _, code in named if code not in generic]
    name = (concept or {}).get("text") if generic else label(concept)
    return (specific or ([f"text/{name}"] if name else [])) + generic


@lru_cache(1024)
def _system(system: str) -> str:
    if "nubc" in system.lower() and "disch" in system.lower():
        # The NUBC's discharge statuses have had several addresses.
        return _NUBC
    # A frequent slip, which would leave a whole feed unmapped.
    plain = system.rstrip("/").replace("https://", "http://", 1)
    return plain if plain in PREFIXES else system.replace(MIMIC_SYSTEM, "mimic-")


def label(concept: Element | None) -> str | None:
    """Return what a concept is called."""
    displays = (coding.get("display") for coding in codings(concept))
    return (concept or {}).get("text") or next(filter(None, displays), None)


def wording(concept: Element | None) -> str | None:
    """Return a concept's name or, failing that, its code."""
    bare_codes = (coding.get("code") for coding in codings(concept))
    return label(concept) or next(filter(None, bare_codes), None)


def spellings(concepts: Iterable[Element]) -> set[str]:
    """Return the ways in which a user may name these concepts, in lower case."""
    found: set[str | None] = set()
    for concept in concepts:
        found.update(codes(concept), [concept.get("text")])
        for coding in codings(concept):
            code = coding.get("code")
            found.update([code, coding.get("display"), f"{coding.get('system')}|{code}"])
    return {spelling.casefold() for spelling in found if spelling}


def lines(concepts: Iterable[Element | None]) -> str | None:
    """Return the codes and names of some concepts, one a line."""
    found: list[str | None] = []
    for concept in filter(None, concepts):
        found += codes({"coding": codings(concept)})
        for coding in codings(concept):
            # A number means nothing without its system, but a code such as "exp" is a word.
            code = coding.get("code") or ""
            found += [None if code.isdecimal() else code, coding.get("display")]
        found.append(concept.get("text"))
    return "\n".join(dict.fromkeys(filter(None, found))) or None


def unit(quantity: Element | None) -> str | None:
    """Return a Quantity's UCUM code or, where it has none, its unit as shown to people."""
    code, shown, system = map((quantity or {}).get, ("code", "unit", "system"))
    return code if code and system == UCUM else shown or code


def icd_version(coding: Element) -> str | None:
    """Return "icd9" or "icd10" for a coding in one of them."""
    system = coding.get("system") or ""
    return next((name for name, pattern in _ICD_SYSTEMS.items() if pattern.search(system)), None)


@cache
def icu_codes() -> list[str]:
    """List the standard codes of a location or an encounter that mean intensive care."""
    return [row["code"] for row in bundled_rows(Path(__file__).with_name("icu_codes.csv"))]

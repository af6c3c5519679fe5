"""The synthetic hospital as FHIR R4: a bulk export, or one Bundle."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Final

import orjson

from pulse_interop.adapters import standard_codes
from pulse_interop.adapters.fhir.layouts import Element
from pulse_interop.adapters.fhir.stays import TEST_DATA
from pulse_interop.adapters.fhir.terminology import PREFIXES, UCUM
from pulse_interop.testing.hospital import Hospital
from pulse_interop.testing.writers.native_units import in_native_units

_HL7: Final = "http://terminology.hl7.org/CodeSystem/"
_ICD: Final = {"icd9": "icd-9-cm", "icd10": "icd-10-cm"}
_UNITS: Final = {"temp": "[degF]", "glu": "mmol/L", "hgb": "g/L", "adh_rate": "[U]/h"}
_CATEGORIES: Final = {"lab": "laboratory", "chart": "vital-signs", "output": "exam"}


def write(hospital: Hospital, path: Path) -> Path:
    """Write a folder of NDJSON, a file for each resource type."""
    lines = defaultdict(list)
    for resource in resources(hospital):
        lines[resource["resourceType"]].append(orjson.dumps(resource) + b"\n")
    path.mkdir(parents=True)
    for kind, written in lines.items():
        (path / f"{kind}.ndjson").write_bytes(b"".join(written))
    return path


def bundle(hospital: Hospital) -> Element:
    """Return the whole hospital as one Bundle."""
    listed = [{"resource": resource} for resource in resources(hospital)]
    return {"resourceType": "Bundle", "type": "collection", "entry": listed}


def resources(hospital: Hospital) -> Iterator[Element]:
    """Yield every resource once."""
    unit_type = _concept(f"{_HL7}v3-RoleCode", "ICU")
    yield {"resourceType": "Location", "id": "icu", "name": "Intensive care", "type": [unit_type]}
    stays = hospital.stays
    yield from map(_patient, stays.unique("patient_id", maintain_order=True).to_dicts())
    yield from map(_admission, stays.unique("hospital_stay_id", maintain_order=True).to_dicts())
    yield from map(_icu_encounter, stays.to_dicts())

    systems = {prefix: system for system, prefix in reversed(PREFIXES.items())}
    concepts = {}
    for known in reversed(standard_codes.by_code().values()):
        prefix, slash, item = known.code.partition("/")
        # The first code of each variable; but a ventilator's setting is not the ventilation.
        if prefix + slash in systems and (known.variable != "mech_vent" or known.text):
            coded = _concept(systems[prefix + slash], item)
            concepts[known.variable] = coded | {"text": known.label}
    for number, row in enumerate(in_native_units(hospital.records(), _UNITS).to_dicts()):
        describe = {"input": _administration, "procedure": _procedure}.get(
            row["kind"], _observation
        )
        shared = {"id": f"event-{number}", "subject": _reference("Patient", row["patient_id"])}
        site = row["specimen"] and {"text": row["specimen"]}
        shared |= _filled(status=row["status"], bodySite=site)
        yield _filled(**describe(row, concepts[row["variable"]])) | shared

    patients = dict(stays.select("hospital_stay_id", "patient_id").rows())
    for number, row in enumerate(hospital.diagnoses.to_dicts()):
        yield {
            "resourceType": "Condition",
            "id": f"diagnosis-{number}",
            "subject": _reference("Patient", patients[row["hospital_stay_id"]]),
            "encounter": _reference("Encounter", f"admission-{row['hospital_stay_id']}"),
            "code": _concept(f"http://hl7.org/fhir/sid/{_ICD[row['system']]}", row["code"]),
        }


def _patient(stay: Element) -> Element:
    return _filled(
        resourceType="Patient",
        id=str(stay["patient_id"]),
        meta={"security": [{"system": f"{_HL7}v3-ActReason", "code": TEST_DATA}]},
        gender=stay["sex"],
        birthDate=f"{stay['birth_year']}-01-01",
        deceasedDateTime=_instant(stay["died_at"]),
    )


def _admission(stay: Element) -> Element:
    ending = _concept(f"{_HL7}discharge-disposition", "exp" if stay["died_in_hospital"] else "home")
    period = _period(stay["hospital_admitted_at"], stay["hospital_discharged_at"])
    return _encounter(stay, f"admission-{stay['hospital_stay_id']}", period) | _filled(
        serviceProvider=_reference("Organization", stay["site"]),
        hospitalization={"dischargeDisposition": ending} if "end" in period else None,
    )


def _icu_encounter(stay: Element) -> Element:
    period = _period(stay["admitted_at"], stay["discharged_at"])
    return _encounter(stay, str(stay["stay_id"]), period) | {
        "partOf": _reference("Encounter", f"admission-{stay['hospital_stay_id']}"),
        "location": [{"location": _reference("Location", "icu"), "period": period}],
    }


def _encounter(stay: Element, name: str, period: Element) -> Element:
    return {
        "resourceType": "Encounter",
        "id": name,
        "status": "finished" if "end" in period else "in-progress",
        "class": {"system": f"{_HL7}v3-ActCode", "code": "IMP"},
        "subject": _reference("Patient", stay["patient_id"]),
        "period": period,
    }


def _observation(row: Element, concept: Element) -> Element:
    return {
        "resourceType": "Observation",
        "status": "corrected" if row["revises"] else "final",
        "category": [_concept(f"{_HL7}observation-category", _CATEGORIES[row["kind"]])],
        "code": concept,
        "effectiveDateTime": _instant(row["time"]),
        "issued": _instant(row["known_time"]),
        "valueQuantity": _quantity(row["value"], row["unit"]),
    }


def _administration(row: Element, concept: Element) -> Element:
    end = row["end_time"]
    return _filled(
        resourceType="MedicationAdministration",
        status="completed",
        context=_reference("Encounter", row["stay_id"]),
        medicationCodeableConcept=concept,
        effectivePeriod=_period(row["time"], end) if end else None,
        effectiveDateTime=None if end else _instant(row["time"]),
        dosage=_filled(
            rateQuantity=_quantity(row["value"], row["unit"]), dose=_quantity(row["amount"], "mL")
        ),
    )


def _procedure(row: Element, concept: Element) -> Element:
    return {
        "resourceType": "Procedure",
        "status": "completed",
        "encounter": _reference("Encounter", row["stay_id"]),
        "code": concept,
        "performedPeriod": _period(row["time"], row["end_time"]),
    }


def _concept(system: str, code: str) -> Element:
    return {"coding": [{"system": system, "code": code}]}


def _reference(kind: str, name: object) -> Element:
    return {"reference": f"{kind}/{name}"}


def _quantity(value: float | None, unit: str) -> Element | None:
    return None if value is None else {"value": value, "unit": unit, "system": UCUM, "code": unit}


def _period(start: datetime, end: datetime | None) -> Element:
    return _filled(start=_instant(start), end=_instant(end))


def _instant(time: datetime | None) -> str | None:
    return f"{time.isoformat()}Z" if time else None


def _filled(**elements: object) -> Element:
    return {name: value for name, value in elements.items() if value is not None}

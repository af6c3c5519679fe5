"""Small resources around one stay, which begins on 1 March 2150 at 10:00 UTC."""

import json
from datetime import datetime, timedelta

import pulse_interop as pi

LOINC = "http://loinc.org"
SNOMED = "http://snomed.info/sct"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
ROLE = "http://terminology.hl7.org/CodeSystem/v3-RoleCode"


def at(hours):
    return f"{(datetime(2150, 3, 1, 10) + timedelta(hours=hours)).isoformat()}Z"


def period(start, end=None):
    return {"start": at(start)} | ({} if end is None else {"end": at(end)})


def concept(code, system=LOINC, **more):
    return {"coding": [{"system": system, "code": code, **more}]}


def quantity(value, code, **more):
    return {"value": value, "system": "http://unitsofmeasure.org", "code": code, **more}


def ref(text):
    return {"reference": text}


def resource(kind, defaults, changes):
    """An element that is set to None is left out."""
    elements = {"resourceType": kind, **defaults, **changes}
    return {name: value for name, value in elements.items() if value is not None}


def patient(**changes):
    return resource("Patient", {"id": "p", "gender": "female", "birthDate": "2090-06-15"}, changes)


def location(**changes):
    return resource("Location", {"id": "icu", "type": [concept("ICU", ROLE)]}, changes)


def place(name, start=None, end=None, **more):
    timed = {} if start is None else {"period": period(start, end)}
    return {"location": ref(f"Location/{name}"), **timed, **more}


def encounter(**changes):
    defaults = {"id": "e", "status": "finished", "subject": ref("Patient/p")}
    return resource(
        "Encounter", defaults | {"period": period(0, 72), "location": [place("icu")]}, changes
    )


def observation(**changes):
    defaults = {"status": "final", "subject": ref("Patient/p"), "code": concept("8867-4")}
    measured = {"effectiveDateTime": at(1), "valueQuantity": quantity(80, "/min")}
    return resource("Observation", defaults | measured, changes)


def administration(**changes):
    defaults = {
        "status": "completed",
        "subject": ref("Patient/p"),
        "medicationCodeableConcept": concept("7512", RXNORM),
        "effectivePeriod": period(2, 5),
        "dosage": {"rateQuantity": quantity(0.1, "ug/kg/min"), "dose": quantity(1.4, "mg")},
    }
    return resource("MedicationAdministration", defaults, changes)


def procedure(**changes):
    defaults = {"status": "completed", "subject": ref("Patient/p"), "performedPeriod": period(3, 9)}
    return resource("Procedure", defaults | {"code": concept("428311008", SNOMED)}, changes)


def context():
    return [patient(), location(), encounter()]


def bundle(*resources):
    """A pair is a resource with its fullUrl."""
    listed = [
        {"fullUrl": one[0], "resource": one[1]} if isinstance(one, tuple) else {"resource": one}
        for one in resources
    ]
    return {"resourceType": "Bundle", "type": "collection", "entry": listed}


def ndjson(resources):
    return "".join(json.dumps(one) + "\n" for one in resources).encode()


def convert(*resources, **options):
    return pi.convert("fhir", bundle(*resources), **options)


def rows(dataset, *columns):
    """Return some columns of the events. Offsets are in hours, and all is rounded."""

    def cell(name, value):
        scale = 24 if name.endswith("offset") else 1
        return round(value * scale, 4) if isinstance(value, float) else value

    events = [event for shard in dataset.shards() for event in shard.to_pylist()]
    return [tuple(cell(name, event[name]) for name in columns) for event in events]


def dropped(dataset):
    audit = dataset.audit().dropna(subset="reason")
    return audit.groupby("reason")["rows"].sum().to_dict()

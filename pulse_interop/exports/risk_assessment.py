"""Risks as FHIR RiskAssessment resources, valid in R4, R4B and R5."""

import json
import re
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Final

from fhir.resources.R4B.riskassessment import RiskAssessment

from pulse_interop.exports.risks import Outcome, Risks
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.streams import batched

Resource = dict[str, Any]

_SYSTEM: Final = "urn:pulse-interop:"
_FHIR_ID: Final = re.compile(r"[A-Za-z0-9.-]{1,64}")
# A full ICU's risks for one moment fit in one transaction.
_TRANSACTION_ENTRIES: Final = 500


def write_risk_assessments(risks: Risks, path: Path) -> None:
    """Write NDJSON with a resource for each row."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(one) + "\n" for one in _resources(risks, risks.has_fhir_ids))


def send_risk_assessments(
    risks: Risks,
    transaction: Callable[[Resource], Resource],
    *,
    is_another_server: bool,
    overwrite: bool,
) -> int:
    """Create on a server the resources that it lacks, and return how many those were.

    `is_another_server` says that the stays were read from a different one, whose ids mean nothing
    here. Only `overwrite` replaces a resource that is there.
    """
    created, by_reference = 0, risks.has_fhir_ids and not is_another_server
    for resources in batched(_resources(risks, by_reference), _TRANSACTION_ENTRIES, lambda _: 1):
        entries = [_entry(resource, overwrite) for resource in resources]
        answer = transaction({"resourceType": "Bundle", "type": "transaction", "entry": entries})
        statuses = [one.get("response", {}).get("status", "") for one in answer.get("entry", [])]
        if len(statuses) != len(entries) or not all(one.startswith("2") for one in statuses):
            raise InputError(
                "The FHIR server did not accept every RiskAssessment. It answered: "
                f"{', '.join(sorted(set(statuses))) or 'nothing for each'}."
            )
        created += sum(status.startswith("201") for status in statuses)
    return created


def _entry(resource: Resource, overwrite: bool) -> Resource:
    """Most servers choose ids themselves, so a resource is known by its identifier."""
    name = resource.pop("id")
    search = f"identifier={_SYSTEM}risk|{name}"
    request = {"method": "POST", "url": "RiskAssessment", "ifNoneExist": search}
    if overwrite:
        request = {"method": "PUT", "url": f"RiskAssessment?{search}"}
    return {"fullUrl": f"urn:uuid:{name}", "resource": resource, "request": request}


def _resources(risks: Risks, by_reference: bool) -> Iterator[Resource]:
    coding = {"system": f"{_SYSTEM}model", "version": risks.model_version}
    method = {
        "coding": [coding | {"code": _code(risks.model)}],
        "text": f"pulse-interop model {risks.model}, version {risks.model_version}",
    }
    has_fhir_ids = risks.has_fhir_ids
    for batch in risks.identified.to_batches(10_000):
        for row in batch.to_pylist():
            resource = _assessment(row, risks.outcomes, method)
            resource |= _whose(row, has_fhir_ids, by_reference)
            RiskAssessment.model_validate(resource)
            yield resource


def _assessment(row: dict[str, Any], outcomes: list[Outcome], method: Resource) -> Resource:
    # The same prediction gets the same id, so that loading it twice adds nothing.
    columns = [outcome.column for outcome in outcomes]
    identity = json.dumps([method, row["patient_id"], row["stay_id"], row["hour"], columns])
    name = str(uuid.uuid5(uuid.NAMESPACE_URL, identity))
    notes = [
        f"At hour {round(row['hour'], 2):g} of the ICU stay, from {row['events']} events of "
        f"{row['variables']} variables.",
        row["reason"] and f"No risk: {row['reason']}.",
        row["dropped"] and f"Not used as recorded: {row['dropped']}.",
    ]
    resource: Resource = {
        "resourceType": "RiskAssessment",
        "id": name,
        "identifier": [{"system": f"{_SYSTEM}risk", "value": name}],
        "status": "cancelled" if row["reason"] else "final",
        "method": method,
        "note": [{"text": " ".join(filter(None, notes))}],
    }
    if row["time"]:
        resource["occurrenceDateTime"] = _date_time(row["time"])
    if not row["reason"]:
        resource["prediction"] = [
            _prediction(outcome, row[outcome.column], row["time"]) for outcome in outcomes
        ]
    return resource


def _prediction(outcome: Outcome, value: float, time: datetime | None) -> Resource:
    name = {"system": f"{_SYSTEM}task", "code": _code(outcome.column)}
    text = f"{outcome.column}, {outcome.period}"
    prediction: Resource = {"outcome": {"coding": [name], "text": text}}
    if not outcome.is_probability:
        return prediction | {"rationale": f"Expected value: {value:.4g}"}

    # Readers differ on whether `probabilityDecimal` is a fraction or a percentage.
    percent = {"value": round(value * 100, 6), "unit": "%"}
    percent |= {"system": "http://unitsofmeasure.org", "code": "%"}
    prediction["probabilityRange"] = {"low": percent, "high": percent}
    start, end = outcome.window or (0, None)
    prediction["rationale"] = f"{value:.2%} {outcome.period}"
    if time:
        edges = {"start": start, **({"end": end} if end else {})}
        prediction["whenPeriod"] = {
            edge: _date_time(time + timedelta(hours=hours)) for edge, hours in edges.items()
        }
    return prediction


def _date_time(time: datetime) -> str:
    """FHIR allows a time of day only with its zone, so one with no zone is given as its date."""
    return time.isoformat() if time.tzinfo else time.date().isoformat()


def _whose(row: dict[str, Any], has_fhir_ids: bool, by_reference: bool) -> Resource:
    # In FHIR, an Encounter's second ICU stay is "<encounter>#2".
    stay = re.sub(r"(?<=.)#\d+$", "", row["stay_id"]) if has_fhir_ids else row["stay_id"]
    return {
        "subject": _reference("Patient", row["patient_id"], by_reference),
        "encounter": _reference("Encounter", stay, by_reference),
    }


def _reference(kind: str, name: str, by_reference: bool) -> Resource:
    """On a FHIR server, another system's id may be that of somebody else."""
    if by_reference and _FHIR_ID.fullmatch(name):
        return {"reference": f"{kind}/{name}"}
    return {"type": kind, "identifier": {"system": f"{_SYSTEM}{kind.lower()}", "value": name}}


def _code(text: str) -> str:
    return " ".join(text.split()) or "unnamed"

"""Risks as FHIR RiskAssessment resources, valid in R4, R4B and R5."""

import json
import re
import uuid
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Final

import pyarrow as pa

_SYSTEM: Final = "urn:pulse-interop:"
_FHIR_ID: Final = re.compile(r"[A-Za-z0-9.-]{1,64}")


def write_risk_assessments(
    risks: pa.Table, stays: pa.Table, tasks: Sequence[str], model: str, version: str, path: Path
) -> None:
    """Write NDJSON with a resource for each row of `risks`. `stays` has that row's stay."""
    for name in ("patient_id", "admitted_at"):
        risks = risks.append_column(name, stays[name])
    method = {
        "coding": [{"system": f"{_SYSTEM}model", "version": version, "code": _code(model)}],
        "text": f"pulse-interop model {model}, version {version}",
    }
    with path.open("w", encoding="utf-8") as file:
        for batch in risks.to_batches(10_000):
            for row in batch.to_pylist():
                file.write(json.dumps(_assessment(row, tasks, method)) + "\n")


def _assessment(
    row: dict[str, Any], tasks: Sequence[str], method: dict[str, Any]
) -> dict[str, Any]:
    # The same prediction gets the same id, so that loading it twice adds nothing.
    identity = json.dumps([method, row["patient_id"], row["stay_id"], row["hour"]])
    basis = (
        f"At hour {round(row['hour'], 2):g} of the ICU stay, from {row['events']} events of "
        f"{row['variables']} variables."
    )
    resource: dict[str, Any] = {
        "resourceType": "RiskAssessment",
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, identity)),
        "status": "cancelled" if row["reason"] else "final",
        "method": method,
        "subject": _reference("Patient", row["patient_id"]),
        # An encounter's second ICU stay is "<encounter>#2".
        "encounter": _reference("Encounter", re.sub(r"(?<=.)#\d+$", "", row["stay_id"])),
        "note": [{"text": f"{basis} No risk: {row['reason']}." if row["reason"] else basis}],
    }
    if row["admitted_at"]:
        time = row["admitted_at"] + timedelta(hours=row["hour"])
        resource["occurrenceDateTime"] = f"{time.isoformat()}Z"
    if not row["reason"]:
        resource["prediction"] = [_prediction(task, row[task]) for task in tasks]
    return resource


def _prediction(task: str, risk: float) -> dict[str, Any]:
    return {
        "outcome": {"coding": [{"system": f"{_SYSTEM}task", "code": _code(task)}], "text": task},
        "probabilityDecimal": risk,
        # Readers differ on whether the decimal is a fraction or a percentage.
        "rationale": f"{risk:.2%}",
    }


def _reference(kind: str, name: str) -> dict[str, Any]:
    if _FHIR_ID.fullmatch(name):
        return {"reference": f"{kind}/{name}"}
    return {"type": kind, "identifier": {"value": name}}


def _code(text: str) -> str:
    return " ".join(text.split()) or "unnamed"

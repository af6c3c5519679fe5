import json
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from fhir.resources.R4B.riskassessment import RiskAssessment as RiskAssessmentR4B
from fhir.resources.riskassessment import RiskAssessment

import pulse_interop as pi
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import fhir
from tests.adapters.fhir.loopback import Handler, serving
from tests.api.icu import DEATH, MORNING, icu, model
from tests.training.judged import QUICK


def written(tmp_path, model, data, **options):
    out = tmp_path / "risks.ndjson"
    risks = model.predict(data, out=out, overwrite=True, **options)
    assert out.stat().st_mode & 0o077 == 0
    lines = out.read_text().splitlines()
    for line in lines:
        RiskAssessmentR4B.model_validate_json(line)
        RiskAssessment.model_validate_json(line)
    return risks, list(map(json.loads, lines))


def test_a_risk_is_a_percentage_with_its_unit_at_a_true_instant(tmp_path):
    options = {"source": "table", "at": MORNING, "timezone": "Asia/Tokyo"}
    risks, [resource] = written(tmp_path, model(), icu(1), **options)
    instant = (MORNING - timedelta(hours=9)).replace(tzinfo=UTC)
    assert datetime.fromisoformat(resource["occurrenceDateTime"]) == instant
    [prediction] = resource["prediction"]
    assert "probabilityDecimal" not in prediction
    for edge in prediction["probabilityRange"].values():
        assert (edge["value"], edge["code"]) == (pytest.approx(risks[DEATH][0] * 100), "%")
    assert prediction["whenPeriod"] == {"start": resource["occurrenceDateTime"]}
    assert prediction["outcome"]["text"] == "mortality_hospital, in this hospital stay"
    [method] = resource["method"]["coding"]
    assert (method["code"], method["version"]) == ("unsaved", model().trained.version)


def test_a_time_with_no_zone_is_never_passed_off_as_utc(tmp_path):
    _, [resource] = written(tmp_path, model(), icu(1), source="table", at=MORNING)
    assert resource["occurrenceDateTime"] == "2150-03-10"


def test_a_task_with_a_window_has_that_period_and_fhirs_ids_are_references(tmp_path):
    hospital = synthetic_hospital(60)
    site = pi.convert("fhir", fhir.bundle(hospital), timezone="UTC")
    options = {"preset": "tiny", "tasks": "shock_8h", "hours": 24, "epochs": 1, "settings": QUICK}
    risks, resources = written(tmp_path, pi.finetune(site, **options), site)
    row = risks["shock_8h"].first_valid_index()
    resource, stay = resources[row], site.stays().iloc[row]
    assert resource["subject"] == {"reference": f"Patient/{stay['patient_id']}"}
    assert resource["encounter"] == {"reference": f"Encounter/{stay['stay_id']}"}
    period = resource["prediction"][0]["whenPeriod"]
    hours = [(pd.Timestamp(one).tz_convert(None) - stay["admitted_at"]) for one in period.values()]
    assert hours == [timedelta(hours=24 + 12), timedelta(hours=24 + 12 + 8)]


def test_other_sources_ids_are_identifiers_and_stay_whole(tmp_path):
    stays = pd.DataFrame({"stay_id": ["7", "e#2"], "patient_id": ["12", "13"], "age": 50, "los": 2})
    events = pd.DataFrame({"stay_id": ["e#2"], "offset": 0.5, "code": "hr", "value": 80})
    _, resources = written(tmp_path, model(), {"stays": stays, "events": events}, source="table")
    for resource, patient, stay in zip(resources, ["12", "13"], ["7", "e#2"], strict=True):
        assert "reference" not in {**resource["subject"], **resource["encounter"]}
        assert resource["subject"]["identifier"]["value"] == patient
        assert resource["encounter"]["identifier"]["value"] == stay
        assert (resource["status"], resource.get("prediction")) == ("cancelled", None)
        assert "No risk: under 10 events" in resource["note"][0]["text"]


def test_one_servers_token_and_references_are_never_sent_to_another(monkeypatch):
    monkeypatch.setenv("FHIR_TOKEN", "for-the-source")
    monkeypatch.setenv("FHIR_OUT_TOKEN", "for-the-results")
    received = []

    def accept(handler):
        entries = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))["entry"]
        subject = entries[0]["resource"]["subject"]
        received.append((handler.headers["Authorization"], "reference" in subject))
        created = [{"response": {"status": "201 Created"}} for _ in entries]
        handler.send(200, {"resourceType": "Bundle", "entry": created})

    monkeypatch.setattr(Handler, "do_POST", accept, raising=False)
    resources = fhir.resources(synthetic_hospital(1))
    with serving(resources, token="for-the-source") as source, serving([]) as other:
        for out in (other.url, f"{source.url}/tenant", source.url):
            model().predict(source.url, source="fhir", out=out)
    assert received == [*[("Bearer for-the-results", False)] * 2, ("Bearer for-the-source", True)]

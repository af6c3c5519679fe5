import copy
import json
import logging
from contextlib import closing
from datetime import datetime

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from joserfc import jwk

import pulse_interop as pi
from pulse_interop.adapters.fhir.client import Client
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.adapters.registry import open_adapter
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import fhir
from tests.adapters.fhir.loopback import serving
from tests.adapters.fhir.vendors import CLIENT, Epic, OracleHealth, Vendor, vendor
from tests.adapters.fhir.worked import (
    LOINC,
    bundle,
    concept,
    context,
    encounter,
    observation,
    period,
    ref,
)

RSA, ELLIPTIC = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP384R1())
RESOURCES = list(fhir.resources(synthetic_hospital(patients=2)))
PATIENTS = [one["id"] for one in RESOURCES if one["resourceType"] == "Patient"]
PULSE = observation(id="o", category=[concept("vital-signs")])


def pem(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


@pytest.fixture
def sign_in(tmp_path):
    def options(key):
        (tmp_path / "key").write_text(key if isinstance(key, str) else pem(key))
        return {"client_id": CLIENT, "private_key": tmp_path / "key"}

    return options


def as_epic(resource):
    """Every vital sign has a flowsheet's id and the code for vital signs, before its own."""
    resource = copy.deepcopy(resource)
    if "vital-signs" in str(resource.get("category")):
        flowsheet = {"system": "urn:oid:1.2.840.114350", "code": resource["code"]["text"]}
        resource["code"]["coding"][:0] = [flowsheet, {"system": LOINC, "code": "8716-3"}]
    for place in resource.get("location", ()):
        place["location"]["display"] = "Main MICU"
    return resource


def as_oracle(resource):
    """A location has a name and no period, and a drug is a product in a contained Medication."""
    resource = copy.deepcopy(resource)
    if "location" in resource:
        resource["location"] = [{"location": {"display": "General Hospital, 4 North, 12, A"}}]
    drug = resource.get("medicationCodeableConcept", {})
    if "rxnorm" in str(drug):
        product = {"coding": [drug["coding"][0] | {"code": "1"}], "text": f"{drug['text']} 8 mg"}
        resource["contained"] = [{"resourceType": "Medication", "id": "1", "code": product}]
        resource["medicationReference"] = ref("#1")
        del resource["medicationCodeableConcept"]
    return resource


@pytest.mark.parametrize(
    ("handler", "style", "key", "forbidden", "options"),
    [
        (Epic, as_epic, RSA, ("Location", "Specimen", "Condition"), {}),
        (OracleHealth, as_oracle, ELLIPTIC, (), {"icu_locations": "4 North"}),
    ],
    ids=["Epic", "Oracle Health"],
)
def test_a_vendors_server_gives_the_bundles_risks_though_the_token_expires(
    handler, style, key, forbidden, options, sign_in, tmp_path, caplog, capsys
):
    caplog.set_level(logging.DEBUG)
    with vendor(handler, map(style, RESOURCES), key, forbidden) as server:
        options = options | sign_in(key) | {"patients": PATIENTS}
        served = pi.convert("fhir", server.url, tmp_path / "site", **options)
    expected, model = pi.convert("fhir", bundle(*RESOURCES)), pi.load_model("pulse-open")
    same = ["stay_id", "event", "offset", "known_offset", "value"]
    assert served.events()[same].equals(expected.events()[same])
    risks = model.predict(served)["mortality_hospital"]
    assert risks.notna().any()
    assert risks.equals(model.predict(expected)["mortality_hospital"])

    assert server.refusals > 0
    assert all("date" in query for kind, query in server.requests if kind == "Observation")
    assert caplog.text.count("Results of other types") == (handler is Epic)
    assert ("forbids Condition (403)" in caplog.text) == (handler is Epic)
    written = (file.read_bytes() for file in (tmp_path / "site").rglob("*.*"))
    shown = "".join([caplog.text, *capsys.readouterr(), *map(str, written)])
    assert not [one for one in (*server.secrets, pem(key).splitlines()[1]) if one in shown]


def test_a_token_is_renewed_before_it_expires(sign_in):
    with vendor(Vendor, [*context(), PULSE], RSA, uses=1, lifetime=0) as server:
        assert len(pi.convert("fhir", server.url, **sign_in(RSA)).events()) == 1
    assert server.refusals == 0
    assert "system/Observation.read" in server.scope.split()


def test_forbidden_drugs_are_not_taken_for_none_given_but_observations_are_needed(sign_in, caplog):
    options = sign_in(RSA) | {"patients": "p"}
    with vendor(Epic, [*context(), PULSE], RSA, ["MedicationAdministration"]) as server:
        assert pi.convert("fhir", server.url, **options).manifest.kinds == ["chart"]
        assert "forbids MedicationAdministration" in caplog.text
        assert "serves no Observation of the category survey" in caplog.text
        server.forbidden = ["Observation"]
        with pytest.raises(pi.InputError, match=r"403 when asked for Observation.*granted"):
            pi.convert("fhir", server.url, **options)


def test_a_server_that_lists_no_encounters_asks_for_the_patients(sign_in):
    with vendor(Epic, context(), RSA) as server, pytest.raises(pi.InputError, match="patients=ID"):
        pi.convert("fhir", server.url, **sign_in(RSA))


def test_a_key_may_be_one_of_a_jwk_set(sign_in):
    keys = [
        jwk.import_key(pem(key), kind, {"kid": kind}).as_dict(private=True)
        for key, kind in ((RSA, "RSA"), (ELLIPTIC, "EC"))
    ]
    options = sign_in(json.dumps({"keys": keys})) | {"key_id": "EC"}
    with vendor(Vendor, [*context(), PULSE], ELLIPTIC) as server:
        assert len(pi.convert("fhir", server.url, **options).events()) == 1


def test_a_wrong_key_is_named_as_the_cause_and_nothing_secret_is_shown(sign_in, tmp_path):
    other = ec.generate_private_key(ec.SECP384R1())
    with vendor(Vendor, context(), ELLIPTIC) as server:
        for options, message in (
            (lambda: sign_in(other), r"400 \(invalid_client: \*\*\*\).*registration"),
            (lambda: sign_in(pem(other)[:-60]), "holds no private key"),
            (lambda: {"client_id": CLIENT, "private_key": pem(other)}, "never the key itself"),
            (lambda: {"client_id": CLIENT}, "given together"),
        ):
            with pytest.raises(pi.InputError, match=message) as refusal:
                pi.convert("fhir", server.url, tmp_path / "site", **options())
            said = str(refusal.value)
            assert not [one for one in (*server.secrets, pem(other).split()[3]) if one in said]


def test_a_token_endpoint_on_another_host_is_used_only_once_the_user_names_it(sign_in):
    with vendor(Vendor, [*context(), PULSE], RSA) as server, vendor(Vendor, [], RSA) as other:
        server.token_url, server.uses_left = other.token_url, other.uses_left
        with pytest.raises(pi.InputError, match=f"elsewhere, at {other.token_url}.*token_url="):
            pi.convert("fhir", server.url, **sign_in(RSA))
        assert other.secrets == []
        named = pi.convert("fhir", server.url, **sign_in(RSA), token_url=other.token_url)
        assert len(named.events()) == 1


def test_a_transaction_is_sent_with_the_same_sign_in(sign_in):
    transaction = {"resourceType": "Bundle", "type": "transaction"}
    with vendor(Vendor, [], RSA) as server:
        options, scope = FhirOptions(**sign_in(RSA)), "system/RiskAssessment.write"
        with closing(Client(server.url, options, scope)) as client:
            assert client.transaction(transaction)["type"] == "transaction-response"
    assert (server.written, server.scope) == ([transaction], scope)


@pytest.mark.parametrize(("day", "patients"), [(2, ["p"]), (11, []), (25, ["q"])])
def test_at_a_moment_only_the_patients_in_the_icu_then_are_asked_for(sign_in, day, patients):
    later = encounter(id="f", subject=ref("Patient/q"), status="in-progress", period=period(500))
    with vendor(Vendor, [*context(), PULSE, later], RSA) as server:
        for location in (server.url, bundle(*context(), later)):
            with closing(open_adapter("fhir", location, sign_in(RSA))) as adapter:
                adapter.moment = datetime(2150, 3, day)
                stays = adapter.stays().to_pylist()
                assert [stay["patient_id"] for stay in stays] == patients
    asked = {query["patient"][0] for kind, query in server.requests if kind == "Observation"}
    assert asked == set(patients)


def test_a_password_in_the_url_is_sent_and_never_shown(tmp_path):
    with serving(context(), token="other") as server:
        with pytest.raises(pi.InputError, match=r"Basic \*\*\* has expired") as refusal:
            pi.convert("fhir", server.url.replace("//", "//reader:hunter2@"))
        assert server.requests[0][1] == "Basic cmVhZGVyOmh1bnRlcjI="
    assert "hunter2" not in str(refusal.value)

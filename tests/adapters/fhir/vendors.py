"""Loopback servers that behave as Epic and Oracle Health are recorded and documented to."""

import base64
import json
import secrets
import time
from contextlib import contextmanager
from datetime import datetime
from urllib.parse import parse_qs, urlencode, urlsplit

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, utils

from tests.adapters.fhir.loopback import Handler, outcome, page, serving

CLIENT = "pulse-client"


def decoded(part):
    return base64.urlsafe_b64decode(part + "==")


def verified_claims(assertion, key):
    """Check a JWT with the primitives alone, apart from the library that signed it."""
    signed, _, signature = assertion.rpartition(".")
    header, claims = (json.loads(decoded(part)) for part in signed.split("."))
    signature = decoded(signature)
    assert (header["typ"], bool(header["kid"])) == ("JWT", True)
    if header["alg"] == "RS384":
        key.verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA384())
    else:
        der = utils.encode_dss_signature(*map(int.from_bytes, (signature[:48], signature[48:])))
        key.verify(der, signed.encode(), ec.ECDSA(hashes.SHA384()))
    return claims


class Vendor(Handler):
    """SMART Backend Services, with tokens that die after some requests, and searches by date."""

    def do_POST(self):  # noqa: N802 (http.server's name)
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/fhir":
            server.written.append(json.loads(body))
            answer = {"resourceType": "Bundle", "type": "transaction-response"}
            return self.send(200, answer) if self.is_signed_in() else self.send(401, b"")
        form = {name: values[0] for name, values in parse_qs(body.decode()).items()}
        assertion = form["client_assertion"]
        try:
            claims = verified_claims(assertion, server.key)
        except InvalidSignature:
            server.secrets.append(assertion)
            return self.send(400, {"error": "invalid_client", "error_description": assertion})
        assert form["grant_type"] == "client_credentials"
        assert form["client_assertion_type"].endswith(":client-assertion-type:jwt-bearer")
        assert (claims["iss"], claims["sub"], claims["aud"]) == (CLIENT, CLIENT, server.token_url)
        assert 0 < claims["exp"] - time.time() <= 300
        assert claims["jti"] not in server.secrets
        token = secrets.token_urlsafe()
        server.secrets += [assertion, claims["jti"], token]
        server.uses_left[token], server.scope = server.uses, form["scope"]
        return self.send(200, {"access_token": token, "expires_in": server.lifetime})

    def is_signed_in(self):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if token in self.server.uses_left:
            self.server.uses_left[token] -= 1
        return self.server.uses_left.get(token, -1) >= 0

    def do_GET(self):  # noqa: N802
        server, address = self.server, urlsplit(self.path)
        kind, _, name = address.path.removeprefix("/fhir/").partition("/")
        query = parse_qs(address.query)
        if kind == ".well-known":
            return self.send(200, {"token_endpoint": server.token_url})
        if not self.is_signed_in():
            server.refusals += 1
            return self.send(401, outcome(f"{self.headers['Authorization']} has expired"))
        server.requests.append((kind, query))
        if kind in server.forbidden:
            return self.send(403, b"")
        found = [one for one in server.resources if one["resourceType"] == kind]
        if name:
            found = [one for one in found if one["id"] == name]
            return self.send(200, found[0]) if found else self.send(404, outcome("Not found"))
        if fault := self.fault(kind, query):
            return self.send(400, outcome(fault))
        found = [one for one in found if matches(one, query)]
        start = int(query.get("offset", [0])[0])
        end = start + int(query["_count"][0])
        following = f"{server.url}/{kind}?{urlencode(query | {'offset': end}, doseq=True)}"
        listed = [*found[start:end], *self.remarks]
        return self.send(200, page(listed, following if end < len(found) else None))

    remarks = ()

    def fault(self, kind, query):
        return None


class Epic(Vendor):
    remarks = (outcome("Results of other types may exist.", "warning"),)

    def fault(self, kind, query):
        if "patient" not in query:
            return "A required element is missing: patient"
        categories = set(query.get("category", ()))
        if kind == "Observation" and not categories & {"vital-signs", "laboratory", "exam"}:
            return "Must have either code or a known category"
        return None


class OracleHealth(Vendor):
    def fault(self, kind, query):
        if "patient" not in query:
            return "patient or _id is required"
        if int(query["_count"][0]) > 200 or any("T" not in one for one in query.get("date", ())):
            return "_count is at most 200, and a date needs its time"
        return None


def matches(resource, query):
    period = resource.get("period") or dict.fromkeys(
        ("start", "end"), resource.get("effectiveDateTime")
    )
    facts = {
        "patient": [resource["subject"]["reference"].removeprefix("Patient/")],
        "status": [resource.get("status")],
        "category": [one["coding"][0]["code"] for one in resource.get("category", ())],
    }
    for bound in query.get("date", ()):
        edge = period.get("end" if bound.startswith("ge") else "start")
        if edge:
            ahead = datetime.fromisoformat(edge) >= datetime.fromisoformat(bound[2:])
            if ahead != bound.startswith("ge"):
                return False
    return all(query[name][0] in facts[name] for name in facts if name in query)


@contextmanager
def vendor(handler, resources, key, forbidden=(), uses=7, lifetime=570):
    with serving(resources, handler=handler) as server:
        server.key, server.forbidden = key.public_key(), forbidden
        server.uses, server.lifetime, server.uses_left = uses, lifetime, {}
        server.secrets, server.written, server.refusals = [], [], 0
        server.token_url = server.url.replace("/fhir", "/oauth2/token")
        yield server

"""Reading from, and writing to, a FHIR engine that is not our own."""

import json
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

import pulse_interop as pi
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import fhir
from tests.api.icu import DEATH, MORNING, icu, model

BUNDLE = fhir.bundle(synthetic_hospital(2))


@pytest.fixture(scope="module")
def medplum(tmp_path_factory, unavailable):
    folder = tmp_path_factory.mktemp("fhir") / "medplum"
    shutil.copytree(Path(__file__).with_name("medplum"), folder)
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    if not shutil.which("npm") or subprocess.run(install, cwd=folder, timeout=120).returncode:
        unavailable("npm and its registry are needed to install Medplum's FHIR engine")
    (folder / "bundle.json").write_text(json.dumps(BUNDLE))
    serve = ["node", "--experimental-websocket", "serve.mjs", "bundle.json"]
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()
    shutil.rmtree(folder)


def test_medplums_server_gives_what_the_bundle_gives(medplum):
    served, expected = pi.convert("fhir", medplum), pi.convert("fhir", BUNDLE)
    for table in ("stays", "events", "diagnoses"):
        assert getattr(served, table)().equals(getattr(expected, table)())


def test_medplum_accepts_the_risks_and_gets_each_only_once(medplum):
    def stored():
        page = httpx.get(f"{medplum}/RiskAssessment", trust_env=False).json()
        return [entry["resource"] for entry in page["entry"]]

    options = {"source": "table", "at": MORNING, "timezone": "America/Chicago", "out": medplum}
    risks = model().predict(icu(3), **options)
    first = stored()
    percents = [one["prediction"][0]["probabilityRange"]["low"]["value"] for one in first]
    assert sorted(percents) == pytest.approx(sorted(risks[DEATH] * 100))
    model().predict(icu(3), **options)
    assert stored() == first
    silent = icu(3) | {"events": icu(3)["events"].query("code == 'lact'")}
    model().predict(silent, overwrite=True, **options)
    assert {one["id"]: one["status"] for one in stored()} == {
        one["id"]: "cancelled" for one in first
    }

    # With references, periods that end, and a stay that has no risk.
    own = pi.load_model().predict(
        medplum, source="fhir", hours=[20, 2000], tasks=f"{DEATH},map<65 in 8h", out=medplum
    )
    assert len(stored()) == len(first) + len(own)

import codecs
import copy
import gzip
import json
import random
import shutil
import subprocess
import sys

import pytest

import pulse_interop as pi
from pulse_interop.adapters.fhir import files
from tests.adapters.fhir.worked import (
    administration,
    at,
    bundle,
    concept,
    context,
    convert,
    encounter,
    ndjson,
    observation,
    procedure,
    quantity,
    ref,
    rows,
)

PRESSURE = [{"code": concept("8480-6"), "valueQuantity": quantity(120, "mm[Hg]")}]
RESOURCES = [
    *(observation(id=f"o{hour}", effectiveDateTime=at(hour)) for hour in range(20)),
    observation(component=PRESSURE, issued=at(2), encounter=ref("Encounter/e")),
    administration(),
    procedure(),
    *context(),
]
LINES = ndjson(RESOURCES)
DOCUMENT = json.dumps(bundle(*RESOURCES), indent=2).encode()


def as_windows_saves(text):
    return codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n")


FORMS = {
    "bundle": {"a.json": DOCUMENT},
    "bundle from Windows": {"A.JSON": as_windows_saves(DOCUMENT)},
    "array": {"a.json": json.dumps(RESOURCES).encode()},
    "bundle in a bundle": {"a.json": json.dumps(bundle(bundle(*RESOURCES))).encode()},
    "single resources": {f"{n}.json": json.dumps(one).encode() for n, one in enumerate(RESOURCES)},
    "mixed lines": {"a.ndjson": LINES},
    "lines from Windows": {"a.jsonl": as_windows_saves(LINES.replace(b"\n", b"\n \n").rstrip())},
    "lines beside their gzip": {"a.ndjson": LINES, "a.ndjson.gz": gzip.compress(LINES)},
    "lines of bundles": {"a.ndjson": ndjson(bundle(one) for one in RESOURCES)},
    "an export with its log": {
        "a.ndjson": LINES,
        "empty.ndjson": b"",
        "log.ndjson": b'{"eventId": "export_complete"}\n',
        "manifest.json": b'{"output": []}',
        "README.txt": b"Exported on Monday",
    },
}


def saved(folder, contents):
    folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_file_gives_the_same_events(form, tmp_path):
    expected = convert(*RESOURCES).events()
    assert len(expected) == 24
    assert pi.convert("fhir", saved(tmp_path, FORMS[form])).events().equals(expected)


def test_an_archive_a_list_and_json_text_give_the_same_events(tmp_path):
    archive = shutil.make_archive(tmp_path / "a", "zip", saved(tmp_path / "a", {"a.ndjson": LINES}))
    before, expected = copy.deepcopy(RESOURCES), convert(*RESOURCES).events()
    for given in (archive, RESOURCES, DOCUMENT, DOCUMENT.decode()):
        assert pi.convert("fhir", given).events().equals(expected)
    assert before == RESOURCES


def test_blocks_and_batches_change_nothing_when_elements_first_appear_late(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 700)
    monkeypatch.setattr(files, "_BATCH_RESOURCES", 8)
    export = {"Observation.ndjson": ndjson(RESOURCES[:21]), "rest.ndjson": ndjson(RESOURCES[21:])}
    assert pi.convert("fhir", saved(tmp_path, export)).events().equals(convert(*RESOURCES).events())

    saved(tmp_path, {"Observation.ndjson": ndjson([*RESOURCES[:21], encounter(id="unseen")])})
    with pytest.raises(pi.InputError, match=r"line 22 holds a.* Encounter.*named for Observation"):
        pi.convert("fhir", tmp_path)


WRONG_TYPE = ndjson([observation(valueQuantity={"value": "80"})])
FAULTS = {
    "a.ndjson": (LINES + b'{"resourceType": "Obs', r"a.ndjson, line 27 is not JSON"),
    "b.ndjson": (
        LINES + WRONG_TYPE,
        r"line 27: Observation.valueQuantity.value should be a number",
    ),
    "c.ndjson": (LINES + b'{"id": 1}\n', "line 27 is not a FHIR resource"),
    "d.ndjson.gz": (gzip.compress(LINES)[:-20], "d.ndjson.gz is damaged or incomplete"),
    "e.json": (LINES, "a .ndjson file one on each line"),
    "f.json": (DOCUMENT.decode().encode("utf-16"), "not JSON in UTF-8"),
    "g.json": (b'{"rows": []}', "has no resourceType"),
    "g.ndjson": (LINES.replace(b"Procedure", b"procedure"), "line 23: 'procedure' is not how FHIR"),
    "h.xml": (b"<Bundle/>", "JSON only"),
    "i.json": (
        json.dumps(bundle(*RESOURCES) | {"link": [{"relation": "next", "url": "x"}]}).encode(),
        "one page of search results",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_file_is_refused_with_the_place_and_the_cause(name, tmp_path):
    content, message = FAULTS[name]
    with pytest.raises(pi.InputError, match=message):
        pi.convert("fhir", saved(tmp_path, {name: content}) / name, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_long_or_deep_element_that_is_not_read_does_no_harm(tmp_path):
    deep = json.loads('{"extension": [' * 200 + "]}" * 200)
    large = [observation(text={"div": "x" * 3_000_000}), observation(extension=[deep])]
    export = {"Observation.ndjson": ndjson(large), "rest.ndjson": ndjson(context())}
    assert rows(pi.convert("fhir", saved(tmp_path, export)), "value") == [(80,), (80,)]


LIMITED = """
import pathlib, resource, sys
import pulse_interop as pi
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
for file in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        pi.convert("fhir", file)
    except pi.InputError as error:
        print(error)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_input_past_a_limit_is_refused_quickly_in_little_memory(tmp_path):
    nested = b'{"resourceType": "Observation", "x": ' + b"[" * 200_000 + b"]" * 200_000 + b"}"
    saved(
        tmp_path,
        {
            "1.ndjson": LINES + nested,
            "2.json": nested,
            "3.ndjson": LINES + ndjson([observation(valueString="x" * 2**21)]),
            "4.ndjson.gz": gzip.compress(b"\n" * 2**20) * 10_000,
        },
    )
    for name in ("5.ndjson", "6.json"):
        with (tmp_path / name).open("wb") as sparse:
            sparse.truncate(2**31)
    run = subprocess.run([sys.executable, "-c", LIMITED, tmp_path], capture_output=True, text=True)
    *messages, peak_kilobytes = run.stdout.splitlines()
    causes = ["depth", "depth", "more than 1 MB", "expands", "limit of 16 MB", "limit of 128 MB"]
    assert [cause in message for cause, message in zip(causes, messages, strict=True)] == [True] * 6
    assert int(peak_kilobytes) < 600_000


FUZZING_ROUNDS = 250
ODD_VALUES = [
    *(None, True, 0, -1.5, 1e308, "", "#", "#d", "2150", "0001-01-01", "9999-12-31T23:59:59-14:00"),
    *("Patient?", "urn:uuid:", "Encounter/e", "Bundle", "Patient", "corrected", "\0\n"),
    *([], [None], [[]], {}, [{}], {"coding": [None]}, ref("Location/icu"), concept("8867-4")),
]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_fuzzed_resources_give_a_dataset_or_a_message(tmp_path):
    dopamine = {"resourceType": "Medication", "id": "d", "code": concept("3628")}
    samples = {"origin": quantity(1, "/min"), "period": 60_000, "dimensions": 1, "data": "1 2"}
    ratio = {"numerator": quantity(1, "mg"), "denominator": quantity(1, "h")}
    seeds = [
        *RESOURCES[20:],
        observation(valueQuantity=None, valueSampledData=samples, meta={"versionId": "1"}),
        observation(valueQuantity=None, valueRange={"low": quantity(1, "/min")}, id="o"),
        observation(valueQuantity=None, valueCodeableConcept=concept("x"), category=[concept("y")]),
        administration(
            medicationReference=ref("#d"),
            contained=[dopamine | {"ingredient": [{"itemReference": ref("#d")}]}],
            dosage={"rateRatio": ratio, "route": concept("z")},
        ),
        encounter(id="f", partOf=ref("Encounter/e"), diagnosis=[{"condition": ref("Condition/c")}]),
        {"resourceType": "Condition", "id": "c", "code": concept("A41", "icd-10")},
    ]
    chance, outcomes = random.Random(0), set()
    for number in range(FUZZING_ROUNDS):
        resources = json.loads(json.dumps(seeds))
        for holder, key in chance.sample(list(places(resources)), chance.randint(1, 3)):
            holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))
        text = bytearray(ndjson(resources))
        if number % 10 == 1:
            text[chance.randrange(len(text))] = chance.randrange(256)
        given = saved(tmp_path, {"a.ndjson": text}) if number % 2 else bundle(*resources)
        try:
            outcomes.add(type(pi.convert("fhir", given)))
        except pi.InputError:
            outcomes.add(pi.InputError)
    assert outcomes == {pi.Dataset, pi.InputError}


def test_a_bulk_clients_folder_is_read_as_it_is_with_its_links_log_and_deletions(tmp_path, caplog):
    def export(folder, name, resources):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / name).write_bytes(gzip.compress(ndjson(resources)))

    for kind in {one["resourceType"] for one in RESOURCES}:
        name = f"{kind}.001.ndjson.gz"
        export("001.2150-03-05", name, [one for one in RESOURCES if one["resourceType"] == kind])
        (tmp_path / name).symlink_to(f"001.2150-03-05/{name}")
    (tmp_path / "001.2150-03-05/log.ndjson").write_text('{"eventId": "kickoff"}\n')
    deletion = {"request": {"method": "DELETE", "url": "Observation/o3"}}
    transaction = {"resourceType": "Bundle", "type": "transaction", "entry": [deletion]}
    export("002.2150-03-06/deleted", "Bundle.Observation.ndjson.gz", [transaction])

    dataset = pi.convert("fhir", tmp_path)
    expected = convert(*(one for one in RESOURCES if one.get("id") != "o3"))
    assert dataset.events().equals(expected.events())
    assert dataset.manifest.counts["rows_dropped"] == 1
    assert "not read" not in caplog.text


def test_files_and_types_that_are_not_read_are_named(tmp_path, caplog):
    (tmp_path / "all.ndjson").write_bytes(LINES + ndjson([{"resourceType": "DiagnosticReport"}]))
    (tmp_path / "labs.csv").write_text("patient,value\n")
    pi.convert("fhir", tmp_path)
    assert "types were not read: DiagnosticReport" in caplog.text
    assert "were not read: labs.csv" in caplog.text

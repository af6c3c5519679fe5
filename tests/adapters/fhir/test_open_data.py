import gzip
import json

import polars as pl
import pytest

import pulse_interop as pi
from tests.adapters.fhir.worked import convert, dropped, encounter, location, patient, ref, rows

# The demo's charted observations stop at this patient.
LAST_CHARTED = 10015931
KEY = ["stay_id", "event", "code", "second", "value"]


@pytest.fixture(scope="module")
def mimic_stay_ids(open_data):
    with gzip.open(open_data / "mimic-iv-fhir-demo/ndjson/MimicEncounterICU.ndjson.gz") as lines:
        return {one["id"]: one["identifier"][0]["value"] for one in map(json.loads, lines)}


def vitals_and_labs(dataset, stay_ids, renamed):
    return (
        pl.concat(map(pl.from_arrow, dataset.shards()))
        .with_columns(pl.col("stay_id").replace(renamed), pl.col("value").round(6))
        .with_columns(second=(pl.col("offset") * 86_400).round().cast(int))
        .filter(pl.col("stay_id").is_in(stay_ids), pl.col("kind").is_in(["chart", "lab"]))
        .filter(pl.col("event") != pl.col("code"), pl.col("event") != "culture")
    )


def test_the_demo_has_mimics_140_stays_with_their_outcomes(demo, mimic_stay_ids):
    ours = demo("fhir").stays().replace({"stay_id": mimic_stay_ids}).set_index("stay_id")
    theirs = demo("mimic-iv").stays().set_index("stay_id")
    assert sorted(ours.index) == sorted(theirs.index)
    assert len(ours) == 140
    same = ["sex", "died_in_icu", "died_in_hospital"]
    assert ours.loc[theirs.index, same].equals(theirs[same])
    assert (ours["age"] - theirs["age"]).abs().max() <= 1
    assert set(((ours["los"] - theirs["los"]).abs() * 24).round(6)) == {0, 1}


def test_vitals_and_labs_equal_mimics_and_every_difference_has_its_cause(demo, mimic_stay_ids):
    stays = demo("mimic-iv").stays()
    charted = stays[stays["patient_id"].astype(int) <= LAST_CHARTED]
    assert charted["patient_id"].nunique() == 40
    ours = vitals_and_labs(demo("fhir"), charted["stay_id"].tolist(), mimic_stay_ids)
    theirs = vitals_and_labs(demo("mimic-iv"), charted["stay_id"].tolist(), {})

    # The emergency department is in the FHIR demo alone.
    emergency = pl.col("code").str.starts_with("loinc/")
    ours, before_icu = ours.filter(~emergency), ours.filter(emergency)
    assert before_icu["second"].max() < 6 * 3600

    def unexplained(events, others):
        unequal = events.join(others, KEY, how="anti")
        assert unequal.height < 0.015 * events.height
        clock_change = [others.with_columns(pl.col("second") + shift) for shift in (-3600, 3600)]
        return unequal.join(pl.concat(clock_change), KEY, how="anti")

    assert unexplained(ours, theirs).is_empty()
    # FHIR has these results as a comment with no unit.
    assert unexplained(theirs, ours)["text"].str.contains("<|LESS").all()


def test_every_example_file_is_read_or_refused_for_a_true_reason(open_data):
    outcomes = set()
    for file in (open_data / "fhir-examples").glob("*/*"):
        text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        document = json.loads(text.splitlines()[0] if file.suffix == ".gz" else text)
        kind = document.get("resourceType")
        reason = {"Encounter": "No ICU stay among", None: "no FHIR resource"}.get(
            kind, "no Encounter"
        )
        with pytest.raises(pi.InputError, match=reason):
            pi.convert("fhir", file)
        outcomes.add(reason)
    assert len(outcomes) == 3


@pytest.mark.parametrize("folder", ["hl7-r4", "hl7-r5", "bulk-10-patients"])
def test_the_example_folders_convert_when_every_encounter_is_taken(open_data, folder):
    def count(name):
        found = (open_data / "fhir-examples" / folder).glob(name)
        return sum(len(gzip.decompress(file.read_bytes()).splitlines()) for file in found)

    stay = encounter(period={"start": "1900-01-01T00:00:00Z"})
    path = open_data / "fhir-examples" / folder
    if folder.startswith("bulk"):
        dataset = pi.convert("fhir", path, all_encounters=True)
        counts = dataset.manifest.counts
        assert (counts["stays"], counts["rows_read"]) == (count("Encounter*"), count("Procedure*"))
        # Synthea lets procedures run on past the end of their encounter.
        assert list(dropped(dataset)) == ["after the stay"]
    else:
        for file in path.iterdir():
            dataset = convert(location(), stay, json.loads(file.read_bytes()))
            assert dataset.manifest.counts["stays"] == 1


# Worked out from each file, apart from the adapter.
MAPPED = {
    "": [("weight", 83.91)],
    "-bloodpressure": [("dbp", 60), ("sbp", 107)],
    "-bloodpressure-dar": [("sbp", 107)],
    "-body-height": [("height", 169.93)],
    "-body-length": [("height", 25)],
    "-body-temperature": [("temp", 36.5)],
    "-f001-glucose": [("glu", 113.5)],
    "-f002-excess": [("be", 12.6)],
    "-f003-co2": [("pco2", 46.5)],
    "-f005-hemoglobin": [("hgb", 7.2)],
    "-f203-bicarbonate": [("bicar", 28)],
    "-f206-staphylococcus": [("culture", None)],
    "-glasgow": [("egcs", 4), ("mgcs", 5), ("tgcs", 13), ("vgcs", 4)],
    "-glasgow-qa": [("tgcs", 13)],
    "-heart-rate": [("hr", 44)],
    "-map-sitting": [("map", 60)],
    "-mbp": [("map", 80)],
    "-respiratory-rate": [("resp", 26)],
    "-satO2": [("o2sat", 95)],
}
REFUSED = {
    "-bloodpressure-cancel": "cancelled",
    "-unsat": "cancelled",
    "-f202-temperature": "entered in error",
}


def test_the_examples_that_hold_a_mapped_variable_give_the_right_event(open_data):
    for file in (open_data / "fhir-examples").glob("hl7-*/observation-example*.json"):
        example, name = json.loads(file.read_bytes()), file.stem.removeprefix("observation-example")
        time = example.get("effectivePeriod", {}).get("start") or example.get("effectiveDateTime")
        day = (time or example.get("issued", "2000-01-01"))[:10]
        subject = example.get("subject", ref("Patient/p"))
        stay = encounter(
            subject=subject, period={"start": f"{day}T00:00:00Z"}, status="in-progress"
        )
        dataset = convert(patient(birthDate=None), location(), stay, example)
        events = rows(dataset, "event", "code", "value")
        mapped = [
            (event, value and round(value, 2)) for event, code, value in events if event != code
        ]
        assert mapped == MAPPED.get(name, []), name
        if name in REFUSED:
            assert list(dropped(dataset)) == [REFUSED[name]]

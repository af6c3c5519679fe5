"""The same patients get the same labels, whichever source they come through."""

import gzip
import json
from importlib import import_module

import pandas as pd
import pyarrow.compute as pc
import pytest

import pulse_interop as pi
from pulse_interop.tasks.phenotypes import phenotype_of
from pulse_interop.testing.hospital import synthetic_hospital


def labels_by(dataset, ids=None):
    labels = pi.labels(dataset).set_index("stay_id")
    if "phenotype" in labels:
        labels["phenotype"] = labels["phenotype"].map(frozenset)
    return labels if ids is None else labels[labels.index.isin(ids)].rename(ids)


def differences(ours, theirs):
    """Return, by task, the stays that have a label in both tables, but not the same one."""
    pairs = {task: pd.concat([ours[task], theirs[task]], axis=1).dropna() for task in theirs}
    found = {
        task: set(both.index[both.iloc[:, 0] != both.iloc[:, 1]]) for task, both in pairs.items()
    }
    return {task: stays for task, stays in found.items() if stays}


@pytest.fixture(scope="module")
def mimic(demo):
    labels = labels_by(demo("mimic-iv"))
    assert labels.shape == (117, 18)
    return labels


def test_the_fhir_demo_has_mimics_labels(demo, open_data, mimic):
    with gzip.open(open_data / "mimic-iv-fhir-demo/ndjson/MimicEncounterICU.ndjson.gz") as lines:
        ids = {stay["id"]: stay["identifier"][0]["value"] for stay in map(json.loads, lines)}
    fhir = labels_by(demo("fhir"), ids)
    assert set(fhir.index) == set(mimic.index)
    assert set(mimic) - set(fhir) == {"mortality_30d", "readmission_30d"}

    found = differences(mimic, fhir)
    # Only MIMIC's own tables pair a bladder irrigation with its outflow, to count the urine in it.
    [irrigated] = found.pop("sofa_renal")
    assert demo("mimic-iv").events(irrigated, "urine")["code"].str.contains("227488").any()
    assert not found

    cultured = (
        set(one.events(variables="culture").replace({"stay_id": ids})["stay_id"])
        for one in (demo("fhir"), demo("mimic-iv"))
    )
    assert len(set.symmetric_difference(*cultured)) <= 2

    charted = {ids[stay] for stay in demo("fhir").events(variables="map")["stay_id"]}
    assert set(fhir["sofa_cns"].dropna().index) == set(mimic["sofa_cns"].dropna().index) & charted


def test_the_omop_demo_has_mimics_labels(demo, mimic):
    ours, theirs = demo("mimic-iv"), demo("omop")
    same = theirs.stays().merge(ours.stays(), on=["admitted_at", "los"])
    ids = dict(zip(same["stay_id_x"], same["stay_id_y"], strict=True))
    omop = labels_by(theirs, ids)
    assert omop.shape == (115, 12)

    found = differences(mimic, omop)

    # The export has no urine for these stays, whose class 3 rests on it.
    oliguric = found.pop("sofa_renal")
    assert theirs.events([key for key in ids if ids[key] in oliguric], "urine").empty
    assert set(mimic.loc[list(oliguric), "sofa_renal"]) == {3}

    # It also lacks codes of status (V, Z) and of abnormal findings (790, R74).
    for stay in found.pop("phenotype"):
        codes = ours.diagnosis_table.filter(pc.field("stay_id") == stay).to_pandas()
        absent = codes[codes["code"].str.match("V|Z|790|R74")]
        lost = set(map(phenotype_of, absent["system"], absent["code"]))
        assert mimic.loc[stay, "phenotype"] ^ omop.loc[stay, "phenotype"] <= lost
    assert not found


def test_the_synthetic_hospital_has_the_same_labels_in_every_layout(tmp_path):
    hospital = synthetic_hospital(patients=40)

    def through(source, **options):
        writer = import_module(f"pulse_interop.testing.writers.{source}")
        return labels_by(pi.convert(source, writer.write(hospital, tmp_path / source), **options))

    expected = through("fhir", follow_up_days=365)
    assert len(expected.columns) == 18
    assert not differences(expected, through("omop", follow_up_days=365))
    # Marks of ventilation cannot show a break of under 30 hours.
    for source in ("eicu", "hirid"):
        found = differences(expected, through(source))
        assert set(found) <= {"ventilation_12h", "sofa_respiratory"}


def test_eicu_knows_nothing_after_discharge(demo):
    with pytest.raises(pi.InputError, match="mortality_30d, since no follow-up after discharge"):
        pi.labels(demo("eicu"), "mortality_30d")

"""A site's own concepts, source values and worded results."""

import polars as pl
import pytest

import pulse_interop as pi
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import omop
from tests.adapters.fhir.worked import rows

LOCAL = 2_000_000_000
POTASSIUM, TEMPERATURE, DOPAMINE = 3023103, 3020891, 1337860


def measured(concept, value=4.4, **more):
    row = {"measurement_concept_id": concept, "value_as_number": value}
    return row | {"unit_source_value": "mmol/L"} | more


def link(local, standard, relationship="Maps to", invalid=None):
    ids = {"concept_id_1": LOCAL + local, "concept_id_2": standard}
    return ids | {"relationship_id": relationship, "invalid_reason": invalid}


def named(local, name):
    concept = {"concept_id": LOCAL + local, "concept_name": name}
    return concept | {"vocabulary_id": "Ours", "concept_code": "x"}


def listed(code, target, vocabulary="LOINC", invalid=None):
    row = {"source_code": code, "target_concept_id": target, "target_vocabulary_id": vocabulary}
    return row | {"source_code_description": f"Our {code}", "invalid_reason": invalid}


@pytest.mark.parametrize(
    ("row", "code"),
    [
        (measured(LOCAL + 1), f"omop/{LOCAL + 1}"),
        (measured(0, measurement_source_concept_id=LOCAL + 1), f"omop/{LOCAL + 1}"),
        (measured(0, measurement_source_concept_id=POTASSIUM), f"omop/{POTASSIUM}"),
        (measured(0, measurement_source_value="KAL"), "omop-source/KAL"),
        (measured(LOCAL + 9, measurement_source_value="KAL"), f"omop/{LOCAL + 9}"),
    ],
)
def test_a_local_code_maps_through_what_the_cdm_says_of_it(convert, row, code):
    dataset = convert(
        measurement=[row],
        concept_relationship=[link(1, POTASSIUM), link(1, TEMPERATURE, "Is a")],
        source_to_concept_map=[listed("KAL", POTASSIUM)],
    )
    assert rows(dataset, "event", "code", "value") == [("k", code, 4.4)]


@pytest.mark.parametrize(
    "vocabulary",
    [
        {"concept_relationship": [link(1, POTASSIUM), link(1, TEMPERATURE)]},
        {"concept_relationship": [link(1, POTASSIUM, invalid="D")]},
        {"source_to_concept_map": [listed("7", POTASSIUM), listed("7", TEMPERATURE)]},
        {"source_to_concept_map": [listed("7", POTASSIUM, invalid="U")]},
        {"source_to_concept_map": [listed("7", DOPAMINE, "RxNorm")]},
    ],
)
def test_a_map_that_is_ambiguous_withdrawn_or_for_drugs_is_not_followed(convert, vocabulary):
    row = measured(LOCAL + 1, measurement_source_value="7")
    assert rows(convert(measurement=[row], **vocabulary), "event") == [(f"omop/{LOCAL + 1}",)]


def test_a_standard_concept_outweighs_the_source_and_a_sites_mapping_both(convert, tmp_path):
    tables = {
        "measurement": [measured(555, measurement_source_concept_id=LOCAL + 1)],
        "concept_relationship": [link(1, POTASSIUM)],
    }
    assert rows(convert(**tables), "event") == [("omop/555",)]
    (tmp_path / "site.csv").write_text(f"code,variable\nomop/{LOCAL + 1},lact\n")
    assert rows(convert({"mapping": tmp_path / "site.csv"}, **tables), "event") == [("lact",)]


def test_local_units_answers_drugs_icus_and_destinations_map_too(convert):
    eyes = {"value_as_concept_id": LOCAL + 2, "unit_source_value": None, "unit_concept_id": None}
    dataset = convert(
        measurement=[
            measured(TEMPERATURE, 104, unit_concept_id=LOCAL + 1, value_as_concept_id=None),
            measured(3016335, None, **eyes),
        ],
        drug_exposure=[{"drug_concept_id": LOCAL + 3}],
        visit_detail=[{"visit_detail_concept_id": LOCAL + 4}],
        visit_occurrence=[{"discharged_to_concept_id": LOCAL + 5}],
        concept_relationship=list(
            map(link, range(1, 6), (9289, 45884209, DOPAMINE, 32037, 4216643))
        ),
    )
    assert rows(dataset, "event", "value") == [("egcs", 2), ("temp", 40), ("dopa_rate", None)]
    assert dataset.stays()["died_in_hospital"].tolist() == [True]


def test_local_names_reach_the_draft_which_suggests_for_them(convert):
    dataset = convert(
        measurement=[
            measured(LOCAL + 1, measurement_source_value=None),
            measured(0, 139, measurement_source_value="sodium"),
        ],
        concept=[named(1, "Potassium, serum")],
        source_to_concept_map=[listed("sodium", 0)],
    )
    draft = pi.inspect(dataset).draft.select(["label", "suggestion"]).to_pydict()
    assert sorted(zip(*draft.values(), strict=True)) == [
        ("Our sodium", "na"),
        ("Potassium, serum", "k"),
    ]


@pytest.mark.parametrize(
    ("source_value", "event"),
    [("PO2 (venous)", "omop/3027801 (venous)"), ("PO2_ART", "po2"), ("VEN", "po2")],
)
def test_the_sites_name_for_a_sample_overrules_the_concept_but_a_bare_code_does_not(
    convert, source_value, event
):
    row = measured(3027801, 41, measurement_source_value=source_value, unit_source_value="mmHg")
    assert rows(convert(measurement=[row]), "event") == [(event,)]


def in_local_terms(tables):
    """Replace every clinical concept: half by local concepts, and half by source values alone."""
    tables, links, listings = dict(tables), [], []
    for table in ("measurement", "drug_exposure", "device_exposure", "procedure_occurrence"):
        prefix = table.partition("_")[0]
        concept, is_odd = pl.col(f"{prefix}_concept_id"), pl.col(f"{prefix}_concept_id") % 2 == 1
        for standard in tables[table][f"{prefix}_concept_id"].unique():
            links += [link(standard, standard)] * (standard % 2)
            system = "RxNorm" if prefix == "drug" else "SNOMED"
            listings += [listed(f"X{standard}", standard, system)] * (1 - standard % 2)
        tables[table] = tables[table].with_columns(
            pl.when(is_odd).then(concept + LOCAL).otherwise(0).alias(f"{prefix}_concept_id"),
            pl.format("X{}", concept).alias(f"{prefix}_source_value"),
        )
    tables["concept_relationship"] = pl.DataFrame(links)
    tables["source_to_concept_map"] = pl.DataFrame(listings)
    return tables


def with_worded_results(measurement):
    """Write each pressure as 120/80, the eyes in words of the site's, and the rest as text."""
    name, value = pl.col("measurement_source_value"), pl.col("value_as_number")
    keys = ["person_id", "measurement_datetime"]
    diastolic = measurement.filter(name == "dbp").select(*keys, diastolic=value)
    paired = measurement.filter(name == "sbp").join(diastolic, keys)
    pressures = paired.with_columns(
        measurement_concept_id=pl.lit(2, pl.Int64),
        value_source_value=pl.format("{}/{}", value, "diastolic"),
    )
    others = measurement.join(paired.select(*keys, pair=True), keys, how="left")
    others = others.remove("pair", name.is_in(["sbp", "dbp"])).with_columns(
        value_source_value=pl.when(name == "egcs")
        .then(value.cast(int).replace_strict(EYES, default=None))
        .when(name == "mgcs")
        .then(pl.format("{}-->(M{}) our words", value.cast(int), value.cast(int)))
        .otherwise(value.cast(str))
    )
    worded = pl.concat([pressures.drop("diastolic"), others.drop("pair")], how="vertical_relaxed")
    return worded.with_columns(value_as_number=pl.lit(None, pl.Float64))


EYES = {1: "nicht", 2: "auf Schmerz", 3: "auf Ansprache", 4: "spontan"}


def test_the_synthetic_hospital_in_local_concepts_and_words_gives_the_same_events(tmp_path):
    standard = omop.tables(synthetic_hospital(patients=12))
    local = in_local_terms(standard | {"measurement": with_worded_results(standard["measurement"])})
    (tmp_path / "site.csv").write_text(
        "code,variable,part,answer,number\nomop-source/X2,sbp,1,,\nomop-source/X2,dbp,2,,\n"
        + "".join(f"omop/3016335,,,{words},{score}\n" for score, words in EYES.items())
    )
    assert local["measurement"]["value_source_value"].str.contains("/").sum() > 100
    expected, found = (
        dataset.events().drop(columns=["code", "text"])
        for dataset in (
            pi.convert("omop", standard),
            pi.convert("omop", local, mapping=tmp_path / "site.csv"),
        )
    )
    assert {"egcs", "mgcs", "sbp", "dbp", "norepi_rate", "mech_vent"} <= set(expected["event"])
    assert found.equals(expected)

"""The open demo: in each form that users keep it, and against its conversion to OMOP."""

import gzip

import polars as pl
import pytest

import pulse_interop as pi
from pulse_interop.schemas.variables import variables

TABLES = {
    "hosp": [
        "patients",
        "admissions",
        "diagnoses_icd",
        "d_labitems",
        "labevents",
        "microbiologyevents",
    ],
    "icu": ["icustays", "d_items", "chartevents", "inputevents", "outputevents", "procedureevents"],
}


@pytest.fixture(scope="module")
def unzipped(open_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("csv")
    for module, tables in TABLES.items():
        (folder / module).mkdir()
        for table in tables:
            zipped = open_data / "mimic-iv-demo" / module / f"{table}.csv.gz"
            (folder / module / f"{table}.csv").write_bytes(gzip.decompress(zipped.read_bytes()))
    return folder


def events(dataset):
    return pl.concat(pl.DataFrame(shard) for shard in dataset.shards())


def assert_same(dataset, reference):
    assert dataset.stay_table == reference.stay_table
    assert dataset.diagnosis_table == reference.diagnosis_table
    assert dataset.audit_table == reference.audit_table
    assert events(dataset).equals(events(reference))


def test_the_demo_has_its_stays_and_deaths(demo):
    stays = demo("mimic-iv").stays()
    assert (len(stays), stays["patient_id"].nunique()) == (140, 100)
    assert stays.dropna(subset="death_offset")["patient_id"].nunique() == 31
    assert stays["died_in_icu"].sum() == 12


def test_every_variable_of_yaib_and_of_the_labels_is_found(demo):
    audit = demo("mimic-iv").audit()
    found = set(audit.loc[audit["reason"].isna(), "variable"])
    assert set(variables()) - found - {"sepsis_onset"} == {
        "icu_type",
        "tgcs",
        "tri",
        "urine_rate",
        "vaso_other",
    }


def test_plain_csv_gives_the_same_dataset(demo, unzipped):
    assert_same(pi.convert("mimic-iv", unzipped), demo("mimic-iv"))


def test_typed_parquet_gives_the_same_dataset(demo, unzipped, tmp_path):
    for file in unzipped.rglob("*.csv"):
        table = pl.read_csv(file, infer_schema=False)
        table.with_columns(
            pl.col("^(subject_id|hadm_id|stay_id|itemid|anchor_age|anchor_year)$").cast(pl.Int32),
            pl.col("^.*time$").str.to_datetime("%Y-%m-%d %H:%M:%S%.f"),
            pl.col("^dod$").str.to_date(),
            pl.col("^(valuenum|amount|rate|patientweight)$").cast(float),
        ).write_parquet(tmp_path / f"{file.stem}.parquet")
    assert_same(pi.convert("mimic-iv", tmp_path), demo("mimic-iv"))


def test_the_usual_postgresql_schemas_give_the_same_dataset(demo, unzipped, postgres):
    for module in TABLES:
        postgres.load(unzipped / module, f"mimiciv_{module}")
    assert_same(pi.convert("mimic-iv", postgres.url), demo("mimic-iv"))


def measured(dataset, stays):
    """Events by the stay's admission and length, which the two demos share, and by second."""
    stay_ids = pl.DataFrame(dataset.stay_table).select("stay_id", *stays.columns)
    shared = stay_ids.join(stays, on=stays.columns, how="semi")
    found = events(dataset).join(shared, on="stay_id")
    return found.select("admitted_at", "event", "value", second=(pl.col("offset") * 86400).round())


def test_omops_vitals_and_labs_are_among_its_events_and_the_rest_are_explained(demo):
    """With `-s` this prints the counts in the docs."""
    mimic, omop = (pl.DataFrame(demo(source).stay_table) for source in ("mimic-iv", "omop"))
    stays = mimic.select("admitted_at", "los").join(omop, on=["admitted_at", "los"], how="semi")
    assert stays.height == 137

    moment = ["admitted_at", "second"]
    names = [name for name, variable in variables().items() if variable.kind in ("chart", "lab")]
    ours = measured(demo("mimic-iv"), stays)
    theirs = measured(demo("omop"), stays).filter(pl.col("event").is_in(names)).with_row_index()
    same_value = pl.col("value").is_close(pl.col("value_right"), rel_tol=1e-6)
    found = theirs.join(ours, on=[*moment, "event"]).filter(same_value)
    missing = theirs.join(found, on="index", how="anti")
    assert missing.height / theirs.height <= 0.015

    # Before admission, chartevents may give a row to another stay of the patient.
    in_stay = missing.filter(pl.col("second") >= 0)
    print(theirs.height, missing.height, in_stay.height)
    # One charted panel that the laboratory's table lacks.
    assert in_stay.select(moment).n_unique() == 1

"""The same CDM gives the same dataset wherever it is kept, and a wrong input one clear message."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import polars as pl
import pytest

import pulse_interop as pi
from pulse_interop.adapters.registry import open_adapter
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.database import postgres as postgres_engine
from pulse_interop.testing.conformance import check_adapter
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import omop

TABLES = omop.tables(synthetic_hospital(patients=12))


def assert_same(one, other):
    assert one.stay_table == other.stay_table
    assert one.events().equals(other.events())
    assert one.diagnosis_table == other.diagnosis_table
    assert one.audit_table == other.audit_table
    assert one.manifest.fingerprint == other.manifest.fingerprint


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return omop.write_tables(TABLES, tmp_path_factory.mktemp("omop") / "cdm")


def test_the_demo_in_postgresql_gives_its_140_stays_and_the_csv_folders_dataset(
    postgres, open_data, demo, tmp_path, monkeypatch
):
    monkeypatch.setattr(postgres_engine, "PART_PAGES", 2000)
    postgres.load(open_data / "mimic-iv-omop-demo/csv", "omop_demo")
    dataset = pi.convert("omop", postgres.url, out=tmp_path / "site", schema="omop_demo")
    assert (dataset.manifest.counts["stays"], dataset.manifest.synthetic) == (140, False)
    assert_same(dataset, demo("omop"))
    assert postgres.password not in (tmp_path / "site/dataset.json").read_text()


def test_the_demo_has_mimics_own_stays_and_outcomes(demo):
    facts = ["admitted_at", "los", "age", "sex", "died_in_icu", "died_in_hospital"]
    ours, theirs = (demo(source).stays()[facts] for source in ("omop", "mimic-iv"))
    assert len(ours.merge(theirs)) == 137
    assert "input" not in demo("omop").manifest.kinds


def test_the_demo_conforms(open_data):
    dataset = check_adapter("omop", open_data / "mimic-iv-omop-demo/csv")
    assert dataset.manifest.counts["rows_read"] == 306_459 + 23_716 + 18_229 + 18_447 + 3_855


def test_the_demos_unitless_pounds_become_kilograms(demo):
    weights = demo("omop").events(variables="weight")["value"]
    assert len(weights) > 300
    assert 70 < weights.median() < 90


def as_duckdb(folder, out):
    return omop.write_tables(TABLES, out / "cdm.duckdb")


def as_sqlite(folder, out):
    with closing(sqlite3.connect(out / "cdm.db")) as connection:
        for name, frame in TABLES.items():
            text_times = frame.cast({pl.Date: pl.String, pl.Datetime: pl.String})
            text_times.to_pandas().to_sql(name.upper(), connection, index=False)
    return f"sqlite:///{out / 'cdm.db'}"


def as_zip(folder, out):
    return shutil.make_archive(out / "cdm", "zip", folder)


def as_parquet_in_pieces(folder, out):
    for name, frame in TABLES.items():
        (out / name).mkdir()
        for number, piece in enumerate(frame.reverse().iter_slices(3000)):
            piece.write_parquet(out / name / f"part-{number}.parquet")
    return out


@pytest.mark.parametrize("stored", [as_duckdb, as_sqlite, as_zip, as_parquet_in_pieces])
def test_every_container_gives_the_csv_folders_dataset(folder, tmp_path, stored):
    assert_same(pi.convert("omop", stored(folder, tmp_path)), pi.convert("omop", folder))


def test_vocabulary_and_cohort_in_other_schemas_and_only_icu_patients_leave_the_server(
    postgres, cdm
):
    postgres.load(cdm(measurement=[{}, {"person_id": 2}]), "clinical")
    postgres.execute(
        "CREATE SCHEMA words; CREATE TABLE words.concept AS SELECT 3027018 AS concept_id, "
        "'Pulse' AS concept_name, 'LOINC' AS vocabulary_id, '8867-4' AS concept_code;"
        "CREATE SCHEMA results; CREATE TABLE results.icu AS SELECT 1 AS subject_id, "
        "timestamp '2150-03-03 09:00' AS cohort_start_date, date '2150-03-05' AS cohort_end_date"
    )
    options = {"schema": "clinical", "vocabulary": "words", "cohort_table": "results.icu"}
    dataset = pi.convert("omop", postgres.url, **options)
    assert dataset.events()["offset"].tolist() == [0.25]
    assert dataset.audit().query("table == 'events'")[["label", "rows"]].values.tolist() == [
        ["Pulse", 1]
    ]


@pytest.fixture(scope="module")
def broken_schemas(postgres, folder):
    for schema in ("no_table", "no_column"):
        postgres.load(folder, schema)
    postgres.execute(
        "DROP TABLE no_table.person; ALTER TABLE no_column.measurement DROP value_as_number"
    )


@pytest.mark.parametrize(
    ("change", "schema", "message"),
    [
        (("reader:", "reader:x"), "no_table", "password authentication failed"),
        (("", ""), "no_table", "has no table person"),
        (("", ""), "no_column", "has no column value_as_number"),
    ],
)
def test_a_fault_gives_one_message_a_failing_exit_and_no_password(
    postgres, broken_schemas, tmp_path, change, schema, message
):
    command = [sys.executable, "-m", "pulse_interop", "convert", "--source", "omop"]
    arguments = [postgres.url.replace(*change), "--out", "site", "--set", f"schema={schema}"]
    run = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)
    said = " ".join((run.stdout + run.stderr).split())
    assert run.returncode != 0
    assert said.count(message) == 1
    assert "Traceback" not in said
    assert postgres.password not in said
    assert not (tmp_path / "site").exists()


def test_a_url_is_refused_as_an_option_since_options_are_saved(folder, postgres):
    with pytest.raises(InputError, match="not a URL"):
        pi.convert("omop", folder, vocabulary=postgres.url)


def test_another_sources_files_are_refused_as_no_cdm(tmp_path):
    (tmp_path / "patient.csv").write_text("patientunitstayid,age\n1,50\n")
    with pytest.raises(InputError, match=r"no table person\. It has: patient\..*--source right"):
        pi.convert("omop", tmp_path)


def test_frames_give_the_folders_dataset_and_are_never_resumed(folder):
    assert_same(pi.convert("omop", TABLES), pi.convert("omop", folder))
    assert open_adapter("omop", TABLES, {}).fingerprint() is None

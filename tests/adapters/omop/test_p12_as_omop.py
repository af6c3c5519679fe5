"""P12, written out as an OMOP database, gives the same model input and labels."""

import shutil
from datetime import datetime
from itertools import islice
from pathlib import Path

import polars as pl

import pulse_interop as pi
from pulse_interop.schemas.cut import known_at
from pulse_interop.tables import archive_members
from pulse_interop.testing.hospital import Hospital
from pulse_interop.testing.writers import omop

# Half a minute past, so that no lab is at midnight, which OMOP takes for an unknown time.
ADMITTED = datetime(2010, 6, 1, 9, 0, 30)
END = "hospital_discharge_offset"
INPUT = ("stay_id", "offset", "position", "event", "kind", "unit", "value", "known_offset")


def at(days):
    return pl.lit(ADMITTED) + pl.duration(minutes=(pl.col(days) * 1440).round().cast(int))


def events_of(dataset, hours=48):
    return pl.concat(pl.DataFrame(known_at(shard, hours)) for shard in dataset.shards())


def as_omop(p12, path):
    number = pl.col("stay_id").cast(int)
    stays = pl.DataFrame(p12.stay_table).select(
        *("sex", "died_in_hospital", number),
        **dict.fromkeys(("patient_id", "hospital_stay_id"), number),
        **dict.fromkeys(("admitted_at", "hospital_admitted_at"), pl.lit(ADMITTED)),
        site=2,
        weight=1.0,
        birth_year=ADMITTED.year - pl.col("age").cast(int),
        discharged_at=at("observed_until"),
        hospital_discharged_at=at("hospital_discharge_offset"),
        died_at=at("death_offset"),
    )
    events = (
        events_of(p12)
        .filter(pl.col("event") != "icu_type")
        .select(
            *(number, "kind", "value", "amount"),
            variable="event",
            time=at("offset"),
            known_time=at("known_offset"),
            end_time=at("end_offset"),
            revises=False,
        )
    )
    no_diagnoses = pl.DataFrame(schema={"hospital_stay_id": int, "code": str})
    tables = omop.tables(Hospital(stays, events, no_diagnoses))
    del tables["condition_occurrence"]
    # No standard concept holds the type of ICU, so it is a local code that the site maps.
    path.with_name("site.csv").write_text("code,variable\nomop-source/p12/ICUType,icu_type\n")
    local = (
        events_of(p12)
        .filter(pl.col("event") == "icu_type")
        .select(
            person_id=number,
            measurement_concept_id=0,
            measurement_source_value="code",
            measurement_datetime=at("offset"),
            value_as_number="value",
        )
    )
    tables["measurement"] = pl.concat([tables["measurement"], local], how="diagonal_relaxed")
    # Of a death after discharge, P12 tells only the day.
    in_hospital = pl.col("person_id").is_in(stays.filter("died_in_hospital")["stay_id"].implode())
    tables["death"] = tables["death"].with_columns(pl.when(in_hospital).then("death_datetime"))
    # P12 ends at 48 hours with every patient still in the ICU.
    tables["visit_detail"] = tables["visit_detail"].with_columns(visit_detail_type_concept_id=32220)
    database = omop.write_tables(tables, path)
    return pi.convert("omop", database, mapping=path.with_name("site.csv"), lab_delay=0)


def assert_same_input_and_labels(p12, cdm):
    for hours in (24, 48):
        ours, theirs = (
            events_of(dataset, hours)
            .select(INPUT)
            .with_columns(pl.col("value").round(6))
            .sort(INPUT)
            for dataset in (p12, cdm)
        )
        assert ours.height > 0
        assert ours.equals(theirs)
        # A CDM cannot say that a patient left alive without saying when: such a visit is open.
        labels = [pi.labels(dataset, hours=hours) for dataset in (p12, cdm)]
        has_end = labels[0]["stay_id"].isin(p12.stays().dropna(subset=END)["stay_id"])
        assert has_end.mean() > 0.95
        assert labels[0][has_end].equals(labels[1][has_end])
    people = ["stay_id", "age", "sex", "observed_until"]
    assert p12.stay_table.select(people) == cdm.stay_table.select(people)


def test_p12_written_as_an_omop_database_gives_the_same_input_and_labels(open_data, tmp_path):
    source = open_data / "p12/set-a.tar.gz"
    sample = tmp_path / "p12"
    sample.mkdir()
    for name, file in islice(archive_members(source), 300):
        (sample / Path(name).name).write_bytes(file.read())
    shutil.copy(open_data / "p12/Outcomes-a.txt", sample)
    p12 = pi.convert("p12", sample)
    assert_same_input_and_labels(p12, as_omop(p12, tmp_path / "p12.duckdb"))

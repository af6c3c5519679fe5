"""The synthetic hospital comes back from MIMIC-IV's and eICU's layouts as it was."""

import polars as pl
import pytest

import pulse_interop as pi
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import eicu, mimic_iv

HOSPITAL = synthetic_hospital(patients=40)
IS_TREATMENT = pl.col("variable").str.contains("_rate|tx_|mech_vent")


def written(records):
    def minutes(time):
        return (pl.col(time) - pl.col("admitted_at")).dt.total_minutes()

    return records.select(
        pl.col("stay_id").cast(str),
        "variable",
        *(minutes(time) for time in ("time", "known_time", "end_time")),
        pl.col("value").round(6),
        "amount",
    ).sort(pl.all())


def read(dataset):
    events = pl.concat(pl.DataFrame(shard) for shard in dataset.shards())
    offsets = {"time": "offset", "known_time": "known_offset", "end_time": "end_offset"}
    return (
        events.filter(pl.col("event") != pl.col("code"))
        .select(
            "stay_id",
            pl.col("event").alias("variable"),
            *(
                (pl.col(days) * 1440).round().cast(int).alias(time)
                for time, days in offsets.items()
            ),
            pl.col("value").round(6),
            "amount",
        )
        .sort(pl.all())
    )


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospital")
    return {
        source: pi.convert(source, writer.write(HOSPITAL, folder / source))
        for source, writer in (("mimic-iv", mimic_iv), ("eicu", eicu))
    }


@pytest.mark.parametrize("source", ["mimic-iv", "eicu"])
def test_stays_and_diagnoses_come_back(datasets, source):
    facts = ["age", "sex", "died_in_icu", "died_in_hospital"]
    stays = pl.DataFrame(datasets[source].stay_table).sort("stay_id")
    assert stays.select(facts).rows() == HOSPITAL.stays.select(facts).rows()
    billed = HOSPITAL.diagnoses.join(HOSPITAL.stays, on="hospital_stay_id")
    assert set(pl.DataFrame(datasets[source].diagnosis_table).rows()) == set(
        billed.select(pl.col("stay_id").cast(str), "system", "code").rows()
    )


def test_mimic_carries_every_final_result_but_the_gcs_total(datasets):
    expected = HOSPITAL.records(superseded=False).filter(pl.col("variable") != "tgcs")
    assert read(datasets["mimic-iv"]).equals(written(expected))


def test_eicu_carries_every_measurement_and_the_start_of_every_treatment(datasets):
    found, expected = read(datasets["eicu"]), written(HOSPITAL.records())
    assert found.filter(~IS_TREATMENT).equals(expected.filter(~IS_TREATMENT))
    starts = expected.filter(IS_TREATMENT).with_columns(end_time=None)
    assert set(starts.rows()) <= set(found.rows())


def test_eicu_gives_the_same_from_a_postgresql_schema(datasets, postgres, tmp_path):
    postgres.load(eicu.write(HOSPITAL, tmp_path / "eicu"), "eicu_crd")
    dataset = pi.convert("eicu", postgres.url, schema="eicu_crd")
    assert dataset.stay_table == datasets["eicu"].stay_table
    assert read(dataset).equals(read(datasets["eicu"]))

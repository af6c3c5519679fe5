import polars as pl

import pulse_interop as pi
from pulse_interop.testing.writers import omop
from tests.testing.writers.test_research_layouts import HOSPITAL, read, written


def test_omop_carries_everything_but_release_times_in_untidy_units(tmp_path):
    dataset = pi.convert("omop", omop.write(HOSPITAL, tmp_path / "hospital.duckdb"))
    delay = pl.duration(minutes=65 * (pl.col("kind") == "lab"))
    final = HOSPITAL.records(superseded=False).with_columns(known_time=pl.col("time") + delay)
    assert read(dataset).equals(written(final))
    assert {"deg F", "lbs", "µmol/l", "kPa", "mcg/min"} <= set(dataset.audit()["source_unit"])

    facts = ["age", "sex", "admitted_at", "died_in_icu", "died_in_hospital"]
    assert pl.DataFrame(dataset.stay_table).select(facts).equals(HOSPITAL.stays.select(facts))
    billed = HOSPITAL.diagnoses.join(HOSPITAL.stays.cast({"stay_id": str}), "hospital_stay_id")
    codes = pl.DataFrame(dataset.diagnosis_table)
    assert set(codes.rows()) == set(billed.select(codes.columns).rows())

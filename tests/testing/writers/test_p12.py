import polars as pl

import pulse_interop as pi
from pulse_interop.testing.writers import p12
from tests.testing.writers.test_research_layouts import HOSPITAL, IS_TREATMENT, read, written


def test_p12_carries_the_first_two_days_of_the_stays_that_lasted_so_long(tmp_path):
    dataset = pi.convert("p12", p12.write(HOSPITAL, tmp_path / "p12"))
    two_days_on = pl.col("admitted_at") + pl.duration(days=2)
    stays = HOSPITAL.stays.filter(pl.col("discharged_at") >= two_days_on)
    facts = ["age", "sex", "died_in_hospital"]
    assert pl.DataFrame(dataset.stay_table).select(facts).equals(stays.select(facts))

    carried = HOSPITAL.records(superseded=False).filter(
        ~IS_TREATMENT,
        ~pl.col("variable").is_in(["egcs", "vgcs", "mgcs", "hgb", "ca"]),
        pl.col("time").is_between("admitted_at", two_days_on),
    )
    expected = carried.join(stays, "stay_id", how="semi").with_columns(known_time="time")
    assert read(dataset).filter(~IS_TREATMENT).equals(written(expected))
    assert "mech_vent" in read(dataset)["variable"]

import polars as pl
from polars.testing import assert_frame_equal

import pulse_interop as pi
from pulse_interop.testing.writers import hirid
from tests.testing.writers.test_research_layouts import HOSPITAL, IS_TREATMENT, read, written


def test_hirid_carries_every_version_of_a_result_and_each_infusions_rate(tmp_path):
    events = read(pi.convert("hirid", hirid.write(HOSPITAL, tmp_path / "hirid")))
    expected = written(HOSPITAL.records().filter(~pl.col("variable").is_in(["hct", "tgcs"])))
    assert events.filter(~IS_TREATMENT).equals(expected.filter(~IS_TREATMENT))

    given = pl.col("variable").str.contains("_rate|tx_") & pl.col("end_time").is_not_null()
    columns = ("stay_id", "variable", "time", "end_time", "value")
    assert_frame_equal(events.filter(given).select(columns), expected.filter(given).select(columns))

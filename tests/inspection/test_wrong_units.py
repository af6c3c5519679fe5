import polars as pl
import pytest

import pulse_interop as pi
from tests.conftest import DEMOS
from tests.inspection import site


def alarms(inspection):
    return [finding for finding in inspection.findings if finding.level == "alarm"]


def inspect(*arguments, **options):
    return pi.inspect(site.convert(*arguments, **options), tasks="mortality_hospital")


@pytest.mark.parametrize(
    ("name", "factor", "true_unit"),
    [
        ("crea", 88.4, "umol/L"),
        ("hgb", 10, "g/L"),
        ("hgb", 0.62, "mmol/L"),
        ("glu", 1 / 18, "mmol/L"),
        ("lact", 9, "mg/dL"),
        ("pco2", 1 / 7.5, "kPa"),
        ("weight", 2.2, "[lb_av]"),
        ("norepi_rate", 80, "ug/min"),
    ],
)
def test_a_wrong_unit_comes_first_with_the_row_that_mends_it(tmp_path, name, factor, true_unit):
    unmapped = site.extra("site/pulse", label="Pulse", value=80.0, unit="bpm")
    inspection = inspect(tmp_path, site.scaled(name, factor), extras=[unmapped])
    assert alarms(inspection) == inspection.findings[:1]
    assert inspection.findings[0].mapping_row == f"site/{name},{name},{true_unit}"

    (tmp_path / "again").mkdir()
    rows = [inspection.findings[0].mapping_row]
    assert not alarms(inspect(tmp_path / "again", site.scaled(name, factor), rows=rows))


@pytest.mark.parametrize("fifths", [2, 3])
@pytest.mark.parametrize(("name", "factor"), [("crea", 88.4), ("glu", 1 / 18)])
def test_a_code_that_mixes_two_units_is_found_and_no_one_unit_is_proposed(
    tmp_path, name, factor, fifths
):
    some = pl.int_range(pl.len()) % 5 < fifths
    [alarm] = alarms(inspect(tmp_path, site.scaled(name, factor, some)))
    assert (alarm.variable, alarm.mapping_row) == (name, None)


def test_a_rare_unit_that_is_always_impossible_is_found(tmp_path):
    rare = site.extra("site/temp", value=37.0, unit="F", kind="chart")
    [alarm] = alarms(inspect(tmp_path, extras=[rare]))
    assert "written as F, lost 30 of its 30 values" in alarm.detail
    assert alarm.mapping_row is None


def test_the_variable_that_is_spoilt_most_comes_first(tmp_path):
    rare = site.extra("site/temp", value=37.0, unit="F", kind="chart")
    found = alarms(inspect(tmp_path, site.scaled("hgb", 10), extras=[rare]))
    assert [alarm.variable for alarm in found] == ["hgb", "temp"]


def test_a_few_very_ill_patients_raise_no_alarm(tmp_path):
    ill = [site.extra("site/dialysis", 3, value=17.0, unit="mg/dL")] * 10
    assert not alarms(inspect(tmp_path, extras=ill, rows=["site/dialysis,crea,"]))


@pytest.mark.parametrize("source", DEMOS)
def test_the_untouched_demos_raise_no_alarm(inspected, source):
    assert alarms(inspected(source)) == []

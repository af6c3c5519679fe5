from datetime import timedelta

import pandas as pd
import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from tests.api.icu import DEATH, MORNING, icu, model, save

WEEKS = ["Before", "Week to 2150-03-03", "Week to 2150-03-10"]


def three_weeks():
    """Thirty-nine patients a week, of whom a third died."""
    weeks = [
        icu(39, back, MORNING - timedelta(days=7.1 * back), is_open=False) for back in range(3)
    ]
    for back, tables in enumerate(weeks):
        for table in tables.values():
            table[table.filter(like="_id").columns] += 1000 * back
    return {name: pd.concat((one[name] for one in weeks), ignore_index=True) for name in weeks[0]}


def drift(tables, **options):
    return pi.inspect(tables, source="table", against=model(), **{"since": "14d"} | options)


def test_a_steady_feed_has_its_figures_by_week_and_no_finding():
    tables = three_weeks()
    report = drift(tables)
    assert (report.periods, report.stays, report.findings) == (WEEKS, [39] * 3, [])

    last = tables["events"].query("stay_id < 1000 and code == 'lact'")
    lactate = report.variables.set_index(["variable", "period"]).loc["lact", WEEKS[2]]
    assert lactate["median"] == pytest.approx(last.groupby("stay_id")["value"].median().median())
    assert lactate["coverage"] == 1

    risks = model().predict(tables, source="table", hours=24)
    expected = risks.loc[risks["stay_id"].astype(int) < 1000, DEATH]
    week = report.risks.set_index("period").loc[WEEKS[2]]
    assert week["mean_risk"] == pytest.approx(expected.mean())
    assert week["observed_to_expected"] == pytest.approx(13 / expected.sum())


def test_a_new_unit_a_lost_variable_and_its_new_code_are_named_in_their_week(tmp_path):
    tables = three_weeks()
    events, last_week = tables["events"], tables["events"]["stay_id"] < 1000
    events.loc[last_week & (events["code"] == "lact"), "value"] *= 9
    events.loc[last_week & (events["code"] == "crea"), "code"] = "<b>CREA2"
    events.loc[(events["stay_id"] == 101) & (events["code"] == "resp"), "code"] = "Mr Private"
    model().trained.save(tmp_path / "model")
    command = ["inspect", "--source", "table", save(tables, tmp_path / "site"), "--since", "2w"]
    command += ["--against", tmp_path / "model", "--out", tmp_path / "drift.html"]
    printed = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).output
    page = (tmp_path / "drift.html").read_text()
    for text in ("lact may be in another unit", "0% of the stays have crea, against 100% before"):
        assert f"{WEEKS[2]}: {text}" in printed
        assert text in page
    assert "&lt;b&gt;CREA2" in page
    assert "Private" not in page + printed


def test_a_week_whose_outcomes_are_not_in_has_no_ratio():
    tables = three_weeks()
    stays = tables["stays"]
    still_here = (stays["stay_id"] < 1000) & ~stays["died_in_hospital"]
    stays.loc[still_here, ["discharged_at", "died_in_hospital"]] = None
    ratios = drift(tables).risks.set_index("period")["observed_to_expected"]
    assert ratios.isna().to_dict() == dict(zip(WEEKS, [False, False, True], strict=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"since": "lately"}, "14d, 8w"), ({"since": "2100-01-01"}, "within 104 weeks")],
)
def test_a_span_that_is_unclear_or_too_long_is_refused(options, message):
    with pytest.raises(pi.InputError, match=message):
        drift(icu(1), **options)


def test_data_that_begins_within_the_weeks_has_its_new_codes_and_its_units_first():
    tables = three_weeks()
    events, last_week = tables["events"], tables["events"]["stay_id"] < 1000
    events.loc[last_week & (events["code"] == "lact"), "value"] *= 9
    events.loc[last_week & (events["code"] == "crea"), "code"] = "CREA2"
    events["code"] = events["code"].replace({"map": "ABP", "resp": "AF"})
    unit, lost, absent, *_ = (report := drift(tables, since="4w")).findings
    assert "lact may be in another unit" in unit
    assert "0% of the stays have crea" in lost
    assert set(absent.rstrip(".").partition(": ")[2].split(", ")) == {"map", "resp"}
    assert report.new_codes["code"].tolist() == ["table/CREA2"]


def test_no_ratio_gives_away_a_few_survivors():
    tables = three_weeks()
    tables["stays"]["died_in_hospital"] = tables["stays"]["stay_id"] % 1000 > 103
    assert drift(tables).risks["observed_to_expected"].isna().all()

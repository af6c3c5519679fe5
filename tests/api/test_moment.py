"""`predict --at`: who is scored, and what a broken feed looks like."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from pulse_interop.inspection.dropped import dropped_results
from pulse_interop.inspection.feed import check_feed
from pulse_interop.tasks.label_files import LabelFile
from pulse_interop.tasks.question import OTHER_COLUMNS
from tests.api.icu import DEATH, MORNING, icu, model, save

HOUR = timedelta(hours=1)


def score(tables, at=MORNING, **options):
    return model().predict(tables, source="table", at=at, **options)


def since(tables, hours, code=None):
    events = tables["events"]
    return (events["time"] > MORNING - hours * HOUR) & (events["code"] == code if code else True)


def without(tables, rows):
    return tables | {"events": tables["events"][~rows]}


def test_each_row_says_who_when_from_what_and_by_which_model():
    tables = icu()
    risks = score(tables).set_index("stay_id")
    assert risks.attrs["doubts"] == []
    assert risks[["reason", "dropped"]].isna().all(axis=None)
    stays = tables["stays"].set_index(tables["stays"]["stay_id"].astype(str)).loc[risks.index]
    newest = tables["events"].groupby("stay_id")["time"].max()
    assert risks["patient_id"].tolist() == stays["patient_id"].astype(str).tolist()
    assert risks["newest_data"].tolist() == newest[stays["stay_id"]].tolist()
    np.testing.assert_allclose(risks["hour"], (MORNING - stays["admitted_at"]) / HOUR)
    about = risks[["time", "model", "model_version"]].drop_duplicates().to_numpy().tolist()
    assert about == [[MORNING, "unsaved", model().trained.version]]


def test_a_past_moment_has_the_stays_and_the_knowledge_of_then(tmp_path):
    tables, then = icu(is_open=False), MORNING - 45 * HOUR
    stays = tables["stays"]
    stays.loc[stays["admitted_at"].idxmin(), "discharged_at"] = then
    present = stays.query("admitted_at < @then < discharged_at")
    cut = without(tables, since(tables, 45)) | {"stays": present.drop(columns="discharged_at")}
    expected = score(cut, then)
    assert set(expected["stay_id"]) == set(present["stay_id"].astype(str))
    assert 5 < expected[DEATH].count() <= len(expected) < 19

    dataset = pi.convert("table", tables, tmp_path / "dataset")
    for found in (score(tables, then), model().predict(dataset, at=then.isoformat())):
        pd.testing.assert_frame_equal(found, expected, atol=1e-6)


def test_a_moment_is_on_the_sites_clock_and_rows_carry_true_instants():
    tables, zone = icu(), ZoneInfo("Asia/Tokyo")
    instant = MORNING.replace(tzinfo=zone).astimezone(UTC)
    for at in (MORNING, instant, instant.isoformat()):
        risks = score(tables, at, timezone="Asia/Tokyo")
        assert set(risks["time"]) == {instant}
        np.testing.assert_allclose(risks[DEATH], score(tables)[DEATH])
    with pytest.raises(pi.InputError, match="the data's times have none"):
        score(tables, instant)


def test_now_is_doubted_where_the_sites_clock_is_ahead_of_this_one():
    risks = score(icu(until=datetime.now() + 6 * HOUR), "now")
    assert set(risks["reason"]) == {"vital signs are dated after now"}
    assert "timezone" in risks.attrs["doubts"][0]
    assert score(icu(until=datetime.now()), "now")[DEATH].count() == 20


@pytest.mark.parametrize("at", ["yesterday", "2150-03-10", "10/03/2150 08:00", "9999-12-31T23:59Z"])
def test_a_moment_that_is_unclear_is_refused(at):
    with pytest.raises(pi.InputError, match="such as 2150-03-10T08:00"):
        score(icu(1), at)


def test_stays_with_no_clock_cannot_be_placed_at_a_moment(open_data, demo):
    for data, source in ((demo("eicu"), None), (open_data / "eicu-demo", "eicu")):
        with pytest.raises(pi.InputError, match="Use --hours"):
            model().predict(data, source=source, at="now")


def test_one_silent_stay_gets_a_reason_and_the_feed_is_not_doubted():
    tables = icu()
    events = tables["events"]
    is_vital = events["code"].isin(["hr", "map", "resp"])
    risks = score(without(tables, since(tables, 4) & is_vital & (events["stay_id"] == 101)))
    assert risks.dropna(subset="reason")[["stay_id", "reason"]].to_numpy().tolist() == [
        ["101", "no vital sign for 4 hours"]
    ]
    assert (risks[DEATH].count(), risks.attrs["doubts"]) == (19, [])


@pytest.mark.parametrize("hours", [4, 12])
def test_a_dead_feed_gives_no_risk(hours):
    tables = icu()
    risks = score(without(tables, since(tables, hours)))
    assert risks[DEATH].isna().all()
    [doubt] = risks.attrs["doubts"]
    assert "20 of the 20 stays" in doubt


@pytest.mark.parametrize("hours", [3, 1000])
@pytest.mark.parametrize(("name", "factor"), [("lact", 9.01), ("crea", 0.113)])
def test_a_variable_in_another_unit_is_named_and_withheld(name, factor, hours):
    tables = icu(40)
    tables["events"].loc[since(tables, hours * (2 if name == "crea" else 1), name), "value"] *= (
        factor
    )
    risks = score(tables)
    assert risks.attrs["withheld"] == [name]
    assert all(name in doubt for doubt in risks.attrs["doubts"])
    assert risks["dropped"].str.contains(f"{name}: on another scale").all()
    blind = score(without(tables, tables["events"]["code"] == name))
    np.testing.assert_allclose(risks[DEATH], blind[DEATH], atol=1e-6)


@pytest.mark.parametrize(("name", "hours"), [("map", 4), ("crea", 24), ("crea", 1000)])
def test_a_variable_that_has_stopped_coming_is_named(name, hours):
    tables = icu()
    [doubt] = score(without(tables, since(tables, hours, name))).attrs["doubts"]
    assert doubt.startswith(f"{name} is absent")


def test_results_that_have_lost_their_unit_are_named_in_the_row_and_the_doubts():
    tables = icu()
    tables["events"].loc[since(tables, 6, "lact"), "unit"] = None
    risks = score(tables)
    assert set(risks["dropped"]) == {"lact: unit missing or not convertible"}
    [doubt] = risks.attrs["doubts"]
    assert "The newest lact of 20 of the 20 patients" in doubt


def test_a_row_names_what_was_dropped_or_far_beyond_training_once_it_is_known(tmp_path):
    tables = icu(1)
    events, admitted = tables["events"], tables["stays"]["admitted_at"][0]
    odd = [(10, "crea", 5.0, None), (20, "lact", 38.0, "mmol/L")]
    for hour, *result in odd:
        events.loc[len(events)] = [101, admitted + hour * HOUR, admitted + hour * HOUR, *result]
    dataset = pi.convert("table", tables, tmp_path / "dataset")
    dropped = model().predict(dataset, hours=[9, 10, 25])["dropped"].fillna("").tolist()
    unit = "crea: unit missing or not convertible"
    assert dropped == ["", unit, f"{unit}; lact: far beyond anything in training"]


def test_no_variable_of_real_patients_at_other_hospitals_is_taken_for_another_unit(demo):
    """The eICU demo's stays, as if each 40 of them were in one ICU at their 30th hour."""
    dataset, trained = demo("eicu"), pi.load_model().trained
    stays = dataset.stay_table.filter(dataset.stays()["los"].to_numpy() > 1.25)[:400]
    dataset = dataset.in_memory(stays)
    for first in range(0, 400, 40):
        some = stays[first : first + 40]
        dropped = dropped_results(trained, dataset, some)
        feed = check_feed(trained, dataset, some, np.full(40, 30.0), dropped, is_now=False)
        assert feed.withheld == []


def test_a_scheduler_gets_an_exit_code_and_a_summary(tmp_path):
    model().trained.save(tmp_path / "model")
    folder = save(icu(), tmp_path / "icu")

    def run(at):
        command = ["predict", tmp_path / "model", "--source", "table", folder, "--at", at, "--json"]
        command += ["--out", tmp_path / "risks.csv", "--overwrite"]
        result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout), pd.read_csv(tmp_path / "risks.csv")

    code, summary, risks = run(MORNING)
    assert (code, summary["stays_with_risks"], summary["time"]) == (0, 20, MORNING.isoformat())
    code, summary, _ = run(MORNING + 12 * HOUR)
    assert (code, summary["reasons"]) == (3, {"no vital sign for 4 hours": 20})
    code, summary, empty = run(MORNING - 300 * HOUR)
    assert (code, summary["stays"], len(empty), list(empty)) == (0, 0, 0, list(risks))
    assert summary["time"] is summary["newest_data"] is None


def test_a_stay_that_is_asked_for_but_not_in_the_icu_has_no_row(caplog):
    assert score(icu(3), stay_ids=[102, 7])["stay_id"].tolist() == ["102"]
    assert "not in the ICU then: 1" in caplog.text


def test_where_only_some_stays_have_a_zone_every_time_is_on_the_sites_clock():
    tables = icu(2)
    for table in tables.values():
        zone = table["stay_id"].map({101: "+09:00", 102: ""})
        for name in {"admitted_at", "time", "known_time"} & set(table):
            table[name] = table[name].astype(str) + zone
    assert score(tables)["time"].tolist() == [MORNING, MORNING]


def test_a_model_of_one_hour_says_why_it_scores_nobody(caplog):
    released = pi.load_model(Path(__file__).parents[1] / "released/0.2.0/tiny")
    assert released.predict(icu(2), source="table", at=MORNING)["reason"].notna().all()
    assert "Fine-tune it with --hours all" in caplog.text


def test_no_task_takes_the_name_of_a_column_beside_the_risks():
    assert set(score(icu(1))) == {DEATH, *OTHER_COLUMNS}
    with pytest.raises(pi.InputError, match="no task can be named dropped"):
        LabelFile.read(pd.DataFrame({"stay_id": [1, 2], "dropped": [0, 1]}))


def test_an_open_stay_with_a_placeholder_end_is_scored_and_one_with_no_start_is_named(caplog):
    tables = icu(3)
    tables["stays"].loc[0, "discharged_at"] = datetime(1900, 1, 1)
    tables["stays"].loc[1, "admitted_at"] = None
    assert score(tables).dropna(subset=DEATH)["stay_id"].tolist() == ["101", "103"]
    assert "no admission time, which get no risk: 1" in caplog.text


def test_a_url_in_the_wrong_place_is_quoted_without_its_password():
    with pytest.raises(pi.InputError, match=r"reader:\*\*\*@db"):
        pi.load_model("postgresql://reader:hunter2@db/cdm")

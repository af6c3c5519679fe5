import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from pulse_interop.schemas.events import EVENTS
from pulse_interop.schemas.gcs import NORMAL_PARTS
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import fhir, omop
from pulse_interop.testing.writers.native_units import in_native_units
from tests.adapters.fhir.loopback import serving

DEATH = "mortality_hospital"
RISKS = [DEATH, *(f"sofa_renal.{score}" for score in range(4))]


@pytest.fixture(scope="module")
def hospital():
    return synthetic_hospital(200)


@pytest.fixture(scope="module")
def site(hospital, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    return pi.convert("omop", omop.write(hospital, folder / "cdm"), folder / "dataset")


@pytest.fixture(scope="module")
def folder(site, tmp_path_factory):
    """A model for hours 12 to 24."""
    out = tmp_path_factory.mktemp("model") / "ward 7"
    settings = {"finetune.earliest_hour": 12}
    tasks = f"{DEATH},sofa_renal"
    pi.finetune(site, out, start="scratch", preset="tiny", tasks=tasks, settings=settings)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return pi.load_model(folder)


@pytest.fixture(scope="module")
def one(hospital):
    """A patient with one stay, of over two days, who has norepinephrine on the first."""
    long = pl.col("discharged_at") - pl.col("admitted_at") > timedelta(days=2)
    stays = hospital.stays.filter(long, pl.col("patient_id").is_unique())
    early = pl.col("time") - pl.col("admitted_at") < timedelta(hours=10)
    treated = hospital.records().filter(early, variable="norepi_rate")["stay_id"]
    stay = stays.filter(pl.col("stay_id").is_in(treated.implode()))[:1]
    events = hospital.events.filter(stay_id=stay["stay_id"][0])
    return replace(hospital, stays=stay, events=events, diagnoses=hospital.diagnoses[:0])


def as_of(patient, **elapsed):
    """Return the patient's record as it stood some time after admission."""
    now = patient.stays["admitted_at"][0] + timedelta(**elapsed)
    unknown = dict.fromkeys(("discharged_at", "hospital_discharged_at", "died_at"))
    running = pl.col("end_time") > now
    events = patient.events.filter(pl.col("known_time") <= now).with_columns(
        pl.when(running).then(None).otherwise(name).alias(name) for name in ("end_time", "amount")
    )
    return replace(patient, stays=patient.stays.with_columns(**unknown), events=events)


def from_fhir(model, patient, **more):
    return model.predict(fhir.bundle(patient), source="fhir", **more)


def test_one_stay_gets_the_same_risks_by_every_way_in(model, site, one, tmp_path):
    # OMOP holds final results only, and no release times.
    delay = pl.when(kind="lab").then(timedelta(minutes=65)).otherwise(timedelta(0))
    final = one.records(superseded=False).select(one.events.columns)
    one = replace(one, events=final.with_columns(known_time=pl.col("time") + delay, revises=False))
    frames = {
        "stays": one.stays.to_pandas(),
        "events": in_native_units(one.records(), {})
        .select("stay_id", "time", "known_time", "end_time", "value", "unit", code="variable")
        .to_pandas(),
    }
    hours = [12, 18.5, 24]
    expected = model.predict(site, hours=hours, stay_ids=one.stays["stay_id"])
    assert expected[DEATH].nunique() == 3
    with serving(fhir.resources(one)) as server:
        for source, data in [
            ("fhir", fhir.bundle(one)),
            ("fhir", fhir.write(one, tmp_path / "ndjson")),
            ("fhir", server.url),
            ("omop", omop.write(one, tmp_path / "cdm.duckdb")),
            ("table", frames),
        ]:
            found = model.predict(data, source=source, hours=hours)
            pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-5)


def test_an_open_stay_is_predicted_at_its_latest_data_as_hindsight_would(model, one):
    for minutes in (13 * 60 + 7, 17 * 60 + 41, 22 * 60 + 59):
        live = as_of(one, minutes=minutes)
        latest = live.events["known_time"].max() - one.stays["admitted_at"][0]
        found = from_fhir(model, live)
        assert found["hour"][0] == pytest.approx(latest / timedelta(hours=1))
        assert found["events"][0] == live.records(superseded=False).height
        assert found["variables"][0] == live.events["variable"].n_unique()
        hindsight = from_fhir(model, one, hours=found["hour"][0])
        pd.testing.assert_frame_equal(found, hindsight, rtol=0, atol=1e-6)
        assert found[RISKS].notna().all(axis=None)


def test_an_open_stay_past_the_models_last_hour_gets_a_reason_and_no_old_risk(model, one):
    [late] = from_fhir(model, as_of(one, hours=40)).to_dict("records")
    assert (late["hour"] > 38, late["reason"]) == (True, "outside the model's hours (12 to 24)")
    assert np.isnan(late[DEATH])
    assert from_fhir(model, one)["hour"].tolist() == [24]


def changed(patient, **columns):
    return replace(patient, stays=patient.stays.with_columns(**columns))


def kept(patient, condition):
    return replace(patient, events=patient.events.filter(condition))


AT_HOUR_15 = pl.col("admitted_at") + timedelta(hours=15)
REFUSALS = {
    "outside the model's ages (18 to 100)": (
        lambda one: changed(one, birth_year=pl.col("admitted_at").dt.year() - 9),
        24,
    ),
    "outside the model's hours (12 to 24)": (lambda one: as_of(one, hours=5), None),
    "left the ICU before this hour": (lambda one: changed(one, discharged_at=AT_HOUR_15), None),
    "died before this hour": (lambda one: changed(one, died_at=AT_HOUR_15), 24),
    "the record ends before this hour": (lambda one: as_of(one, hours=13), 24),
    "under 10 events that the model knows": (lambda one: kept(one, pl.lit(False)), 24),
    "under 3 variables that the model knows": (
        lambda one: kept(one, pl.col("variable") == "hr"),
        24,
    ),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_stay_that_the_model_does_not_cover_gets_a_reason_and_no_risk(model, one, reason):
    change, hours = REFUSALS[reason]
    found = from_fhir(model, change(one), hours=hours)
    assert found["reason"].tolist() == [reason]
    assert found[RISKS].isna().all(axis=None)


@pytest.mark.parametrize("hours", [0, -1, float("nan"), "noon", [], [[1, 2]]])
def test_hours_that_are_none_are_refused(model, site, hours):
    with pytest.raises(pi.InputError, match="hours after ICU admission"):
        model.predict(site, hours=hours)


def test_embeddings_have_the_rows_of_the_risks(model, site):
    risks, vectors = model.predict(site), model.embed(site)
    shared = ["stay_id", "hour", "events", "variables", "reason", "dropped"]
    assert vectors[shared].equals(risks[shared])
    assert list(vectors.drop(columns=shared)) == [f"embedding.{index}" for index in range(64)]
    assert vectors["embedding.0"].isna().equals(risks[DEATH].isna())


def test_the_command_writes_each_format_and_never_overwrites_unasked(model, folder, site, tmp_path):
    expected = model.predict(site, hours=[12, 24])
    for name, read in (("risks.csv", pd.read_csv), ("risks.parquet", pd.read_parquet)):
        command = ["predict", folder, site.path, "--hours", "12,24", "--out", tmp_path / name]
        run = CliRunner().invoke(app, list(map(str, command)))
        assert "left the ICU before this hour" in run.output
        np.testing.assert_allclose(read(tmp_path / name)[RISKS], expected[RISKS])
        again = CliRunner().invoke(app, list(map(str, command)))
        assert "already exists" in str(again.exception)


WITHOUT_CONVERSION = """
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
absent = "polars", "duckdb", "pint", "orjson", "isal", "pluggy", "sqlalchemy", "fhir"
PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
from pulse_interop.cli import main
main()
"""


def test_a_dataset_needs_none_of_the_conversion_stack(folder, site, tmp_path):
    out = tmp_path / "risks.csv"
    command = [sys.executable, "-c", WITHOUT_CONVERSION, "predict", folder, site.path, "--out", out]
    subprocess.run(command, check=True)
    assert len(pd.read_csv(out)) == site.stay_table.num_rows


def test_a_model_describes_itself_in_a_notebook(model):
    marked_up = pi.Model(replace(model.trained, name="<b>"))
    assert "<th>hours</th><td>12 to 24</td>" in marked_up._repr_html_()
    assert "<b>" not in marked_up._repr_html_()


def test_removing_the_variables_ranked_highest_moves_the_risk_most(model, site):
    def without(stay, names):
        names = [*names, *(NORMAL_PARTS if "tgcs" in list(names) else ())]
        events = pl.concat(map(pl.from_arrow, site.shards())).filter(stay_id=stay)
        left = events.filter(~pl.col("event").is_in(list(names))).to_arrow().cast(EVENTS)
        return model.predict(replace(site, event_shards=[left]), stay_ids=stay)[DEATH][0]

    chance, moves = np.random.default_rng(0), []
    for stay, risk in model.predict(site).dropna(subset=DEATH)[["stay_id", DEATH]][:10].to_numpy():
        ranked = model.explain(site, stay=stay, top=1).query("level == 'variable'")
        assert ranked["risk"][0] == pytest.approx(risk, abs=1e-6)
        assert ranked["risk_without"][0] == pytest.approx(
            without(stay, ranked["variable"][:1]), abs=1e-6
        )
        highest, others = (
            ranked["variable"][:3],
            chance.choice(ranked["variable"][3:], 3, replace=False),
        )
        moves.append([abs(risk - without(stay, names)) for names in (highest, others)])
    highest, others = np.transpose(moves)
    assert (highest > others).sum() >= 9
    assert highest.mean() > 3 * others.mean()


def test_an_events_effect_is_what_leaving_it_out_of_the_source_does(model, one, tmp_path):
    out = tmp_path / "timeline.png"
    effects = model.explain(fhir.bundle(one), source="fhir", task="sofa_renal.1", top=3, out=out)
    events = effects.query("level == 'event'")
    assert set(events["variable"]) == set(effects["variable"][:3])
    assert events["hour"].max() <= 24
    first = events.query("events == 1 and variable != 'urine'").iloc[0]
    time = one.stays["admitted_at"][0] + timedelta(minutes=round(first["hour"] * 60))
    rest = kept(one, (pl.col("variable") != first["variable"]) | (pl.col("time") != time))
    assert from_fhir(model, rest)["sofa_renal.1"][0] == pytest.approx(
        first["risk_without"], abs=1e-6
    )
    assert out.read_bytes().startswith(b"\x89PNG")


def test_explain_needs_one_stay_that_has_a_risk(model, site, one):
    with pytest.raises(pi.InputError, match="Choose one"):
        model.explain(site)
    with pytest.raises(pi.InputError, match="no risk at hour 6 to explain: outside the model's"):
        model.explain(fhir.bundle(one), source="fhir", hours=6)


def test_one_stay_may_be_named_by_a_number(model, site):
    stay = site.stays()["stay_id"][0]
    assert model.predict(site, stay_ids=int(stay))["stay_id"].tolist() == [stay]


def test_the_picture_has_the_stays_risks_by_hour_above_its_vital_signs(model, one, tmp_path):
    figure = model.plot(fhir.bundle(one), source="fhir", out=tmp_path / "course.svg")
    risks = from_fhir(model, one, hours="all")
    [line] = figure.axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), risks[["hour", DEATH]])
    assert risks[DEATH].count() == 13
    pulse = one.events.filter(variable="hr")["value"]
    assert set(figure.axes[1].lines[0].get_ydata()) <= set(pulse)
    assert "Heart rate" in (tmp_path / "course.svg").read_text()


def test_the_gcs_total_is_left_out_with_its_parts_which_would_give_it_again(model, one):
    effects = model.explain(fhir.bundle(one), source="fhir", top=1).query("level == 'variable'")
    blind = from_fhir(model, kept(one, ~pl.col("variable").str.ends_with("gcs")))
    without = effects.set_index("variable")["risk_without"]["tgcs"]
    assert without == pytest.approx(blind[DEATH][0], abs=1e-6)

import json
from dataclasses import replace

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from tests.training.judged import QUICK, hospital, model
from tests.training.ward import SMALL, part

TASK = "mortality_hospital"


def stays_with_risks(data):
    stays = data.stays().merge(part(data).parts.to_pandas())
    return stays.merge(model().predict(data)).astype({"died_in_hospital": int})


def test_only_stays_that_the_model_never_saw_are_scored_by_default(tmp_path):
    pi.evaluate(model(), hospital(), tmp_path / "out")
    written = (tmp_path / "out/metrics.json").read_text()
    figures = json.loads(written)["tasks"][TASK]

    held_out = stays_with_risks(hospital()).query("part == 'test'")
    died, risks = held_out["died_in_hospital"], held_out[TASK]
    assert (figures["stays"], figures["outcomes"]) == (len(held_out), died.sum())
    assert figures["auroc"] == pytest.approx(roc_auc_score(died, risks))
    assert figures["average_precision"] == pytest.approx(average_precision_score(died, risks))
    low, high = figures["intervals"]["auroc"]
    assert 0.5 < low < figures["auroc"] < high
    assert "patient-" not in written + (tmp_path / "out/report.html").read_text()


def test_all_stays_are_scored_only_when_asked_and_with_a_warning():
    result = pi.evaluate(model(), hospital(), all_stays=True)
    assert (result.stays, result.held_out) == (300, False)
    assert "flatter" in result.warnings[0]


def test_another_hospital_is_scored_whole_and_by_the_subgroups_with_enough_outcomes():
    other = hospital(300, "elsewhere")
    task, stays = pi.evaluate(model(), other).tasks[TASK], stays_with_risks(other)
    assert task.scores.stays == 300
    assert list(task.subgroups["site"]) == ["main"]
    for by, name, rows in (
        ("sex", "female", "sex == 'female'"),
        ("age", "45 to 64", "45 <= age < 65"),
    ):
        expected = roc_auc_score(*stays.query(rows)[["died_in_hospital", TASK]].to_numpy().T)
        assert task.subgroups[by][name].values["auroc"] == pytest.approx(expected)


@pytest.mark.parametrize("source", ["ward", "elsewhere"])
def test_the_baseline_is_compared_on_the_very_stays_that_are_scored_without_it(source):
    data = hospital(300, source)
    result, alone = pi.evaluate(model(), data, baseline=True), pi.evaluate(model(), data)
    task, rows = result.tasks[TASK], result.predictions.to_pandas()
    assert task.scores == alone.tasks[TASK].scores
    assert task.baseline.stays == task.scores.stays
    theirs = roc_auc_score(rows[f"label.{TASK}"], rows[f"LightGBM.{TASK}"])
    difference = task.scores.values["auroc"] - theirs
    low, high = task.difference.intervals["auroc"]
    assert low < difference == pytest.approx(task.difference.values["auroc"])
    assert difference < high


def test_the_baseline_follows_the_split_that_trained_the_model():
    tuned = pi.finetune(hospital(), preset="tiny", splits="fold=3/3", epochs=1, settings=QUICK)
    tested = part(hospital(), "fold=3/3").parts["part"].to_pylist().count("test")
    assert pi.evaluate(tuned, hospital(), baseline=True).stays == tested


def test_a_site_with_no_deaths_gets_nulls_and_is_told_that_the_model_cannot_be_judged(tmp_path):
    other = hospital(40, "elsewhere")
    labels = pd.DataFrame({"stay_id": other.stays()["stay_id"], TASK: 0})
    pi.evaluate(model(), other, tmp_path / "out", labels=labels)
    figures = json.loads((tmp_path / "out/metrics.json").read_text())
    assert figures["tasks"][TASK]["auroc"] is figures["tasks"][TASK]["average_precision"] is None
    assert "Too few outcomes to judge" in figures["warnings"][0]


def test_stays_that_would_get_no_risk_are_left_out_and_counted():
    other = hospital(40, "elsewhere")
    ages = [[5.0] * 12 + [50.0] * 28]
    children = replace(other, stay_table=other.stay_table.set_column(2, "age", ages))
    result = pi.evaluate(model(), children, cohort="all")
    assert result.stays == result.tasks[TASK].scores.stays == 28
    assert result.warnings[0].startswith("The model gives no risk for 12 stays")
    assert list(result.flow.values())[-1] == 12
    assert sum(result.flow.values()) == 40 - 28


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hours": 12}, "outside the model's hours"),
        ({"tasks": "los_3d"}, "does not predict los_3d"),
        ({"threshold": 20}, "between 0 and 1, as in 0.2, 20%"),
        ({"compare": pd.DataFrame({"stay_id": ["stay-0-1"]})}, "needs a column of scores"),
        (
            {"compare": pd.DataFrame({"stay_id": ["stay-0-1", "stay-0-2"], "a": ["1", "high"]})},
            '"high" in a',
        ),
        ({"compare": pd.DataFrame({"stay_id": ["stay-0-1"], "a": -1})}, "mark a missing score"),
        ({"compare": pd.DataFrame({"stay_id": ["stay-0-1"], "hour": 6, "a": 1})}, "no value of a"),
        ({"by": pd.DataFrame({"stay_id": ["stay-0-1"]})}, "names each stay's group"),
        ({"splits": "fold=5/5"}, "is held out for testing"),
    ],
)
def test_what_cannot_be_scored_is_refused_and_nothing_is_written(arguments, message, tmp_path):
    with pytest.raises(pi.InputError, match=message):
        pi.evaluate(model(), hospital(), tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_an_earlier_evaluation_is_replaced_only_when_asked_and_other_files_are_kept(tmp_path):
    pi.evaluate(model(), hospital(), tmp_path)
    assert list(tmp_path.rglob(f"{TASK}*"))
    own = [tmp_path / name for name in ("notes.txt", "figures/mine.svg", "tables/mine.csv")]
    for file in own:
        file.write_text("mine")
    with pytest.raises(pi.InputError, match="--overwrite"):
        pi.evaluate(model(), hospital(), tmp_path)
    labels = pd.DataFrame({"stay_id": hospital().stays()["stay_id"], TASK: 0})
    pi.evaluate(model(), hospital(), tmp_path, labels=labels, overwrite=True)
    assert {file.read_text() for file in own} == {"mine"}
    assert not list(tmp_path.rglob(f"{TASK}*"))


def test_scores_from_a_file_are_compared_on_the_stays_that_have_them(tmp_path):
    other = hospital(300, "elsewhere")
    stays = stays_with_risks(other)[50:]
    points = stays["died_in_hospital"] * 100 + stays["age"]
    typed = pd.DataFrame(
        {"Stay ID": stays["stay_id"], "Points": points, "Risk": stays["age"] / 100}
    )
    typed = typed.assign(patient_id=range(250), remarks="checked", empty=None)
    typed[::-1].to_csv(tmp_path / "scores.csv", index=False, sep=";", decimal=",")
    result = pi.evaluate(model(), other, compare=tmp_path / "scores.csv")
    task, died = result.tasks[TASK], stays["died_in_hospital"]
    assert result.comparators == ["points", "risk"]
    by_points, by_risk = task.comparisons["points"], task.comparisons["risk"]
    assert (task.scores.stays, by_points.model.stays) == (300, 250)
    assert by_points.model.values["auroc"] == pytest.approx(roc_auc_score(died, stays[TASK]))
    assert by_points.other.values == {"auroc": 1, "average_precision": 1}
    expected = died.sum() / typed["Risk"].sum()
    assert by_risk.other.values["observed_to_expected"] == pytest.approx(expected)
    assert sum("does worse than points" in finding for finding in result.findings) == 1
    assert not any("than risk" in finding for finding in result.findings)


@pytest.mark.parametrize("name", ["risks.csv", "risks.parquet"])
def test_each_stays_risk_goes_only_to_its_own_file_which_can_be_compared_with(name, tmp_path):
    other, file = hospital(300, "elsewhere"), tmp_path / name
    with pytest.raises(pi.InputError, match="made to be shared"):
        pi.evaluate(model(), other, tmp_path / "out", predictions=tmp_path / "out" / name)
    for _ in range(2):
        pi.evaluate(model(), other, tmp_path / "out", predictions=file, overwrite=True)
    assert not any("stay-" in one.read_text() for one in (tmp_path / "out").rglob("*.*"))
    rows = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(file)
    expected = stays_with_risks(other)
    assert rows[TASK].tolist() == pytest.approx(expected[TASK].tolist(), abs=1e-6)
    assert rows[f"label.{TASK}"].tolist() == expected["died_in_hospital"].tolist()
    same = pi.evaluate(model(), other, compare=file).tasks[TASK].comparisons["risks"]
    assert list(same.difference.values.values()) == pytest.approx([0] * 6, abs=1e-6)


def test_subgroups_from_a_file_ignore_case_and_leave_out_a_name_that_few_patients_have():
    other = hospital(300, "elsewhere")
    stays = stays_with_risks(other)
    wards = ["North, upper", " north, UPPER"] * 70 + ["Roe"] * 18 + [None] * 142
    task = pi.evaluate(model(), other, by=stays[["stay_id"]].assign(ward=wards)).tasks[TASK]
    north = task.subgroups["ward"]["North, upper"]
    assert list(task.subgroups["ward"]) == ["North, upper", "unknown"]
    expected = roc_auc_score(stays["died_in_hospital"][:140], stays[TASK][:140])
    assert (north.stays, north.values["auroc"]) == (140, pytest.approx(expected))


def test_the_cohort_is_described_by_outcome():
    other = hospital(300, "elsewhere")
    described = pi.evaluate(model(), other).tasks[TASK].cohort["With the outcome"]
    died = other.stays().query("died_in_hospital")
    assert (described.stays, described.patients) == (len(died), died["patient_id"].nunique())
    assert described.quartiles["Age, years"] == died["age"].quantile([0.25, 0.5, 0.75]).tolist()
    assert described.shares["Female"] == ((died["sex"] == "female").sum(), len(died))


def test_bad_calibration_is_the_first_finding():
    other = hospital(300, "elsewhere")
    stays = other.stays()
    halved = stays["died_in_hospital"] & (stays.index % 2 == 0)
    result = pi.evaluate(model(), other, labels=stays[["stay_id"]].assign(**{TASK: halved}))
    assert result.findings[0].startswith("The risks are too high")


def test_many_hours_are_judged_by_hour_and_as_alarms():
    hourly = pi.finetune(hospital(), preset="tiny", hours="4..30", epochs=2, settings=QUICK)
    result = pi.evaluate(hourly, hospital(300, "elsewhere"), hours="4..30", threshold="30%")
    task, rows = result.tasks[TASK], result.predictions.to_pandas()
    assert (task.scores.stays, task.scores.predictions) == (300, len(rows))
    assert list(task.by_hour) == ["9 to 12", "13 to 24", "25 to 30"]
    band = rows.query("13 <= hour <= 24")
    expected = roc_auc_score(band[f"label.{TASK}"], band[TASK])
    assert task.by_hour["13 to 24"].values["auroc"] == pytest.approx(expected)
    died = rows[rows[f"label.{TASK}"] == 1].groupby("stay_id")[TASK].max()
    alarms = task.to_json()["thresholds"]["0.3"]["alarms"]
    assert (alarms["events"], alarms["events_caught"]) == (len(died), (died >= 0.3).mean())
    # The ward's deaths come at hour 120, but for the surprises, which have no time.
    timed = hospital(300, "elsewhere").stays().dropna(subset="death_offset")["stay_id"]
    caught = rows[rows["stay_id"].isin(timed) & (rows[f"label.{TASK}"] == 1) & (rows[TASK] >= 0.3)]
    assert alarms["median_lead_hours"] == 120 - caught.groupby("stay_id")["hour"].min().median()


def test_sofa_is_compared_as_it_was_known_at_the_hour():
    result = pi.evaluate(model(), hospital(300, "elsewhere"), compare="SOFA")
    rows = result.predictions.to_pandas().set_index("stay_id")
    events = hospital(300, "elsewhere").events().query("offset <= 1")
    worst = events.pivot_table("value", "stay_id", "event", "max").loc[rows.index]
    cardiovascular = (worst["norepi_rate"] > 0.1) + 3
    assert (rows[f"SOFA.{TASK}"] >= cardiovascular + (worst["crea"] >= 1.2)).all()
    expected = roc_auc_score(rows[f"label.{TASK}"], rows[f"SOFA.{TASK}"])
    found = result.tasks[TASK].comparisons["SOFA"].other.values
    assert (found["auroc"], "brier" in found) == (pytest.approx(expected), False)


def test_apache_is_compared_on_the_eicu_demo(demo, open_data):
    results = pd.read_csv(open_data / "eicu-demo/apachePatientResult.csv.gz")
    apache = results.query("apacheversion == 'IVa' and predictedhospitalmortality >= 0")
    names = {"patientunitstayid": "stay_id", "predictedhospitalmortality": "apache"}
    scores = apache[list(names)].rename(columns=names)
    result = pi.evaluate("pulse-open", demo("eicu"), tasks=TASK, compare=scores)
    found = result.tasks[TASK].comparisons["apache"].other
    assert (found.stays, round(found.values["auroc"], 3)) == (1211, 0.832)


def test_the_command_prints_the_figures_that_it_writes(demo, tmp_path):
    model().trained.save(tmp_path / "model")
    paths = tmp_path / "model", demo("mimic-iv").path, "--out", tmp_path / "out"
    printed = CliRunner().invoke(app, ["evaluate", *map(str, paths)], catch_exceptions=False).output
    figures = json.loads((tmp_path / "out/metrics.json").read_text())["tasks"][TASK]
    assert f"{figures['stays']} stays, {figures['outcomes']} with the outcome" in printed
    assert f"AUROC {figures['auroc']:.3f}" in " ".join(printed.split())


def test_forecasts_and_an_amount_are_judged_at_every_hour_beside_the_trees(tmp_path):
    quick = {"start": "scratch", "settings": {"network": SMALL}, "epochs": 1}
    start, other = pi.pretrain(hospital(), **quick), hospital(200, "elsewhere")
    forecast = "hr>100 in 8h"
    assert pi.evaluate(start, other, tasks=forecast, hours=20).tasks[forecast].scores.is_judged
    with pytest.raises(pi.InputError, match="name forecasts in --tasks"):
        pi.evaluate(start, other)

    tuned = pi.finetune(hospital(), start=start, tasks="remaining_los", epochs=1)
    asked = {"tasks": ["remaining_los", forecast], "hours": "all", "splits": "fold=1/3"}
    result = pi.evaluate(tuned, other, tmp_path / "out", baseline=True, **asked)
    rows, amount = result.predictions.to_pandas(), result.tasks["remaining_los"]
    for scores, column in ((amount.scores, ""), (amount.baseline, "LightGBM.")):
        error = (rows[f"{column}remaining_los"] - rows["label.remaining_los"]).abs().mean()
        assert scores.values["mean_absolute_error"] == pytest.approx(error)
    known = rows.dropna(subset=f"label.{forecast}")
    area = roc_auc_score(known[f"label.{forecast}"], known[forecast])
    assert result.tasks[forecast].scores.values["auroc"] == pytest.approx(area)
    assert (tmp_path / "out/figures/remaining_los-mean_absolute_error-by-hour.svg").exists()
    assert (tmp_path / "out/tables/hr_over_100_in_8h-alarms.csv").exists()

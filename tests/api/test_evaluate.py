import json
from dataclasses import replace

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from tests.training.judged import QUICK, hospital, model
from tests.training.ward import part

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
def test_the_baseline_is_compared_on_the_same_test_stays(source):
    task = pi.evaluate(model(), hospital(300, source), baseline=True).tasks[TASK]
    tested = part(hospital()).parts["part"].to_pylist().count("test")
    assert task.scores.stays == task.baseline.stays == tested
    difference = task.scores.values["auroc"] - roc_auc_score(task.truth, task.baseline_risks)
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
    assert result.warnings[0].startswith("12 stays get no risk")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hours": 12}, "outside the model's hours"),
        ({"tasks": "los_3d"}, "gives no risk of los_3d"),
        ({"splits": "fold=5/5"}, "is held out for testing"),
    ],
)
def test_what_cannot_be_scored_is_refused_and_nothing_is_written(arguments, message, tmp_path):
    with pytest.raises(pi.InputError, match=message):
        pi.evaluate(model(), hospital(), tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_an_earlier_evaluation_is_replaced_only_when_asked_and_other_files_are_kept(tmp_path):
    pi.evaluate(model(), hospital(), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(pi.InputError, match="--overwrite"):
        pi.evaluate(model(), hospital(), tmp_path)
    pi.evaluate(model(), hospital(), tmp_path, overwrite=True)
    assert {file.name for file in tmp_path.iterdir()} == {
        "notes.txt",
        "metrics.json",
        "report.html",
    }


def test_the_command_prints_the_figures_that_it_writes(demo, tmp_path):
    model().trained.save(tmp_path / "model")
    paths = tmp_path / "model", demo("mimic-iv").path, "--out", tmp_path / "out"
    printed = CliRunner().invoke(app, ["evaluate", *map(str, paths)], catch_exceptions=False).output
    figures = json.loads((tmp_path / "out/metrics.json").read_text())["tasks"][TASK]
    assert f"{figures['stays']} stays, {figures['outcomes']} outcomes" in printed
    assert f"AUROC {figures['auroc']:.3f}" in " ".join(printed.split())

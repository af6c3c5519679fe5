from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from pulse_interop.cli import experiment as command
from pulse_interop.evaluation.experiments import experiment
from pulse_interop.evaluation.experiments.studies import STUDIES
from tests.training.judged import QUICK, hospital, model

SITE = hospital(100, "elsewhere")


def run(name, out, data=SITE, **arguments):
    """Run a study at a tiny size, and return the rows of its `runs.csv`."""
    tiny = {"seeds": 1, "epochs": 1, "settings": QUICK | {"pretrain.epochs": 1}}
    if not STUDIES[name].preset:
        tiny["start"] = model()
    summary = pi.experiment(name, data, out, **tiny | arguments)
    assert len(pd.read_csv(out / "summary.csv")) == len(summary)
    assert imread(out / "plot.png")[..., :3].std() > 0.05
    return pd.read_csv(out / "runs.csv", dtype={STUDIES[name].varied: str})


def test_cross_validation_tests_every_stay_once_on_every_task(tmp_path):
    runs = run("cross-validation", tmp_path, values=[3], tasks="mortality_hospital,los_3d")
    assert runs.groupby("task")["stays"].sum().tolist() == [100, 100]
    summary, by_task = pd.read_csv(tmp_path / "summary.csv"), runs.groupby("task")["auroc"]
    assert summary["auroc"].tolist() == pytest.approx(by_task.mean().tolist(), abs=2e-4)
    assert summary["auroc_sd"].tolist() == pytest.approx(by_task.std().tolist(), abs=2e-4)


def test_folds_by_site_test_whole_sites_beside_the_trees_and_resume_to_the_same_risks(tmp_path):
    sites = np.repeat(["A", "B, east", "C", "D"], [40, 30, 20, 10])
    column = SITE.stay_table.column_names.index("site")
    data = replace(SITE, stay_table=SITE.stay_table.set_column(column, "site", [sites]))
    out, file = tmp_path / "out", tmp_path / "risks.csv"
    asked = {"data": data, "values": 2, "splits": "site", "baseline": True}
    runs = run("cross-validation", out, **asked)
    assert runs["model"].tolist() == ["unsaved", "LightGBM"] * 2
    assert runs["test_sites"].unique().tolist() == ["A; D", "B, east; C"]

    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(experiment, "finetune")
        run("cross-validation", out, predictions=file, **asked)
    risks = pd.read_csv(file).merge(data.stays())
    assert sorted(risks["stay_id"]) == sorted(data.stays()["stay_id"])
    assert (risks["fold"] == np.where(risks["site"].isin(["A", "D"]), 1, 2)).all()
    areas = [
        roc_auc_score(fold["label.mortality_hospital"], fold[column])
        for _, fold in risks.groupby("fold")
        for column in ("mortality_hospital", "LightGBM.mortality_hospital")
    ]
    assert runs["auroc"].tolist() == pytest.approx(areas, abs=1e-4)
    run("transfer", out, values="0", overwrite=True)
    assert not list(out.rglob("*.safetensors"))


def test_transfer_sets_the_start_against_scratch_and_notes_a_run_with_nothing_to_learn(tmp_path):
    runs = run("transfer", tmp_path, values="0,0.001,100", seeds=2)
    counts = runs.groupby(["model", "labels_percent"])["auroc"].count()
    assert counts["unsaved"][["0", "100"]].tolist() == [1, 2]
    assert counts["scratch"]["100"] == 2
    assert runs.query("auroc.isna()")["note"].str.contains("too few|nothing to learn").all()
    zero_shot = pi.evaluate(model(), SITE, splits="patient").tasks["mortality_hospital"]
    assert runs["auroc"][0] == pytest.approx(zero_shot.scores.values["auroc"], abs=1e-4)


def test_the_limited_set_is_scored_beside_all_variables(tmp_path):
    runs = run("limited-variables", tmp_path, values="0,50")
    assert runs["model"].tolist() == ["limited set", "all variables", "limited set"]
    assert runs["brier"].nunique() == 3


def test_one_model_is_scored_at_each_window(tmp_path):
    runs = run("windows", tmp_path)
    assert runs["hours"].tolist() == ["12", "24", "48"]
    assert runs["brier"].nunique() == 3


def test_long_stays_use_their_first_or_last_events_or_are_left_out(tmp_path):
    settings = QUICK | {"tokens.max_events": 8}
    runs = run("long-stays", tmp_path, settings=settings).set_index("events")
    assert runs["brier"]["first"] != runs["brier"]["last"]
    # Every stay here has more events than that.
    assert pd.isna(runs["auroc"]["fit"])


def test_each_ablation_trains_another_model(tmp_path):
    runs = run("ablations", tmp_path, values="none,value,time")
    assert runs["without"].tolist() == ["none", "value", "time"]
    assert runs["brier"].nunique() == 3


def test_each_masking_ratio_is_pretrained_then_fine_tuned(tmp_path):
    runs = run("masking", tmp_path, values="30/30/30/5,20/15/20/15")
    assert runs["precision_all"].between(0, 1).all()
    assert runs["value_loss"].nunique() == runs["auroc"].count() == 2


def test_tsne_maps_random_weights_and_fine_tuned_ones(tmp_path):
    runs = run("tsne", tmp_path, start="scratch", preset="tiny", splits="fold=1/3")
    assert runs["stage"].tolist() == ["before", "after"]
    assert runs["brier"].nunique() == 2
    # Even random weights keep the sickest stays near each other.
    assert runs["auroc"].min() > 0.6


def test_an_interrupted_study_resumes_to_the_same_table(tmp_path, monkeypatch):
    finetune, calls = experiment.finetune, []

    def interrupted_once(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return finetune(*arguments)

    unbroken = run("transfer", tmp_path / "unbroken", values="100")
    monkeypatch.setattr(experiment, "finetune", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run("transfer", tmp_path / "broken", values="100")
    pd.testing.assert_frame_equal(run("transfer", tmp_path / "broken", values="100"), unbroken)
    assert len(calls) == 3


def test_runs_with_other_settings_are_never_mixed_in_and_other_files_are_kept(tmp_path):
    first = run("transfer", tmp_path, values="0")
    with pytest.raises(pi.InputError, match="other data, settings or starting model"):
        run("transfer", tmp_path, values="0", splits="fold=2/2")
    (tmp_path / "notes.txt").write_text("mine")
    second = run("transfer", tmp_path, values="0", splits="fold=2/2", overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert second["stays"][0] > first["stays"][0]


def test_stays_that_the_starting_model_saw_are_not_tested(tmp_path):
    with pytest.raises(pi.InputError, match="new to unsaved"):
        pi.experiment("transfer", hospital(), tmp_path, start=model(), splits="fold=5/5")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("transfer", {"values": "10,150"}, "from 0 to 100"),
        ("transfer", {"start": "scratch"}, "--from"),
        ("windows", {"values": "12,day"}, "numbers, not 'day'"),
        ("ablations", {"start": "scratch", "preset": "tiny"}, "has no unit embedding"),
        ("masking", {"values": "30/30"}, "four percentages"),
        ("long-stays", {"values": "middle"}, "one of first, last, fit"),
        ("cross-validation", {"values": "1"}, "2 or more"),
        ("cross-validation", {"splits": "site"}, "Pass --values 2"),
        ("cross-validation", {"splits": "fold=1/2"}, "draws its own folds"),
        ("transfer", {"baseline": True}, "cross-validation only"),
    ],
)
def test_a_slip_is_refused_before_any_training(name, arguments, message, tmp_path):
    with pytest.raises(pi.InputError, match=message):
        run(name, tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_the_command_names_every_study_and_prints_a_summary(demo, tmp_path):
    assert all(name in command.STUDIES for name in STUDIES)
    model().trained.save(tmp_path / "model")
    paths = demo("mimic-iv").path, "--from", tmp_path / "model", "--out", tmp_path / "out"
    arguments = [
        "experiment",
        "transfer",
        *map(str, paths),
        "--values",
        "0",
        "--splits",
        "fold=1/2",
    ]
    printed = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    [area] = pd.read_csv(tmp_path / "out/summary.csv")["auroc"]
    assert f"model 0 1 {area:.3f}" in " ".join(printed.split())

import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from pulse_interop.evaluation.evaluation import Evaluation, TaskEvaluation
from pulse_interop.reports.curves import Ranked, training_plots
from pulse_interop.reports.evaluation import evaluation_page
from pulse_interop.schemas.labels import Target
from pulse_interop.training.metrics import measure

SCRIPT = "<script>alert(1)</script>"
LOG = [
    {"stage": "pretrain", "epoch": 1, "train_loss": 2.0, "validation_loss": 2.1},
    {"stage": "finetune", "epoch": 1, "train_loss": 0.6, "validation_auroc": None},
    {"stage": "finetune", "epoch": 2, "train_loss": 0.5, "validation_auroc": 0.8},
    {"stage": "finetune", "epoch": 1, "train_loss": 0.4, "validation_loss": float("nan")},
]


def calibrated(stays, classes=1):
    random = np.random.default_rng(0)
    risks = random.beta(1, 4, (stays, classes))
    return (random.random(risks.shape) < risks).astype(float), risks


def task(target, truth, risks, baseline=False):
    patients = np.arange(len(truth))
    scores = measure(truth, risks, patients)
    if not baseline:
        return TaskEvaluation(target, scores, {"site": {}}, truth, risks)
    theirs = np.full_like(risks, 0.2)
    subgroups = {"site": {SCRIPT: measure(truth[:203], risks[:203], patients[:203])}}
    compared = measure(truth, theirs, patients), measure(truth, risks, patients, minus=theirs)
    return TaskEvaluation(target, scores, subgroups, truth, risks, theirs, *compared)


def test_the_curves_of_a_worked_example():
    risks = np.repeat([0.8, 0.5, 0.2], [10, 20, 10])
    truth = np.repeat([1, 0, 1, 0, 1, 0], [7, 3, 8, 12, 1, 9])
    ranked = Ranked.in_groups(truth, risks, most=200)
    assert np.allclose(ranked.roc(), [[0, 3 / 24, 15 / 24, 1], [0, 7 / 16, 15 / 16, 1]])
    assert np.allclose(ranked.precision_recall(), [[7 / 16, 15 / 16, 1], [0.7, 0.5, 0.4]])
    assert np.allclose(ranked.calibration(), [[0.8, 0.5, 0.2], [0.7, 0.4, 0.1]])
    assert np.allclose(ranked.net_benefit(), [[0.8, 0.5, 0.2], [-5 / 40, 0, 10 / 40]])


def test_the_drawn_roc_has_the_true_area_and_no_step_of_under_ten_stays():
    truth, risks = map(np.ravel, calibrated(1003))
    ranked = Ranked.in_groups(truth, risks, most=200)
    false, true = ranked.roc()
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(truth, risks), abs=0.002)
    assert np.diff(ranked.stays, prepend=0).min() >= 10


def test_each_run_of_training_has_its_own_curves():
    assert [(plot.title, len(plot.lines)) for plot in training_plots(LOG)] == [
        ("Pretraining: Loss", 2),
        ("Fine-tuning: Loss", 1),
        ("Fine-tuning: AUROC", 1),
        ("Fine-tuning: Loss", 1),
    ]


def test_the_page_works_offline_keeps_text_as_text_and_hides_small_counts(tmp_path, shown):
    rare = (np.arange(100) < 3).astype(float)[:, None]
    tasks = {
        SCRIPT: task(Target(SCRIPT), *calibrated(400), baseline=True),
        "classes": task(Target("classes", "multilabel", ("a", "b")), *calibrated(100, 2)),
        "rare": task(Target("rare"), rare, calibrated(100)[1]),
    }
    result = Evaluation("model", "abc", "site", False, 24, True, 400, tasks, ["=1+1"], LOG)
    (tmp_path / "report.html").write_text(evaluation_page(result), encoding="utf-8")
    page = shown(tmp_path / "report.html")

    assert page.locator("script").count() == 0
    assert page.locator("#task-1 h2").inner_text() == SCRIPT
    assert page.locator("#task-1 figcaption").all_inner_texts() == [
        *("ROC", "Precision and recall", "Calibration", "Decision curve")
    ]
    assert page.locator("#task-1 polyline.model").first.bounding_box()["width"] > 150
    assert tasks[SCRIPT].difference.text("auroc") in page.locator("#task-1").inner_text()
    assert page.locator(".subgroups td").first.inner_text() == "about 200"
    assert page.locator("#task-2 figure").count() == 3
    assert page.locator("#task-3").count() == 0
    assert page.locator("#summary tr").last.locator("td").all_inner_texts() == [
        *("100", "<10", "too few outcomes to judge")
    ]
    assert page.locator("#training figure").count() == 4


def test_the_page_needs_none_of_the_conversion_stack():
    check = "import sys, pulse_interop.reports.evaluation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert "jinja2" in loaded
    assert not {"polars", "pint", "pydantic", "rapidfuzz"} & set(loaded)

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import pulse_interop as pi
from pulse_interop.reports.evaluation import write_evaluation
from pulse_interop.reports.plots import training_plots
from tests.training.judged import QUICK, hospital

SCRIPT = "<script>alert(1)</script>"
LOG = [
    {"stage": "pretrain", "epoch": 1, "train_loss": 2.0, "validation_loss": 2.1},
    {"stage": "finetune", "epoch": 1, "train_loss": 0.6, "validation_auroc": None},
    {"stage": "finetune", "epoch": 2, "train_loss": 0.5, "validation_auroc": 0.8},
    {"stage": "finetune", "epoch": 1, "train_loss": 0.4, "validation_loss": float("nan")},
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """An evaluation of a binary task, one of three classes, and one with 3 outcomes."""
    stays = hospital().stays()
    died = stays["died_in_hospital"].astype(int)
    labels = stays[["stay_id"]].assign(
        died=died, grade=died + (stays["age"] > 60), rare=(stays.index < 3).astype(int)
    )
    model = pi.finetune(hospital(), preset="tiny", labels=labels, epochs=2, settings=QUICK)
    result = pi.evaluate(
        model,
        hospital(),
        labels=labels,
        all_stays=True,
        compare=stays[["stay_id"]].assign(**{"=1+1": stays["age"]})[:200],
        by=stays[["stay_id"]].assign(ward=np.where(stays.index < 203, SCRIPT, "other")),
    )
    result = replace(result, tasks={SCRIPT: result.tasks["died"]} | result.tasks)
    folder = tmp_path_factory.mktemp("evaluation")
    write_evaluation(result, folder)
    return result, folder


def test_each_run_of_training_has_its_own_curves_which_name_its_data():
    stages = ("pretrain", "a"), ("pretrain", "b"), ("finetune", "c"), ("finetune", "d")
    history = [SimpleNamespace(stage=stage, source=source, stays=20) for stage, source in stages]
    assert [(plot.title, len(plot.lines)) for plot in training_plots(LOG, history).values()] == [
        ("Pretraining on 20 stays of a and 20 stays of b", 2),
        ("Fine-tuning on 20 stays of c", 1),
        ("Fine-tuning on 20 stays of c", 1),
        ("Fine-tuning on 20 stays of d", 1),
    ]


def test_the_page_works_offline_keeps_text_as_text_and_hides_small_counts(written, shown):
    result, folder = written
    page = shown(folder / "report.html")
    assert page.locator("script").count() == 0
    assert page.locator(".task h2").first.inner_text() == SCRIPT
    assert page.locator("#task-1 figcaption").all_inner_texts()[:5] == [
        *("ROC", "Precision and recall", "Calibration", "Decision curve"),
        "ROC of stays with =1+1",
    ]
    assert page.locator("#task-1 polyline.model").first.bounding_box()["width"] > 150
    for drawn in ("path.interval", "path.spread"):
        assert page.locator(f"#task-1 {drawn}").first.bounding_box()["height"] > 10
    difference = result.tasks["died"].comparisons["=1+1"].difference.text("auroc")
    assert "=1+1" in page.locator("#summary thead").inner_text()
    assert difference in page.locator("#summary").inner_text()
    ward = page.locator("#task-1 .subgroups tr", has_text=SCRIPT)
    assert ward.locator("td").first.inner_text() == "about 200"
    assert page.locator("#task-3 .classes tbody th").all_inner_texts() == ["0", "1", "2"]
    assert page.locator("#task-4").count() == 0
    assert page.locator("#summary tr").last.locator("td").all_inner_texts() == [
        *("300", "<10", "too few outcomes to judge")
    ]
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_each_figure_is_a_picture_of_its_own_beside_its_data(written, shown):
    result, folder = written
    pictures = sorted(folder.glob("figures/*.svg"))
    assert len(pictures) == shown(folder / "report.html").locator("figure").count()
    assert [file.with_suffix(".svg") for file in sorted(folder.glob("figures/*.csv"))] == pictures
    picture = shown(folder / "figures/died-roc-_1_1.svg")
    assert picture.locator("parsererror").count() == 0
    assert "=1+1" in picture.locator("text").all_text_contents()

    points = pd.read_csv(folder / "figures/died-roc-_1_1.csv").groupby("line")
    assert sorted(points.groups) == ["'=1+1", "chance", "model"]
    model, rows = points.get_group("model"), result.predictions.to_pandas()[:200]
    area = roc_auc_score(rows["label.died"], rows["died"])
    assert np.trapezoid(model["y"], model["x"]) == pytest.approx(area, abs=0.01)


def test_each_class_is_judged_against_the_rest(written):
    rows, task = written[0].predictions.to_pandas(), written[0].tasks["grade"]
    area = roc_auc_score(rows["label.grade"] == "2", rows["grade.2"])
    assert task.classes["2"].values["auroc"] == pytest.approx(area)


def test_the_page_needs_none_of_the_conversion_stack():
    check = "import sys, pulse_interop.reports.evaluation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert "jinja2" in loaded
    assert not {"polars", "pint", "pydantic", "rapidfuzz"} & set(loaded)

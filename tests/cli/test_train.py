import subprocess
import sys

import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from tests.training.ward import SMALL

SHAPE = [f"--setting=network.{name}={size}" for name, size in SMALL.items()]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_the_paper_preset_pretrains_then_learns_all_18_tasks(demo, tmp_path):
    data, short = demo("mimic-iv").path, ["--epochs=1", "--setting=tokens.max_events=200"]
    output = run("pretrain", data, "--out", tmp_path / "a", "--preset=paper", *SHAPE, *short)
    assert "none (pretrained only)" in output
    run("finetune", data, "--out", tmp_path / "b", "--from", tmp_path / "a", "--tasks=all", *short)
    model = pi.load_model(tmp_path / "b")
    untrained = [warning for warning in model.trained.warnings if "Not trained" in warning]
    labelled = set(pi.labels(data).columns[1:])
    trained = {target.name for target in model.trained.targets}
    assert len(labelled) == 18
    assert all(task in untrained[0] for task in labelled - trained)
    assert model.predict(data)["sofa_renal.0"].dropna().between(0, 1).sum() > 100


def test_a_small_site_starts_from_the_bundled_model_and_hears_that_it_cannot_be_judged(
    demo, tmp_path
):
    output = run("finetune", demo("omop").path, "--out", tmp_path / "tuned", "--epochs=1")
    assert "Starting from pulse-open" in output
    assert "Too few outcomes on validation to judge" in output
    with pytest.raises(pi.InputError, match="already exists"):
        run("finetune", demo("omop").path, "--out", tmp_path / "tuned")


def test_training_from_a_label_file_needs_none_of_the_conversion_stack(demo, tmp_path):
    data, labels = demo("omop").path, tmp_path / "labels.parquet"
    pi.labels(data, "los_3d", out=labels)
    absent = ["polars", "duckdb", "pint", "pydantic", "sqlalchemy", "pluggy", "isal", "lightgbm"]
    options = {"labels": str(labels), "preset": "tiny", "epochs": 1}
    code = f"import sys; sys.modules |= dict.fromkeys({absent}); import pulse_interop as pi; "
    code += f"pi.finetune(*sys.argv[1:], **{options})"
    subprocess.run([sys.executable, "-c", code, data, tmp_path / "model"], check=True)
    assert pi.load_model(tmp_path / "model").trained.facts()["tasks"] == "los_3d"

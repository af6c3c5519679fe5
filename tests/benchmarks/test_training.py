"""The benchmarks of training, at a size that only shows that they run and report truly."""

import json
import shutil
import subprocess
import sys
import tarfile
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import pulse_interop as pi

SMALL = ["network.width=16", "network.layers=1", "pretrain.epochs=2", "finetune.epochs=1"]
FLAGS = [word for setting in SMALL for word in ("--setting", setting)]


def run(benchmark, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{benchmark}", *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture(scope="module")
def data(open_data, tmp_path_factory):
    """P12's first 400 records, with their rows of the first split."""
    folder = tmp_path_factory.mktemp("data") / "p12"
    with tarfile.open(open_data / "p12/set-a.tar.gz") as archive:
        archive.extractall(folder, islice(archive, 400), filter="data")
    shutil.copyfile(open_data / "p12/Outcomes-a.txt", folder / "Outcomes-a.txt")
    kept = [file.stem for file in folder.rglob("*.txt")]
    parts = pd.read_csv(open_data / "p12/splits/raindrop-1.csv", dtype=str)
    (folder / "splits").mkdir()
    parts[parts["stay_id"].isin(kept)].to_csv(folder / "splits/raindrop-1.csv", index=False)
    return folder.parent


def test_the_p12_record_scores_the_test_part_with_a_model_that_never_saw_it(data, tmp_path):
    lines = run("p12", "--data", data, "--work", tmp_path, "--splits", 1, "--jobs", 1, *FLAGS)
    results = [json.loads(line) for line in lines if line.startswith("{")]
    areas = {(result["model"], result["labels"]): result["areas"] for result in results}
    assert set(areas) == {(name, share) for name in ("default", "LightGBM") for share in (1, 0.1)}

    parts = pd.read_csv(data / "p12/splits/raindrop-1.csv", dtype=str).set_index("stay_id")["part"]
    trained, tested = (parts == "train").sum(), parts.index[parts == "test"]
    died = pd.read_csv(data / "p12/Outcomes-a.txt", dtype={"RecordID": str}, index_col="RecordID")
    truth = died.loc[tested, "In-hospital_death"]
    for share in (1.0, 0.1):
        [folder] = tmp_path.glob(f"default*/split-1/labels-{share}")
        model = pi.load_model(folder)
        assert [stage.stays for stage in model.trained.history] == [trained, round(share * trained)]
        risks = model.predict(tmp_path / "dataset", hours=48).set_index("stay_id")
        risks = risks.loc[tested, "mortality_hospital"]
        expected = [roc_auc_score(truth, risks), average_precision_score(truth, risks)]
        assert areas["default", share] == pytest.approx(expected)
        assert any(f"{expected[0]:.4f} ± 0.0000" in line for line in lines)


def test_the_pretrain_benchmark_counts_the_events_that_the_model_logged(data, tmp_path):
    pi.convert("p12", data / "p12", tmp_path / "dataset")
    narrow = ["--setting", "network.feed_forward=16", "--setting", "network.heads=1"]
    lines = run("pretrain", tmp_path / "dataset", "--out", tmp_path / "model", *FLAGS, *narrow)
    first, second = (epoch["events"] for epoch in pi.load_model(tmp_path / "model").trained.log)
    assert any(line.startswith(f"the whole command: {first + second:,} events") for line in lines)
    assert any(line.startswith(f"epochs after the first: {second:,} events") for line in lines)

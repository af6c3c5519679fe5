"""The benchmarks of training, at a size that only shows that they run and report truly."""

import shutil
import subprocess
import sys
import tarfile
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import pulse_interop as pi
from benchmarks.accuracy.utility import gains, utility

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


def test_the_accuracy_table_scores_the_test_part_with_models_that_never_saw_it(data, tmp_path):
    parts = pd.read_csv(data / "p12/splits/raindrop-1.csv", dtype=str).set_index("stay_id")["part"]
    # So few records need a larger test part to be judged.
    parts.iloc[::3] = "test"
    parts.to_csv(data / "p12/splits/raindrop-1.csv")
    chosen = ["--studies", "p12", "--splits", 1, "--shares", 0.5]
    lines = run("accuracy", "--data", data, "--work", tmp_path, *chosen, *FLAGS)

    [folder] = tmp_path.glob("p12-1/default*")
    [stage] = pi.load_model(folder / "pretrained").trained.history
    assert stage.stays == (parts == "train").sum()
    died = pd.read_csv(data / "p12/Outcomes-a.txt", dtype={"RecordID": str}, index_col="RecordID")
    files = [folder / "network", folder / "scratch", folder.parent / "LightGBM"]
    risks = [pd.read_parquet(f"{file}-0.5-0.parquet").set_index("stay_id") for file in files]
    assert all(set(one.index) == set(parts.index[parts == "test"]) for one in risks)
    for measure in (roc_auc_score, average_precision_score):
        ours, scratch, trees = (
            measure(died.loc[one.index, "In-hospital_death"], one["mortality_hospital"])
            for one in risks
        )
        assert any(f"| {ours:.3f} ({scratch:.3f}) | {trees:.3f} |" in line for line in lines)


def test_the_challenges_utility_follows_its_definition():
    # Sepsis begins at hour 20 of the first stay, and never in the second.
    hours = np.array([5, 8, 11, 14, 20, 23, 24, 7.0])
    gain = gains(np.array([0] * 7 + [1]), hours, np.array([0, 0, 0, 1, 1, 1, 1, 0]))
    assert gain == pytest.approx([-0.05, 0, 0.5, 1, 1 / 3 + 4 / 3, 2, 0, -0.05])
    twice, is_odd = np.tile(gain, 2), np.arange(16) < 8
    assert utility(twice, twice, is_odd) == pytest.approx(1)
    assert utility(twice, np.ones(16), is_odd) == pytest.approx(1 - 0.1 / (3.5 + 5 / 3))


def test_the_pretrain_benchmark_counts_the_events_that_the_model_logged(data, tmp_path):
    pi.convert("p12", data / "p12", tmp_path / "dataset")
    narrow = ["--setting", "network.feed_forward=16", "--setting", "network.heads=1"]
    lines = run("pretrain", tmp_path / "dataset", "--out", tmp_path / "model", *FLAGS, *narrow)
    first, second = (epoch["events"] for epoch in pi.load_model(tmp_path / "model").trained.log)
    assert any(line.startswith(f"the whole command: {first + second:,} events") for line in lines)
    assert any(line.startswith(f"epochs after the first: {second:,} events") for line in lines)

"""Hospital death on P12's five published splits at 48 hours, beside LightGBM.

    python benchmarks/p12.py --work /tmp/p12 [--preset paper] [--setting pretrain.epochs=10]

Each split's model is pretrained on that split's training part alone. The data is found through
PULSE_INTEROP_DATA. Run again with the same settings, the command goes on from what --work holds.
"""

import argparse
import json
import logging
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import pulse_interop as pi
from pulse_interop.api.questions import parse_label_file
from pulse_interop.cli.options import settings_from
from pulse_interop.cli.printing import print_table
from pulse_interop.evaluation.baseline import baseline_risks
from pulse_interop.model.inference import predict
from pulse_interop.tasks.splits import SplitDataset, as_split
from pulse_interop.training.metrics import auroc, average_precision

HOURS = 48
TASK = "mortality_hospital"
SHARES = (1.0, 0.1)
CORES = os.cpu_count() or 1


def with_fewer_labels(parts: pa.Table, share: float, seed: int) -> pa.Table:
    """Keep a random share of the training part, and the other parts whole."""
    train = np.flatnonzero(parts["part"].to_numpy() == "train")
    dropped = np.random.default_rng(seed).permutation(train)[round(share * len(train)) :]
    return parts.take(np.setdiff1d(np.arange(parts.num_rows), dropped))


def run_split(number: int, options: argparse.Namespace) -> list[dict]:
    prefix = f"%(asctime)s split {number}: "
    logging.basicConfig(level=logging.INFO, format=prefix + "%(message)s", force=True)
    dataset = pi.open_dataset(options.work / "dataset")
    file = options.work / "labels.parquet"
    labels = parse_label_file(file).labels(dataset)
    data = SplitDataset.of(dataset, as_split(options.data / f"p12/splits/raindrop-{number}.csv"))
    parts, test = data.parts, labels.of_stays(data.stay_ids("test")).table
    truth = test[TASK].to_numpy()
    folder = options.work / " ".join([options.preset, *options.setting]) / f"split-{number}"
    shared = {"preset": options.preset, "settings": settings_from(options.setting)}

    def trained(name: str, train: partial) -> pi.Model:
        if (folder / name).exists():
            return pi.load_model(folder / name)
        return train(dataset, folder / name, **shared)

    start = trained("pretrained", partial(pi.pretrain, splits=parts))
    results = []
    for share in options.shares:
        reduced = with_fewer_labels(parts, share, number)
        tuning = partial(pi.finetune, start=start, labels=file, splits=reduced)
        model = trained(f"labels-{share}", tuning).trained
        risks = {
            options.preset: predict(model, dataset, HOURS, test["stay_id"]).risks,
            "LightGBM": baseline_risks(dataset, labels, reduced),
        }
        for name, table in risks.items():
            areas = (area(truth, table[TASK].to_numpy()) for area in (auroc, average_precision))
            results.append({"model": name, "labels": share, "split": number, "areas": [*areas]})
            print(json.dumps(results[-1]), flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=os.environ.get("PULSE_INTEROP_DATA"))
    parser.add_argument("--preset", default="default")
    parser.add_argument("--setting", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--splits", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--shares", type=float, nargs="+", default=SHARES)
    parser.add_argument("--jobs", type=int, default=min(CORES, 5), help="splits side by side")
    options = parser.parse_args()

    if not (options.work / "labels.parquet").exists():
        dataset = pi.convert("p12", options.data / "p12", options.work / "dataset", overwrite=True)
        pi.labels(dataset, TASK, HOURS, cohort="all", out=options.work / "labels.parquet")
    # Jobs that each take every core spend their time waiting for one another's threads.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(CORES // options.jobs, 1)))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        splits = list(pool.map(partial(run_split, options=options), options.splits))

    rows = []
    for results in zip(*splits, strict=True):
        areas = np.array([result["areas"] for result in results]).T
        figures = (f"{area.mean():.4f} ± {area.std():.4f}" for area in areas)
        rows.append([results[0]["model"], f"{results[0]['labels']:.0%}", *figures])
    print_table(["model", "labels", "AUROC", "average precision"], rows)


if __name__ == "__main__":
    main()

"""Accuracy with the default settings, beside LightGBM in the same run.

    python -m benchmarks.accuracy --work /tmp/accuracy [--studies eicu p19] [--shares 1 0.1]

The data is found through PULSE_INTEROP_DATA. Run again, the command goes on from what --work holds,
and several runs with other --studies or --splits may share that folder. With a share of the labels,
a network that was not pretrained stands in brackets. "On the others" is the difference on the
patients who had no part in choosing the settings.
"""

import argparse
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.accuracy import scores
from benchmarks.accuracy.studies import FOLDS, STUDIES, Study, drawn
from pulse_interop.cli.options import settings_from
from pulse_interop.evaluation.baseline import baseline_risks
from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.inference import predict
from pulse_interop.model.trained import BUNDLED, TrainedModel, load_trained
from pulse_interop.outputs import replacing
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.splits import SplitDataset, as_split
from pulse_interop.training.finetuning import finetune
from pulse_interop.training.pretraining import pretrain
from pulse_interop.training.settings import load_settings

# Three times what `evaluate --baseline` takes, so that a rare outcome does not starve the trees.
TREE_EXAMPLES = 300_000


@dataclass(frozen=True)
class Trial:
    """One split of a study, with a share of its training patients' labels."""

    study: Study
    number: int
    share: float
    preset: str
    changes: dict[str, object]
    # Where this split's results are kept: the trees', and the networks' of these settings.
    tree_folder: Path
    folder: Path

    def data(self, share: float) -> SplitDataset:
        parts, stays = self.study.splits[self.number - 1], self.study.dataset.stay_table
        patients = stays["patient_id"].take(pc.index_in(parts["stay_id"], stays["stay_id"]))
        is_labelled = drawn(patients.to_pylist(), f"labelled {self.number}") < share
        kept = parts.filter(is_labelled | (parts["part"].to_numpy() != "train"))
        return SplitDataset.of(self.study.dataset, as_split(kept))

    def start(self) -> TrainedModel:
        if not self.study.pretrains and self.preset == "default":
            return load_trained(BUNDLED)
        if not (folder := self.folder / "pretrained").exists():
            pretrain([self.data(1)], load_settings(self.preset, None, self.changes)).save(folder)
        return load_trained(folder)

    def network(self, *, pretrained: bool) -> TrainedModel:
        start = self.start() if pretrained else None
        settings = load_settings(self.preset, None, self.changes, start)
        is_hourly = ARCHITECTURES[settings.tokens.form].trailing
        labels = self.study.hourly if is_hourly else self.study.judged[0]
        return finetune([(self.data(self.share), labels)], settings, start)

    def risks(self) -> list[dict[str, pd.DataFrame]]:
        """For each of the study's judged labels, return every model's risks on the test part."""
        models = {
            "network": (self.folder, self._network_risks(pretrained=True)),
            scores.TREES: (self.tree_folder, self._tree_risks),
        }
        if self.share < 1:
            models["scratch"] = self.folder, self._network_risks(pretrained=False)
        return [
            {
                name: self._kept(folder / f"{name}-{self.share:g}-{index}.parquet", find, labels)
                for name, (folder, find) in models.items()
            }
            for index, labels in enumerate(self.study.judged)
        ]

    def _tested(self, labels: Labels) -> np.ndarray:
        return np.flatnonzero(pc.is_in(labels.table["stay_id"], self.data(1).stay_ids("test")))

    def _kept(self, file: Path, find: Callable[[Labels], pa.Table], labels: Labels) -> pd.DataFrame:
        if not file.exists():
            risks = find(labels).to_pandas().assign(row=self._tested(labels), split=self.number)
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as draft:
                risks.to_parquet(draft)
        return pd.read_parquet(file)

    def _network_risks(self, *, pretrained: bool) -> Callable[[Labels], pa.Table]:
        model = cache(partial(self.network, pretrained=pretrained))

        def find(labels: Labels) -> pa.Table:
            rows = labels.table.take(self._tested(labels))
            return predict(
                model(), self.study.dataset, rows["hour"].to_numpy(), rows["stay_id"]
            ).risks

        return find

    def _tree_risks(self, labels: Labels) -> pa.Table:
        parts = self.data(self.share).parts
        return baseline_risks(self.study.dataset, labels, parts, most_examples=TREE_EXAMPLES)


def report(name: str, study: Study, share: float, options: argparse.Namespace) -> None:
    found, changes = [], settings_from(options.setting)
    for number in options.splits:
        folder = options.work / f"{name}-{number}"
        own = folder / " ".join([options.preset, *options.setting])
        found.append(Trial(study, number, share, options.preset, changes, folder, own).risks())
    for index, labels in enumerate(study.judged):
        risks = {model: pd.concat(one[index][model] for one in found) for model in found[0][index]}
        splits = ", ".join(map(str, options.splits))
        print(f"\n{name}, {labels.question.hours.phrase()}, {share:.0%} of labels, splits {splits}")
        for row in (scores.COLUMNS, *scores.rows(study, labels, risks)):
            print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=os.environ.get("PULSE_INTEROP_DATA"))
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--splits", type=int, nargs="+", default=range(1, FOLDS + 1))
    parser.add_argument("--shares", type=float, nargs="+", default=(1, 0.1))
    parser.add_argument("--preset", default="default")
    parser.add_argument("--setting", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("pulse_interop").setLevel(logging.INFO)
    for name in options.studies:
        study = STUDIES[name](options.data, options.work)
        for share in options.shares:
            report(name, study, share, options)


if __name__ == "__main__":
    main()

"""What every study works with: the data, the starting model, and ways to train and score."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.evaluation.comparators import risk_matrix
from pulse_interop.evaluation.evaluation import shared_tasks
from pulse_interop.evaluation.metrics import Kind, measure
from pulse_interop.evaluation.provenance import unseen_stays
from pulse_interop.model.inference import predict
from pulse_interop.model.trained import TrainedModel, load_trained
from pulse_interop.outputs import Output
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.splits import Split, SplitDataset, SplitRule
from pulse_interop.training.finetuning import finetune
from pulse_interop.training.metrics import Array
from pulse_interop.training.settings import Settings

logger = logging.getLogger(__name__)

# One task's figures in one run.
Row: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    study: str
    dataset: Dataset
    labels: Labels
    # Labels the cohort for another hour of prediction.
    labels_at: Callable[[float], Labels]
    # The user's settings, with a study's changes over them.
    settings_with: Callable[[Mapping[str, object]], Settings]
    start: TrainedModel | None
    # None unless the user named one.
    split: Split | None
    all_stays: bool
    output: Output
    # For cross-validation alone.
    folds_by_site: bool = False
    baseline: bool = False

    @property
    def start_name(self) -> str:
        return self.start.name if self.start else "scratch"

    @cached_property
    def settings(self) -> Settings:
        return self.settings_with({})

    @cached_property
    def data(self) -> SplitDataset:
        return SplitDataset.of(self.dataset, self.split or SplitRule(self.settings.split_seed))

    @cached_property
    def method(self) -> dict[str, Any]:
        """All that a run's result depends on, beyond its place in the study."""
        labels, hours = self.labels, self.labels.question.hours
        rows = labels.stay_rows(self.dataset.stay_table)
        labelled = np.column_stack([rows, labels.hours, labels.answers(labels.targets)]).tobytes()
        return {
            "study": self.study,
            "source": self.dataset.manifest.source,
            "dataset": self.dataset.fingerprint,
            "tasks": [task.name for task in self.labels.targets],
            "hours": hours.single or str(hours),
            "labels": hashlib.sha256(labelled).hexdigest()[:12],
            "split": "folds by site" if self.folds_by_site else self.data.rule,
            "all_stays": self.all_stays,
            "start": [self.start_name, self.start and self.start.version],
            "settings": asdict(replace(self.settings, device="", checkpoint_seconds=0)),
        }

    @cached_property
    def store(self) -> Path:
        """Where finished runs are kept. Other inputs get another folder, so they never mix."""
        return self.output.path / f".runs-{_digest(self.method)}"

    def test_stays(self, data: SplitDataset) -> pa.Array:
        """Return the labelled test stays, less any that the starting model has seen."""
        tested = self.labels.of_stays(data.stay_ids("test")).of_stays(self._unseen)
        if not tested:
            raise InputError(
                f"No labelled stay is in the test part and new to {self.start_name}. Choose other "
                "--splits, or start --from scratch."
            )
        return tested.stay_ids

    @cached_property
    def _unseen(self) -> pa.Array:
        if self.start is None or self.all_stays:
            return self.dataset.stay_table["stay_id"]
        unseen = unseen_stays(self.start, self.dataset, self.data)
        if unseen.doubt:
            logger.warning(unseen.doubt)
        return unseen.stay_ids

    @cached_property
    def tested(self) -> pa.Array:
        """The test stays, those that only another hour's cohort has among them."""
        stay_ids = self.data.stay_ids("test")
        return stay_ids.filter(pc.is_in(stay_ids, self._unseen))

    def finetune(
        self, settings: Settings, start: TrainedModel | None, data: SplitDataset | None = None
    ) -> TrainedModel:
        return finetune([(data or self.data, self.labels)], settings, start, self.output.work)

    def kept(self, name: str, train: Callable[[], TrainedModel]) -> TrainedModel:
        """Train a model that several runs need only once, even across a restart."""
        folder = self.store / name
        if not folder.exists():
            train().save(folder)
        return load_trained(folder, self.settings.device)

    def risks(
        self, model: TrainedModel, stay_ids: pa.Array, labels: Labels | None = None
    ) -> tuple[Labels, pa.Table]:
        """Return some stays' labels for the model's tasks, and its risks."""
        labels = (labels or self.labels).of_stays(stay_ids)
        labels = labels.only(shared_tasks(model, labels))
        names = [task.name for task in labels.targets]
        found = predict(model, self.dataset, labels.hours, labels.table["stay_id"], tasks=names)
        return labels.where(found.fits), found.risks.filter(found.fits)

    def score(
        self, model: TrainedModel, stay_ids: pa.Array, labels: Labels | None = None
    ) -> list[Row]:
        labels, risks = self.risks(model, stay_ids, labels)
        note = {"note": " ".join(model.warnings) or None}
        return [scored(task, labels, risk_matrix(task, risks)) | note for task in labels.targets]


def scored(task: Target, labels: Labels, risks: Array) -> Row:
    truth = task.indicators(labels.table)
    labelled = ~np.isnan(truth[:, 0])
    stay = labels.table["stay_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    kind: Kind = "regression" if task.kind == "regression" else "risk"
    scores = measure(truth[labelled], risks[labelled], stays=stay[labelled], kind=kind)
    return {"task": task.name, "stays": scores.stays, "outcomes": scores.outcomes} | scores.values


def _digest(contents: object) -> str:
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:12]

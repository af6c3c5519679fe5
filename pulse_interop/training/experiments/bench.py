"""What every study works with: the data, the starting model, and ways to train and score."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from pulse_interop.model.inference import predict
from pulse_interop.model.trained import TrainedModel, load_trained
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.label_files import label_hours
from pulse_interop.tasks.splits import split, split_rule
from pulse_interop.training.corpus import Part
from pulse_interop.training.evaluation import among, risk_matrix, shared_tasks
from pulse_interop.training.finetuning import finetune
from pulse_interop.training.metrics import Array, measure
from pulse_interop.training.provenance import unseen_stays
from pulse_interop.training.settings import Settings

# One task's figures in one run.
Row: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    study: str
    dataset: Dataset
    labels: pa.Table
    # Labels the cohort for another hour of prediction.
    labels_at: Callable[[float], pa.Table]
    # The user's settings, with a study's changes over them.
    settings_with: Callable[[Mapping[str, Any]], Settings]
    start: TrainedModel | None
    splits: Any
    all_stays: bool
    out: Path

    @property
    def start_name(self) -> str:
        return self.start.name if self.start else "scratch"

    @cached_property
    def settings(self) -> Settings:
        return self.settings_with({})

    @cached_property
    def part(self) -> Part:
        parts = split(self.dataset.stay_table, self.splits, self.settings.split_seed)
        return Part(self.dataset, parts)

    @cached_property
    def method(self) -> dict[str, Any]:
        """All that a run's result depends on, beyond its place in the study."""
        return {
            "study": self.study,
            "source": self.dataset.manifest.source,
            "dataset": self.dataset.manifest.fingerprint,
            # Another mapping changes the audit, though it may leave the fingerprint.
            "audit": _digest(self.dataset.audit_table.to_pydict()),
            "tasks": self.labels.column_names[1:],
            "hours": label_hours(self.labels),
            "labels": _digest(self.labels.to_pydict()),
            "split": split_rule(self.part.parts),
            "all_stays": self.all_stays,
            "start": [self.start_name, self.start and self.start.version],
            "settings": asdict(replace(self.settings, device="", checkpoint_seconds=0)),
        }

    @cached_property
    def store(self) -> Path:
        """Where finished runs are kept. Other inputs get another folder, so they never mix."""
        return self.out / f".runs-{_digest(self.method)}"

    @property
    def work(self) -> Path:
        return self.store / "work"

    def test_stays(self, part: Part) -> pa.ChunkedArray:
        """Return the part's labelled test stays, less any that the starting model has seen."""
        tested = among(part.stays("test"), self._unseen)
        if not among(self.labels, tested["stay_id"]).num_rows:
            raise InputError(
                f"No labelled stay is in the test part and new to {self.start_name}. Choose other "
                "--splits, or start --from scratch."
            )
        return tested["stay_id"]

    @cached_property
    def _unseen(self) -> Any:
        if self.start is None or self.all_stays:
            return self.dataset.stay_table["stay_id"]
        return unseen_stays(self.start, self.dataset, self.splits)

    @cached_property
    def tested(self) -> pa.ChunkedArray:
        return self.test_stays(self.part)

    def finetune(
        self, settings: Settings, start: TrainedModel | None, part: Part | None = None
    ) -> TrainedModel:
        hours = label_hours(self.labels)
        return finetune(part or self.part, self.labels, hours, settings, start, self.work)

    def kept(self, name: str, train: Callable[[], TrainedModel]) -> TrainedModel:
        """Train a model that several runs need only once, even across a restart."""
        folder = self.store / name
        if not folder.exists():
            train().save(folder)
        return load_trained(folder, self.settings.device)

    def score(
        self, model: TrainedModel, stay_ids: pa.ChunkedArray, labels: pa.Table | None = None
    ) -> list[Row]:
        labels = among(self.labels if labels is None else labels, stay_ids)
        tasks = shared_tasks(model, labels)
        hours = label_hours(labels)
        found = predict(model, self.dataset, hours, labels["stay_id"])
        labels, risks = labels.filter(found.fits), found.risks.filter(found.fits)
        note = {"note": " ".join(model.warnings) or None}
        return [scored(task, labels, risk_matrix(task, risks)) | note for task in tasks]


def scored(task: Target, labels: pa.Table, risks: Array) -> Row:
    truth = task.indicators(labels)
    labelled = ~np.isnan(truth[:, 0])
    scores = measure(truth[labelled], risks[labelled])
    return {"task": task.name, "stays": scores.stays, "outcomes": scores.outcomes} | scores.values


def _digest(contents: object) -> str:
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:12]

"""What `evaluate` returns, and what of it goes into `metrics.json`."""

from dataclasses import dataclass, field
from typing import Any, Final

import pyarrow as pa

from pulse_interop.evaluation.cohort import Description
from pulse_interop.evaluation.curves import Curves
from pulse_interop.evaluation.metrics import Scores
from pulse_interop.evaluation.thresholds import OperatingPoint
from pulse_interop.model.stages import Stage
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.hours import Hours

BASELINE: Final = "LightGBM"


@dataclass(frozen=True)
class Comparison:
    """The model and a comparator, on those predictions that both have."""

    model: Scores
    other: Scores
    # The model's metrics less the comparator's, on the same resamples.
    difference: Scores
    model_curves: Curves | None
    other_curves: Curves | None

    def to_json(self) -> dict[str, Any]:
        return _to_json({"model": self.model, "other": self.other, "difference": self.difference})


@dataclass(frozen=True)
class TaskEvaluation:
    """One task's figures. Groups, classes and hours with too few outcomes are left out."""

    target: Target
    scores: Scores
    curves: Curves | None = None
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    # By "sex", "age", "site" and each column of the user's file.
    subgroups: dict[str, dict[str, Scores]] = field(default_factory=dict)
    # Each class against all the others.
    classes: dict[str, Scores] = field(default_factory=dict)
    # By hour or band of hours, with the median hour of each.
    by_hour: dict[str, Scores] = field(default_factory=dict)
    median_hours: dict[str, float] = field(default_factory=dict)
    thresholds: list[OperatingPoint] = field(default_factory=list)
    cohort: dict[str, Description] = field(default_factory=dict)

    @property
    def main_metric(self) -> str:
        return "mean_absolute_error" if self.target.kind == "regression" else "auroc"

    @property
    def baseline(self) -> Scores | None:
        return self.comparisons[BASELINE].other if BASELINE in self.comparisons else None

    @property
    def difference(self) -> Scores | None:
        """The model's metrics less the baseline's."""
        return self.comparisons[BASELINE].difference if BASELINE in self.comparisons else None

    def to_json(self) -> dict[str, Any]:
        compared = {"baseline": self.baseline, "difference": self.difference}
        return {
            **self.scores.to_json(),
            **{name: scores.to_json() for name, scores in compared.items() if scores},
            "comparisons": {name: one.to_json() for name, one in self.comparisons.items()},
            "subgroups": {by: _to_json(groups) for by, groups in self.subgroups.items()},
            "classes": _to_json(self.classes),
            "by_hour": _to_json(self.by_hour),
            "thresholds": {f"{one.threshold:g}": one.to_json() for one in self.thresholds},
        }


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A model's figures on one dataset, by task."""

    model: str
    version: str
    source: str
    synthetic: bool
    # The hour of prediction, or several as `--hours` takes them.
    hours: float | str
    # True only where it is shown that the model was trained on none of the scored stays. False
    # where they were scored regardless, and None where it cannot be told.
    held_out: bool | None
    stays: int
    # For alarms: the hours after one in which no other is raised.
    silence: float | None
    # How the baseline's training stays were chosen, if there is one.
    baseline_method: str | None
    # What is wrong with the model on this data, and what limits the evaluation itself.
    findings: list[str]
    warnings: list[str]
    # How many of the dataset's stays each step removed, in order.
    flow: dict[str, int]
    tasks: dict[str, TaskEvaluation]

    # None of the rest is in `metrics.json`.
    # The model's training: its datasets, and a row for each epoch.
    history: list[Stage]
    log: list[dict[str, Any]]
    # A row for each scored stay and hour, with its risks and labels. It is patient data.
    predictions: pa.Table

    def to_json(self) -> dict[str, Any]:
        """Return the contents of `metrics.json`."""
        apart = ("history", "log", "predictions")
        facts = {name: value for name, value in vars(self).items() if name not in apart}
        return facts | {"tasks": {name: task.to_json() for name, task in self.tasks.items()}}

    @property
    def when(self) -> str:
        return Hours.parse(self.hours).phrase()

    @property
    def comparators(self) -> list[str]:
        return list(dict.fromkeys(name for one in self.tasks.values() for name in one.comparisons))

    def __repr__(self) -> str:
        lines = [f"{self.model} on {self.stays:,} stays of {self.source} at {self.when}"]
        for name, task in self.tasks.items():
            title = "AUROC" if task.main_metric == "auroc" else "mean absolute error"
            lines.append(f"  {name}: {title} {task.scores.text(task.main_metric)}")
        return "\n".join([*lines, *self.findings, *self.warnings])


def _to_json(scores: dict[str, Scores]) -> dict[str, Any]:
    return {name: one.to_json() for name, one in scores.items()}

"""A task's curves, and a model's training curves.

The curves move in steps of at least 10 stays, so that no one stay shows in them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from pulse_interop.inspection.suppression import MIN_CELL_SIZE
from pulse_interop.reports.charts import Axis, Line, Plot

Array: TypeAlias = npt.NDArray[Any]

_MOST_STEPS = 200
_MOST_CALIBRATION_GROUPS = 10
_STAGES = {"pretrain": "Pretraining", "finetune": "Fine-tuning"}


@dataclass(frozen=True)
class Ranked:
    """Running totals from the highest risk down, at the end of each group of stays."""

    stays: Array
    outcomes: Array
    expected: Array
    # The lowest risk so far.
    threshold: Array

    @classmethod
    def in_groups(cls, truth: Array, risks: Array, most: int) -> Self:
        order = np.argsort(-risks, kind="stable")
        descending = risks[order].astype(float)
        size = max(MIN_CELL_SIZE, len(risks) // most)
        ends = [0]
        while ends[-1] < len(risks):
            # Equal risks stay in one group, since no threshold parts them.
            lowest = descending[min(ends[-1] + size, len(risks)) - 1]
            end = int(np.searchsorted(-descending, -lowest, side="right"))
            ends.append(end if len(risks) - end >= size else len(risks))
        stays = np.array(ends[1:])
        outcomes = truth[order].cumsum(dtype=float)[stays - 1]
        return cls(stays, outcomes, descending.cumsum()[stays - 1], descending[stays - 1])

    def roc(self) -> tuple[Array, Array]:
        false = self.stays - self.outcomes
        return np.append(0, false / false[-1]), np.append(0, self.outcomes / self.outcomes[-1])

    def precision_recall(self) -> tuple[Array, Array]:
        return self.outcomes / self.outcomes[-1], self.outcomes / self.stays

    def calibration(self) -> tuple[Array, Array]:
        stays, outcomes, expected = np.diff([self.stays, self.outcomes, self.expected], prepend=0)
        return expected / stays, outcomes / stays

    def net_benefit(self) -> tuple[Array, Array]:
        """Vickers and Elkin's: true positives, less false ones weighed by the threshold's odds."""
        odds = self.threshold / np.maximum(1 - self.threshold, 1e-9)
        return self.threshold, (self.outcomes - (self.stays - self.outcomes) * odds) / self.stays[
            -1
        ]


def task_plots(truth_NC: Array, risks_NC: Array, baseline_NC: Array | None) -> list[Plot]:
    """Draw a task that has both outcomes. Several classes are pooled."""
    truth, prevalence = truth_NC.ravel(), float(truth_NC.mean())
    given = {"model": risks_NC} | ({} if baseline_NC is None else {"baseline": baseline_NC})
    groups = int(np.clip(truth.sum() // (MIN_CELL_SIZE / 2), 3, _MOST_CALIBRATION_GROUPS))
    roc, precision, calibration, benefit = [], [], [], []
    for name, risks in given.items():
        fine = Ranked.in_groups(truth, risks.ravel(), _MOST_STEPS)
        coarse = Ranked.in_groups(truth, risks.ravel(), groups)
        roc.append(Line(name, *fine.roc(), name))
        precision.append(Line(name, *fine.precision_recall(), name))
        calibration.append(Line(name, *coarse.calibration(), name, dots=True))
        benefit.append(Line(name, *fine.net_benefit(), name))

    risk = Axis.around([0, *(max(*line.xs, *line.ys) for line in calibration)])
    roc.append(Line("chance", (0, 1), (0, 1), "guide"))
    precision.append(Line("chance", (0, 1), (prevalence, prevalence), "guide"))
    calibration.append(Line("ideal", (0, 1), (0, 1), "guide"))
    plots = [
        Plot("ROC", "1 – specificity", "Sensitivity", roc),
        Plot("Precision and recall", "Recall", "Precision", precision),
        Plot("Calibration", "Predicted risk", "Observed share", calibration, risk, risk),
    ]
    if truth_NC.shape[1] == 1:
        thresholds = np.linspace(0, prevalence, 20)
        everyone = prevalence - (1 - prevalence) * thresholds / (1 - thresholds)
        benefit.append(Line("treat all", thresholds, everyone, "guide"))
        offered = Axis.around([threshold for line in benefit for threshold in line.xs])
        # Room below 0 shows where acting on the model does harm.
        gained = Axis(-prevalence / 4, prevalence * 1.05)
        plots.append(
            Plot("Decision curve", "Risk threshold", "Net benefit", benefit, offered, gained)
        )
    return plots


def training_plots(log: Sequence[Mapping[str, Any]]) -> list[Plot]:
    """Draw each run's losses, and its validation AUROC where it has one."""
    plots = []
    for run in _runs(log):
        stage = _STAGES.get(run[0]["stage"], run[0]["stage"])
        losses = [
            *_by_epoch(run, "validation_loss", "validation", "model"),
            *_by_epoch(run, "train_loss", "training", "guide"),
        ]
        auroc = list(_by_epoch(run, "validation_auroc", "validation", "model"))
        for measure, lines in (("Loss", losses), ("AUROC", auroc)):
            if lines:
                epochs = Axis(0, max(run[-1]["epoch"], 4))
                values = Axis.around([value for line in lines for value in line.ys])
                plots.append(Plot(f"{stage}: {measure}", "Epoch", measure, lines, epochs, values))
    return plots


def _runs(log: Sequence[Mapping[str, Any]]) -> list[list[Mapping[str, Any]]]:
    runs: list[list[Mapping[str, Any]]] = []
    for row in log:
        last = runs[-1][-1] if runs else None
        if last is None or last["stage"] != row["stage"] or last["epoch"] >= row["epoch"]:
            runs.append([])
        runs[-1].append(row)
    return runs


def _by_epoch(run: list[Mapping[str, Any]], key: str, name: str, style: str) -> Iterator[Line]:
    rows = [row for row in run if row.get(key) is not None and math.isfinite(row[key])]
    if rows:
        yield Line(name, [row["epoch"] for row in rows], [row[key] for row in rows], style, True)

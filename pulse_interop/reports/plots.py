"""The plots of an evaluation, each under the name that its files get."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from pulse_interop.inspection.suppression import counted
from pulse_interop.reports.charts import Axis, Histogram, Line, Plot

if TYPE_CHECKING:
    from pulse_interop.evaluation.curves import Curves
    from pulse_interop.evaluation.results import Evaluation, TaskEvaluation
    from pulse_interop.model.stages import Stage

_STAGES: Final = {"pretrain": "Pretraining", "finetune": "Fine-tuning"}
_COMPARATOR_STYLES: Final = ("second", "third", "fourth")
_BARS: Final = 20
_NEARLY_ALL: Final = 0.99
# For each metric: its title, and the value of a guide line.
_BY_HOUR: Final = {
    "auroc": ("AUROC", 0.5),
    "observed_to_expected": ("Observed to expected", 1),
    "mean_absolute_error": ("Mean absolute error", 0),
}


def task_plots(result: "Evaluation", task: "TaskEvaluation") -> dict[str, Plot]:
    """A comparator that lacks over 1% of the predictions gets plots of its own, on those it has."""
    if task.curves is None:
        return {}
    styles = dict(zip(result.comparators, cycle(_COMPARATOR_STYLES))) | {"model": "model"}
    together = {"model": task.curves}
    apart: dict[str, Plot] = {}
    for name, one in task.comparisons.items():
        if one.model_curves is None or one.other_curves is None:
            continue
        if one.model.predictions >= _NEARLY_ALL * task.scores.predictions:
            together[name] = one.other_curves
        else:
            pair = {"model": one.model_curves, name: one.other_curves}
            where = f" of stays with {name}"
            apart |= {f"{kind}-{name}": plot for kind, plot in _plots(pair, styles, task, where)}
    return dict(_plots(together, styles, task)) | apart | dict(_by_hour(task))


def _plots(
    curves: Mapping[str, "Curves"],
    styles: Mapping[str, str],
    task: "TaskEvaluation",
    where: str = "",
) -> Iterator[tuple[str, Plot]]:
    ranked = {name: one.ranked for name, one in curves.items() if one.ranked}
    if ranked:
        prevalence = float(ranked["model"].outcomes[-1] / ranked["model"].predictions[-1])
        roc = [Line(name, *one.roc(), styles[name]) for name, one in ranked.items()]
        roc.append(Line("chance", (0, 1), (0, 1), "guide"))
        yield "roc", Plot(f"ROC{where}", "1 – specificity", "Sensitivity", roc)
        found = [Line(name, *one.precision_recall(), styles[name]) for name, one in ranked.items()]
        found.append(Line("chance", (0, 1), (prevalence, prevalence), "guide"))
        yield "precision-recall", Plot(f"Precision and recall{where}", "Recall", "Precision", found)
    yield "calibration", _calibration(curves, styles, f"Calibration{where}")
    if task.target.kind == "binary":
        benefit = [
            Line(name, *one.net_benefit(), styles[name])
            for name, one in ranked.items()
            if curves[name].kind == "risk"
        ]
        thresholds = np.linspace(0, prevalence, 20)
        everyone = prevalence - (1 - prevalence) * thresholds / (1 - thresholds)
        benefit.append(Line("treat all", thresholds, everyone, "guide"))
        offered = Axis.around([threshold for line in benefit for threshold in line.xs])
        # Room below 0 shows where acting on the model does harm.
        gained = Axis(-prevalence / 4, prevalence * 1.05)
        title = f"Decision curve{where}"
        yield "decision", Plot(title, "Risk threshold", "Net benefit", benefit, offered, gained)


def _calibration(curves: Mapping[str, "Curves"], styles: Mapping[str, str], title: str) -> Plot:
    """Only the model's line has intervals and a histogram, or none could be read."""
    lines = [
        Line(name, one.predicted, one.observed, styles[name], True, (one.low, one.high))
        if name == "model"
        else Line(name, one.predicted, one.observed, styles[name], True)
        for name, own in curves.items()
        if (one := own.calibration)
    ]
    model = curves["model"]
    drawn = [value for line in lines for values in line.columns() for value in values]
    axis = Axis.around([min(0, *drawn) if model.kind == "regression" else 0, *drawn])
    lines.append(Line("ideal", (axis.low, axis.high), (axis.low, axis.high), "guide"))
    within = model.risks.clip(axis.low, axis.high)
    counts = np.histogram(within, _BARS, (axis.low, axis.high * (1 + 1e-6)))[0]
    shares = np.where(counts >= model.least, counts / len(within), 0).round(4)
    titles = ("Predicted risk", "Observed share")
    if model.kind == "regression":
        titles = ("Mean prediction", "Mean observed")
    return Plot(title, *titles, lines, axis, axis, Histogram(axis, shares.tolist()))


def _by_hour(task: "TaskEvaluation") -> Iterator[tuple[str, Plot]]:
    for metric, (title, guide) in _BY_HOUR.items():
        points = [
            (task.median_hours[name], value, *ends)
            for name, scores in task.by_hour.items()
            if (value := scores.values.get(metric)) is not None
            and (ends := scores.intervals[metric])
        ]
        if len(points) > 1:
            hours, values, lows, highs = zip(*points, strict=True)
            x_axis, y_axis = Axis.around([0, *hours]), Axis.around([guide, *lows, *highs])
            lines = [Line("model", hours, values, "model", True, (lows, highs))]
            if guide:
                name = "chance" if metric == "auroc" else "ideal"
                lines.append(Line(name, (0, x_axis.high), (guide, guide), "guide"))
            plot = Plot(f"{title} by hour", "Hour of the stay", title, lines, x_axis, y_axis)
            yield f"{metric}-by-hour", plot


def training_plots(log: Sequence[Mapping[str, Any]], history: Sequence["Stage"]) -> dict[str, Plot]:
    """Draw each run's losses, and its validation AUROC where it has one."""
    plots, runs = {}, _runs(log)
    for number, run in enumerate(runs, start=1):
        stage = run[0]["stage"]
        datasets = [one for one in history if one.stage == stage]
        alike = [id(one) for one in runs if one[0]["stage"] == stage]
        if len(alike) == len(datasets):
            datasets = [datasets[alike.index(id(run))]]
        data = " and ".join(f"{counted(one.stays)} stays of {one.source}" for one in datasets)
        title = _STAGES.get(stage, stage) + (f" on {data}" if data else "")
        losses = [
            *_by_epoch(run, "validation_loss", "validation", "model"),
            *_by_epoch(run, "train_loss", "training", "guide"),
        ]
        auroc = list(_by_epoch(run, "validation_auroc", "validation", "model"))
        for measure, lines in (("Loss", losses), ("AUROC", auroc)):
            if lines:
                epochs = Axis(0, max(run[-1]["epoch"], 4))
                values = Axis.around([value for line in lines for value in line.ys])
                plot = Plot(title, "Epoch", measure, lines, epochs, values)
                plots[f"{number}-{measure.lower()}"] = plot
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
        yield Line(
            name, [row["epoch"] for row in rows], [row[key] for row in rows], style, len(rows) <= 20
        )

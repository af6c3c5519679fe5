"""A study's picture, with a row of panels for each task."""

from pathlib import Path
from typing import Any, Final

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pulse_interop.evaluation.experiments.studies import Study

METRICS: Final = {"auroc": "AUROC", "average_precision": "Average precision"}
OF_REGRESSIONS: Final = {"mean_absolute_error": "Mean absolute error", "mean_error": "Mean error"}
# Users name tasks and models, and a name is never a formula.
STYLE: Final[Any] = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def draw(study: Study, results: pd.DataFrame, summary: pd.DataFrame, path: Path) -> None:
    tasks = summary["task"].unique()
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(11, 4.2 * len(tasks)), layout="constrained")
        for task, panels in zip(tasks, figure.subplots(len(tasks), 2, squeeze=False), strict=True):
            runs = results[results["task"] == task]
            if "points" in runs:
                _maps(panels, runs.dropna(subset="points"))
            else:
                _curves(panels, study, runs, summary[summary["task"] == task])
        figure.savefig(path, dpi=120)


def metrics_of(summary: pd.DataFrame) -> dict[str, str]:
    """Return the two metrics that are shown of one task, with their titles."""
    is_regression = summary.filter(["mean_absolute_error"]).notna().any(axis=None)
    return OF_REGRESSIONS if is_regression else METRICS


def _curves(panels: Any, study: Study, runs: pd.DataFrame, summary: pd.DataFrame) -> None:
    """Draw each run as a faint dot, and their mean and standard deviation over them."""
    values = runs[study.varied].unique().tolist()
    models = summary["model"].unique()
    joined = "-" if all(value.replace(".", "").isdecimal() for value in values) else "none"
    if joined == "-":
        values.sort(key=float)
    for panel, (metric, label) in zip(panels, metrics_of(summary).items(), strict=True):
        for index, model in enumerate(models):
            nudge, color = 0.08 * (index - (len(models) - 1) / 2), f"C{index}"
            means = summary[summary["model"] == model].set_index(study.varied).reindex(values)
            places, spread = np.arange(len(values)) + nudge, means[f"{metric}_sd"]
            style = {"marker": "o", "linestyle": joined, "color": color, "capsize": 3}
            panel.errorbar(places, means[metric], spread, label=model, **style)
            own = runs[runs["model"] == model]
            dots = (
                own[study.varied].map(values.index) + nudge,
                own.reindex(columns=[metric])[metric].astype(float),
            )
            panel.scatter(*dots, s=12, color=color, alpha=0.35)
        tilt = {"rotation": 25, "ha": "right"} if len("".join(values)) > 30 else {}
        panel.set_xticks(range(len(values)), values, **tilt)
        panel.set(title=runs["task"].iloc[0], xlabel=study.label, ylabel=label)
        panel.set_xlim(-0.5, len(values) - 0.5)
        panel.grid(axis="y", alpha=0.3)
    panels[0].legend(frameon=False)


def _maps(panels: Any, runs: pd.DataFrame) -> None:
    for panel in panels:
        panel.set_axis_off()
    for panel, run in zip(panels, runs.to_dict("records"), strict=False):
        points = np.array(run["points"]).reshape(-1, 3)
        # The rarer, higher classes go on top.
        x, y, classes = points[np.argsort(points[:, 2])].T
        dots = panel.scatter(x, y, c=classes, s=10, cmap="coolwarm", vmin=0)
        panel.set_title(f"{run['task']}, {run['stage']} fine-tuning")
        if len(points):
            values = np.unique(classes)
            handles = dots.legend_elements(num=None)[0]
            panel.legend(handles, [f"{value:g}" for value in values], title="Label")

"""The page that `evaluate` writes."""

from typing import TYPE_CHECKING

from pulse_interop.inspection.suppression import MIN_CELL_SIZE
from pulse_interop.reports.curves import task_plots, training_plots
from pulse_interop.reports.pages import render

if TYPE_CHECKING:
    from pulse_interop.evaluation.evaluation import Evaluation

METRIC_TITLES = {
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "micro_auroc": "AUROC, classes pooled",
    "micro_average_precision": "Average precision, classes pooled",
    "brier": "Brier score (0 is best)",
    "calibration_slope": "Calibration slope (1 is best)",
    "observed_to_expected": "Observed to expected (1 is best)",
}


def evaluation_page(result: "Evaluation") -> str:
    """Return the self-contained page. A task with few outcomes gets neither figures nor curves."""
    plots = {
        name: task_plots(task.truth, task.risks, task.baseline_risks)
        for name, task in result.tasks.items()
        if task.scores.outcomes >= MIN_CELL_SIZE
    }
    training = training_plots(result.log)
    return render(
        "evaluation.html", result=result, plots=plots, training=training, metrics=METRIC_TITLES
    )

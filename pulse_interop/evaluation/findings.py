"""What a reader must know before the figures: where the model is miscalibrated, or is beaten."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Final

from pulse_interop.evaluation.metrics import Scores
from pulse_interop.evaluation.results import Comparison, TaskEvaluation

# A calibration ratio or slope is reported if it lies outside these, and its interval excludes 1.
ACCEPTABLE: Final = (0.8, 1.25)
_ADVICE: Final = "Recalibrating the model on this data can correct that."


def findings(tasks: Mapping[str, TaskEvaluation]) -> list[str]:
    """Write a sentence for each kind of fault, which lists the tasks that have it."""
    cases: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name, task in tasks.items():
        for fault, figure, advice in _faults(task) if task.scores.is_judged else ():
            cases[fault, advice].append(f"{name} {figure}")
    return [
        f"{fault}: {'; '.join(found)}. {advice}".strip() for (fault, advice), found in cases.items()
    ]


def _faults(task: TaskEvaluation) -> Iterator[tuple[str, str, str]]:
    scores, values = task.scores, task.scores.values
    if task.target.kind == "regression":
        error, constant = values["mean_absolute_error"], values["mean_absolute_error_of_median"]
        if error is not None and constant is not None and error >= constant:
            fault = "Predicting the median for everyone has a lower mean absolute error"
            yield fault, f"{constant:.3g} against the model's {error:.3g}", ""
    elif (ends := scores.intervals["auroc"]) and ends[0] <= 0.5:
        yield "The model may rank no better than chance, by AUROC", scores.text("auroc"), ""
    if side := _side(scores, "observed_to_expected"):
        fault = f"The risks are too {'low' if side > 0 else 'high'}. Observed to expected outcomes"
        yield fault, scores.text("observed_to_expected", ".2f"), _ADVICE
    if side := _side(scores, "calibration_slope"):
        spread = "too close to the average" if side > 0 else "too extreme"
        fault = f"The risks are {spread}. Calibration slope"
        yield fault, scores.text("calibration_slope", ".2f"), _ADVICE
    for name, comparison in task.comparisons.items():
        yield from _losses(name, comparison, task.main_metric)


def _losses(name: str, comparison: Comparison, metric: str) -> Iterator[tuple[str, str, str]]:
    difference = comparison.difference
    value, ends = difference.values[metric], difference.intervals[metric]
    if value is None or ends is None:
        return
    title, better = ("AUROC", 1) if metric == "auroc" else ("mean absolute error", -1)
    if value * better < 0:
        sure = all(end * better < 0 for end in ends)
        verdict = "does worse than" if sure else "is behind"
        doubt = "" if sure else ", though by no more than chance could explain"
        fault = f"The model {verdict} {name}{doubt}. Difference in {title}"
        yield fault, difference.text(metric), ""
    if (theirs := comparison.other.intervals.get("auroc")) and theirs[1] < 0.5:
        advice = "A higher score must mean a higher risk: if it does not, change its sign."
        yield f"{name} ranks worse than chance, by AUROC", comparison.other.text("auroc"), advice


def _side(scores: Scores, metric: str) -> int:
    """Return 1 for a ratio that is clearly too high, -1 for one clearly too low, or else 0."""
    value, ends = scores.values.get(metric), scores.intervals.get(metric)
    if value is None or ends is None:
        return 0
    return (value > ACCEPTABLE[1] and ends[0] > 1) - (value < ACCEPTABLE[0] and ends[1] < 1)

"""An evaluation's tables as text, for its page, its files and the terminal alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final

from pulse_interop.inspection.notation import number
from pulse_interop.inspection.outcomes import CohortFlow
from pulse_interop.inspection.suppression import MIN_CELL_SIZE, counted, is_small, rounded, share

if TYPE_CHECKING:
    from pulse_interop.evaluation.metrics import Scores
    from pulse_interop.evaluation.results import Comparison, Evaluation, TaskEvaluation
    from pulse_interop.evaluation.thresholds import OperatingPoint

# Each metric's title and format.
METRICS: Final = {
    "auroc": ("AUROC", ".3f"),
    "average_precision": ("Average precision", ".3f"),
    "micro_auroc": ("AUROC, classes pooled", ".3f"),
    "micro_average_precision": ("Average precision, classes pooled", ".3f"),
    "brier": ("Brier score (0 is best)", ".3f"),
    "calibration_slope": ("Calibration slope (1 is best)", ".2f"),
    "calibration_intercept": ("Calibration intercept (0 is best)", ".2f"),
    "observed_to_expected": ("Observed to expected (1 is best)", ".2f"),
    "mean_absolute_error": ("Mean absolute error", ".2f"),
    "root_mean_squared_error": ("Root mean squared error", ".2f"),
    "mean_error": ("Mean error (over 0 is too high)", ".2f"),
    "mean_absolute_error_of_median": ("Mean absolute error of the median for all", ".2f"),
    "flagged": ("Flagged", ".1%"),
    "sensitivity": ("Sensitivity", ".1%"),
    "specificity": ("Specificity", ".1%"),
    "positive_predictive_value": ("Positive predictive value", ".1%"),
    "negative_predictive_value": ("Negative predictive value", ".1%"),
    "events_caught": ("Events caught", ".1%"),
    "median_lead_hours": ("Median lead time, hours", ".0f"),
    "alarms_per_patient_day": ("Alarms a patient-day", ".2f"),
    "alarms_right": ("Alarms that are right", ".1%"),
}
_OF_GROUPS: Final = (
    *("auroc", "average_precision", "observed_to_expected", "calibration_slope"),
    *("mean_absolute_error", "mean_error"),
)
TOO_FEW: Final = "too few outcomes to judge"


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    # A row that is shorter than the headers has its last cell across the rest.
    rows: list[list[str]]
    note: str = field(default="", kw_only=True)


def summary(result: "Evaluation") -> dict[str, Table]:
    """A row for each task, and a column for each comparator. Regressions have their own table."""
    tables = {}
    for name, main, others in (
        ("summary", "auroc", ["average_precision", "observed_to_expected"]),
        ("summary-of-regressions", "mean_absolute_error", ["mean_error"]),
    ):
        tasks = {key: task for key, task in result.tasks.items() if task.main_metric == main}
        compared = [
            one for one in result.comparators if any(one in t.comparisons for t in tasks.values())
        ]
        rows = []
        for key, task in tasks.items():
            figures = [_text(task.scores, metric) for metric in (main, *others)]
            figures[1:1] = (_against(task, task.comparisons.get(one)) for one in compared)
            counts = _counts(task.scores, task.target.kind == "binary")[: 1 + (main == "auroc")]
            rows.append([key, *counts, *(figures if task.scores.is_judged else [TOO_FEW])])
        counts = ["Stays", "With the outcome"][: 1 + (main == "auroc")]
        headers = ["Task", *counts, _title(main), *compared, *map(_title, others)]
        note = (
            f"A comparator's column has its own {_title(main).replace('Mean', 'mean')}, and below "
            "that the model's minus the comparator's, on the stays that both have."
        )
        if rows:
            tables[name] = Table("", headers, rows, note=note if compared else "")
    return tables


def flow(result: "Evaluation") -> Table:
    removed = {rule: count for rule, count in result.flow.items() if count}
    cohort = CohortFlow(result.stays + sum(removed.values()), removed)
    # The scored stays are counted exactly, so it is the steps that must not add up to a `<10`.
    rows = [["All ICU stays", "", cohort.written(cohort.stays)]]
    for rule, count, left in cohort.steps():
        rows.append([rule[0].upper() + rule[1:], cohort.written(count), cohort.written(left)])
    rows[-1][-1] = counted(result.stays)
    return Table("", ["Step", "Removed", "Stays left"], rows)


def task_tables(result: "Evaluation", task: "TaskEvaluation") -> dict[str, Table]:
    """Return the tables that have any rows, under the names that their files get."""
    groups = {
        f"{by}: {name}": scores
        for by, some in task.subgroups.items()
        for name, scores in some.items()
    }
    is_binary = task.target.kind == "binary"
    enough = f"A row needs at least {MIN_CELL_SIZE} stays with the outcome, and as many without."
    tables = {
        **metric_tables(task),
        "thresholds": thresholds(task),
        "alarms": alarms(task, result.silence),
        "by-hour": _groups("By hour of the stay", "Hours", task.by_hour, is_binary, enough),
        "classes": _groups("Each class against the rest", "Class", task.classes, True, enough),
        "subgroups": _groups("Subgroups", "Group", groups, is_binary, enough),
        "cohort": _cohort(task),
    }
    return {name: table for name, table in tables.items() if table.rows}


def metric_tables(task: "TaskEvaluation") -> dict[str, Table]:
    rows = [[METRICS[metric][0], _text(task.scores, metric)] for metric in task.scores.values]
    tables = {"metrics": Table("", ["Metric", "Model"], rows)}
    for name, one in task.comparisons.items():
        columns = (one.model, one.other, one.difference)
        rows = [
            [METRICS[metric][0], *(_text(scores, metric) for scores in columns)]
            for metric in one.other.values
        ]
        if one.model.predictions == task.scores.predictions and len(rows) == len(
            task.scores.values
        ):
            # This table has all of the model's own figures.
            tables.pop("metrics", None)
        tables[f"against-{name}"] = Table(
            f"Against {name}, on {_shared(task, one)}",
            ["Metric", "Model", name, f"Model minus {name}"],
            rows if one.model.is_judged else [["", TOO_FEW]],
        )
    return tables


def thresholds(task: "TaskEvaluation") -> Table:
    metrics = list(task.thresholds[0].scores.values) if task.thresholds else []
    rows = [_at_threshold(point, point.scores, metrics) for point in task.thresholds]
    note = "A prediction is flagged if its risk is at or over the threshold."
    return Table("At a threshold", ["Threshold", *map(_title, metrics)], rows, note=note)


def alarms(task: "TaskEvaluation", silence: float | None) -> Table:
    found = [(point, point.alarms) for point in task.thresholds if point.alarms]
    if not found:
        return Table("", [], [])
    events, *metrics = found[0][1].values
    note = (
        f"After an alarm, a stay raises no other for {silence:g} hours. An alarm is right if the "
        f"label at its hour is 1. There were {counted(int(found[0][1].values[events] or 0))} "
        "events. An event is caught if a right alarm comes before it."
    )
    rows = [_at_threshold(point, scores, metrics) for point, scores in found]
    return Table("As an alarm", ["Threshold", *map(_title, metrics)], rows, note=note)


def _at_threshold(point: "OperatingPoint", scores: "Scores", metrics: Iterable[str]) -> list[str]:
    cells = [_text(scores, metric) for metric in metrics]
    if point.flagged_stays < MIN_CELL_SIZE:
        cells = [f"under {MIN_CELL_SIZE} stays reach it"]
    elif point.unflagged_stays < MIN_CELL_SIZE:
        cells = [f"under {MIN_CELL_SIZE} stays are below it"]
    return [f"{100 * point.threshold:g}%", *cells]


def _groups(
    title: str, heading: str, groups: Mapping[str, "Scores"], is_binary: bool, note: str
) -> Table:
    metrics = [name for name in _OF_GROUPS if any(name in one.values for one in groups.values())]
    counts = ["Stays", "With the outcome"][: 1 + is_binary]
    rows = [
        [name, *map(rounded, (scores.stays, scores.outcomes)[: len(counts)])]
        + [_text(scores, metric) for metric in metrics]
        for name, scores in groups.items()
    ]
    return Table(title, [heading, *counts, *map(_title, metrics)], rows, note=note)


def _cohort(task: "TaskEvaluation") -> Table:
    columns = list(task.cohort.values())
    rows = [
        ["Stays", *(counted(one.stays) for one in columns)],
        ["Patients", *(counted(one.patients) for one in columns)],
    ]
    if columns[0].sites > 1:
        rows.append(["Sites", *(f"{one.sites:,}" for one in columns)])
    for name in columns[0].quartiles:
        rows.append([name, *(_quartiles(one.quartiles[name]) for one in columns)])
    for name in columns[0].shares:
        pairs = [one.shares[name] for one in columns]
        cells = [share(*pair) for pair in pairs]
        if any(is_small(count) or is_small(known - count) for count, known in pairs[1:]):
            # The whole, less one part, would give away the other.
            cells[0] = "–"
        rows.append([name, *cells])
    note = "Median (quartiles), or the share of the stays of which it is known."
    return Table("The scored stays", ["Characteristic", *task.cohort], rows, note=note)


def _quartiles(quartiles: list[float] | None) -> str:
    if quartiles is None:
        return "–"
    lower, median, upper = map(number, quartiles)
    return f"{median} ({lower} to {upper})"


def _counts(scores: "Scores", is_binary: bool) -> list[str]:
    outcomes = counted(scores.outcomes)
    if is_small(scores.stays - scores.outcomes) and not is_small(scores.outcomes):
        outcomes = f"all but <{MIN_CELL_SIZE}"
    return [counted(scores.stays), outcomes if is_binary else ""]


def _against(task: "TaskEvaluation", comparison: "Comparison | None") -> str:
    if comparison is None or not comparison.model.is_judged:
        return "" if comparison is None else TOO_FEW
    metric = task.main_metric
    lines = [_text(comparison.other, metric).partition(" (")[0]]
    if task.scores.stays - comparison.model.stays >= MIN_CELL_SIZE:
        lines[0] += f" (on {_shared(task, comparison)})"
    sign = "+" if (comparison.difference.values[metric] or 0) > 0 else ""
    return "\n".join([*lines, sign + _text(comparison.difference, metric)])


def _shared(task: "TaskEvaluation", comparison: "Comparison") -> str:
    stays = comparison.model.stays
    return f"{(rounded if is_small(task.scores.stays - stays) else counted)(stays)} stays"


def _title(metric: str) -> str:
    return METRICS[metric][0].partition(" (")[0]


def _text(scores: "Scores", metric: str) -> str:
    return scores.text(metric, METRICS[metric][1]) if metric in scores.values else ""

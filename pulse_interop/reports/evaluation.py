"""The folder that `evaluate` writes. Nothing in it is of one stay, so it can be shared."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from pulse_interop.reports import tables
from pulse_interop.reports.charts import Plot
from pulse_interop.reports.pages import render
from pulse_interop.reports.plots import task_plots, training_plots
from pulse_interop.tables.writing import write_table

if TYPE_CHECKING:
    from pulse_interop.evaluation.results import Evaluation


def write_evaluation(result: "Evaluation", folder: Path) -> None:
    """Write `metrics.json`, the page, and each of its plots and tables as files of their own."""
    figures = json.dumps(result.to_json(), indent=2, allow_nan=False) + "\n"
    (folder / "metrics.json").write_text(figures, encoding="utf-8")

    judged = {name: task for name, task in result.tasks.items() if task.scores.is_judged}
    summary, flow = tables.summary(result), tables.flow(result)
    of_tasks = {name: tables.task_tables(result, task) for name, task in judged.items()}
    plots = {name: task_plots(result, task) for name, task in judged.items()}
    training = training_plots(result.log, result.history)
    page = render(
        "evaluation.html",
        result=result,
        summary=summary,
        flow=flow,
        tables=of_tasks,
        plots=plots,
        training=training,
    )
    (folder / "report.html").write_text(page, encoding="utf-8")

    for task, some in {**of_tasks, "": {**summary, "flow": flow}}.items():
        for name, table in some.items():
            write_table(_cells(table), _path(folder / "tables", task, name, ".csv"))
    for task, drawn in (*plots.items(), ("training", training)):
        for name, plot in drawn.items():
            picture = _path(folder / "figures", task, name, ".svg")
            picture.write_text(render("figure.svg", plot=plot), encoding="utf-8")
            write_table(_points(plot), picture.with_suffix(".csv"))


def _path(folder: Path, task: str, name: str, suffix: str) -> Path:
    """Users name tasks and comparators, and "map<65 in 8h" is no name for a file."""
    stem = f"{task}-{name}".removeprefix("-").replace("<", "_under_").replace(">", "_over_")
    folder.mkdir(exist_ok=True)
    return folder / (re.sub(r"[^\w.-]", "_", stem)[:200] + suffix)


def _cells(table: tables.Table) -> pa.Table:
    rows = (row + [""] * (len(table.headers) - len(row)) for row in table.rows)
    columns = [[cell.replace("\n", "; ") for cell in column] for column in zip(*rows, strict=True)]
    return pa.table(columns, table.headers)


def _points(plot: Plot) -> pa.Table:
    """A row for each point. A histogram's bar has its middle, and its share of the predictions."""
    names = ["line", "x", "y", "low", "high"]
    rows = [
        dict(zip(names, [line.name, *(float(f"{value:.6g}") for value in point)], strict=False))
        for line in plot.lines
        for point in zip(*line.columns(), strict=True)
    ]
    if bars := plot.histogram:
        width = (bars.axis.high - bars.axis.low) / len(bars.heights)
        rows += [
            {"line": "histogram", "x": round(bars.axis.low + (number + 0.5) * width, 6), "y": share}
            for number, share in enumerate(bars.heights)
        ]
    types = [(name, pa.string() if name == "line" else pa.float64()) for name in names]
    return pa.Table.from_pylist(rows, pa.schema(types))

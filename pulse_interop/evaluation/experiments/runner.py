"""Perform a study's runs, keeping each as it ends, then write its tables and plot."""

import json
import logging
from pathlib import Path
from typing import Final
from urllib.parse import quote

import pandas as pd
import pyarrow as pa

from pulse_interop.evaluation.experiments.experiment import Experiment, Row
from pulse_interop.evaluation.experiments.plots import OF_REGRESSIONS, draw
from pulse_interop.evaluation.experiments.studies import STUDIES, Run
from pulse_interop.outputs import replacing
from pulse_interop.schemas.errors import InputError, TransientError
from pulse_interop.tables.writing import write_table
from pulse_interop.training.metrics import MIN_OUTCOMES

logger = logging.getLogger(__name__)

SUMMARISED: Final = ["auroc", "average_precision", "brier"]


def conduct(
    experiment: Experiment,
    values: list[str],
    seeds: int,
    *,
    overwrite: bool = False,
    predictions: Path | None = None,
) -> pd.DataFrame:
    """Return the study's summary: a row for each task, model and value."""
    study, first = STUDIES[experiment.study], experiment.settings.seed
    listed = (
        run
        for seed in range(first, first + (seeds if study.repeats_over_seeds else 1))
        for value in values
        for run in study.runs(experiment, value, seed)
    )
    runs = list({(run.model, run.value, run.repeat): run for run in listed}.values())
    # Refuses a split that leaves nothing to test on, before any training.
    experiment.test_stays(experiment.data)
    _make_room(experiment, overwrite)
    rows, predicted = [], []
    for number, run in enumerate(runs, start=1):
        place = {"model": run.model, study.varied: run.value, "repeat": run.repeat}
        title = f"Run {number} of {len(runs)}: " + ", ".join(f"{k} {v}" for k, v in place.items())
        found = _kept_or_performed(experiment, run, title)
        rows += [place | row for row in found]
        if predictions and run.predictions and "stays" in found[0]:
            predicted.append(run.predictions())

    results = pd.DataFrame(rows)
    if "stays" not in results:
        if not any(experiment.store.iterdir()):
            experiment.store.rmdir()
        raise InputError(f"No run could be made. {results['note'].iloc[-1]}")
    summary = _summary(results, study.varied)
    if few := ", ".join(summary.loc[summary["outcomes"] < MIN_OUTCOMES, "task"].unique()):
        logger.warning(f"Too few outcomes among the test stays to judge any difference in {few}.")
    for file, table in (("runs", results), ("summary", summary)):
        table = table.drop(columns="points", errors="ignore").round(4).convert_dtypes()
        with replacing(experiment.output.path / f"{file}.csv") as draft:
            write_table(pa.Table.from_pandas(table, preserve_index=False), draft)
    with replacing(experiment.output.path / "plot.png") as draft:
        draw(study, results, summary, draft)
    with replacing(experiment.output.path / "method.json") as draft:
        draft.write_text(json.dumps(experiment.method, indent=2) + "\n")
    if predictions:
        write_table(pa.concat_tables(predicted, promote_options="default"), predictions)
    return summary


def _make_room(experiment: Experiment, overwrite: bool) -> None:
    others = set(experiment.output.path.glob(".runs-*")) - {experiment.store}
    if others and not overwrite:
        raise InputError(
            f"{experiment.output.name} holds an experiment with other data, settings or starting "
            "model. Name a new folder, or pass --overwrite."
        )
    if others:
        experiment.output.clear()
    for folder in (experiment.output.path, experiment.store):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def _kept_or_performed(experiment: Experiment, run: Run, title: str) -> list[Row]:
    file = experiment.store / f"{quote(f'{run.model} {run.value} {run.repeat}', safe='')}.json"
    logger.info(title + (" (done before)" if file.exists() else ""))
    if file.exists():
        kept: list[Row] = json.loads(file.read_bytes())
        return kept
    try:
        rows = run.perform()
        with replacing(file) as draft:
            draft.write_text(json.dumps(rows))
    except TransientError:
        raise
    # One percent of a small site's labels may hold no outcome; that is a finding, not a failure.
    except InputError as error:
        logger.warning(f"This run gives no figure. {error}")
        rows = [{"task": task, "note": str(error)} for task in experiment.method["tasks"]]
    for checkpoint in experiment.output.work.glob("checkpoint-*"):
        checkpoint.unlink()
    return rows


def _summary(results: pd.DataFrame, varied: str) -> pd.DataFrame:
    metrics = SUMMARISED + [name for name in OF_REGRESSIONS if name in results]
    numbers = results.reindex(columns=["task", "model", varied, "stays", "outcomes", *metrics])
    numbers = numbers.astype(dict.fromkeys(metrics, float))
    numbers["has_figure"] = numbers.filter(["auroc", "mean_absolute_error"]).notna().any(axis=1)
    groups = numbers.groupby(["task", "model", varied], sort=False)
    columns = {"runs": groups["has_figure"].sum()}
    columns |= {name: groups[name].min() for name in ("stays", "outcomes")}
    for metric in metrics:
        columns |= {metric: groups[metric].mean(), f"{metric}_sd": groups[metric].std()}
    summary = pd.DataFrame(columns).reset_index()
    return summary.sort_values(["task", "model"], kind="stable", ignore_index=True)

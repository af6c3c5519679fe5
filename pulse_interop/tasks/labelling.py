"""From a dataset and a question to its labels."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.tasks.cohorts import select
from pulse_interop.tasks.definitions import (
    DeathAfterAdmission,
    DeathInWindow,
    Outcome,
    WindowTask,
)
from pulse_interop.tasks.hours import Floats
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.outcomes import UnavailableError, label_stays
from pulse_interop.tasks.predictions import Predictions
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.task_files import as_task_file
from pulse_interop.tasks.times import HOUR, seconds
from pulse_interop.tasks.windows import WindowLabels


def label(dataset: Dataset, question: Question) -> Labels:
    """Label each stay and hour that is in the question's cohort."""
    file = as_task_file(question.tasks)
    asked = Predictions(*question.hours.of_stays(dataset.stay_table))
    selection = select(dataset, question.cohort, asked.rows, asked.hours)
    predictions = asked[selection.kept]
    windows = WindowLabels(dataset, file, predictions)

    stay_ids = dataset.stay_table["stay_id"].take(predictions.rows)
    table, unavailable = pa.table({"stay_id": stay_ids, "hour": predictions.hours}), {}
    for name, task in file.tasks.items():
        try:
            if isinstance(task, WindowTask):
                column = windows.column(name)
            else:
                column = label_stays(dataset, name, task, predictions)
            if column.null_count == len(column):
                raise UnavailableError("it is unknown for every stay in the cohort")
            table = table.append_column(task.target(name).field, column)
        except UnavailableError as reason:
            unavailable[name] = str(reason)
    answered = question.only(table.column_names[2:])
    return Labels(table, answered, selection.attrition, unavailable)


def onsets(dataset: Dataset, labels: Labels) -> dict[str, Floats]:
    """Return, by task, the hour after admission of each positive label's event; NaN elsewhere.

    A binary task is left out if it has no such time, or if the labels do not say how it is defined.
    """
    binary = [target for target in labels.targets if target.kind == "binary"]
    defined = {one.name: labels.question.tasks[one.name] for one in binary}
    file = as_task_file({name: definition for name, definition in defined.items() if definition})
    predictions = Predictions(labels.stay_rows(dataset.stay_table), labels.hours)
    windows = WindowLabels(dataset, file, predictions, event_hours=True)
    found = {}
    for name, task in file.tasks.items():
        with suppress(UnavailableError):
            if isinstance(task, WindowTask):
                found[name] = windows.column(name).to_numpy(zero_copy_only=False)
            elif isinstance(task, Outcome | DeathInWindow | DeathAfterAdmission):
                found[name] = seconds(dataset.stay_table["death_offset"])[predictions.rows] / HOUR
    timed = {
        name: np.where(labels.table[name].to_numpy() == 1, hours, np.nan)
        for name, hours in found.items()
    }
    return {name: hours for name, hours in timed.items() if not np.isnan(hours).all()}

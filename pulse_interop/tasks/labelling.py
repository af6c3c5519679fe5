"""From a dataset and a question to its labels."""

import numpy as np
import pyarrow as pa

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.tasks.cohorts import select
from pulse_interop.tasks.definitions import Events
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.outcomes import UnavailableError, label_stays
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.task_files import as_task_file
from pulse_interop.tasks.windows import Windows


def label(dataset: Dataset, question: Question) -> Labels:
    """Label each stay and hour that is in the question's cohort."""
    chosen = as_task_file(question.tasks)
    rows, hours = question.hours.of_stays(dataset.stay_table)
    selection = select(dataset, question.cohort, rows, hours)
    rows, hours = rows[selection.kept], hours[selection.kept]
    event_tasks = {name: task for name, task in chosen.tasks.items() if isinstance(task, Events)}
    grid = np.union1d(hours, [question.hours.first])
    windows = [Windows(dataset, event_tasks, chosen.groups, hour) for hour in grid]
    order = np.argsort(np.argsort(hours, kind="stable"))

    table = pa.table({"stay_id": dataset.stay_table["stay_id"].take(rows), "hour": hours})
    unavailable = {}
    for name, task in chosen.tasks.items():
        field, pieces, reasons = task.target(name).field, [], []
        for window in windows:
            own = rows[hours == window.hours]
            pieces.append(pa.nulls(len(own), field.type))
            try:
                if isinstance(task, Events):
                    labels = window.label(name)
                else:
                    labels = label_stays(dataset, task, window.hours)
                pieces[-1] = labels.gather(own).to_arrow().cast(field.type)
            except UnavailableError as reason:
                reasons.append(str(reason))
        column = pa.concat_arrays(pieces).take(order)
        if column.null_count == len(column):
            unavailable[name] = [*reasons, "it is unknown for every stay in the cohort"][0]
        else:
            table = table.append_column(field, column)
    answered = question.only(table.column_names[2:])
    return Labels(table, answered, selection.attrition, unavailable)

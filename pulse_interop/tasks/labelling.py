"""From a dataset to its label table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.cohorts import as_cohort, select
from pulse_interop.tasks.definitions import Events
from pulse_interop.tasks.label_files import DEFAULT_GAP, DEFAULT_HOURS, at_hour, requested_tasks
from pulse_interop.tasks.outcomes import UnavailableError, label_stays
from pulse_interop.tasks.task_files import choose
from pulse_interop.tasks.times import MAX_HOURS
from pulse_interop.tasks.windows import Windows


@dataclass(frozen=True)
class Labels:
    # The cohort's stays, with a column for each available task.
    table: pa.Table
    # How many stays each rule of the cohort removed.
    attrition: dict[str, int]
    # Why each other task has no column.
    unavailable: dict[str, str]


def label(
    dataset: Dataset,
    tasks: str | Sequence[Any] | None = None,
    hours: float = DEFAULT_HOURS,
    *,
    cohort: Any = None,
    gap: float = DEFAULT_GAP,
    hospital_los: bool = False,
) -> Labels:
    """Label the cohort for a prediction `hours` after admission, with windows `gap` hours later."""
    if not 0 <= gap <= MAX_HOURS:
        raise InputError(f"The gap must be 0 to {MAX_HOURS:,} hours, not {gap:g}.")
    chosen = choose(requested_tasks(tasks))
    selection = select(dataset, as_cohort(cohort), hours)
    kept = selection.kept
    event_tasks = {name: task for name, task in chosen.tasks.items() if isinstance(task, Events)}
    windows = Windows(dataset, event_tasks, chosen.groups, hours, gap)

    table = dataset.stay_table.select(["stay_id"]).filter(kept)
    unavailable = {}
    for name, task in chosen.tasks.items():
        try:
            if isinstance(task, Events):
                labels = windows.label(name).filter(kept)
            else:
                labels = label_stays(dataset, task, hours, gap, hospital_los).filter(kept)
            if labels.count() == 0:
                raise UnavailableError("it is unknown for every stay in the cohort")
        except UnavailableError as reason:
            unavailable[name] = str(reason)
        else:
            field = task.target(name).field
            table = table.append_column(field, labels.to_arrow().cast(field.type))
    return Labels(at_hour(table, hours), selection.attrition, unavailable)

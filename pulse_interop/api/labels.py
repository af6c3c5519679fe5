"""Labels for a dataset: computed from its records, or the user's own."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.api.inputs import Input
from pulse_interop.api.outputs import writing
from pulse_interop.api.questions import TasksLike, parse_question
from pulse_interop.schemas import written
from pulse_interop.schemas.cut import stay_starts
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import KEYS
from pulse_interop.tables.writing import write_table
from pulse_interop.tasks.cohorts import CohortLike, explain_empty
from pulse_interop.tasks.hours import USUAL_HOUR, HoursLike
from pulse_interop.tasks.label_columns import flattened
from pulse_interop.tasks.label_files import LabelFile, as_written
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.question import USUAL_GAP, Question

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


def labels(
    data: object,
    tasks: TasksLike | None = None,
    hours: HoursLike = USUAL_HOUR,
    *,
    out: str | Path | None = None,
    cohort: CohortLike | None = None,
    gap: float = USUAL_GAP,
    hospital_los: bool = False,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: object,
) -> "pd.DataFrame":
    """Return `stay_id`, `hour` unless it is 24 alone, and each task that the data supports.

    `tasks` holds built-in names, forecasts and .toml files; by default, the paper's 18. A label
    that the source cannot know is null. The frame's `attrs` hold the `question`, the cohort's
    `attrition` and why each task is `unavailable`.
    """
    import pandas as pd

    question = parse_question(tasks, hours, cohort, gap, hospital_los)
    given = Input(data, source, mapping, options)
    with writing(out, written.LABELS, overwrite, given.locations) as draft:
        with given.opened() as dataset:
            result = _computed(dataset, question)
        table = as_written(result)
        if draft:
            write_table(flattened(table) if draft.suffix.lower() == ".csv" else table, draft)
    attrs: dict[Any, Any] = {
        "question": result.question.to_json(),
        "hours": question.hours.single or str(question.hours),
        "attrition": result.attrition,
        "unavailable": result.unavailable,
        "classes": {target.name: list(target.classes) for target in result.targets},
    }
    # At every hour, the phenotypes are most of the table, so free them before copying the rest.
    names, lists = table.column_names, _shared_lists(table)
    table = table.drop_columns(list(lists))
    del result
    pa.default_memory_pool().release_unused()
    frame: pd.DataFrame = table.to_pandas(types_mapper={pa.int8(): pd.Int8Dtype()}.get)
    for name, shared in lists.items():
        frame.insert(names.index(name), name, shared)
    frame.attrs = attrs
    return frame


def labels_of(dataset: Dataset, asked: Question | LabelFile) -> Labels:
    """Return the cohort's labels to train or evaluate on, and log what was left out."""
    result = _computed(dataset, asked) if isinstance(asked, Question) else asked.labels(dataset)
    if not result:
        raise InputError(explain_empty(dataset, result.attrition))
    removed = "; ".join(f"{rule}: {count:,}" for rule, count in result.attrition.items() if count)
    log.info(
        f"Cohort: {len(result.stay_ids):,} of {len(dataset.stay_table):,} stays"
        + ("" if result.question.hours.single else f", at {len(result):,} hours in all")
        + (f" (removed, {removed})." if removed else ".")
    )
    if result.unavailable:
        log.warning(f"Left out: {_by_reason(result.unavailable)}.")
    return result


def recognised(dataset: Dataset, brought: Labels) -> Labels:
    """Give a built-in task's definition to each column that has its name and its very labels.

    A CSV file keeps no definitions, and a name alone may stand for another gap or outcome.
    """
    undefined = [name for name, definition in brought.question.tasks.items() if not definition]
    if not undefined or not (find_spec("polars") and find_spec("pydantic")):
        return brought
    from pulse_interop.tasks.labelling import label
    from pulse_interop.tasks.task_files import is_built_in

    if not (names := list(filter(is_built_in, undefined))):
        return brought
    built_in = label(dataset, parse_question(names, brought.question.hours, "all"))
    numbered = built_in.table.select(KEYS).append_column("row", [np.arange(len(built_in))])
    rows = brought.table.select(KEYS).append_column("own", [np.arange(len(brought))])
    same_rows = built_in.table.take(rows.join(numbered, KEYS).sort_by("own")["row"])
    tasks = dict(brought.question.tasks)
    for target in set(built_in.targets) & set(brought.targets):
        ours, theirs = target.indicators(same_rows), target.indicators(brought.table)
        if (np.isclose(ours, theirs) | np.isnan(theirs)).all():
            tasks[target.name] = built_in.question.tasks[target.name]
    return replace(brought, question=replace(brought.question, tasks=tasks))


def _computed(dataset: Dataset, question: Question) -> Labels:
    # Needs Polars and pydantic, which a host that trains from a label file may lack.
    from pulse_interop.tasks.labelling import label

    result = label(dataset, question)
    if not result:
        raise InputError(explain_empty(dataset, result.attrition))
    if not result.targets:
        raise InputError(f"No task can be labelled: {_by_reason(result.unavailable)}.")
    return result


def _shared_lists(table: pa.Table) -> dict[str, npt.NDArray[np.object_]]:
    """Convert the phenotypes so that a stay's hours share one list."""
    starts = stay_starts(table)
    return {
        field.name: table[field.name].filter(starts).to_numpy()[np.cumsum(starts) - 1]
        for field in table.schema
        if pa.types.is_list(field.type)
    }


def _by_reason(unavailable: Mapping[str, str]) -> str:
    tasks: dict[str, list[str]] = {}
    for task, reason in unavailable.items():
        tasks.setdefault(reason, []).append(task)
    return "; ".join(f"{', '.join(names)}, since {reason}" for reason, names in tasks.items())

"""What kind of task each column of a user's labels holds, and the flat form of a CSV file."""

import re
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
import pyarrow as pa

from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import KEYS, Target, targets
from pulse_interop.tables import NUMBER, YES_OR_NO, categories_in, typed_table
from pulse_interop.tasks.forecasts import Forecast
from pulse_interop.tasks.phenotypes import phenotype_names
from pulse_interop.tasks.question import MAX_CLASSES, OTHER_COLUMNS, TASK_NAME

# Any other column of fractions is more likely a measurement that was left in than a task.
_REGRESSIONS: Final = ("remaining_los",)
_CLASS_NAME: Final = r"[^\W\d][\w /-]{0,39}"


def flattened(labels: pa.Table) -> pa.Table:
    """Return the table with a column of 0 and 1 for each label of a multilabel task."""
    columns = {key: labels[key] for key in KEYS if key in labels.column_names}
    for target in targets(labels):
        if target.kind == "multilabel":
            for column, held in zip(target.risk_columns, target.indicators(labels).T, strict=True):
                columns[column] = pa.array(held, from_pandas=True).cast(pa.int8())
        elif target.kind == "multiclass":
            columns[target.name] = pa.array(target.classes).take(labels[target.name])
        else:
            columns[target.name] = labels[target.name]
    return pa.table(columns)


def typed_labels(table: pa.Table, tasks: Sequence[str], name: str) -> pa.Table:
    """Put the columns of `tasks`, or all, into the form of `schemas.labels`.

    A column of 0 and 1 is a binary task, and one of other whole numbers or words has classes.
    A column of lists, or several `task.class` columns of 0 and 1, is a task with several labels.
    """
    by_task: dict[str, list[str]] = {}
    for column in table.column_names:
        # pandas stores a filtered frame's index as a column.
        if column not in KEYS and not column.startswith("__index_level"):
            task = column if Forecast.parse(column) else column.partition(".")[0]
            by_task.setdefault(task, []).append(column)
    if not by_task:
        raise InputError(f"{name} has no column of labels beside stay_id.")
    labels = table.select([key for key in KEYS if key in table.column_names])
    for task in tasks or by_task:
        if not (columns := by_task.get(task)):
            raise InputError(f"{name} has no task {task}. It has: {', '.join(by_task)}.")
        if not (re.fullmatch(TASK_NAME, task) or Forecast.parse(task)):
            raise InputError(f"{name}: name the column {task!r} with letters, digits and _ only.")
        if task in OTHER_COLUMNS:
            raise InputError(
                f"{name}: no task can be named {task}. Rename that column or, if it is no task, "
                "name the others in --tasks."
            )
        target, values = _typed_task(task, table.select(columns), name)
        labels = labels.append_column(target.field, pa.array(values, target.field.type))
    return labels


def _typed_task(task: str, columns: pa.Table, name: str) -> tuple[Target, list[Any]]:
    if columns.column_names != [task]:
        return _from_indicators(task, columns, name)
    if (declared := Target.from_field(columns.field(task))).classes:
        return declared, columns[task].to_pylist()
    if task in _REGRESSIONS:
        numbers = typed_table(columns, {task: NUMBER}, name)[task]
        return Target(task, "regression"), numbers.to_pylist()
    if pa.types.is_nested(columns[task].type):
        return _from_lists(task, columns[task].to_pylist())
    return _from_values(task, categories_in(columns[task]).to_pylist(), name)


def _from_values(task: str, words: list[str | None], name: str) -> tuple[Target, list[Any]]:
    found = sorted({word for word in words if word is not None})
    numbered = all(word.isdecimal() and int(word) < MAX_CLASSES for word in found)
    # A small site's SOFA column may lack the higher classes.
    is_sofa = numbered and task.startswith("sofa_")
    if set(found) <= set(YES_OR_NO) and not is_sofa:
        return Target(task), [word and int(YES_OR_NO[word]) for word in words]
    if numbered:
        classes = tuple(map(str, range(max([3 * is_sofa, *map(int, found)]) + 1)))
        return Target(task, "multiclass", classes), [word and int(word) for word in words]
    # Class names go into the model's folder, so they must not be free text.
    unnamed = {word for word in found if word in YES_OR_NO or not re.fullmatch(_CLASS_NAME, word)}
    if unnamed or not 1 < len(found) <= MAX_CLASSES:
        odd = sorted(unnamed - set(YES_OR_NO) or set(found) - set(YES_OR_NO))
        odd.sort(key=lambda word: word.isdecimal() and int(word) < MAX_CLASSES)
        raise InputError(
            f"{name}: {odd[0]!r} in {task} is no label. Use 0 and 1, or 2 to {MAX_CLASSES} "
            "classes, all numbered from 0 or all named; leave unknown labels empty. "
            "If the column is no task, name the others in --tasks."
        )
    return Target(task, "multiclass", tuple(found)), [word and found.index(word) for word in words]


def _from_lists(task: str, lists: list[list[Any] | None]) -> tuple[Target, list[Any]]:
    held = [None if labels is None else list(map(str, labels)) for labels in lists]
    classes = tuple(sorted({label for labels in held for label in labels or ()}))
    if task == "phenotype" and set(classes) <= set(phenotype_names()):
        classes = phenotype_names()
    if not classes:
        raise InputError(f"No stay has any label of {task}.")
    return Target(task, "multilabel", classes), held


def _from_indicators(task: str, columns: pa.Table, name: str) -> tuple[Target, list[Any]]:
    flags = []
    for column in columns.column_names:
        target, values = _from_values(
            f"the column {column}", categories_in(columns[column]).to_pylist(), name
        )
        if target.kind != "binary" or column == task:
            raise InputError(f"{name}: {column} must be named {task}.CLASS and hold 0 or 1.")
        flags.append(values)
    classes = tuple(column.partition(".")[2] for column in columns.column_names)
    held = [
        None if None in row else np.compress(row, classes).tolist()
        for row in zip(*flags, strict=True)
    ]
    return Target(task, "multilabel", classes), held

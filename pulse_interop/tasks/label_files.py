"""Label tables that users bring, and the flat form in which a CSV file holds one."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np
import pyarrow as pa

from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import Target, targets
from pulse_interop.tasks.phenotypes import phenotype_names
from pulse_interop.tasks.stay_files import describe, read_by_stay

DEFAULT_HOURS: Final = 24
DEFAULT_GAP: Final = 12
TASK_NAME: Final = r"[a-z][a-z0-9_]*"
MAX_CLASSES: Final = 20
_CLASS_NAME: Final = r"[^\W\d][\w /-]{0,39}"
_FLAGS: Final = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), 1),
    **dict.fromkeys(("0", "false", "f", "no", "n"), 0),
}
_UNKNOWN: Final = {"", "na", "n/a", "#n/a", "nan", "null", "\\n", "<na>"}


def read_labels(
    labels: Any, stay_table: pa.Table | None = None, tasks: Sequence[str] = ()
) -> pa.Table:
    """Read a file or table of labels, or only its `tasks`, into the form of `schemas.labels`.

    A column of 0 and 1 is a binary task, and one of other whole numbers or words has classes.
    A column of lists, or several `task.class` columns of 0 and 1, is a task with several labels.
    """
    table = read_by_stay(labels, "labels", stay_table)
    # The frame that `pi.labels` returns says its hour in `attrs`.
    hours = (table.schema.metadata or {}).get(b"hours") or getattr(labels, "attrs", {}).get("hours")
    table = _interpreted(table, tasks, describe(labels, "labels"))
    return at_hour(table, float(hours)) if hours else table


def at_hour(labels: pa.Table, hours: float) -> pa.Table:
    """Record the hour of prediction in a label table."""
    return labels.replace_schema_metadata({"hours": str(float(hours))})


def label_hours(labels: pa.Table) -> float:
    """Return the hour of prediction that a label table was made for."""
    return float((labels.schema.metadata or {}).get(b"hours", DEFAULT_HOURS))


def requested_tasks(tasks: Any) -> list[str]:
    """List the names and task files in "a,b", a path, or a sequence of either."""
    items = str(tasks).split(",") if isinstance(tasks, str | Path) else map(str, tasks or ())
    return list(dict.fromkeys(item.strip() for item in items if item.strip()))


def flattened(labels: pa.Table) -> pa.Table:
    """Return the table with a column of 0 and 1 for each label of a multilabel task."""
    columns = {"stay_id": labels["stay_id"]}
    for target in targets(labels):
        if target.kind == "multilabel":
            for column, held in zip(target.risk_columns, target.indicators(labels).T, strict=True):
                columns[column] = pa.array(held, from_pandas=True).cast(pa.int8())
        elif target.kind == "multiclass":
            columns[target.name] = pa.array(target.classes).take(labels[target.name])
        else:
            columns[target.name] = labels[target.name]
    return pa.table(columns)


def _interpreted(table: pa.Table, tasks: Sequence[str], name: str) -> pa.Table:
    by_task: dict[str, list[str]] = {}
    for column in table.column_names:
        # pandas stores a filtered frame's index as a column.
        if column != "stay_id" and not column.startswith("__index_level"):
            by_task.setdefault(column.partition(".")[0], []).append(column)
    if not by_task:
        raise InputError(f"{name} has no column of labels beside stay_id.")
    labels = table.select(["stay_id"]).replace_schema_metadata()
    for task in tasks or by_task:
        if not (columns := by_task.get(task)):
            raise InputError(f"{name} has no task {task}. It has: {', '.join(by_task)}.")
        if not re.fullmatch(TASK_NAME, task):
            raise InputError(f"{name}: name the column {task!r} with letters, digits and _ only.")
        if columns != [task]:
            target, values = _from_indicators(task, table.select(columns), name)
        elif (declared := Target.from_field(table.field(task))).classes:
            target, values = declared, table[task].to_pylist()
        elif pa.types.is_nested(table[task].type):
            target, values = _from_lists(task, table[task].to_pylist())
        else:
            target, values = _from_values(task, _words(table[task]), name)
        labels = labels.append_column(target.field, pa.array(values, target.field.type))
    return labels


def _words(column: pa.ChunkedArray) -> list[str | None]:
    cells = column.cast(pa.string()).to_pylist()
    words = {cell: _word(cell or "") for cell in set(cells)}
    return [words[cell] for cell in cells]


def _word(cell: str) -> str | None:
    word = unicodedata.normalize("NFKC", cell).strip().lower()
    # pandas, NumPy and spreadsheets write 1 as 1.0, 1.000e+00 and 1,00.
    whole = re.fullmatch(r"(\d+)([.,]0{1,2}|(\.0*)?e\+?0+)", word)
    return None if word in _UNKNOWN else whole[1] if whole else word


def _from_values(task: str, words: list[str | None], name: str) -> tuple[Target, list[Any]]:
    found = sorted({word for word in words if word is not None})
    numbered = all(word.isdecimal() and int(word) < MAX_CLASSES for word in found)
    # A small site's SOFA column may lack the higher classes.
    is_sofa = numbered and task.startswith("sofa_")
    if set(found) <= set(_FLAGS) and not is_sofa:
        return Target(task), [_FLAGS.get(word or "") for word in words]
    if numbered:
        classes = tuple(map(str, range(max([3 * is_sofa, *map(int, found)]) + 1)))
        return Target(task, "multiclass", classes), [word and int(word) for word in words]
    # Class names go into the model's folder, so they must not be free text.
    unnamed = {word for word in found if word in _FLAGS or not re.fullmatch(_CLASS_NAME, word)}
    if unnamed or not 1 < len(found) <= MAX_CLASSES:
        odd = sorted(unnamed - set(_FLAGS) or set(found) - set(_FLAGS))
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
        target, values = _from_values(f"the column {column}", _words(columns[column]), name)
        if target.kind != "binary" or column == task:
            raise InputError(f"{name}: {column} must be named {task}.CLASS and hold 0 or 1.")
        flags.append(values)
    classes = tuple(column.partition(".")[2] for column in columns.column_names)
    held = [
        None if None in row else np.compress(row, classes).tolist()
        for row in zip(*flags, strict=True)
    ]
    return Target(task, "multilabel", classes), held

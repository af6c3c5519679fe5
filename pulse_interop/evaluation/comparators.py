"""What a model is compared with: other models' risks, and scores such as APACHE."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.evaluation.metrics import Kind
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import KEYS, Target
from pulse_interop.tables import NUMBER, typed_table
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.stay_files import StayFile
from pulse_interop.training.metrics import Array


@dataclass(frozen=True)
class Comparator:
    name: str
    # By task: a row for each of the labels' rows and a column for each risk; NaN where it has none.
    values: dict[Target, Array]
    # Whether the values are probabilities of the task's outcome, and so can be calibrated.
    are_risks: bool = True

    @classmethod
    def of_model(cls, name: str, risks: pa.Table, labels: Labels) -> Self:
        """Take a table with `stay_id`, perhaps `hour`, and some tasks' risk columns."""
        tasks = [task for task in labels.targets if {*task.risk_columns} <= {*risks.column_names}]
        risks = _aligned(risks, labels)
        values = {task: risk_matrix(task, risks) for task in tasks}
        classes = (one for task, one in values.items() if task.kind != "regression")
        return cls(name, values, all(map(_are_shares, classes)))

    @classmethod
    def of_score(cls, name: str, score: Array, labels: Labels) -> Self:
        """A score for every binary task. It can be a risk of only one."""
        tasks = [task for task in labels.targets if task.kind == "binary"]
        if not tasks:
            raise InputError(f"{name} can be compared only on a yes-or-no task, and there is none.")
        are_risks = len(tasks) == 1 and _are_shares(score) and bool((score % 1 > 0).any())
        return cls(name, dict.fromkeys(tasks, score[:, None]), are_risks)

    def kind(self, task: Target) -> Kind:
        if task.kind == "regression":
            return "regression"
        return "risk" if self.are_risks else "score"


def risk_matrix(task: Target, risks: pa.Table) -> Array:
    return np.column_stack([risks[column].to_numpy() for column in task.risk_columns])


def file_comparators(file: StayFile, stay_table: pa.Table, labels: Labels) -> list[Comparator]:
    """Read a model's predictions, if columns are named as tasks are, or else a score a column."""
    keys = [key for key in KEYS if key in file.table.column_names]
    others = [name for name in file.table.column_names if _is_score(name, file.table[name])]
    if not others:
        raise InputError(f"{file.name} needs a column of scores, as numbers, beside stay_id.")
    wanted = {_plain(name): name for task in labels.targets for name in task.risk_columns}
    risks = {name: wanted[_plain(name)] for name in others if _plain(name) in wanted}
    numbers = [*keys[1:], *(risks or others)]
    table = typed_table(file.table, dict.fromkeys(numbers, NUMBER), file.name)
    table = table.add_column(0, "stay_id", file.table["stay_id"])
    table = StayFile(file.name, table, {}).of_stays(stay_table, keys)
    _refuse_marks_of_missing(table, list(risks or others), file.name)

    if risks:
        name = Path(file.name).stem if Path(file.name).suffix else "other model"
        found = [Comparator.of_model(name, table.rename_columns(risks), labels)]
    else:
        table = _aligned(table, labels)
        found = [Comparator.of_score(name, table[name].to_numpy(), labels) for name in others]
    for comparator in found:
        if not any(np.isfinite(values).any() for values in comparator.values.values()):
            raise InputError(
                f"{file.name} gives no value of {comparator.name} for any stay that is scored at "
                f"{labels.question.hours.phrase()}."
            )
    return found


def require_distinct_names(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1 or name == "model":
            raise InputError(f"Two things to compare are named {name}. Rename a file or a column.")


def _is_score(name: str, column: pa.ChunkedArray) -> bool:
    """Ids, remarks and empty columns are passed over."""
    if name == "hour" or name.endswith("_id"):
        return False
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return bool(pc.any(pc.match_substring_regex(column, r"^\s*[-+]?[.,]?\d")).as_py())
    return bool(column.null_count < len(column)) and not pa.types.is_temporal(column.type)


def _aligned(table: pa.Table, labels: Labels) -> pa.Table:
    """Return the table's row for each of the labels' rows, or nulls."""
    keys = [key for key in KEYS if key in table.column_names]
    theirs = table.select(keys).append_column("theirs", [np.arange(len(table))])
    ours = labels.table.select(keys).append_column("ours", [np.arange(len(labels))])
    return table.take(ours.join(theirs, keys).sort_by("ours")["theirs"])


def _refuse_marks_of_missing(table: pa.Table, columns: list[str], file: str) -> None:
    for name in columns:
        values = table[name].to_numpy()
        if set(values[values < 0]) == {-1}:
            raise InputError(
                f"{file}: {name} holds -1 and no other negative number, so it seems to mark a "
                "missing score. Leave those cells empty, or those rows out."
            )


def _are_shares(values: Array) -> bool:
    return not (np.isfinite(values) & ((values < 0) | (values > 1))).any()


def _plain(column: str) -> str:
    return column.lower().replace(" ", "_")

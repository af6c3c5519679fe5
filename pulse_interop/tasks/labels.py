"""The answers to a question, by stay and hour."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.labels import KEYS, Target, targets
from pulse_interop.tasks.hours import Floats, Rows
from pulse_interop.tasks.question import Question


@dataclass(frozen=True)
class Labels:
    # As `schemas.labels` describes it, in the order of the dataset's stays and then of hours.
    table: pa.Table
    # Its tasks are the table's.
    question: Question
    # How many stays each rule of the cohort removed.
    attrition: dict[str, int] = field(default_factory=dict)
    # Why each other task that was asked for has no column.
    unavailable: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def targets(self) -> list[Target]:
        return targets(self.table)

    @property
    def stay_ids(self) -> pa.Array:
        """The stays, each once."""
        return self.table["stay_id"].unique()

    @property
    def hours(self) -> Floats:
        return np.asarray(self.table["hour"].to_numpy())

    def stay_rows(self, stay_table: pa.Table) -> Rows:
        """Return, for each row, its stay's row in the table."""
        return np.asarray(pc.index_in(self.table["stay_id"], stay_table["stay_id"]), np.int64)

    def answers(self, tasks: Sequence[Target]) -> npt.NDArray[np.float32]:
        """Return the tasks' risk columns side by side, with NaN for a null label."""
        return np.hstack([task.indicators(self.table) for task in tasks])

    def where(self, kept: npt.NDArray[np.bool_] | pa.ChunkedArray) -> Self:
        return replace(self, table=self.table.filter(kept))

    def of_stays(self, stay_ids: pa.Array | pa.ChunkedArray) -> Self:
        return self.where(pc.is_in(self.table["stay_id"], stay_ids))

    def only(self, tasks: Sequence[Target]) -> Self:
        names = [task.name for task in tasks]
        table = self.table.select([*KEYS, *names])
        return replace(self, table=table, question=self.question.only(names))

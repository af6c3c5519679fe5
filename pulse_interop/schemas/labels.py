"""The label table: `stay_id`, `hour`, then one column for each task, whose type says what it is.

| Kind       | Column                                     | Risk columns        |
|------------|--------------------------------------------|---------------------|
| binary     | int8, 0 or 1                               | `task`              |
| multiclass | int8, an index into the task's classes     | `task.class` each   |
| multilabel | list of the names of the classes that hold | `task.class` each   |
| regression | float32                                    | `task`              |

A label that the source cannot know is null. Class names are in the field's metadata.
"""

import json
from dataclasses import dataclass
from typing import Final, Literal, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

KEYS: Final = ("stay_id", "hour")


@dataclass(frozen=True)
class Target:
    """What one task asks a model to predict."""

    name: str
    kind: Literal["binary", "multiclass", "multilabel", "regression"] = "binary"
    classes: tuple[str, ...] = ()

    @classmethod
    def from_field(cls, field: pa.Field) -> Self:
        classes = tuple(json.loads((field.metadata or {}).get(b"classes", "[]")))
        if not classes:
            return cls(field.name, "regression" if pa.types.is_floating(field.type) else "binary")
        kind: Literal["multiclass", "multilabel"]
        kind = "multilabel" if pa.types.is_list(field.type) else "multiclass"
        return cls(field.name, kind, classes)

    @property
    def field(self) -> pa.Field:
        column_types = {"multilabel": pa.list_(pa.string()), "regression": pa.float32()}
        metadata = {"classes": json.dumps(self.classes)} if self.classes else None
        return pa.field(self.name, column_types.get(self.kind, pa.int8()), metadata=metadata)

    @property
    def risk_columns(self) -> list[str]:
        return [f"{self.name}.{name}" for name in self.classes] or [self.name]

    def indicators(self, labels: pa.Table) -> npt.NDArray[np.float32]:
        """Return 0 or 1, or a regression's number, for each row and risk column; NaN for null."""
        column = labels[self.name].combine_chunks()
        matrix = np.zeros((len(column), len(self.risk_columns)), dtype=np.float32)
        if self.kind == "multilabel":
            held = pc.index_in(pc.list_flatten(column), pa.array(self.classes))
            matrix[pc.list_parent_indices(column).to_numpy(), held.to_numpy()] = 1
        elif self.kind == "regression":
            matrix[:, 0] = column.to_numpy(zero_copy_only=False)
        else:
            positive = np.arange(len(self.classes)) if self.classes else 1
            matrix[:] = column.fill_null(0).to_numpy()[:, None] == positive
        matrix[column.is_null().to_numpy(zero_copy_only=False)] = np.nan
        return matrix


def targets(labels: pa.Table) -> list[Target]:
    """List the tasks in a label table."""
    return [Target.from_field(field) for field in labels.schema if field.name not in KEYS]

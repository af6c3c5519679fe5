"""Risks, with all that a reader elsewhere needs to know of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pyarrow as pa

from pulse_interop.schemas.labels import Target
from pulse_interop.schemas.moment import clock_times
from pulse_interop.tasks.question import Definition


@dataclass(frozen=True)
class Outcome:
    """What one column of risks is about."""

    column: str
    description: str
    is_probability: bool
    # The hours after the prediction between which the outcome counts, where they are fixed.
    window: tuple[float, float] | None

    @classmethod
    def of(cls, target: Target, definition: Definition | None) -> list[Self]:
        fields = definition or {}
        gap, length = fields.get("gap") or 0, fields.get("window")
        return [
            cls(
                column,
                fields.get("description", ""),
                target.kind != "regression",
                (gap, gap + length) if length else None,
            )
            for column in target.risk_columns
        ]


@dataclass(frozen=True)
class Risks:
    """`table` is as `predict` returns it, and `stays` has each row's stay."""

    table: pa.Table
    stays: pa.Table
    outcomes: list[Outcome]
    model: str
    model_version: str
    # The adapter that read the stays.
    source: str

    @cached_property
    def identified(self) -> pa.Table:
        """The table, with whose risk each row is, at what time, and by which model."""
        rows = len(self.table)
        leading = {
            **{name: self.stays[name] for name in ("stay_id", "patient_id", "hospital_stay_id")},
            "time": clock_times(self.stays, self.table["hour"].to_numpy()),
        }
        model = {name: pa.repeat(getattr(self, name), rows) for name in ("model", "model_version")}
        return pa.table(
            leading | dict(zip(self.table.column_names, self.table.columns, strict=True)) | model
        )

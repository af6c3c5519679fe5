"""Risks, with all that a reader elsewhere needs to know of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from pulse_interop.schemas.labels import Target
from pulse_interop.schemas.moment import clock_times
from pulse_interop.tasks.question import Definition


@dataclass(frozen=True)
class Outcome:
    """What one column of risks is about."""

    column: str
    is_probability: bool
    # When the outcome counts: in words and, where they are fixed, in hours after the prediction.
    period: str
    window: tuple[float, float] | None = None

    @classmethod
    def of(cls, target: Target, definition: Definition | None) -> list[Self]:
        is_probability, when = target.kind != "regression", _period(definition or {})
        return [cls(column, is_probability, *when) for column in target.risk_columns]


def _period(definition: Mapping[str, Any]) -> tuple[str, tuple[float, float] | None]:
    match definition:
        case {"window": length}:
            start = definition.get("gap") or 0
            return f"from {start:g} to {start + length:g} hours ahead", (start, start + length)
        case {"type": "death_after_admission", "days": days}:
            return f"within {days:g} days of admission to hospital", None
        case {"type": "readmission", "days": days}:
            return f"within {days:g} days of leaving the ICU", None
        case {"outcome": "died_in_hospital"} | {"hospital": True} | {"type": "phenotype"}:
            return "in this hospital stay", None
        case {"type": _}:
            return "in this ICU stay", None
    return "over the period that the model's labels covered", None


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

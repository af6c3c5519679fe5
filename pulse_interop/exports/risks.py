"""Risks, with all that a reader elsewhere needs to know of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from pulse_interop.schemas.errors import InputError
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
        case {"type": "remaining_stay", "at_most": limit}:
            place = "hospital" if definition.get("hospital") else "the ICU"
            return f"in hours until leaving {place}, up to {limit:g}", None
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

    @property
    def has_fhir_ids(self) -> bool:
        # Imported here: a host that only predicts on datasets may lack the conversion stack.
        from pulse_interop.adapters.registry import adapter_type

        try:
            return adapter_type(self.source).has_fhir_ids
        except InputError:
            # A dataset outlives the plugin that read it.
            return False

    def reached(self) -> Self:
        """Leave out each hour that an open stay's record has not got to yet."""
        recorded = self.stays["observed_until"].fill_null(0).to_numpy() * 24
        is_open = self.stays["los"].is_null().to_numpy()
        kept = ~is_open | (self.table["hour"].to_numpy() <= recorded + 1e-6)
        return replace(self, table=self.table.filter(kept), stays=self.stays.filter(kept))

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

"""The variable dictionary: `variables.csv` beside this file."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pulse_interop.schemas.bundled import bundled_rows


@dataclass(frozen=True)
class Variable:
    name: str
    description: str
    # The kind of record, for a source that does not say.
    kind: str
    # UCUM. None for a variable that has no value, such as ventilation.
    unit: str | None
    # The physically possible, not the normal.
    minimum: float
    maximum: float
    molar_mass: float | None
    valence: int | None
    # Every hospital uses one scale, so a value without a unit is certain.
    unit_implied: bool
    # Percentages that hospitals also write as fractions, and that are never truly 1% or less.
    fraction_is_percent: bool
    in_yaib: bool
    # In the paper's limited set: YAIB's variables, GCS, vasopressors and ventilation.
    in_limited_set: bool

    @property
    def is_treatment(self) -> bool:
        """Whether the event counts even when its value is unknown."""
        return self.kind in {"input", "procedure"}

    @property
    def zero_is_absent(self) -> bool:
        """Whether a value of 0 says that it did not happen. A rate of 0 is news: it stopped."""
        return self.is_treatment and "/" not in (self.unit or "")


@cache
def variables() -> dict[str, Variable]:
    """Return every variable by name."""
    rows = bundled_rows(Path(__file__).with_suffix(".csv"))
    return {row["name"]: _variable(row) for row in rows}


def _variable(row: dict[str, str]) -> Variable:
    return Variable(
        name=row["name"],
        description=row["description"],
        kind=row["kind"],
        unit=row["unit"] or None,
        minimum=float(row["minimum"] or -math.inf),
        maximum=float(row["maximum"] or math.inf),
        molar_mass=float(row["molar_mass"]) if row["molar_mass"] else None,
        valence=int(row["valence"]) if row["valence"] else None,
        unit_implied=row["unit_implied"] == "yes",
        fraction_is_percent=row["fraction_is_percent"] == "yes",
        in_yaib=row["in_yaib"] == "yes",
        in_limited_set=row["in_limited_set"] == "yes",
    )

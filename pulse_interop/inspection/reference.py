"""What each variable usually looks like in adult intensive care: `reference.csv` beside this file.

The figures are general clinical knowledge, and are fitted to no dataset.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pulse_interop.harmonize.units import conversion
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.schemas.variables import Variable, variables


@dataclass(frozen=True)
class Band:
    """Where the median of an ICU's results can lie, in the canonical unit."""

    low: float
    typical: float
    high: float

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high


@dataclass(frozen=True)
class Reference:
    variable: Variable
    band: Band | None
    # The canonical unit, then those that other hospitals use.
    units: tuple[str, ...]
    names: tuple[str, ...]

    def canonical(self, value: float, unit: str | None) -> float | None:
        """Read `value` in `unit`, for a patient of typical weight. None if it does not convert."""
        scale = conversion(self.variable, unit)
        if scale is None:
            return None
        converted = (value * scale.factor + scale.shift) / (_kilograms() if scale.per_weight else 1)
        return (
            converted * 100 if self.variable.fraction_is_percent and converted <= 1 else converted
        )

    def written(self, value: float, unit: str | None) -> float | None:
        """Restate a canonical `value` in `unit`."""
        scale = conversion(self.variable, unit)
        if scale is None:
            return None
        return (value * (_kilograms() if scale.per_weight else 1) - scale.shift) / scale.factor


@cache
def references() -> dict[str, Reference]:
    """Return every variable's reference by name."""
    rows = bundled_rows(Path(__file__).with_suffix(".csv"))
    return {row["variable"]: _reference(row) for row in rows}


def _reference(row: dict[str, str]) -> Reference:
    variable = variables()[row["variable"]]
    band = Band(*(float(row[name]) for name in ("low", "typical", "high"))) if row["low"] else None
    units = filter(None, (variable.unit, *row["other_units"].split("|")))
    return Reference(variable, band, tuple(units), tuple(row["names"].split("|")))


def _kilograms() -> float:
    band = references()["weight"].band
    assert band is not None
    return band.typical

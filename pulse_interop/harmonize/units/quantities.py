"""Exact arithmetic on UCUM tokens, with pint."""

from fractions import Fraction
from pathlib import Path
from typing import Any, Final, TypeAlias

from pint import UnitRegistry

from pulse_interop.harmonize.units.tokens import parse, rows
from pulse_interop.schemas.variables import Variable

Quantity: TypeAlias = Any

_PINT: Final[Any] = UnitRegistry(Path(__file__).with_name("definitions.txt"), non_int_type=Fraction)
_PINT_NAMES: Final = {row["atom"]: row["pint"] for row in rows("atoms.csv") if row["pint"]}


def quantity(token: str) -> Quantity | None:
    """Return one of a unit, or None if it has no known size."""
    terms = parse(token)
    if not terms:
        return None
    size, unit = Fraction(1), _PINT.dimensionless
    for atom, power, annotation in terms:
        # "mg{PO4}" may weigh another molecule than the variable does.
        if annotation == "{urea}" or (annotation and power > 0):
            return None
        # A scale with an offset cannot be multiplied.
        if atom in {"Cel", "[degF]"} and token != atom:
            return None
        if atom[0].isdigit():
            base, _, exponent = atom.partition("*")
            size *= Fraction(base) ** (int(exponent or 1) * power)
        elif atom in _PINT_NAMES:
            name = "patient_kilogram" if atom == "kg" and power < 0 else _PINT_NAMES[atom]
            unit *= _PINT.Unit(name) ** power
        else:
            return None
    return _PINT.Quantity(size, unit)


def ratio(token: str, other: str) -> float | None:
    """Return how many of the `other` unit make one of the first, if they are of one kind."""
    source, target = quantity(token), quantity(other)
    if source is None or target is None or source.dimensionality != target.dimensionality:
        return None
    return float((source / target).m_as("dimensionless"))


def rescaling(token: str, canonical: str, variable: Variable) -> tuple[float, float, bool] | None:
    """Return the factor and shift between two units, and whether a weight must divide it too."""
    source, target = quantity(token), quantity(canonical)
    if source is None or target is None:
        return None
    if "[temperature]" in source.dimensionality:
        if token not in _PINT_NAMES or source.dimensionality != target.dimensionality:
            return None
        zero, one = (
            _PINT.Quantity(Fraction(degrees), source.units).m_as(target.units) for degrees in (0, 1)
        )
        return float(one - zero), float(zero), False
    for bridge in _bridges(variable, target):
        if (source * bridge).dimensionality == target.dimensionality:
            factor = (source * bridge / target).m_as("dimensionless")
            return float(factor), 0.0, "[body_weight]" in bridge.dimensionality
    return None


def _bridges(variable: Variable, target: Quantity) -> list[Quantity]:
    """List what a value may be multiplied by: molar mass, valence, the patient's weight."""
    bridges = [_PINT.Quantity(Fraction(1))]
    for size, unit in ((variable.molar_mass, "gram/mole"), (variable.valence, "equivalent/mole")):
        if size:
            constant = _PINT.Quantity(Fraction(str(size)), unit)
            bridges = [bridge * constant**power for bridge in bridges for power in (0, 1, -1)]
    if "[body_weight]" in target.dimensionality:
        bridges.append(_PINT.Quantity(Fraction(1), "1/patient_kilogram"))
    return bridges

"""From a written unit to a variable's canonical one, or no answer at all."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pulse_interop.harmonize.units.tokens import parse, rows, unit_token
from pulse_interop.schemas.variables import Variable

if TYPE_CHECKING:
    from pint import UnitRegistry


@dataclass(frozen=True)
class Conversion:
    """canonical = value * factor + shift, then divided by the kilograms if `per_weight`."""

    factor: float = 1.0
    shift: float = 0.0
    per_weight: bool = False


@lru_cache(maxsize=4096)
def conversion(variable: Variable, written: str | None) -> Conversion | None:
    """Say how to bring values in the `written` unit to the variable's own. None if not certain."""
    token = unit_token(written)
    if variable.unit is None:
        return None
    if written is None or token is None:
        return Conversion() if variable.unit_implied else None
    for key in product((variable.name, variable.unit), (written.strip().lower(), token.lower())):
        if key in _meanings():
            means, factor = _meanings()[key]
            found = _between(means, variable.unit, variable)
            return found and replace(found, factor=found.factor * factor)
    return _between(token, variable.unit, variable)


def quantity(token: str) -> Any:
    """Return one of a UCUM unit as an exact pint quantity, or None if it has no known size."""
    terms = parse(token)
    if not terms:
        return None
    size, unit = Fraction(1), _registry().dimensionless
    for atom, power, annotation in terms:
        name = "patient_kilogram" if atom == "kg" and power < 0 else _pint_names().get(atom)
        # "mg{PO4}" may weigh another molecule than the variable does.
        names_substance = (annotation and power > 0 and atom != "1") or annotation == "{urea}"
        if names_substance or not (name or atom[0].isdigit()):
            return None
        if name:
            unit *= _registry().Unit(name) ** power
        else:
            base, _, exponent = atom.partition("*")
            size *= Fraction(base) ** (int(exponent or 1) * power)
    return _registry().Quantity(size, unit)


def _between(token: str, canonical: str, variable: Variable) -> Conversion | None:
    if token == canonical or (canonical == "%" and token.startswith("%{") and "/" not in token):
        return Conversion()
    source, target = quantity(token), quantity(canonical)
    # Scores and ratios all cancel to 1, so only `meanings.csv` may connect them.
    if source is None or target is None or target.dimensionless:
        return None
    if "[temperature]" in source.dimensionality:
        return _temperature(token, source, target)
    for bridge, per_weight in _bridges(variable, target):
        if (source * bridge).dimensionality == target.dimensionality:
            ratio = (source * bridge / target).to("dimensionless")
            return Conversion(float(ratio.magnitude), per_weight=per_weight)
    return None


def _temperature(token: str, source: Any, target: Any) -> Conversion | None:
    if token not in _pint_names() or source.dimensionality != target.dimensionality:
        return None
    zero, one = (
        _registry().Quantity(Fraction(degrees), source.units).m_as(target.units)
        for degrees in (0, 1)
    )
    return Conversion(float(one - zero), float(zero))


def _bridges(variable: Variable, target: Any) -> list[tuple[Any, bool]]:
    """List what a value may be multiplied by: molar mass, valence, the patient's weight."""
    make = _registry().Quantity
    bridges = [make(Fraction(1))]
    for size, unit in ((variable.molar_mass, "gram/mole"), (variable.valence, "equivalent/mole")):
        if size:
            constant = make(Fraction(str(size)), unit)
            bridges = [bridge * constant**power for bridge in bridges for power in (0, 1, -1)]
    per_weight = [(make(Fraction(1), "1/patient_kilogram"), True)]
    weighed = "[body_weight]" in target.dimensionality
    return [(bridge, False) for bridge in bridges] + (per_weight if weighed else [])


@cache
def _meanings() -> dict[tuple[str, str], tuple[str, float]]:
    return {
        (row["variable_or_unit"], row["written"].lower()): (row["means"], float(row["factor"]))
        for row in rows("meanings.csv")
    }


@cache
def _pint_names() -> dict[str, str]:
    return {row["atom"]: row["pint"] for row in rows("atoms.csv") if row["pint"]}


@cache
def _registry() -> UnitRegistry[Any]:
    # Importing pint takes longer than converting a bundle whose units are already canonical.
    from pint import UnitRegistry

    return UnitRegistry(Path(__file__).with_name("definitions.txt"), non_int_type=Fraction)

"""From a written unit to a variable's canonical one, or no answer at all."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import product

from pulse_interop.harmonize.units.tokens import rows, unit_token
from pulse_interop.schemas.variables import Variable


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


@lru_cache(maxsize=4096)
def amount_per_minute(rate_unit: str | None, amount_unit: str | None) -> Conversion | None:
    """Say how much a rate of 1 gives in a minute. With `per_weight`, that is for each kilogram."""
    rate, amount = unit_token(rate_unit), unit_token(amount_unit)
    if rate is None or amount is None:
        return None
    from pulse_interop.harmonize.units.quantities import ratio

    for per_weight, target in ((False, f"{amount}/min"), (True, f"{amount}/kg/min")):
        if (factor := ratio(rate, target)) is not None:
            return Conversion(factor, per_weight=per_weight)
    return None


def _between(token: str, canonical: str, variable: Variable) -> Conversion | None:
    if token == canonical or (canonical == "%" and token.startswith("%{") and "/" not in token):
        return Conversion()
    # Scores and ratios all cancel to 1, so only `meanings.csv` may connect them.
    if canonical.startswith(("{", "%", "[pH]")):
        return None
    # Importing pint takes longer than converting a bundle whose units are already canonical.
    from pulse_interop.harmonize.units.quantities import rescaling

    found = rescaling(token, canonical, variable)
    return Conversion(*found) if found else None


@cache
def _meanings() -> dict[tuple[str, str], tuple[str, float]]:
    return {
        (row["variable_or_unit"], row["written"].lower()): (row["means"], float(row["factor"]))
        for row in rows("meanings.csv")
    }

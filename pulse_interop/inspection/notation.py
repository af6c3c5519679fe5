"""Numbers and units as a clinician writes them."""

import numpy as np

_UCUM_IN_PRINT = {
    "10*3": "10³",
    "10*6": "10⁶",
    "Cel": "°C",
    "[degF]": "°F",
    "[in_i]": "inches",
    "[lb_av]": "lb",
    "meq": "mEq",
    "ug": "µg",
    "uL": "µL",
    "umol": "µmol",
    "ukat": "µkat",
}


def number(value: float) -> str:
    """Write three significant digits, with no exponent."""
    return np.format_float_positional(value + 0.0, precision=3, fractional=False, trim="-")


def printed_unit(token: str | None) -> str:
    """Write one of our own UCUM tokens as a clinician would. Scores and ratios have none."""
    if token is None or token.startswith(("{", "[pH]")):
        return ""
    parts = (_UCUM_IN_PRINT.get(part, part) for part in token.split("/"))
    return "/".join(parts).replace("[", "").replace("]", "")

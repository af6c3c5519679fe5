"""Rendering a page. Every value is escaped, and the page may load nothing and run nothing."""

from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from pulse_interop import __version__
from pulse_interop.reports.suppression import SMALLEST, counted, rounded, share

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


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def number(value: float) -> str:
    """Write three significant digits, with no exponent."""
    return np.format_float_positional(value + 0.0, precision=3, fractional=False, trim="-")


def printed_unit(token: str | None) -> str:
    """Write one of our own UCUM tokens as a clinician would. Scores and ratios have none."""
    if token is None or token.startswith(("{", "[pH]")):
        return ""
    parts = (_UCUM_IN_PRINT.get(part, part) for part in token.split("/"))
    return "/".join(parts).replace("[", "").replace("]", "")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__ or ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": counted,
        "rounded": rounded,
        "number": number,
        "unit": printed_unit,
    }
    environment.globals |= {"share": share, "smallest": SMALLEST, "version": __version__}
    return environment

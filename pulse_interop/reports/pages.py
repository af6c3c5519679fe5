"""Rendering a page. Every value is escaped, and the page may load nothing and run nothing."""

from functools import cache
from html import escape
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pulse_interop import __version__
from pulse_interop.inspection.notation import number, printed_unit
from pulse_interop.inspection.suppression import MIN_CELL_SIZE, counted, rounded, share


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def in_notebook(page: str) -> str:
    """Frame a page, so that its styles stay apart from the notebook's."""
    style = "width:100%;height:48rem;border:0"
    return f'<iframe style="{style}" srcdoc="{escape(page)}"></iframe>'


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
    environment.globals |= {"share": share, "smallest": MIN_CELL_SIZE, "version": __version__}
    return environment

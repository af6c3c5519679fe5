"""LOINC, SNOMED, RxNorm and ATC codes with their OMOP concept ids, for every source that has them.

`standard_codes.csv` is a mapping with a few more columns. A concept whose own code we do not have
stands there under OMOP's id.
"""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Final, NamedTuple

from pulse_interop.schemas.bundled import bundled_rows

MAPPING: Final = Path(__file__).with_name("standard_codes.csv")

_INTRAVENOUS_CODES: Final = frozenset(
    {
        # Intravenous, then into a central and a peripheral vein.
        *("snomed/47625008", "snomed/255560000", "snomed/418114005", "snomed/419993007"),
        *("omop/4171047", "omop/4112421", "omop/4170113"),
        "edqm/20045000",
    }
)
_INTRAVENOUS_WORDS: Final = re.compile(
    r"ven(ous|.se?)|intra-?ven(?!t)|\bvein|\bi\.?v|infus|central|osseous", re.IGNORECASE
)
_OTHER_ROUTE_WORDS: Final = re.compile(
    r"\boral|mouth|gastr|\benter[ai]|rectal|nasal|nostril|nare|eye|ophth|topic|derm|cutan|subcut|musc"
    r"|inhal|nebul|trache|epidural|thecal|cavern|irrig|infiltr|\b(po|pr|im|sc|sq|subq|neb|top)\b",
    re.IGNORECASE,
)


class StandardCode(NamedTuple):
    """A row of the table. An empty cell is empty text."""

    code: str = ""
    omop_concept_id: str = ""
    variable: str = ""
    label: str = ""
    # For ventilation of a stated kind, "invasive" or "noninvasive".
    text: str = ""
    # What the row's unit is a unit of, where that is not the variable's own substance.
    analyte: str = ""
    # For a drug that counts only in a vein: whether that is "assumed", or holds only "if stated".
    intravenous: str = ""
    # "yes" for a code that many different measurements share.
    generic: str = ""
    note: str = ""


class Route(Enum):
    """How a drug was given."""

    INTRAVENOUS = auto()
    OTHER = auto()
    UNSTATED = auto()


@cache
def by_code() -> dict[str, StandardCode]:
    """Return the table's rows by code. Each variable's commonest code comes first."""
    return {row["code"]: StandardCode(**row) for row in bundled_rows(MAPPING)}


@cache
def by_concept_id() -> dict[int, StandardCode]:
    """Return the table's rows by OMOP concept id."""
    return {int(row.omop_concept_id): row for row in by_code().values() if row.omop_concept_id}


def first_mapped(codes: Iterable[str]) -> StandardCode:
    """Return the row of the first code that stands for a variable, or an empty row."""
    rows = filter(None, map(by_code().get, codes))
    return next((row for row in rows if row.variable), StandardCode())


def is_generic(code: str) -> bool:
    """Say whether a code, such as the one for vital signs, is too broad to name a measurement."""
    return code in by_code() and bool(by_code()[code].generic)


def is_worded(name: str | None) -> bool:
    """Say whether a name can tell of a specimen. A bare code cannot: UR is urea or urine."""
    return bool(name and not name.isalnum())


def with_analyte(unit: str | None, row: StandardCode) -> str | None:
    """Annotate a unit as UCUM does, so that a mass of urea is not read as one of nitrogen."""
    return f"{unit}{{{row.analyte}}}" if unit and row.analyte and "{" not in unit else unit


def route(codes: Sequence[str], words: Iterable[str | None]) -> Route:
    """Judge a route by its standard `codes` and its names. One that we cannot read is unstated."""
    written = "\n".join(filter(None, words))
    if _INTRAVENOUS_CODES.intersection(codes) or _INTRAVENOUS_WORDS.search(written):
        return Route.INTRAVENOUS
    return Route.OTHER if codes or _OTHER_ROUTE_WORDS.search(written) else Route.UNSTATED


def counts_by_route(row: StandardCode, given: Route, *, has_rate: bool) -> bool:
    """Say whether a drug is its variable. Phenylephrine in the nose is no vasopressor."""
    if not row.intravenous or given is Route.INTRAVENOUS:
        return True
    return given is Route.UNSTATED and (row.intravenous == "assumed" or has_rate)


def ingredient_in(name: str | None) -> StandardCode:
    """Return the row of the vasoactive drug with which a product's name begins, or an empty row.

    A site's products are too many to list. "Lidocaine with epinephrine" is not one of them.
    """
    first_word = re.match(r"[a-z]*", (name or "").strip().lower())
    return _ingredients().get(first_word[0] if first_word else "", StandardCode())


@cache
def _ingredients() -> dict[str, StandardCode]:
    drugs = (row for row in reversed(by_code().values()) if row.intravenous)
    names = ((row.label.removesuffix(" (USP)"), row) for row in drugs)
    return {name: row for name, row in names if name.isalpha()}

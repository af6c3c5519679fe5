"""From a unit as a hospital writes it to one UCUM token."""

import html
import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Final, NamedTuple

from pulse_interop.schemas.bundled import bundled_rows

# Longer text is never read as a unit.
MAX_LENGTH: Final = 64

_SUPERSCRIPTS = re.compile("⁻?[⁰¹²³⁴-⁹]+")
_LOOKALIKES = str.maketrans({"\N{GREEK SMALL LETTER MU}": "u", "\N{MINUS SIGN}": "-", "×": "x"})
_PER = re.compile(r"(?:^| )per ", re.IGNORECASE)
_SLASH = re.compile(r"/(?![^{]*\})")
_TIMES = re.compile(r"(?:[.·]|(?<!10)\*)(?![^{]*\})")
_POWER_OF_TEN = re.compile(r'[x*]? ?\(?10 ?(?:[*^](-?[0-9]{1,2})|[ex "()]([0-9]{1,2})\)?)', re.I)
_NUMBER = re.compile(r"[1-9][0-9]{0,5}")
_TERM = re.compile(r"(?P<word>[^{}]*?)(?<!\.)(?:\^?(?P<power>[-+]?[1-9]))?(?P<note>\{[!-z|~]*\})?")


class Term(NamedTuple):
    """One factor of a unit: `kg` to the power -1 in `ug/kg/min`."""

    atom: str
    power: int = 1
    annotation: str = ""


class _Spellings:
    """Looks up a spelling. Case is ignored unless it tells two entries apart, as in mM and mm."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._exact = {_squeezed(spelling): unit for spelling, unit in entries}
        self._folded: dict[str, set[str]] = {}
        for spelling, unit in self._exact.items():
            self._folded.setdefault(spelling.lower(), set()).add(unit)

    def get(self, written: str) -> str | None:
        spelling = _squeezed(written)
        if spelling in self._exact:
            return self._exact[spelling]
        units = self._folded.get(spelling.lower(), set())
        return next(iter(units)) if len(units) == 1 else None


@lru_cache(maxsize=4096)
def unit_token(written: str | None) -> str | None:
    """Return one UCUM token for a unit, however it is spelled, or None if there is no unit.

    A spelling that is not known becomes an annotation, such as `{puff}`, which converts to nothing.
    """
    if written is None or not written.strip():
        return None
    text = _plain(written.strip()[: MAX_LENGTH + 1])
    if len(written.strip()) > MAX_LENGTH:
        return _annotation(text)
    whole = _whole_units().get(text)
    if whole is not None:
        return whole or None
    terms = parse(text)
    if terms is None:
        return _annotation(text)
    token = _joined(terms)
    return _whole_units().get(token) or token


def parse(text: str) -> list[Term] | None:
    """Split a unit into its factors, from left to right as UCUM does. None if one is unknown."""
    atom = _atoms().get(text)
    if atom:
        return [Term(atom)]
    numerator, *denominators = _SLASH.split(_PER.sub("/", text))
    terms = _product(numerator) if numerator.strip() else []
    for denominator in denominators:
        factors = _product(denominator)
        if terms is None or factors is None:
            return None
        divided = len(factors) if denominator.strip().startswith("(") else 1
        terms += [term._replace(power=-term.power) for term in factors[:divided]]
        terms += factors[divided:]
    return terms


def rows(table: str) -> list[dict[str, str]]:
    """Read one of the tables in this folder."""
    return bundled_rows(Path(__file__).with_name(table))


def _product(text: str) -> list[Term] | None:
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1]
    whole = _term(text)
    if whole:
        return [whole]
    factors = [_term(part.strip()) for part in _TIMES.split(text)]
    # Neither 0.5 nor 2.5 is a product, whatever UCUM says.
    if None in factors or re.search(r"\d\.\d", text.replace(".10*", "")):
        return None
    return [factor for factor in factors if factor]


def _term(text: str) -> Term | None:
    atom = _atoms().get(text)
    if atom:
        return Term(atom)
    power_of_ten = _POWER_OF_TEN.fullmatch(text)
    if power_of_ten:
        return Term(f"10*{int(power_of_ten[1] or power_of_ten[2])}")
    if _NUMBER.fullmatch(text):
        return Term(text)
    parts = _TERM.fullmatch(text)
    if not parts:
        return None
    annotation = (parts["note"] or "").lower()
    if annotation and text == parts["note"]:
        return Term("1", 1, annotation)
    if annotation:
        term = _term(text.removesuffix(parts["note"]).strip())
        return term and term._replace(annotation=annotation)
    atom, power = _atoms().get(parts["word"]), int(parts["power"] or 1)
    if not atom or atom[0].isdigit() or atom[0] == "{":
        return None
    volume = _atoms().get(f"{atom}3") if abs(power) == 3 else None
    return Term(volume, power // 3) if volume else Term(atom, power)


def _joined(terms: list[Term]) -> str:
    terms = [term for term in terms if term.atom != "1" or term.annotation]
    above = ".".join(_written(term) for term in terms if term.power > 0)
    # Doses are per kilogram, then per time.
    below = sorted((term for term in terms if term.power < 0), key=lambda term: term.atom != "kg")
    return above + "".join(f"/{_written(term)}" for term in below) or "1"


def _written(term: Term) -> str:
    atom = "" if term.atom == "1" else term.atom
    return f"{atom}{abs(term.power) if abs(term.power) > 1 else ''}{term.annotation}"


def _annotation(text: str) -> str:
    visible = re.sub(r"[^!-z|~]+", "_", text.lower()).strip("_")
    return "{" + visible[: MAX_LENGTH - 2].rstrip("_") + "}"


def _plain(written: str) -> str:
    # eICU writes the degree sign as "&#176;".
    text = _SUPERSCRIPTS.sub(r"^\g<0>", html.unescape(written))
    text = text.replace("\N{MASCULINE ORDINAL INDICATOR}", "°")
    # Upper-casing a micro sign gives a Greek capital mu.
    text = unicodedata.normalize("NFKC", text).replace("\N{GREEK CAPITAL LETTER MU}", "u")
    return " ".join(text.translate(_LOOKALIKES).split())


def _squeezed(spelling: str) -> str:
    """Drop what hospitals add freely: spaces, and the full stop of an abbreviation."""
    return re.sub(r"\. |\.$| ", "", spelling)


@cache
def _atoms() -> _Spellings:
    return _Spellings(
        (spelling, row["atom"])
        for row in rows("atoms.csv")
        for spelling in (row["atom"], *row["spellings"].split("|"))
        if spelling
    )


@cache
def _whole_units() -> _Spellings:
    return _Spellings(
        (spelling, row["unit"])
        for row in rows("spellings.csv")
        for spelling in row["spellings"].split("|")
    )

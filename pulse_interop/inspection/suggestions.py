"""Which variable an unmapped code might be, from its label, its unit and its values."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from rapidfuzz import process
from rapidfuzz.distance import OSA

from pulse_interop.harmonize.units import unit_token
from pulse_interop.inspection.reference import Reference, references
from pulse_interop.schemas.bundled import bundled_rows

_LONGEST_LABEL = 200
_SUGGESTED_FROM = 0.45
_LIKELY_FROM = 0.8
# Below this length a word is an abbreviation, in which one letter changes the meaning: MCH, MCV.
_FUZZY_FROM = 5
_CAMEL_CASE = re.compile(r"[A-Z]{2,}(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_TREATMENT_KINDS = {"input", "procedure", "order"}


@dataclass(frozen=True)
class Suggestion:
    variable: str
    score: float
    # The unit that the values fit, where the written one is missing or does not.
    unit: str | None
    evidence: str

    @property
    def is_likely(self) -> bool:
        return self.score >= _LIKELY_FROM


def suggest(label: str, kind: str, unit: str | None, median: float | None) -> list[Suggestion]:
    """Rank the variables that an item might be. `median` is of its values as written."""
    words = _known_words(label[:_LONGEST_LABEL])
    if not words:
        return _by_values(kind, unit, median)
    found = []
    for reference in references().values():
        resemblance = _resemblance(words, reference)
        if resemblance and _can_be(kind, reference):
            fit, better_unit, evidence = _fit(reference, unit, median)
            name = reference.variable.name
            found.append(Suggestion(name, resemblance * fit, better_unit, evidence))
    found = [suggestion for suggestion in found if suggestion.score >= _SUGGESTED_FROM]
    return sorted(found, key=lambda suggestion: -suggestion.score)


def _by_values(kind: str, unit: str | None, median: float | None) -> list[Suggestion]:
    """For a bare number of a code: the variables whose typical value is nearest, in its unit."""
    if median is None or unit_token(unit) is None:
        return []
    distances = {}
    for name, reference in references().items():
        band, value = reference.band, reference.canonical(median, unit)
        if band and value is not None and band.holds(value) and _can_be(kind, reference):
            # A narrow band that holds the median says more than a wide one.
            distances[name] = abs(value - band.typical) + (band.high - band.low) / 4
            distances[name] /= abs(value) or 1
    nearest = sorted(distances, key=distances.__getitem__)
    return [Suggestion(name, _SUGGESTED_FROM, None, "unit and values only") for name in nearest]


def _can_be(kind: str, reference: Reference) -> bool:
    # "chart" is also the kind of a record whose source does not say.
    if kind == "chart":
        return True
    if reference.variable.is_treatment or kind in _TREATMENT_KINDS:
        return reference.variable.is_treatment and kind in _TREATMENT_KINDS
    return (kind == "output") == (reference.variable.kind == "output")


def _resemblance(words: frozenset[str], reference: Reference) -> float:
    """Score from 0 to 1 how much of a label the variable's names account for."""
    matched = [name for name in map(_words, reference.names) if name <= words]
    if not matched:
        return 0
    named = frozenset().union(*matched)
    unexplained = words - named - _role("filler")
    if unexplained & _role("other"):
        return 0
    # A word that names another variable counts for more than one that names none.
    against = len(unexplained) + len(unexplained & _vocabulary())
    return len(named) / (len(named) + against / 3)


def _fit(
    reference: Reference, unit: str | None, median: float | None
) -> tuple[float, str | None, str]:
    """Weigh the unit and the values: a score from 0 to 1, a better unit, and the evidence."""
    band = reference.band
    if band is None or reference.variable.is_treatment:
        return 0.9, None, "label"
    if median is None:
        return 0, None, "no numbers"
    as_written = reference.canonical(median, unit)
    if as_written is not None and band.holds(as_written):
        return 1, None, "label, unit and values" if unit else "label and values"
    for other in reference.units:
        if (value := reference.canonical(median, other)) is not None and band.holds(value):
            return 0.5 if unit_token(unit) else 0.9, other, f"label; values fit {other}"
    return 0 if as_written is None else 0.5, None, "label; unusual values"


def _known_words(label: str) -> frozenset[str]:
    """Split a label into words, with misspelt, shortened and run-together ones put right."""
    words: set[str] = set()
    for word in re.findall(r"[^\W_]+", label):
        parts = [word] if _closest(_folded(word)) else _CAMEL_CASE.findall(word) or [word]
        for part in map(_folded, parts):
            words.update(_taken_apart(part) or [_closest(part) or part])
    return frozenset(word for word in words if word and not word.isdigit())


@lru_cache(maxsize=65_536)
def _closest(word: str) -> str | None:
    if _stem(word) in _all_words():
        return _stem(word)
    if len(word) < _FUZZY_FROM:
        return None
    candidates = sorted(name for name in _all_words() if len(name) >= _FUZZY_FROM)
    # Much of Europe writes Laktat and Kreatinin.
    beginnings = (word, word.replace("k", "c"))
    if longer := [name for name in candidates if name.startswith(beginnings)]:
        return max(longer, key=len)
    slips = 1 if len(word) < 2 * _FUZZY_FROM - 1 else 2
    best = process.extractOne(word, candidates, scorer=OSA.distance, score_cutoff=slips)
    return best[0] if best else None


@lru_cache(maxsize=65_536)
def _taken_apart(word: str) -> tuple[str, ...]:
    """Read "heartrate" as "heart" and "rate". Empty unless known words make up all of it."""
    if _stem(word) in _all_words():
        return (_stem(word),)
    for cut in range(len(word) - 3, 1, -1):
        if word[:cut] in _all_words() and (rest := _taken_apart(word[cut:])):
            return (word[:cut], *rest)
    return ()


def _folded(word: str) -> str:
    return unicodedata.normalize("NFKD", word).encode("ascii", "ignore").decode().lower()


def _stem(word: str) -> str:
    return word.removesuffix("s") if len(word) > 3 else word


@cache
def _words(name: str) -> frozenset[str]:
    return frozenset(map(_stem, name.split()))


@cache
def _all_words() -> frozenset[str]:
    return _vocabulary() | _role("filler") | _role("other")


@cache
def _vocabulary() -> frozenset[str]:
    names = (name for reference in references().values() for name in reference.names)
    return frozenset().union(*map(_words, names))


@cache
def _role(role: str) -> frozenset[str]:
    rows = bundled_rows(Path(__file__).with_name("label_words.csv"))
    return frozenset().union(*(_words(row["words"]) for row in rows if row["role"] == role))

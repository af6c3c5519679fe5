"""The tables that say what a source's words and codes mean.

- `destinations.csv`: where a patient went at discharge.
- `statuses.csv`: what became of a row.
- `ventilator_modes.csv`: which modes are invasive ventilation.
- `specimens.csv`: samples and body sites, and `specimen_variables.csv`: what each rules out.
- `specimen_items.csv`: the codes of results that name the specimen of a blood gas.
- `scores.csv`: the answers of the Glasgow Coma Scale, as words, LOINC codes and OMOP concepts.
"""

import re
from functools import lru_cache
from pathlib import Path
from typing import Final

from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.schemas.variables import Variable

# A score before its words, as in "4 - Spontaneous" and "4-->(E4) spontaneous", or alone as "E4".
_NUMBERED: Final = re.compile(r" [evm]?(?P<score>\d) (?:[evm]\d )?(?P<words>\D*)")


@lru_cache(4096)
def meaning_of(text: str | None, table: str) -> str | None:
    """Return the meaning of the table's first term that stands in `text` as whole words.

    Case and punctuation do not count, so a code such as `omop/9201` is a term like any other.
    """
    lines = [_words(line) for line in (text or "").splitlines()]
    found = (meaning for term, meaning in _terms(table) if any(term in line for line in lines))
    return next(found, None)


def rules_out(specimen: str, variable: Variable) -> bool:
    """Say whether a measurement in this specimen is something other than `variable`."""
    return not {variable.name, variable.kind}.isdisjoint(_ruled_out()[specimen])


def score_of(answer: str, variable: str | None) -> float | None:
    """Return the score of an answer on a scale. A number that its words contradict is none."""
    scores = scales().get(variable or "", {})
    if scores and (numbered := _NUMBERED.fullmatch(_words(answer))):
        score = float(numbered["score"])
        return score if scores.get(_words(numbered["words"]), score) == score else None
    return scores.get(_words(answer))


@lru_cache
def scales() -> dict[str, dict[str, float]]:
    """Return the variables whose answers are known, with the score of each."""
    found: dict[str, dict[str, float]] = {}
    for row in bundled_rows(Path(__file__).with_name("scores.csv")):
        answers = map(_words, row["answers"].split("|"))
        found.setdefault(row["variable"], {}).update(dict.fromkeys(answers, float(row["score"])))
    return found


@lru_cache
def specimen_items() -> frozenset[str]:
    rows = bundled_rows(Path(__file__).with_name("specimen_items.csv"))
    return frozenset(row["code"] for row in rows)


@lru_cache
def _ruled_out() -> dict[str, list[str]]:
    rows = bundled_rows(Path(__file__).with_name("specimen_variables.csv"))
    return {row["specimen"]: row["is_not"].split() for row in rows}


@lru_cache
def _terms(table: str) -> list[tuple[str, str]]:
    rows = bundled_rows(Path(__file__).with_name(table))
    return [(_words(row["term"]), row["meaning"]) for row in rows]


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])

"""The 25 phenotypes: categories of HCUP's Clinical Classifications Software, by ICD code.

In `phenotypes.csv`, `X*` is every code that starts with X; other codes match exactly.
"""

from functools import cache
from pathlib import Path

from pulse_interop.schemas.bundled import bundled_rows


@cache
def _rows() -> list[dict[str, str]]:
    return bundled_rows(Path(__file__).with_suffix(".csv"))


@cache
def _by_pattern(system: str) -> dict[str, str]:
    return {pattern: row["name"] for row in _rows() for pattern in row[system].split()}


def phenotype_names() -> tuple[str, ...]:
    return tuple(row["name"] for row in _rows())


def phenotype_of(system: str, code: str) -> str | None:
    """Return the phenotype of an "icd9" or "icd10" code written without its dot, if it has one."""
    known = _by_pattern(system)
    patterns = (code, *(f"{code[:length]}*" for length in range(len(code), 0, -1)))
    return next((known[pattern] for pattern in patterns if pattern in known), None)

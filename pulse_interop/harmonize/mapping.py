"""Which variable a source code stands for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pulse_interop.harmonize.units import conversion
from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.variables import Variable, variables
from pulse_interop.tables import file_columns, read_file
from pulse_interop.tables.base import TEXT


@dataclass(frozen=True)
class Rule:
    """One row of a mapping. With no variable, the code is left unmapped."""

    variable: Variable | None = None
    unit: str | None = None


class MappingFile:
    """One CSV of `code`, `variable` and `unit`."""

    def __init__(self, path: Path) -> None:
        self._exact: dict[str, Rule] = {}
        rows = read_file(path, {"code": TEXT, "variable": TEXT}, {"unit": TEXT}).to_pylist()
        # A draft from `inspect` lists codes that nobody has decided on yet.
        draft = "suggestion" in file_columns(path)
        for row in rows:
            code, name, unit = ((row[column] or "").strip() for column in row)
            if name and not code:
                raise InputError(f'{path.name}: a row for "{name}" has no code.')
            if not code or (draft and not name and not unit):
                continue
            rule = _rule(name, unit or None, f'{path.name}, code "{code}"')
            if self._exact.setdefault(code, rule) != rule:
                raise InputError(f'{path.name} maps "{code}" in two ways. Keep one of the rows.')
        self._any_case = {code.casefold(): rule for code, rule in reversed(self._exact.items())}
        self._patterns = [
            (_pattern(code), rule) for code, rule in self._exact.items() if "*" in code
        ]

    def find(self, codes: Sequence[str]) -> Rule | None:
        """Return the rule of the first code that has one, trying patterns last."""
        for code in codes:
            if rule := self._exact.get(code) or self._any_case.get(code.casefold()):
                return rule
        matches = (rule for code in codes for found, rule in self._patterns if found.match(code))
        return next(matches, None)

    def absent(self, codes: Iterable[str]) -> list[str]:
        """List the codes that this file maps to a variable and that are not among `codes`."""
        present = {code.casefold() for code in codes}
        return [
            code
            for code, rule in self._exact.items()
            if rule.variable and "*" not in code and code.casefold() not in present
        ]


class Mapping:
    """An adapter's mapping files, with a site's own laid over them."""

    def __init__(self, built_in: Sequence[Path], site: str | Path | None = None) -> None:
        self.site = None if site is None else MappingFile(Path(site))
        self._files = [
            *filter(None, [self.site]),
            *(_built_in(Path(path)) for path in reversed(built_in)),
        ]

    def rule(self, codes: Sequence[str]) -> Rule:
        return next(filter(None, (file.find(codes) for file in self._files)), Rule())


_built_in = cache(MappingFile)


def _rule(name: str, unit: str | None, where: str) -> Rule:
    if not name:
        return Rule(unit=unit)
    variable = variables().get(name.lower())
    if variable is None:
        described = [
            key for key, one in variables().items() if name.lower() in one.description.lower()
        ]
        advice = did_you_mean(name, variables()) or (
            f" Use one of {', '.join(described or variables())}."
        )
        raise InputError(f'{where}: there is no variable "{name}".{advice}')
    if unit and not variable.is_treatment and conversion(variable, unit) is None:
        raise InputError(
            f'{where}: "{unit}" cannot be converted to {variable.name} in {variable.unit}.'
        )
    return Rule(variable, unit)


def _pattern(code: str) -> re.Pattern[str]:
    first, *middle, last = map(re.escape, code.split("*"))
    # Atomic groups keep a pattern with many stars from backtracking.
    between = "".join(f"(?>.*?{piece})" for piece in middle)
    return re.compile(rf"{first}{between}.*{last}\Z", re.IGNORECASE | re.DOTALL)

"""Which variable a source code stands for."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeAlias

from pulse_interop.harmonize.units import conversion
from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.reading import MappingRow, code_digest
from pulse_interop.schemas.variables import Variable, variables
from pulse_interop.tables import file_columns, read_file
from pulse_interop.tables.base import TEXT

# A CSV file, or the rows that a dataset or model keeps of one.
SiteMapping: TypeAlias = str | Path | Sequence[MappingRow]


@dataclass(frozen=True)
class Rule:
    """One row of a mapping. With no variable, the code is left unmapped."""

    variable: Variable | None = None
    unit: str | None = None


class Rules:
    """The rows of one mapping, called `name` in messages.

    Codes are matched by their digests, since those are all that a model keeps of them.
    """

    def __init__(self, rows: Iterable[MappingRow], name: str) -> None:
        self._exact: dict[str, Rule] = {}
        self._any_case: dict[str, Rule] = {}
        self._patterns = []
        checked = []
        for row in rows:
            rule = _rule(row.variable, row.unit, f'{name}, code "{row.code}"')
            exact, any_case = row.digests
            if self._exact.setdefault(exact, rule) != rule:
                raise InputError(f'{name} maps "{row.code}" in two ways. Keep one of the rows.')
            self._any_case.setdefault(any_case, rule)
            if row.is_pattern:
                self._patterns.append((_pattern(row.code), rule))
            checked.append(MappingRow(row.code, rule.variable and rule.variable.name, rule.unit))
        self.rows = tuple(dict.fromkeys(checked))

    def exact(self, code: str) -> Rule | None:
        exact, any_case = code_digest(code), code_digest(code.casefold())
        return self._exact.get(exact) or self._any_case.get(any_case)

    def find(self, codes: Sequence[str]) -> Rule | None:
        """Return the rule of the first code that has one, trying patterns last."""
        if rule := next(filter(None, map(self.exact, codes)), None):
            return rule
        matches = (rule for code in codes for found, rule in self._patterns if found.match(code))
        return next(matches, None)


class Mapping:
    """An adapter's mapping files, with a site's own file or stored rows laid over them."""

    def __init__(self, built_in: Sequence[Path], site: SiteMapping | None = None) -> None:
        if isinstance(site, str | os.PathLike):
            own, self._is_file = _from_file(Path(site)), True
        else:
            own, self._is_file = Rules(site or (), "The stored mapping"), False
        self.site_rows = own.rows
        self._layers = [own, *(_built_in(Path(path)) for path in reversed(built_in))]

    def rule(self, codes: Sequence[str]) -> Rule:
        return next(filter(None, (layer.find(codes) for layer in self._layers)), Rule())

    def exact_rule(self, code: str) -> Rule:
        """Return the site's rule for this very code, which no pattern gives."""
        return self._layers[0].exact(code) or Rule()

    def absent(self, codes: Iterable[str]) -> list[str]:
        """List the codes that the site's file maps to a variable and that are not among `codes`.

        Stored rows were written for other data, so a code that this data lacks is no typo.
        """
        if not self._is_file:
            return []
        present = {code.casefold() for code in codes}
        return [
            row.code
            for row in self.site_rows
            if row.variable and not row.is_pattern and row.code.casefold() not in present
        ]


def _from_file(path: Path) -> Rules:
    """Read a CSV of `code`, `variable` and `unit`."""
    table = read_file(path, {"code": TEXT, "variable": TEXT}, {"unit": TEXT})
    # A draft from `inspect` lists codes that nobody has decided on yet.
    is_draft = "suggestion" in file_columns(path)
    rows = []
    for cells in table.to_pylist():
        code, name, unit = ((cell or "").strip() for cell in cells.values())
        if name and not code:
            raise InputError(f'{path.name}: a row for "{name}" has no code.')
        if code and (name or unit or not is_draft):
            rows.append(MappingRow(code, name or None, unit or None))
    return Rules(rows, path.name)


_built_in = cache(_from_file)


def _rule(name: str | None, unit: str | None, where: str) -> Rule:
    if not name:
        return Rule(unit=unit)
    variable = variables().get(name.lower())
    if variable is None:
        described = [
            key for key, one in variables().items() if name.lower() in one.description.lower()
        ]
        advice = (
            did_you_mean(name, variables())
            or (described and did_you_mean(described[0], described))
            or f" Use one of {', '.join(variables())}."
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

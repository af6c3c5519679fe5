"""Which variable a source code stands for, and which number an answer."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

from pulse_interop.harmonize.units import conversion
from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.reading import MappingRow, answer_digest, code_digest
from pulse_interop.schemas.variables import Variable, variables
from pulse_interop.tables import file_columns, read_file
from pulse_interop.tables.base import NUMBER, RESULT, TEXT

# A CSV file, or the rows that a dataset or model keeps of one.
SiteMapping: TypeAlias = str | Path | Sequence[MappingRow]
_Value = TypeVar("_Value")
_PLAIN_COLUMNS = ("code", "variable", "unit", "answer", "number")


@dataclass(frozen=True)
class Rule:
    """What a mapping says of a code. With no variable and no parts, the code is left unmapped."""

    variable: Variable | None = None
    unit: str | None = None
    # The rule for each number of a text such as 120/80, counting from 1.
    parts: dict[int, "Rule"] = field(default_factory=dict)


@lru_cache(4096)
def _digests(code: str) -> tuple[str, str]:
    return code_digest(code), code_digest(code.casefold())


class _ByCode(Generic[_Value]):
    """Codes are matched by their digests, since those are all that a model keeps of them."""

    def __init__(self, entries: Iterable[tuple[MappingRow, _Value]]) -> None:
        self._exact: dict[str, _Value] = {}
        self._any_case: dict[str, _Value] = {}
        self._patterns = []
        for row, value in entries:
            exact, any_case = row.digests
            self._exact[exact] = value
            self._any_case.setdefault(any_case, value)
            if row.is_pattern:
                self._patterns.append((_pattern(row.code), value))

    def exact(self, code: str) -> _Value | None:
        exact, any_case = _digests(code)
        return self._exact.get(exact) or self._any_case.get(any_case)

    def find(self, codes: Sequence[str]) -> _Value | None:
        """Return the value of the first code that has one, trying patterns last."""
        if not self._exact:
            return None
        if value := next(filter(None, map(self.exact, codes)), None):
            return value
        matches = (value for code in codes for found, value in self._patterns if found.match(code))
        return next(matches, None)


class Rules:
    """The rows of one mapping, called `name` in messages."""

    def __init__(self, rows: Iterable[MappingRow], name: str) -> None:
        self.rows = tuple(dict.fromkeys(_checked(row, name) for row in rows))
        # Two codes may differ only in case, but one code's answers and parts are typed in any.
        by_code, of_values = defaultdict(list), defaultdict(list)
        for row in self.rows:
            by_code[row.code].append(row)
            if row.part or row.answer:
                of_values[row.digests[1]].append(row)
        groups = [rows + of_values.get(rows[0].digests[1], []) for rows in by_code.values()]
        rules = ((rows[0], _rule(rows, name)) for rows in groups)
        answers = ((rows[0], _answers(rows, name)) for rows in groups)
        self.rules = _ByCode((row, rule) for row, rule in rules if rule)
        self.answers = _ByCode((row, numbers) for row, numbers in answers if numbers)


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
        return next(filter(None, (layer.rules.find(codes) for layer in self._layers)), Rule())

    def exact_rule(self, code: str) -> Rule:
        """Return the site's rule for this very code, which no pattern gives."""
        return self._layers[0].rules.exact(code) or Rule()

    def answers(self, codes: Sequence[str]) -> dict[str, float]:
        """Return the numbers that a code's answers stand for, by the digest of each."""
        return next(filter(None, (layer.answers.find(codes) for layer in self._layers)), {})

    def absent(self, codes: Iterable[str]) -> list[str]:
        """List the codes that the site's file maps to a variable and that are not among `codes`.

        Stored rows were written for other data, so a code that this data lacks is no typo.
        """
        if not self._is_file:
            return []
        present = {code.casefold() for code in codes}
        mapped = (row.code for row in self.site_rows if row.variable and not row.is_pattern)
        return [code for code in dict.fromkeys(mapped) if code.casefold() not in present]


def _from_file(path: Path) -> Rules:
    """Read a CSV of `code` and `variable`, and perhaps `unit`, `answer`, `number` and `part`."""
    columns = file_columns(path)
    # A site may keep notes of its own under such names, so a lone column or a word is ignored.
    optional = {"unit": TEXT, "part": RESULT}
    if "answer" in columns and "number" in columns:
        optional |= {"answer": TEXT, "number": NUMBER}
    table = read_file(path, {"code": TEXT, "variable": TEXT}, optional)
    # A draft from `inspect` lists codes that nobody has decided on yet.
    is_draft = "suggestion" in columns
    rows = []
    for cells in table.to_pylist():
        code, name, unit, answer, number = map(cells.get, _PLAIN_COLUMNS)
        part = (cells["part"] or {}).get("number")
        if name and not code:
            raise InputError(f'{path.name}: a row for "{name}" has no code.')
        if part not in (None, 1, 2, 3):
            raise InputError(
                f'{path.name}, code "{code}": the part "{part:g}" is not 1, 2 or 3. In '
                "120/80 (93), part 1 is 120."
            )
        row = MappingRow(code, name, unit, part=part and int(part))
        if code and answer and number is not None:
            rows.append(replace(row, answer=answer, number=number))
        elif code and (name or unit or not (is_draft or answer or part)):
            rows.append(row)
    return Rules(rows, path.name)


_built_in = cache(_from_file)


def _checked(row: MappingRow, mapping: str) -> MappingRow:
    """Return the row with its variable's name as it is spelled in the dictionary."""
    name, where = row.variable, f'{mapping}, code "{row.code}"'
    if not name:
        return row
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
    if row.unit and not variable.is_treatment and conversion(variable, row.unit) is None:
        raise InputError(
            f'{where}: "{row.unit}" cannot be converted to {variable.name} in {variable.unit}.'
        )
    return replace(row, variable=variable.name)


def _rule(rows: list[MappingRow], mapping: str) -> Rule | None:
    """Join the rows of one code. An answer's row need not repeat the variable, or its unit."""
    stated = [row for row in rows if not row.answer]
    stated += (
        row
        for row in rows
        if row.answer and row.variable and row.variable not in {one.variable for one in stated}
    )
    by_part: dict[int | None, Rule] = {}
    for row in stated:
        rule = Rule(variables()[row.variable] if row.variable else None, row.unit)
        if by_part.setdefault(row.part, rule) != rule:
            raise InputError(f'{mapping} maps "{row.code}" in two ways. Keep one of the rows.')
    whole = by_part.pop(None, None)
    parts = {part: rule for part, rule in by_part.items() if part and rule.variable}
    if parts and whole and whole.variable:
        raise InputError(
            f'{mapping} maps "{rows[0].code}" both whole and in parts. Keep one of the two.'
        )
    return Rule(parts=parts) if parts else whole


def _answers(rows: list[MappingRow], mapping: str) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for row in rows:
        if row.answer is None or row.number is None:
            continue
        if numbers.setdefault(answer_digest(row.answer), row.number) != row.number:
            raise InputError(f'{mapping} gives "{row.answer}" of "{row.code}" two numbers.')
    return numbers


def _pattern(code: str) -> re.Pattern[str]:
    first, *middle, last = map(re.escape, code.split("*"))
    # Atomic groups keep a pattern with many stars from backtracking.
    between = "".join(f"(?>.*?{piece})" for piece in middle)
    return re.compile(rf"{first}{between}.*{last}\Z", re.IGNORECASE | re.DOTALL)

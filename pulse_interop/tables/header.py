"""Where a text table's header is, what separates its cells, and which column is which."""

import csv
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import mode
from typing import Final

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.encoding import NOT_UTF8

_DELIMITERS: Final = ",\t;|"
_MAX_TITLE_LINES: Final = 10
_SAMPLE_LINES: Final = 30
_LINE: Final = re.compile(rb"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    # All that comes before the first row of data, and how many lines that is.
    text: bytes
    lines: int

    def begins(self, start: bytes) -> bool:
        """Say whether another file begins with this very header."""
        return self.text.endswith(b"\n") and start.startswith(self.text)


def find_header(start: bytes, label: str) -> Header:
    """Take the first line that names at least as many columns as the rows below it have."""
    raw = [line[0] for line in islice(_LINE.finditer(start), _SAMPLE_LINES)]
    lines = [line.decode("utf-8-sig", errors="replace") for line in raw]
    filled = [number for number, line in enumerate(lines) if _is_filled(line)]
    if not filled:
        raise InputError(f"{label} is empty: it needs a header line that names its columns.")
    if "\0" in lines[filled[0]]:
        raise InputError(f"{label} {NOT_UTF8}.")
    try:
        number = next((n for n in filled[:_MAX_TITLE_LINES] if _is_header(lines[n:])), filled[0])
        delimiter = _delimiter(lines[number])
        rows = csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True)
        names = [name.strip() for name in next(rows)]
    except csv.Error as error:
        raise InputError(f"{label} does not start with a header line ({error}).") from error
    if any("\N{REPLACEMENT CHARACTER}" in name for name in names):
        raise InputError(f"{label} {NOT_UTF8}.")
    above = raw[: number + rows.line_num]
    return Header(names, delimiter, b"".join(above), len(above))


def _delimiter(line: str) -> str:
    return max(_DELIMITERS, key=lambda mark: len(next(csv.reader([line], delimiter=mark))))


def _is_header(lines: list[str]) -> bool:
    # A cell may be longer than the csv module allows, and only the number of cells matters.
    first, *rest = (re.sub(rf'[^"\r\n{_DELIMITERS}]{{100,}}', "x", line) for line in lines)
    delimiter = _delimiter(first)
    cells = next(csv.reader([first], delimiter=delimiter))
    names = [cell.strip() for cell in cells if cell.strip()]
    # A spreadsheet pads its title with empty cells to the table's width.
    if 2 * len(names) <= len(cells) or not all(any(map(str.isalpha, name)) for name in names):
        return False
    widths = [len(row) for row in csv.reader(rest, delimiter=delimiter) if _is_filled("".join(row))]
    marks = [_delimiter(line) for line in rest if _is_filled(line)]
    return not widths or (mode(widths) <= len(cells) and mode(marks) == delimiter)


def _is_filled(line: str) -> bool:
    return bool(line.strip(f' "\r\n{_DELIMITERS}'))


def locate_columns(
    names: Sequence[str], columns: Collection[str], optional: Collection[str], label: str
) -> dict[str, int]:
    """Find each wanted column's position, whatever its letter case: `Stay ID` is `stay_id`."""
    exact = [name.strip().lower() for name in names]
    loose = [loosely(name) for name in exact]
    positions = {}
    for wanted in (*columns, *optional):
        key = wanted.lower()
        among, key = (exact, key) if key in exact else (loose, loosely(key))
        if among.count(key) > 1:
            raise InputError(f"{label} has two columns named {wanted}. Remove or rename one.")
        if key in among:
            positions[wanted] = among.index(key)
    if missing := [name for name in columns if name not in positions]:
        present = ", ".join(name[:40] for name in names[:60])
        raise InputError(f"{label} has no column {' or '.join(missing)}. It has: {present}.")
    return positions


def loosely(name: str) -> str:
    """Return one key for all the ways to type a column's name."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())

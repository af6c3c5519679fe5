"""How one file writes its dates and numbers: as the user says, or as its own cells prove."""

import re
from dataclasses import dataclass, field
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import numbers, times

# One cell proves nothing against the usual mark: "3,4" may be two pupil sizes.
_CELLS_THAT_PROVE: Final = 2
_SAY_WHICH: Final = (
    "Save the numbers with one decimal mark and none for thousands, or say which it is with the "
    "option decimal=point or decimal=comma"
)


@dataclass
class Spelling:
    """`dates` and `decimal` are the user's options. `replace` forgets what cells proved."""

    dates: str | None = None
    decimal: str | None = None
    _proven_order: str | None = field(default=None, init=False)
    # The numbers that can only have a decimal point, and a decimal comma.
    _with_point: set[str] = field(default_factory=set, init=False)
    _with_comma: set[str] = field(default_factory=set, init=False)
    _expects_commas: bool = field(default=False, init=False)
    # The first number that was read by the file's mark, and that mark.
    _relied_on: tuple[str, str] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.dates not in (None, *times.ORDERS):
            raise InputError(f'The option dates is "dmy" or "mdy", not "{self.dates}".')

    def learn_dates(self, text: pa.Array) -> None:
        self._proven_order = self.dates or self._proven_order or times.proven_order(text)

    def iso_times(self, text: pa.Array) -> pa.Array:
        """Rewrite as ISO 8601. What is no time, or could be two, becomes null."""
        # Only the user can say that 11/12/13 does not start with its year.
        return times.iso_times(text, self._proven_order, short_years=self.dates is not None)

    def time_problem(self, value: str) -> str:
        """Say why a cell could not be read as a time."""
        cell = pa.array([value])
        say_which = "Write dates as 2150-03-08, or say which with the option dates=dmy or dates=mdy"
        if self.dates is None and not self.iso_times(cell)[0].is_valid:
            if times.iso_times(cell, "dmy", short_years=False)[0].is_valid:
                return f"could have the day or the month first. {say_which}"
            if times.iso_times(cell, "dmy", short_years=True)[0].is_valid:
                return f"has a year of two digits, so any number could be the day. {say_which}"
        if self._proven_order and times.needs_order(value):
            return f"is not a date with the {times.ORDERS[self._proven_order][0]} first"
        if re.fullmatch(r"\d{5}([.,]\d+)?", value):
            return "is not a date. If it is a spreadsheet's count of days, format it as a date"
        return "is not a date"

    def learn_delimiter(self, delimiter: str) -> None:
        """Spreadsheets separate cells with semicolons where the comma marks decimals."""
        self._expects_commas = delimiter == ";"

    def learn_numbers(self, text: pa.Array) -> None:
        """Note the numbers, such as 36,6 and <0.01, that show which mark is the decimal one."""
        for found, mark in ((self._with_point, "."), (self._with_comma, ",")):
            if self.decimal is None and len(found) < _CELLS_THAT_PROVE:
                found.update(numbers.proof_of(mark, text)[:_CELLS_THAT_PROVE].to_pylist())

    def contradiction(self) -> str | None:
        """Say so if later numbers put in doubt how an earlier one was read."""
        if self._relied_on is None or self._relied_on[1] == self._mark():
            return None
        number, mark = self._relied_on
        proof = min(self._with_comma if mark == "." else self._with_point)
        return (
            f'"{proof}" puts in doubt whether the earlier "{number}" has a mark for decimals or '
            f"thousands. {_SAY_WHICH}"
        )

    def doubtful_numbers(self, text: pa.Array) -> pa.Array:
        """Mark the likes of (3.5), and of 1,234 and 1.234 unless the decimal mark is known."""
        mark = self._mark()
        if mark is None:
            return numbers.doubtful(text, ".,")
        # The point is the usual mark, but it takes a cell to show that 1,234 is a thousand.
        is_assumed = mark == "." and not (self.decimal or self._with_point)
        return numbers.doubtful(text, "," if is_assumed else "")

    def plain_numbers(self, text: pa.Array) -> pa.Array:
        """Rewrite as 1234.5. What is no number, or could be two, becomes null."""
        self.rely_on_mark(text)
        return numbers.plain(pc.if_else(self.doubtful_numbers(text), None, text), self._mark())

    def rely_on_mark(self, text: pa.Array) -> bool:
        """Note that `text` is about to be read, and say whether the point marks its decimals."""
        mark = self._mark()
        if mark and not self.decimal and not self._relied_on:
            for number in text.filter(numbers.either(text, ".,"))[:1].to_pylist():
                self._relied_on = number, mark
        return mark == "."

    def number_problem(self, value: str) -> str:
        """Say why a cell could not be read as a number."""
        cell = pa.array([value])
        if numbers.either(cell, ".,")[0].as_py():
            shown = [f'"{min(found)}"' for found in (self._with_point, self._with_comma) if found]
            beside = f", beside {' and '.join(shown)}" if shown else ""
            return f"has a mark that could be for decimals or thousands{beside}. {_SAY_WHICH}"
        if numbers.doubtful(cell, "")[0].as_py():
            return "may or may not be negative. Write -3.5 or 3.5"
        return "is not a number"

    def _mark(self) -> str | None:
        if self.decimal:
            return "," if self.decimal == "comma" else "."
        points, commas = (
            min(len(found), _CELLS_THAT_PROVE) for found in (self._with_point, self._with_comma)
        )
        if commas == _CELLS_THAT_PROVE and not points:
            return ","
        return "." if points > commas or not (commas or self._expects_commas) else None

"""Numbers and times as people write them, rewritten in the one form that Arrow parses."""

from dataclasses import dataclass
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.errors import InputError

_PLAIN_NUMBER: Final = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_COMMA_NUMBER: Final = r"^[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][+-]?\d+)?$"
_POINT_NUMBER: Final = r"^[+-]?(\d*|[1-9]\d{0,2}(,\d{3})+)\.\d+([eE][+-]?\d+)?$"
# With a comma or a point in it, this is a thousand and something, or one and a bit.
_EITHER_NUMBER: Final = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_EITHER_COMMA_NUMBER: Final = _EITHER_NUMBER.replace("[.,]", ",")
# Negative to an accountant, but not to everyone.
_LEDGER_NUMBER: Final = r"^(\(\d[\d.,]*\)|\d[\d.,]*-)$"
_SPACED_NUMBER: Final = r"^[+-]?\d{1,3}([ '’\x{a0}\x{202f}]\d{3})+([.,]\d+)?$"  # noqa: RUF001

_MONTHS: Final = (
    "january february march april may june july august september october november december"
)
_MONTH_NUMBERS: Final = {"sept": "9"} | {
    spelled: str(number)
    for number, month in enumerate(_MONTHS.split(), 1)
    for spelled in (month, month[:3], str(number), f"{number:02}")
}
_CLOCK: Final = (
    r"(?:(?:[t:_]|,? +(?:at )?)(?P<hour>\d\d?)[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? *(?P<half>[ap]m)?"
    r" *(?P<utc>z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?$"
)
_YEAR_LAST: Final = r"^(?P<first>\d\d?)[-/.] ?(?P<other>\d\d?)[-/.] ?(?P<year>\d{4})"
_WEEKDAY: Final = r"^(?:[a-z]+,? )?"
_CERTAIN_DATES: Final = (
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]+)[-/.](?P<day>\d\d?)" + _CLOCK,
    r"^(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)" + _CLOCK.replace("[:.]", ":?"),
    _WEEKDAY
    + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]+)\.?,?[-/ ]?(?P<year>\d{4})"
    + _CLOCK,
    _WEEKDAY + r"(?P<month>[a-z]+)\.? +(?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})" + _CLOCK,
)
_YEAR_LAST_NAMES: Final = {"dmy": ("day", "month"), "mdy": ("month", "day")}


@dataclass
class Spelling:
    """How one file writes dates and numbers: as the user says, or as its own cells prove."""

    dates: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.dates not in (None, *_YEAR_LAST_NAMES):
            raise InputError(f'The option dates is "dmy" or "mdy", not "{self.dates}".')

    def learn_dates(self, text: pa.Array) -> None:
        """A first or second number above 12 settles which of them is the day."""
        if self.dates is None:
            first, other, _ = pc.extract_regex(text, _YEAR_LAST).flatten()
            self.dates = _sole(
                dmy=pc.greater(first.cast(pa.int8()), 12), mdy=pc.greater(other.cast(pa.int8()), 12)
            )

    def learn_numbers(self, text: pa.Array) -> None:
        """A number such as 36,6 or 7.4 settles which mark is the decimal one."""
        if self.decimal is None:
            certain = text.filter(pc.invert(_matches(text, _EITHER_NUMBER)))
            self.decimal = _sole(
                comma=_matches(certain, _COMMA_NUMBER), point=_matches(certain, _POINT_NUMBER)
            )

    def doubtful_numbers(self, text: pa.Array) -> pa.Array:
        """Mark the likes of (3.5), and of 1,234 unless the decimal mark is known."""
        doubtful = _LEDGER_NUMBER if self.decimal else rf"{_LEDGER_NUMBER}|{_EITHER_COMMA_NUMBER}"
        return _matches(text, doubtful)

    def plain_numbers(self, text: pa.Array) -> pa.Array:
        """Rewrite as 1234.5. What is no number, or could be two, becomes null."""
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        text = _where(text, _SPACED_NUMBER, r"[^-\d.,]", "")
        grouping = r"\." if self.decimal == "comma" else ","
        text = pc.if_else(self.doubtful_numbers(text), None, text)
        text = _where(text, rf"^[+-]?[1-9]\d{{0,2}}({grouping}\d{{3}})+$", grouping, "")
        text = _where(text, _POINT_NUMBER, ",", "")
        text = _where(_where(text, _COMMA_NUMBER, r"\.", ""), _COMMA_NUMBER, ",", ".")
        text = pc.utf8_ltrim(text, "+")
        return pc.if_else(_matches(text, _PLAIN_NUMBER), text, None)

    def iso_times(self, text: pa.Array) -> pa.Array:
        """Rewrite as ISO 8601. What is no time, or could be two, becomes null."""
        text = pc.utf8_lower(text)
        readings = {
            order: _iso(text, _YEAR_LAST.replace("first", first).replace("other", other) + _CLOCK)
            for order, (first, other) in _YEAR_LAST_NAMES.items()
        }
        if self.dates:
            found = readings[self.dates]
        else:
            # Nobody writes the month first with dots, and 3/3/2150 reads the same both ways.
            certain = pc.or_kleene(pc.equal(*readings.values()), _matches(text, r"^\d+\."))
            found = pc.if_else(certain, readings["dmy"], None)
        for pattern in _CERTAIN_DATES:
            if found.null_count > text.null_count:
                found = pc.coalesce(found, _iso(text, pattern))
        return found

    def time_problem(self, value: str) -> str:
        """Say why a cell could not be read as a time."""
        cell = pa.array([value])
        if self.dates is None and Spelling("dmy").iso_times(cell).null_count < (
            self.iso_times(cell).null_count
        ):
            return (
                "could have the day or the month first. Write dates as 2150-03-08, or say which "
                "with the option dates=dmy or dates=mdy"
            )
        if _matches(cell, r"^\d\d?[-/. ]\w+[-/. ]\d\d\b")[0].as_py():
            return "has a year of two digits. Write dates as 2150-03-08"
        order = {"dmy": " with the day first", "mdy": " with the month first"}
        year_last = _matches(cell, _YEAR_LAST)[0].as_py()
        return f"is not a date{order.get(self.dates or '', '') if year_last else ''}"

    def number_problem(self, value: str) -> str:
        """Say why a cell could not be read as a number."""
        if _matches(pa.array([value]), _EITHER_NUMBER)[0].as_py():
            return "has a comma that could mark decimals or thousands. Write 1.234 or 1234"
        if _matches(pa.array([value]), _LEDGER_NUMBER)[0].as_py():
            return "may or may not be negative. Write -3.5 or 3.5"
        return "is not a number"


def _iso(text: pa.Array, pattern: str) -> pa.Array:
    found = pc.extract_regex(text, pattern)
    part = dict(zip(found.type.names, found.flatten(), strict=True))
    month = pc.take(
        pa.array(_MONTH_NUMBERS.values()), pc.index_in(part["month"], pa.array(_MONTH_NUMBERS))
    )
    # An impossible month stays as written, for the parser to refuse.
    part["month"] = pc.coalesce(month, part["month"])
    is_date = pc.equal(part["hour"], "")
    hour = pc.utf8_lpad(part["hour"], 1, "0").cast(pa.int16())
    for half, written, shift in (("am", [12], -12), ("pm", range(1, 12), 12)):
        moved = pc.and_(pc.equal(part["half"], half), pc.is_in(hour, pa.array(written, pa.int16())))
        hour = pc.if_else(moved, pc.add(hour, pa.scalar(shift, pa.int16())), hour)
    part["hour"] = hour.cast(pa.string())
    month, day, hour, minute, second = (
        pc.utf8_lpad(part[name], 2, "0") for name in ("month", "day", "hour", "minute", "second")
    )
    fraction = pc.utf8_rpad(part["fraction"], 6, "0")
    zone = pc.if_else(pc.equal(part["utc"], ""), part["zone"], pc.utf8_rpad(part["zone"], 1, "Z"))
    date = pc.binary_join_element_wise(part["year"], month, day, "-")
    clock = ("T", hour, ":", minute, ":", second, ".", fraction, zone)
    return pc.if_else(is_date, date, pc.binary_join_element_wise(date, *clock, ""))


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def _where(text: pa.Array, pattern: str, old: str, new: str) -> pa.Array:
    chosen = _matches(text, pattern)
    if not pc.any(chosen).as_py():
        return text
    return pc.if_else(chosen, pc.replace_substring_regex(text, old, new), text)


def _sole(**evidence: pa.Array) -> str | None:
    proven = [name for name, marks in evidence.items() if pc.any(marks).as_py()]
    return proven[0] if len(proven) == 1 else None

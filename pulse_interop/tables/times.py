"""Times as people write them, rewritten in the one form that Arrow parses."""

import re
from datetime import date
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

ORDERS: Final = {"dmy": ("day", "month"), "mdy": ("month", "day")}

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
_DAY_AND_MONTH: Final = r"^(?P<first>\d\d?)[-/.] ?(?P<other>\d\d?)[-/.] ?"
_YEAR: Final = r"(?P<year>\d{4})"
_WEEKDAY: Final = r"^(?:[a-z]+,? )?"
_CERTAIN_DATES: Final = (
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]+)[-/.](?P<day>\d\d?)" + _CLOCK,
    r"^(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)" + _CLOCK.replace("[:.]", ":?"),
    _WEEKDAY
    + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]+)\.?,?[-/ ]?(?P<year>\d{4})"
    + _CLOCK,
    _WEEKDAY + r"(?P<month>[a-z]+)\.? +(?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})" + _CLOCK,
)
# Excel and Oracle write 14-Mar-24.
_NAMED_MONTH: Final = r"^(?P<day>\d\d?)[- ]?(?P<month>[a-z]+)[- ]?(?P<year>\d\d)" + _CLOCK


def needs_order(value: str) -> bool:
    """Say whether a date is written in numbers, with its year last."""
    return re.match(_DAY_AND_MONTH, value) is not None


def proven_order(text: pa.Array) -> str | None:
    """A first or second number above 12 settles which of them is the day."""
    first, other, _ = pc.extract_regex(text, _DAY_AND_MONTH + _YEAR).flatten()
    proven = [
        order
        for order, days in (("dmy", first), ("mdy", other))
        if pc.any(pc.greater(days.cast(pa.int8()), 12)).as_py()
    ]
    return proven[0] if len(proven) == 1 else None


def iso_times(text: pa.Array, order: str | None, *, short_years: bool) -> pa.Array:
    """Rewrite as ISO 8601, with a clock and a zone only where they were written, or as null."""
    text = pc.utf8_lower(text)

    def year_last(order: str) -> pa.Array:
        first, other = ORDERS[order]
        year = r"(?P<year>\d{4}|\d\d)" if short_years else _YEAR
        pattern = _DAY_AND_MONTH.replace("first", first).replace("other", other)
        return _iso(text, pattern + year + _CLOCK)

    found = year_last(order or "dmy")
    if order is None:
        # Nobody writes the month first with dots, and 3/3/2150 reads the same both ways.
        has_dots = pc.match_substring_regex(text, r"^\d+\.")
        found = pc.if_else(pc.or_kleene(pc.equal(found, year_last("mdy")), has_dots), found, None)
    for pattern in (*_CERTAIN_DATES, _NAMED_MONTH):
        if found.null_count > text.null_count:
            found = pc.coalesce(found, _iso(text, pattern))
    return found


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
    days = pc.binary_join_element_wise(_full_years(part["year"]), month, day, "-")
    clock = ("T", hour, ":", minute, ":", second, ".", fraction, zone)
    return pc.if_else(is_date, days, pc.binary_join_element_wise(days, *clock, ""))


def _full_years(written: pa.Array) -> pa.Array:
    """Records lie in the past, so two digits stand for the latest such year up to next year."""
    years, latest = written.cast(pa.int16()), date.today().year + 1
    full = pc.add(years, latest // 100 * 100)
    full = pc.if_else(pc.greater(full, latest), pc.subtract(full, 100), full)
    return pc.if_else(pc.equal(pc.binary_length(written), 2), full.cast(pa.string()), written)

"""The hours after ICU admission at which a prediction is made."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.times import HOUR, MAX_HOURS, record_ends

Floats: TypeAlias = npt.NDArray[np.float64]
Rows: TypeAlias = npt.NDArray[np.int64]

USUAL_HOUR: Final = 24
# More distinct hours than this in a table stand for the range that they span.
_MOST_LISTED: Final = 12


@dataclass(frozen=True)
class Hours:
    """Single hours, and ranges that stand for each whole hour in them.

    Each is a first and a last hour, in order. A range with no end lasts as long as the stay.
    """

    spans: tuple[tuple[float, float], ...]

    @classmethod
    def parse(cls, given: "HoursLike") -> "Hours":
        """Take a number, several, or text such as "12,24,48", "6..72", "6.." or "all"."""
        if isinstance(given, Hours):
            return given
        several = given.split(",") if isinstance(given, str) else given
        with suppress(ValueError):
            spans = {_span(one) for one in (several if isinstance(several, Iterable) else [given])}
            if spans:
                return cls(tuple(sorted(spans)))
        raise InputError(
            f"Give the hours after ICU admission as in 24, 12,24,48, 6..72 or all, not {given!r}. "
            f"Each must be over 0 and at most {MAX_HOURS:,}."
        )

    @classmethod
    def found_in(cls, hours: Floats, *, endless: bool = False) -> Self:
        """Describe the hours in a table. With `endless`, they go on for as long as the stays do."""
        distinct = np.unique(hours).tolist()
        is_range = len(distinct) > _MOST_LISTED or set(np.diff(distinct)) == {1}
        if is_range:
            return cls(((distinct[0], math.inf if endless else distinct[-1]),))
        return cls(tuple((hour, hour) for hour in distinct))

    @classmethod
    def between(cls, earliest: float, latest: "Hours") -> Self:
        """Return the range that the setting `finetune.earliest_hour` asks for."""
        if earliest > latest.last:
            raise InputError(f"finetune.earliest_hour is after the labels' hour, {latest.last:g}.")
        return cls(((float(earliest), latest.last),))

    @property
    def first(self) -> float:
        return self.spans[0][0]

    @property
    def last(self) -> float:
        return max(last for _, last in self.spans)

    @property
    def single(self) -> float | None:
        """The hour, if there is only one."""
        return self.first if self.first == self.last else None

    def cover(self, hours: Floats) -> npt.NDArray[np.bool_]:
        """Mark the hours that are listed, or that lie anywhere within a range."""
        within = [(first <= hours) & (hours <= last) for first, last in self.spans]
        return np.asarray(np.any(within, axis=0))

    def until(self, latest: float) -> Self:
        spans = ((first, min(last, float(latest))) for first, last in self.spans if first <= latest)
        return type(self)(tuple(spans))

    def nearest(self, hour: float) -> float:
        within = (min(max(hour, first), last) for first, last in self.spans)
        return min(within, key=lambda one: abs(one - hour))

    def of_stays(self, stay_table: pa.Table) -> tuple[Rows, Floats]:
        """Return a row of the table and an hour for each prediction, by stay and then by hour.

        Ranges end with each stay's record. Every stay has at least the first hour, so that one
        that is too short is counted, or given a reason.
        """
        ends = np.nan_to_num(record_ends(stay_table)) / HOUR
        longest = min(ends.max(initial=0), MAX_HOURS)
        whole = (np.arange(math.ceil(a), math.floor(min(b, longest)) + 1) for a, b in self.spans)
        grid = np.unique(np.concatenate([[first for first, _ in self.spans], *whole]))
        if all(first == last for first, last in self.spans):
            counts = np.full(len(ends), len(grid))
        else:
            counts = np.maximum(np.searchsorted(grid, ends, side="right"), 1)
        rows = np.repeat(np.arange(len(ends)), counts)
        return rows, grid[np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]]

    def __str__(self) -> str:
        """Write the hours as `parse` reads them."""
        return "all" if self == EVERY_HOUR else ",".join(_written(*span) for span in self.spans)

    def in_words(self) -> str:
        return ", ".join(
            f"{first:g} onward" if last == math.inf else _written(first, last).replace("..", " to ")
            for first, last in self.spans
        )

    def phrase(self) -> str:
        """Return "hour 24", "hours 6 to 72" or "every hour"."""
        if self == EVERY_HOUR:
            return "every hour"
        return f"{'hour' if self.single else 'hours'} {self.in_words()}"


HoursLike: TypeAlias = float | str | Iterable[float | str] | Hours

EVERY_HOUR: Final = Hours(((1.0, math.inf),))
USUAL_HOURS: Final = Hours(((float(USUAL_HOUR), float(USUAL_HOUR)),))


def _span(given: object) -> tuple[float, float]:
    text = str(given).strip().lower()
    if text == "all":
        return EVERY_HOUR.spans[0]
    ends = text.split("..", 1)
    first = float(ends[0])
    last = float(ends[-1]) if ends[-1] else math.inf
    if not (0 < first <= min(last, MAX_HOURS) and (last <= MAX_HOURS or not ends[-1])):
        raise ValueError(text)
    return first, last


def _written(first: float, last: float) -> str:
    if first == last:
        return f"{first:.15g}"
    return f"{first:.15g}.." + ("" if last == math.inf else f"{last:.15g}")

"""Many stays on one axis of time, so that one search or sum serves them all.

A time is a whole number of seconds. Each stay's admission lies `STRIDE` after that of the row
before it in the stay table, which is too far for any window to reach from one stay to another.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from pulse_interop.schemas.cut import changes
from pulse_interop.tasks.hours import Floats, Rows
from pulse_interop.tasks.times import HOUR, Mask

Times: TypeAlias = npt.NDArray[np.int64]

STRIDE: Final = 2**39
# Longer than any stay, and still short of the next one.
FOREVER: Final = STRIDE // 8
NEVER: Final = 2**62


def admissions(rows: Rows) -> Times:
    return rows.astype(np.int64) * STRIDE


def stay_of(times: Times) -> Rows:
    """Return the row in the stay table of the stay that each time belongs to."""
    return (times + STRIDE // 2) // STRIDE


def in_seconds(hours: float) -> int:
    return round(hours * HOUR)


def group_starts(keys: Times) -> Rows:
    """Return where each run of equal keys begins."""
    return np.flatnonzero(changes(keys))


def ranges(first: Rows, stop: Rows) -> tuple[Rows, Rows]:
    """Spell out each `range(first, stop)`. Return which range each number is of, and the number."""
    counts = np.maximum(stop - first, 0)
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (first - np.cumsum(counts) + counts)[owner]


@dataclass(frozen=True)
class Spells:
    """The times when something holds: from each `start` up to, but not including, its `stop`.

    Spells are in order, and neither overlap nor touch. A moment is a spell of one second.
    """

    start: Times
    stop: Times

    @classmethod
    def merging(cls, start: Times, stop: Times, bridge: int = 0) -> Self:
        """Merge intervals, in order of start, that are at most `bridge` seconds apart."""
        reached = np.maximum.accumulate(stop)
        apart = np.ones(len(start) + 1, dtype=bool)
        apart[1:-1] = start[1:] - reached[:-1] > bridge
        return cls(start[apart[:-1]], reached[apart[1:]])

    @classmethod
    def union(cls, parts: Sequence["Spells"]) -> Self:
        start = np.concatenate([part.start for part in parts])
        order = np.argsort(start, kind="stable")
        return cls.merging(start[order], np.concatenate([part.stop for part in parts])[order])

    @classmethod
    def intersection(cls, parts: Sequence["Spells"]) -> Self:
        edges, counts = how_many_hold(parts)
        [everywhere] = np.nonzero(counts == len(parts))
        return cls(edges[everywhere], edges[everywhere + 1])

    def first_from(self, times: Times) -> Times:
        """Return the first time in a spell at or after each time. It may be of a later stay."""
        following = np.searchsorted(self.stop, times, side="right")
        return np.asarray(np.maximum(np.append(self.start, NEVER)[following], times))

    def contain(self, times: Times) -> Mask:
        return np.asarray(self.first_from(times) == times)

    def extended(self, *, earlier: int = 0, later: int = 0) -> Self:
        return self.merging(self.start - earlier, self.stop + later)

    def episodes(self, longest_break: int) -> Self:
        """Join the spells whose last and first moments are at most `longest_break` apart."""
        return self.merging(self.start, self.stop, max(longest_break - 1, 0))

    def beginnings(self, chosen: Mask | slice = slice(None)) -> Self:
        return type(self)(self.start[chosen], self.start[chosen] + 1)

    def filling(self, least: int, past: int) -> Self:
        """Return the times at which the spells fill at least `least` of the `past` seconds."""
        edges = np.unique([self.start, self.stop, self.start + past, self.stop + past])
        filled = self._seconds_before(edges) - self._seconds_before(edges - past)
        # Between two edges the total is level, or rises or falls by a second each second.
        left, right, spare = edges[:-1], edges[1:], filled[:-1] - least
        start = np.where(spare >= 0, left, np.where(np.diff(filled) > 0, left - spare, right))
        stop = np.where(np.diff(filled) < 0, np.minimum(left + spare + 1, right), right)
        return self.merging(start[start < stop], stop[start < stop])

    def _seconds_before(self, times: Times) -> Times:
        begun = np.searchsorted(self.start, times)
        whole = np.append(0, np.cumsum(self.stop - self.start))[begun]
        return np.asarray(whole - np.maximum(np.append(-NEVER, self.stop)[begun] - times, 0))


def how_many_hold(parts: Iterable[Spells], *more_edges: Times) -> tuple[Times, Rows]:
    """Return each time at which one of the parts starts or stops, and how many hold from then."""
    parts = list(parts)
    start = np.sort(np.concatenate([part.start for part in parts]))
    stop = np.sort(np.concatenate([part.stop for part in parts]))
    edges = np.unique(np.concatenate([start, stop, *more_edges]))
    return edges, np.searchsorted(start, edges, "right") - np.searchsorted(stop, edges, "right")


@dataclass(frozen=True)
class Series:
    """One variable's values in order of time. An `end` is included, and a moment's is its start."""

    start: Times
    end: Times
    # NaN where there is no number.
    value: Floats

    @classmethod
    def of_moments(cls, times: Times, value: Floats) -> Self:
        """Leave out the moments that have no value."""
        return cls(times, times, value).where(~np.isnan(value))

    @classmethod
    def together(cls, parts: Sequence["Series"]) -> Self:
        joined = cls(
            np.concatenate([part.start for part in parts]),
            np.concatenate([part.end for part in parts]),
            np.concatenate([part.value for part in parts]),
        )
        return joined.where(np.argsort(joined.start, kind="stable"))

    def where(self, chosen: Mask | Rows) -> Self:
        return type(self)(self.start[chosen], self.end[chosen], self.value[chosen])

    def spells(self) -> Spells:
        return Spells.merging(self.start, self.end + 1)

    def held(self, longest: int) -> Self:
        """Let each moment's value stand until the next value, for at most `longest` seconds."""
        following = np.append(self.start, NEVER)[np.searchsorted(self.start, self.start, "right")]
        until = np.minimum(following - 1, self.start + longest)
        return replace(self, end=np.where(self.end > self.start, self.end, until))

    def one_at_a_time(self, combine: np.ufunc) -> Self:
        """Combine the values that share a time, as with `np.minimum` or `np.add`."""
        first = group_starts(self.start)
        return self.of_moments(self.start[first], combine.reduceat(self.value, first))

    def latest(self, times: Times, within: int) -> Floats:
        """Return the latest value at each time, or NaN if there is none so recent."""
        begun = np.searchsorted(self.start, times, side="right")
        recent = times - np.append(-NEVER, self.start)[begun] <= within
        return np.where(recent, np.append(np.nan, self.value)[begun], np.nan)

    def total(self, after: Times, until: Times) -> Floats:
        """Return the sum of the values in each window, or NaN if it has none."""
        first, stop = (np.searchsorted(self.start, edge, side="right") for edge in (after, until))
        sums = np.append(0, np.cumsum(np.nan_to_num(self.value)))
        return np.where(first < stop, sums[stop] - sums[first], np.nan)

    def extreme_of_past(self, seconds: int, extreme: np.ufunc) -> Floats:
        """Return the `np.fmin` or `np.fmax` of each value and those of the past seconds."""
        first = np.searchsorted(np.maximum.accumulate(self.end), self.start - seconds)
        stop = np.searchsorted(self.start, self.start, side="right")
        # Two runs of the same length, a power of two, cover each range.
        found, of_runs, length = self.value.copy(), self.value, 1
        while (longer := stop - first >= length).any():
            found[longer] = extreme(of_runs[first[longer]], of_runs[stop[longer] - length])
            of_runs, length = extreme(of_runs[:-length], of_runs[length:]), 2 * length
        return found

"""When each row became known, and when it ended. When in doubt, that was later."""

import numpy as np

from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.rows import Minutes, Rows
from pulse_interop.harmonize.times import MICROS_PER_DAY, MICROS_PER_MINUTE, Indices, Mask, Micros
from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.events import KINDS


def settle_times(rows: Rows, catalogue: Catalogue, lab_delay: float) -> None:
    """Fill in and correct `rows.known` and `rows.end`. `lab_delay` is in minutes."""
    is_lab = catalogue.where("kind", "lab")
    delay = is_lab * np.rint(lab_delay * MICROS_PER_MINUTE)
    unreleased = np.isnan(rows.known)
    np.add(rows.offset, delay.take(rows.item), out=rows.known, where=unreleased)
    _move_padded_times(rows, catalogue, unreleased)
    rows.end[rows.end < rows.offset] = np.nan

    # What was measured over a time, as urine is, cannot be known before that time ends.
    is_given = catalogue.traits["is_treatment"].copy()
    for kind in ("input", "procedure", "order"):
        is_given |= catalogue.where("kind", kind)
    periods = np.flatnonzero(unreleased & (rows.end > rows.offset))
    periods = periods[~is_given[rows.item[periods]]]
    ended = rows.end[periods] + delay[rows.item[periods]]
    rows.known[periods] = np.maximum(rows.known[periods], ended)
    # Nurses chart ahead of the hour, but nothing is known before it happens.
    np.maximum(rows.known, rows.offset, out=rows.known)


def dated_rows(rows: Rows) -> Indices:
    """Return the rows at midnight that are known only when their day ends."""
    midnights = _midnights(rows.offset_day)
    day_ends = _day_end(rows.offset, rows.offset_day, midnights)
    return midnights.compress(rows.known[midnights] == day_ends)


def _move_padded_times(rows: Rows, catalogue: Catalogue, unreleased: Mask) -> None:
    """Move to its day's end each time of release, and each end, that stands for a date."""
    is_lab = catalogue.where("kind", "lab")
    groups = rows.stay * np.int32(len(KINDS)) + catalogue.kind_number.take(rows.item)
    midnights = _midnights(rows.offset_day)
    is_padded = _is_padded(midnights, groups, rows.item, rows.offset, rows.offset_day == 0)
    padded = midnights[is_padded]
    waiting = midnights[(is_padded | is_lab[rows.item[midnights]]) & unreleased[midnights]]
    rows.known[waiting] = _day_end(rows.offset, rows.offset_day, waiting)

    releases = _midnights(rows.known_day)
    as_charted = (rows.known[releases] == rows.offset[releases]) & ~np.isin(releases, padded)
    stands = as_charted & ~is_lab[rows.item[releases]]
    stands |= _any_in_group(groups, (rows.known_day == 0) & ~unreleased, releases)
    rows.known[releases[~stands]] = _day_end(rows.known, rows.known_day, releases[~stands])

    ends = _midnights(rows.end_day)
    ends = ends[np.isin(ends, padded) | (rows.end[ends] < rows.offset[ends])]
    rows.end[ends] = _day_end(rows.end, rows.end_day, ends)


def _midnights(day: Minutes) -> Indices:
    # NumPy searches a mask ten times faster than numbers.
    return np.flatnonzero(day != 0)


def _day_end(times: Micros, day: Minutes, chosen: Indices) -> Micros:
    return times[chosen] + day[chosen] * float(MICROS_PER_MINUTE)


def _is_padded(
    midnights: Indices, groups: Indices, item: Indices, offset: Micros, is_timed: Mask
) -> Mask:
    """Say which midnights stand for a date. `groups` number each row's stay and kind.

    Exports pad a date to 00:00, so a midnight is a clock time only if other rows of its group have
    clock times. Charting also stands if anything in the stay has a clock time, unless it lies
    before admission or an item is charted at midnight again and again.
    """
    is_padded = ~_any_in_group(groups, is_timed, midnights)
    is_chart = is_padded & (groups[midnights] % len(KINDS) == KINDS.index("chart"))
    if len(charts := midnights[is_chart]):
        stays = groups // len(KINDS)
        series = stays[charts] * (item.max() + 1) + item[charts]
        _, index, counts = np.unique(series, return_inverse=True, return_counts=True)
        is_suspect = np.zeros(len(groups), bool)
        is_suspect[charts] = (counts[index] > 1) | (offset[charts] < 0)
        admitted_by_clock = offset[charts] % MICROS_PER_DAY != 0
        has_clock = admitted_by_clock | _any_in_group(stays, is_timed, charts)
        is_padded[is_chart] = ~has_clock | _any_in_group(stays, is_suspect, charts)
    return is_padded


def _any_in_group(groups: Indices, marked: Mask, rows: Indices) -> Mask:
    """Say for each of `rows` whether a row of its group is marked."""
    if not len(rows):
        return np.zeros(0, bool)
    # Rows come in long runs of one group.
    starts = np.flatnonzero(changes(groups))
    marked_groups = groups[starts[np.logical_or.reduceat(marked, starts)]]
    return np.isin(groups[rows], marked_groups)

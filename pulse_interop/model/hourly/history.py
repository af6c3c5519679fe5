"""Each variable's hourly readings as they stood at each of many hours, found in one pass.

A result that comes late, or is corrected, changes an earlier reading. So the readings are a linked
list, in which each points to the one before it. A change writes the list anew from the changed
hour on, and shares all that came before with the earlier lists.
"""

from dataclasses import dataclass, replace
from typing import Final, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.model.readings import Readings, runs
from pulse_interop.model.stays import Floats, Integers, ranks
from pulse_interop.model.vocabulary import Vocabulary
from pulse_interop.schemas.cut import changes, known_spans

Booleans = npt.NDArray[np.bool_]

NONE: Final = -1


@dataclass(frozen=True)
class History:
    """A prediction is one stay at one hour."""

    # One variable's median within an hour, or the flow in mL/h of a volume.
    readings: Readings
    # For each reading, the one before it, or NONE.
    previous: Integers
    # For each prediction and variable, the newest reading, or NONE.
    newest: Integers
    # For each prediction, how many events were known.
    events: Integers

    @classmethod
    def of(
        cls,
        events: pa.Table,
        stay: Integers,
        hours: Floats,
        vocabulary: Vocabulary,
        *,
        draw_times: bool = False,
    ) -> Self:
        """Read gathered `events` for predictions that are in order of `stay`, then of `hours`."""
        first, stop = _known_predictions(events, stay, hours, draw_times)
        variable = events["event"].to_numpy()
        order = np.flatnonzero(first < stop)
        order = order[np.argsort(variable[order], kind="stable")]
        first, stop, count = first[order], stop[order], len(stay)
        hour = np.ceil(events["offset"].to_numpy()[order] * 24 - 1e-6).astype(np.int64)
        values = events["value"].to_numpy()[order]
        known = Readings(variable[order].astype(np.int64), stay[first], hour, values)

        # A cell is one variable of one stay within one hour.
        starts, sizes = known.runs(known.hour)
        cells = known[starts]
        stay_stop = np.searchsorted(stay, stay, side="right")
        is_replaced = stop < stay_stop[first]
        cell = np.repeat(np.arange(len(starts)), sizes)
        revisions = _Revisions.of(
            cells, np.append(cell, cell[is_replaced]), np.append(first, stop[is_replaced]), count
        )

        cell, since = revisions.written()
        reading = np.repeat(np.arange(len(cell)), sizes[cell])
        event = starts[cell][reading] + ranks(sizes[cell])
        holds = (first[event] <= since[reading]) & (since[reading] < stop[event])
        readings, is_empty = _thinned(cells[cell], reading[holds], known[event[holds]], vocabulary)
        previous = _skipping(_previous(cells, cell, since, count), is_empty)

        last = np.cumsum(revisions.lengths) - 1
        last = np.where(is_empty[last], previous[last], last)
        newest = revisions.spread(last, stay_stop, len(vocabulary.variables))
        counts = np.bincount(first, minlength=count + 1) - np.bincount(stop, minlength=count + 1)
        return cls(_flows(readings, previous, vocabulary), previous, newest, counts.cumsum()[:-1])


@dataclass(frozen=True)
class _Revisions:
    """A row for each variable and each prediction at which it has news, in that order."""

    variable: Integers
    prediction: Integers
    # The run of cells that are written anew.
    firsts: Integers
    lengths: Integers

    @classmethod
    def of(cls, cells: Readings, changed: Integers, prediction: Integers, count: int) -> Self:
        distinct = changes(changed, prediction)
        changed = changed[distinct]
        key = cells.variable[changed] * count + prediction[distinct]
        order = np.argsort(key, kind="stable")
        starts, _ = runs(key[order])
        latest = np.maximum.accumulate(np.maximum.reduceat(changed[order], starts))
        # A cell that is passed over, since nothing in it is known yet, is written as empty.
        unwritten = np.append(0, latest + 1)[:-1]
        firsts = np.minimum(np.minimum.reduceat(changed[order], starts), unwritten)
        return cls(*np.divmod(key[order[starts]], count), firsts, latest + 1 - firsts)

    def written(self) -> tuple[Integers, Integers]:
        """Return each reading's cell, and the first prediction that has it."""
        cell = np.repeat(self.firsts, self.lengths) + ranks(self.lengths)
        return cell, np.repeat(self.prediction, self.lengths)

    def spread(self, values: Integers, stay_stop: Integers, variables: int) -> Integers:
        """Give each prediction and variable the value of its stay's last revision, or NONE."""
        count = len(stay_stop)
        starts = self.variable * count + self.prediction
        until_next = np.diff(starts, append=variables * count)
        lengths = np.minimum(until_next, stay_stop[self.prediction] - self.prediction)
        table = np.full(variables * count, NONE)
        table[np.repeat(starts, lengths) + ranks(lengths)] = np.repeat(values, lengths)
        return table.reshape(variables, count).T


def _known_predictions(
    events: pa.Table, stay: Integers, hours: Floats, draw_times: bool
) -> tuple[Integers, Integers]:
    """Return the first prediction that knows each event, and the first after it that does not."""
    distinct, place = np.unique(hours, return_inverse=True)
    stride = len(distinct) + 1
    own = events["stay_id"].to_numpy().astype(np.int64) * stride
    first, stop = known_spans(events, distinct, draw_times=draw_times)
    keys = stay * stride + place
    return np.searchsorted(keys, own + first), np.searchsorted(keys, own + stop)


def _thinned(
    cells: Readings, reading: Integers, events: Readings, vocabulary: Vocabulary
) -> tuple[Readings, Booleans]:
    """Give each reading its events' median, or of a volume their sum, and mark those with none."""
    firsts, lengths = runs(reading)
    medians = events.value[firsts]
    several = lengths > 1
    crowded = events[np.repeat(several, lengths)]
    starts = np.cumsum(lengths[several]) - lengths[several]
    middles = crowded.medians(starts, lengths[several])
    sums = np.add.reduceat(np.nan_to_num(crowded.value), starts)
    is_summed = _volumes(vocabulary)[crowded.variable[starts]] & ~np.isnan(middles)
    medians[several] = np.where(is_summed, sums, middles)

    values, is_empty = np.full(len(cells.hour), np.nan), np.ones(len(cells.hour), dtype=bool)
    values[reading[firsts]], is_empty[reading[firsts]] = medians, False
    return replace(cells, value=values), is_empty


def _previous(cells: Readings, cell: Integers, since: Integers, count: int) -> Integers:
    """Find the reading that the series' cell before had when each reading was written."""
    keys = cell * count + since
    order = np.argsort(keys, kind="stable")
    before = order[np.searchsorted(keys[order], keys - count, side="right") - 1]
    return np.where(changes(cells.variable, cells.stay)[cell], NONE, before)


def _skipping(previous: Integers, is_empty: Booleans) -> Integers:
    """Point past the empty readings."""
    is_empty = np.append(is_empty, False)
    while len(stuck := np.flatnonzero(is_empty[previous])):
        previous[stuck] = previous[previous[stuck]]
    return previous


def _flows(readings: Readings, previous: Integers, vocabulary: Vocabulary) -> Readings:
    """Turn each volume into mL/h since it was last charted, or since admission."""
    elapsed = readings.hour - np.append(readings.hour, 0)[previous]
    hours = np.where(_volumes(vocabulary)[readings.variable], np.maximum(elapsed, 1), 1)
    return replace(readings, value=readings.value / hours)


def _volumes(vocabulary: Vocabulary) -> Booleans:
    return np.array([known.is_volume for known in vocabulary.variables])

"""The clinical rules for events.

`records` is the first pass, which finds each record's stay and item in any order of input. This is
the second: all the rows of some stays become their events, in one order.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from pulse_interop.harmonize.audit import LOST_RESULTS, Fate, Tally, tally
from pulse_interop.harmonize.events.availability import settle_times
from pulse_interop.harmonize.events.copies import (
    copies_in_other_units,
    repeated_rows,
    retracted_rows,
    superseded_times,
)
from pulse_interop.harmonize.events.items import IDENTITY, Catalogue
from pulse_interop.harmonize.events.order import order_rows
from pulse_interop.harmonize.events.rows import Fates, Numbers, Rows
from pulse_interop.harmonize.events.specimens import gases_of_other_specimens
from pulse_interop.harmonize.events.treatments import judge_treatments
from pulse_interop.harmonize.events.values import convert_values
from pulse_interop.harmonize.times import MICROS_PER_DAY, Indices, Micros
from pulse_interop.schemas.cut import changes, positions
from pulse_interop.schemas.encoded import is_valid, masked, taken_cells
from pulse_interop.schemas.events import EVENTS
from pulse_interop.schemas.fingerprint import ItemColumns, events_digest


@dataclass(frozen=True)
class ShardSummary:
    """What the rest of the dataset needs from a shard. The lists go by stay, as `Micros`."""

    fates: Tally
    events: list[int]
    last_known: list[float]
    last_heart_rate: list[float]
    # The last event that is not at midnight.
    last_timed: list[float]
    # The rows of the dataset's table of dropped results.
    dropped: list[tuple[str, str, str, float]]
    digest: int


def build_events(
    rows: Rows, stay_ids: pa.Array, catalogue: Catalogue, lab_delay: float
) -> tuple[pa.Table, ShardSummary]:
    """Return the events, with their text dictionary-encoded."""
    settle_times(rows, catalogue, lab_delay)
    retracted, refused = retracted_rows(rows, catalogue), rows.of(~catalogue.traits["is_event"])
    values, fates = convert_values(rows, catalogue, np.concatenate([retracted, refused]))
    judge_treatments(rows, values, fates, catalogue)
    fates[gases_of_other_specimens(rows, catalogue)] = Fate.NOT_ARTERIAL
    fates[retracted], fates[refused] = Fate.RETRACTED, Fate.REFUSED
    order, clashes = order_rows(rows, values, catalogue)
    superseded = rows.superseded
    superseded[clashes.rows] = np.fmin(
        superseded[clashes.rows], superseded_times(rows, fates, clashes, catalogue)
    )
    fates[repeated_rows(rows, values, fates, clashes, catalogue)] = Fate.REPEATED
    fates[copies_in_other_units(rows, values, fates, catalogue)] = Fate.REPEATED
    order = order[fates.take(order) < Fate.REFUSED]

    stay, item = rows.stay.take(order), rows.item.take(order)
    offset, known = rows.offset.take(order), rows.known.take(order)
    amount = _in_order(rows.amount, order)
    starts = changes(stay)
    events = {
        "stay_id": pa.DictionaryArray.from_arrays(stay, stay_ids, safe=False),
        **{name: _take_names(catalogue.names[name], item) for name in IDENTITY},
        "value": _in_order(values, order),
        "offset": offset / MICROS_PER_DAY,
        "position": positions(starts, offset),
        "known_offset": known / MICROS_PER_DAY,
        "superseded_offset": _in_order(superseded, order, MICROS_PER_DAY),
        "end_offset": _in_order(rows.end, order, MICROS_PER_DAY),
        "amount": amount,
        "amount_unit": _take_names(catalogue.names["amount_unit"], item, amount),
        "text": taken_cells(rows.text, order),
    }
    table = pa.table({name: events[name] for name in EVENTS.names})
    identities = pa.table({name: catalogue.names[name] for name in IDENTITY})
    digest = events_digest(table, ItemColumns(identities, item))
    pulses = rows.of(catalogue.where("variable", "hr"))
    pulses = pulses[fates[pulses] < Fate.REFUSED]
    midnights = np.flatnonzero(rows.offset_day.take(order) != 0)
    # A record with only today's date is known at midnight, which an open stay has yet to reach.
    np.copyto(known, offset, where=known - offset >= 0.999 * MICROS_PER_DAY)
    known[midnights] = offset[midnights]
    offset[midnights] = np.nan
    summary = ShardSummary(
        tally(rows.item, fates),
        np.bincount(stay, minlength=len(stay_ids)).tolist(),
        _latest(known, stay, len(stay_ids)),
        _latest(rows.offset[pulses], rows.stay[pulses], len(stay_ids)),
        _latest(offset, stay, len(stay_ids)),
        _first_dropped(rows, fates, stay_ids, catalogue),
        digest,
    )
    return table, summary


def _first_dropped(
    rows: Rows, fates: Fates, stay_ids: pa.Array, catalogue: Catalogue
) -> list[tuple[str, str, str, float]]:
    is_lost = np.isin(np.arange(len(Fate)), list(LOST_RESULTS))
    lost = np.flatnonzero(fates != Fate.KEPT)
    lost = lost[is_lost.take(fates[lost])]
    found = pl.DataFrame(
        {
            "stay_id": stay_ids.take(rows.stay[lost]),
            "variable": catalogue.names["variable"].take(rows.item[lost]).cast(pa.string()),
            "fate": fates[lost],
            "known": rows.known[lost] / MICROS_PER_DAY,
        }
    )
    each_day = found.drop_nulls().group_by(pl.exclude("known"), day=pl.col("known").floor())
    firsts = each_day.agg(pl.min("known")).drop("day").iter_rows()
    return sorted((stay, name, LOST_RESULTS[fate], known) for stay, name, fate, known in firsts)


def _in_order(numbers: Numbers, order: Indices, divisor: float = 1) -> pa.Array:
    if not np.isfinite(numbers).any():
        return pa.nulls(len(order), pa.float64())
    numbers = numbers.take(order)
    if divisor != 1:
        numbers /= divisor
    return masked(numbers, np.isfinite(numbers))


def _take_names(
    names: pa.DictionaryArray, items: Indices, only_with: pa.Array | None = None
) -> pa.DictionaryArray:
    if names.null_count == len(names):
        return pa.nulls(len(items), names.type)
    indices = names.indices.fill_null(-1).to_numpy().take(items)
    if names.null_count or only_with is not None:
        indices = masked(indices, (indices >= 0) & (only_with is None or is_valid(only_with)))
    return pa.DictionaryArray.from_arrays(indices, names.dictionary, safe=False)


def _latest(times: Micros, stay: Indices, stays: int) -> list[float]:
    latest = np.full(stays, np.nan)
    starts = np.flatnonzero(changes(stay))
    np.fmax.at(latest, stay[starts], np.fmax.reduceat(times, starts))
    found: list[float] = latest.tolist()
    return found

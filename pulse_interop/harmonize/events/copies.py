"""Copies, versions and retractions of one result: which row counts, and from when."""

from typing import Final

import numpy as np
import numpy.typing as npt
import pyarrow.compute as pc

from pulse_interop.harmonize.audit import Fate
from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.order import Clashes
from pulse_interop.harmonize.events.rows import Fates, Numbers, Rows
from pulse_interop.harmonize.times import Indices, Mask, Micros
from pulse_interop.schemas.cut import changes

# Charts store these in two units at once, of which one is rounded.
_CHARTED_TWICE: Final = ("height", "weight")
_ROUNDING: Final = 0.015


def retracted_rows(rows: Rows, catalogue: Catalogue) -> Indices:
    """Return the rows whose `record` a row of their stay takes back."""
    retractions = rows.of(catalogue.traits["retracts"])
    if not len(retractions):
        return retractions
    record = rows.record.fill_null(0).to_numpy()
    retractions = retractions[record[retractions] != 0]
    named = np.flatnonzero(np.isin(record, record[retractions]))
    taken_back = set(zip(rows.stay[retractions], record[retractions], strict=True))
    return named.compress([(rows.stay[row], record[row]) in taken_back for row in named])


def copies_in_other_units(
    rows: Rows, values: Numbers, fates: Fates, catalogue: Catalogue
) -> Indices:
    """Of a height or a weight at one time in two units, return all but the first known."""
    copies = []
    for variable in _CHARTED_TWICE:
        found = rows.of(catalogue.where("variable", variable))
        found = found[fates[found] < Fate.REFUSED]
        factor = catalogue.traits["factor"][rows.item[found]]
        keys = (rows.item[found], values[found], factor != 1, rows.known[found], rows.offset[found])
        order = np.lexsort((*keys, rows.stay[found]))
        found, factor = found[order], factor[order]
        starts = changes(rows.stay[found], rows.offset[found])
        first = np.flatnonzero(starts)[np.cumsum(starts) - 1]
        agrees = np.isclose(values[found], values[found[first]], rtol=_ROUNDING)
        copies.append(found[agrees & (factor != factor[first])])
    return np.concatenate(copies)


def superseded_times(rows: Rows, fates: Fates, clashes: Clashes, catalogue: Catalogue) -> Micros:
    """Return when each clashing row's replacement became known, or NaN."""
    known, items = rows.known[clashes.rows], rows.item[clashes.rows]
    release = _releases(clashes.group, known)
    # A correction with no usable value still replaces the result, but one taken back does not.
    stands = ~np.isin(fates[clashes.rows], (Fate.REFUSED, Fate.RETRACTED))

    def next_known(candidates: Indices) -> Micros:
        if not len(candidates):
            return np.full(len(known), np.nan)
        place = np.searchsorted(release[candidates], release, side="right")
        following = candidates.take(place, mode="clip")
        found = (place < len(candidates)) & (clashes.group[following] == clashes.group)
        return np.where(found, known[following], np.nan)

    return np.where(
        catalogue.traits["provisional"][items],
        next_known(np.flatnonzero(stands)),
        next_known(np.flatnonzero(catalogue.traits["revises"][items] & stands)),
    )


def repeated_rows(
    rows: Rows, values: Numbers, fates: Fates, clashes: Clashes, catalogue: Catalogue
) -> Indices:
    """Return the rows that were never visible: replaced as they were released, or listed twice."""
    usable = fates[clashes.rows] < Fate.REFUSED
    versions = clashes.rows[usable]
    release = _releases(clashes.group[usable], rows.known[versions])
    revises = catalogue.traits["revises"][rows.item[versions]]
    provisional = catalogue.traits["provisional"][rows.item[versions]]
    replaced = (~revises & np.isin(release, release[revises])) | (
        provisional & np.isin(release, release[~provisional])
    )

    standing = versions[~replaced]
    text = rows.text.indices.take(standing).fill_null(-1).to_numpy()
    alike = np.flatnonzero(~changes(release[~replaced], text))
    later, earlier = standing[alike], standing[alike - 1]

    def same(column: Numbers) -> Mask:
        one, other = column[later], column[earlier]
        return np.asarray((one == other) | (np.isnan(one) & np.isnan(other)))

    # Other equal rows are separate facts: two 50 mL urine amounts at one time are 100 mL.
    is_copy = pc.equal(rows.record.take(later), rows.record.take(earlier)).fill_null(False)
    identity = catalogue.identity_rank
    is_copy = is_copy.to_numpy(False) & (identity[rows.item[later]] == identity[rows.item[earlier]])
    is_copy &= same(rows.value) & same(rows.end) & same(rows.amount)
    twice = same(values) & (revises[~replaced][alike] | is_copy)
    return np.concatenate([versions[replaced], later[twice]])


def _releases(groups: npt.NDArray[np.int64], known: Micros) -> npt.NDArray[np.int64]:
    return np.cumsum(changes(groups, known))

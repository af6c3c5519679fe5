"""Versions of one result: which replaces which, and from when."""

import numpy as np
import numpy.typing as npt

from pulse_interop.harmonize.audit import Fate
from pulse_interop.harmonize.items import Catalogue
from pulse_interop.harmonize.order import Clashes
from pulse_interop.harmonize.placement import Micros
from pulse_interop.harmonize.rows import Indices, Numbers, Rows
from pulse_interop.schemas.cut import changes


def superseded_times(rows: Rows, clashes: Clashes, catalogue: Catalogue) -> Micros:
    """Return when each clashing row's replacement became known, or NaN."""
    known, items = rows.known[clashes.rows], rows.item[clashes.rows]
    release = _releases(clashes.group, known)

    def next_known(candidates: Indices) -> Micros:
        if not len(candidates):
            return np.full(len(known), np.nan)
        place = np.searchsorted(release[candidates], release, side="right")
        following = candidates.take(place, mode="clip")
        found = (place < len(candidates)) & (clashes.group[following] == clashes.group)
        return np.where(found, known[following], np.nan)

    return np.where(
        catalogue.traits["provisional"][items],
        next_known(np.arange(len(known))),
        next_known(np.flatnonzero(catalogue.traits["revises"][items])),
    )


def repeated_rows(
    rows: Rows, values: Numbers, fates: npt.NDArray[np.int8], clashes: Clashes, catalogue: Catalogue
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
    record = rows.record.take(standing).fill_null(0).to_numpy()
    text = rows.text.indices.take(standing).fill_null(-1).to_numpy()
    value = np.nan_to_num(values[standing], nan=np.inf)
    differs = changes(release[~replaced], record, text, value)
    # Other equal rows are separate facts: two 50 mL urine amounts at one time are 100 mL.
    twice = ~differs & (revises[~replaced] | (record != 0))
    return np.concatenate([versions[replaced], standing[twice]])


def _releases(groups: npt.NDArray[np.int64], known: Micros) -> npt.NDArray[np.int64]:
    return np.cumsum(changes(groups, known))

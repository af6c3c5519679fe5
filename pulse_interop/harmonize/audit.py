"""The account of every row: rows read = events kept + rows dropped."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import IntEnum, auto
from typing import Any, Final, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.schemas.events import AUDIT


class Fate(IntEnum):
    """What became of a raw record. Those from `REFUSED` on were dropped."""

    KEPT = 0
    FRACTION = auto()
    DAY_END = auto()
    NOT_GIVEN = auto()
    AMOUNT_CONTRADICTED = auto()
    VALUE_UNIT_UNCERTAIN = auto()
    VALUE_NO_WEIGHT = auto()
    VALUE_IMPOSSIBLE = auto()
    REFUSED = auto()
    NO_CODE = auto()
    NO_STAY = auto()
    NO_TIME = auto()
    BEFORE_STAY = auto()
    AFTER_STAY = auto()
    NO_NUMBER = auto()
    UNIT_UNCERTAIN = auto()
    IMPOSSIBLE = auto()
    UNKNOWN_MODE = auto()
    NOT_ARTERIAL = auto()
    RETRACTED = auto()
    REPEATED = auto()


NOTES: Final = {
    Fate.FRACTION: "a fraction, read as a percentage",
    Fate.DAY_END: "no time of day, so known at that day's end",
    Fate.NOT_GIVEN: "held, stopped or switched off, so not given",
    Fate.AMOUNT_CONTRADICTED: "amount withheld: it is negative, or contradicts the rate",
    Fate.VALUE_UNIT_UNCERTAIN: "value withheld: unit missing or not convertible",
    Fate.VALUE_NO_WEIGHT: "value withheld: no weight known yet",
    Fate.VALUE_IMPOSSIBLE: "value withheld: outside the possible range",
}
REASONS: Final = {
    Fate.NO_CODE: "no code",
    Fate.NO_STAY: "not of an ICU stay",
    Fate.NO_TIME: "no time",
    Fate.BEFORE_STAY: "over 24 hours before the stay",
    Fate.AFTER_STAY: "after the stay",
    Fate.NO_NUMBER: "no number",
    Fate.UNIT_UNCERTAIN: "unit missing or not convertible",
    Fate.IMPOSSIBLE: "outside the possible range",
    Fate.UNKNOWN_MODE: "ventilator mode not recognised",
    Fate.NOT_ARTERIAL: "a blood gas that is not arterial",
    Fate.RETRACTED: "retracted by another row",
    Fate.REPEATED: "repeats or is replaced by another row",
}

# The fates by which a real result of a stay fails to reach a model.
LOST_RESULTS: Final = {
    fate: (NOTES | REASONS)[fate].removeprefix("value withheld: ")
    for fate in (
        *(Fate.NO_NUMBER, Fate.UNIT_UNCERTAIN, Fate.IMPOSSIBLE, Fate.UNKNOWN_MODE),
        *(Fate.VALUE_UNIT_UNCERTAIN, Fate.VALUE_NO_WEIGHT, Fate.VALUE_IMPOSSIBLE),
    )
}

# Rows by item number and fate, as the one integer `item * len(Fate) + fate`.
Tally: TypeAlias = Counter[int]


def tally(items: npt.NDArray[np.integer], fates: npt.NDArray[np.integer]) -> Tally:
    """Count rows by item and fate."""
    keys = items * np.intp(len(Fate))
    keys += fates
    counts = np.bincount(keys)
    seen = np.flatnonzero(counts)
    return Counter(dict(zip(seen.tolist(), counts[seen].tolist(), strict=True)))


def renumbered_tally(counts: Mapping[int, int], numbers: npt.NDArray[np.int32]) -> Tally:
    """Change counts' items from their part's numbers to the catalogue's."""
    fates = len(Fate)
    return Counter(
        {int(numbers[key // fates]) * fates + key % fates: rows for key, rows in counts.items()}
    )


def audit_table(entries: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Add up entries that have some of AUDIT's columns, in an order that is always the same."""
    keys = [name for name in AUDIT.names if name != "rows"]
    totals: Counter[tuple[Any, ...]] = Counter()
    for entry in entries:
        totals[tuple(map(entry.get, keys))] += entry["rows"]
    rows = [dict(zip(AUDIT.names, (*key, rows), strict=True)) for key, rows in (+totals).items()]
    return pa.Table.from_pylist(rows, AUDIT).sort_by([(name, "ascending") for name in keys])

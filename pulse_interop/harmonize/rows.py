"""A shard's rows, as the arrays that the second pass works on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.harmonize.items import Catalogue
from pulse_interop.harmonize.placement import Micros, Stays
from pulse_interop.tables import CODE

Numbers = npt.NDArray[np.float64]
Indices = npt.NDArray[np.intp]


@dataclass(frozen=True)
class Rows:
    """Unknown numbers are NaN. `stay` counts from the shard's first stay."""

    stay: Stays
    item: Indices
    offset: Micros
    known: Micros
    end: Micros
    superseded: Micros
    value: Numbers
    amount: Numbers
    weight: Numbers
    text: pa.DictionaryArray
    record: pa.Array

    @classmethod
    def from_table(
        cls, table: pa.Table, first_stay: int, catalogue: Catalogue, lab_delay: float
    ) -> Self:
        """`lab_delay` is in minutes."""

        def numbers(name: str) -> Numbers:
            if name not in table.column_names:
                return np.full(table.num_rows, np.nan)
            column: Numbers = table[name].to_numpy()
            return column

        def array(name: str, kind: pa.DataType) -> pa.Array:
            if name not in table.column_names:
                return pa.nulls(table.num_rows, kind)
            return table[name].combine_chunks()

        item = table["item"].to_numpy().astype(np.intp)
        offset, known = numbers("offset"), numbers("known")
        delay = catalogue.where("kind", "lab") * round(lab_delay * 60e6)
        # Nurses chart ahead of the hour, but nothing is known before it happens.
        known = np.where(np.isnan(known), offset + delay.take(item), np.maximum(known, offset))
        return cls(
            table["stay"].to_numpy() - first_stay,
            item,
            offset,
            known,
            **{name: numbers(name) for name in ("end", "superseded", "value", "amount", "weight")},
            text=array("text", CODE),
            record=array("record", pa.uint64()),
        )


def sort_key(groups: npt.NDArray[np.integer], times: Micros) -> npt.NDArray[np.int64]:
    """Return integers that order rows by group, then by time."""
    distinct, ranks = np.unique(times, return_inverse=True)
    return groups.astype(np.int64) * len(distinct) + ranks

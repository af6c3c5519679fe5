"""Who was scored: a table of the stays, by outcome."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.evaluation.metrics import Scored
from pulse_interop.schemas.cut import changes
from pulse_interop.training.metrics import MIN_OUTCOMES, Array, Numbers


@dataclass(frozen=True)
class Description:
    stays: int
    patients: int
    sites: int
    # The lower quartile, the median and the upper quartile, or None if too few stays have a value.
    quartiles: dict[str, list[float] | None]
    # How many stays it is true of, and of how many that is known.
    shares: dict[str, tuple[int, int]]

    @classmethod
    def of(cls, stays: pa.Table, variables: Numbers) -> Self:
        amounts = {
            "Age, years": stays["age"].to_numpy(),
            "ICU stay, days": stays["los"].to_numpy(),
            "Variables known at the first prediction": variables.astype(float),
        }
        facts = {
            "Female": pc.equal(stays["sex"], "female"),
            "Died in the ICU": stays["died_in_icu"],
            "Died in hospital": stays["died_in_hospital"],
        }
        return cls(
            len(stays),
            len(pc.coalesce(stays["patient_id"], stays["stay_id"]).unique()),
            len(stays["site"].unique().drop_null()),
            {name: _quartiles(values) for name, values in amounts.items()},
            {
                name: (pc.sum(held, min_count=0).as_py(), len(held) - held.null_count)
                for name, held in facts.items()
            },
        )


def describe(
    scored: Scored, stay_table: pa.Table, variables: Numbers, *, by_outcome: bool
) -> dict[str, Description]:
    """Describe the stays. A stay has the outcome if its label is 1 at any hour.

    `variables` has the number of variables behind each prediction.
    """
    firsts = np.flatnonzero(changes(scored.stays))
    columns = {"All": firsts}
    if by_outcome:
        happened = np.maximum.reduceat(scored.truth[:, 0], firsts) == 1
        columns |= {"With the outcome": firsts[happened], "Without": firsts[~happened]}
    return {
        name: Description.of(stay_table.take(scored.stays[rows]), variables[rows])
        for name, rows in columns.items()
    }


def _quartiles(values: Array) -> list[float] | None:
    known = values[~np.isnan(values)]
    return np.percentile(known, [25, 50, 75]).tolist() if len(known) >= MIN_OUTCOMES else None

"""Thinning: one reading for each variable and hour, however often a hospital charts.

It is given events that were already cut, so an unfinished hour holds only what was known.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.model.stays import Floats, Integers
from pulse_interop.model.vocabulary import Vocabulary
from pulse_interop.schemas.cut import changes


@dataclass(frozen=True)
class Readings:
    """Values in order of variable, stay and time. NaN is an event with no value."""

    variable: Integers
    stay: Integers
    # Hour 1 is the first after admission, its end included.
    hour: Integers
    value: Floats

    @classmethod
    def of(cls, events: pa.Table) -> Self:
        variable = events["event"].to_numpy()
        order = np.argsort(variable, kind="stable")
        return cls(
            variable[order].astype(np.int64),
            events["stay_id"].to_numpy()[order].astype(np.int64),
            np.ceil(events["offset"].to_numpy()[order] * 24 - 1e-6).astype(np.int64),
            events["value"].to_numpy()[order],
        )

    def __getitem__(self, chosen: Integers | npt.NDArray[np.bool_] | slice) -> Self:
        return type(self)(*(column[chosen] for column in vars(self).values()))

    def runs(self, *keys: Integers) -> tuple[Integers, Integers]:
        """Return the runs of one variable, stay and `keys`."""
        return runs(self.variable, self.stay, *keys)

    def by_variable(self) -> Iterator[tuple[int, slice]]:
        for first, length in zip(*runs(self.variable), strict=True):
            yield int(self.variable[first]), slice(first, first + length)

    def medians(self, firsts: Integers, lengths: Integers) -> Floats:
        """Return each run's median value."""
        rows = len(self.value)
        # Two plain sorts are several times faster than one by run and value. NaN sorts last.
        by_value = np.argsort(self.value)
        run = np.repeat(np.arange(len(firsts)), lengths)
        ordered = self.value[by_value[np.sort(run[by_value] * rows + np.arange(rows)) % rows]]
        valued = np.maximum(np.add.reduceat(~np.isnan(ordered), firsts, dtype=np.int64), 1)
        middle: Floats = (ordered[firsts + (valued - 1) // 2] + ordered[firsts + valued // 2]) / 2
        return middle

    def hourly(self, vocabulary: Vocabulary, since: Floats | None = None) -> Self:
        """Keep each hour's median; of a volume, the flow in mL/h since it was last charted.

        A stay's first volume counts from admission, or from its hour in `since`.
        """
        firsts, lengths = self.runs(self.hour)
        thinned = self[firsts]
        elapsed = np.diff(thinned.hour, prepend=0)
        series, _ = thinned.runs()
        elapsed[series] = thinned.hour[series] - (
            0 if since is None else since[thinned.stay[series]]
        )
        flows = np.add.reduceat(np.nan_to_num(self.value), firsts) / np.maximum(elapsed, 1)
        medians = self.medians(firsts, lengths)
        volumes = np.array([known.is_volume for known in vocabulary.variables])
        is_flow = volumes[thinned.variable] & ~np.isnan(medians)
        return replace(thinned, value=np.where(is_flow, flows, medians))

    def scored(self, vocabulary: Vocabulary) -> Self:
        scores = np.empty_like(self.value)
        for variable, rows in self.by_variable():
            scores[rows] = vocabulary.variables[variable].scores(self.value[rows])
        return replace(self, value=scores)


def runs(*keys: npt.NDArray[Any]) -> tuple[Integers, Integers]:
    """Return the first row and the length of each run of equal keys."""
    firsts = np.flatnonzero(changes(*keys))
    return firsts, np.diff(firsts, append=len(keys[0]))

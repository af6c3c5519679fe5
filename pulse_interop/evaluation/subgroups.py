"""The groups within which a model is judged again: of stays, and of hours."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Final, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.evaluation.metrics import Scored, Scores
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.stay_files import StayFile
from pulse_interop.training.metrics import MIN_OUTCOMES, Array, Numbers, count_distinct

AGE_BANDS: Final = {"under 45": 0, "45 to 64": 45, "65 to 79": 65, "80 and over": 80}
# Up to this many hours of prediction are judged one by one, and more in bands with these ends.
_MOST_SINGLE_HOURS: Final = 12
_BAND_ENDS: Final = (6, 12, 24, 48, 72, 120, 168)


@dataclass(frozen=True)
class Groups:
    names: list[str]
    # Each member's place in `names`, or -1.
    numbers: Numbers

    @classmethod
    def by_text(cls, column: pa.ChunkedArray) -> Self:
        """Spellings that differ only in case are one group."""
        keys = pc.utf8_lower(column)
        distinct = keys.unique().drop_null().sort()
        names = column.take(pc.index_in(distinct, keys.combine_chunks())).to_pylist()
        return cls(names, pc.index_in(keys, distinct).fill_null(-1).to_numpy())

    @classmethod
    def by_hour(cls, hours: Array) -> Self:
        distinct = np.unique(hours)
        if len(distinct) <= _MOST_SINGLE_HOURS:
            return cls([f"{hour:g}" for hour in distinct], np.searchsorted(distinct, hours))
        bands = np.split(distinct, np.searchsorted(distinct, _BAND_ENDS, "right"))
        names = [f"{band[0]:g} to {band[-1]:g}" if len(band) else "" for band in bands[:-1]]
        return cls([*names, f"over {_BAND_ENDS[-1]}"], np.searchsorted(_BAND_ENDS, hours))

    def of(self, members: Numbers) -> Self:
        return type(self)(self.names, self.numbers[members])

    def judged(self, scored: Scored) -> Iterator[tuple[str, Scored]]:
        """Yield the groups that have enough outcomes, and enough patients to be named."""
        order = np.argsort(self.numbers, kind="stable")
        bounds = np.searchsorted(self.numbers[order], np.arange(len(self.names) + 1))
        for name, (first, stop) in zip(self.names, pairwise(bounds), strict=True):
            if MIN_OUTCOMES <= stop - first < len(order):
                group = scored[order[first:stop]]
                if group.counts().is_judged and count_distinct(group.patients) >= MIN_OUTCOMES:
                    yield name, group

    def measure(self, scored: Scored) -> dict[str, Scores]:
        return {name: group.measure() for name, group in self.judged(scored)}


def stay_groups(stay_table: pa.Table, file: StayFile | None) -> dict[str, Groups]:
    """Group the stays by sex, age and site, and by each column of the user's file."""
    ages = np.nan_to_num(stay_table["age"].to_numpy(), nan=-1)
    groups = {
        "sex": Groups.by_text(stay_table["sex"]),
        "age": Groups(list(AGE_BANDS), np.digitize(ages, list(AGE_BANDS.values())) - 1),
        "site": Groups.by_text(stay_table["site"]),
    }
    if file is None:
        return groups
    listed = file.of_stays(stay_table)
    listed = listed.take(pc.index_in(stay_table["stay_id"], listed["stay_id"]))
    if listed.num_columns == 1:
        raise InputError(f"{file.name} needs a column beside stay_id that names each stay's group.")
    for name in listed.drop_columns("stay_id").column_names:
        text = pc.utf8_trim_whitespace(listed[name].cast(pa.string())).fill_null("")
        groups[name] = Groups.by_text(pc.if_else(pc.equal(text, ""), "unknown", text))
    return groups

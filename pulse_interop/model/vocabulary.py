"""What a model knows of its input: names, and each variable's training distribution."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any, Final, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.model.settings import TokenSettings
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import places
from pulse_interop.schemas.variables import variables as dictionary

Names = tuple[str, ...]

PERCENTILES: Final = (0.2, 0.5, *range(1, 100), 99.5, 99.8)
# Events that hold a source's own labels, and so are never a model's input.
LABELS: Final = ("sepsis_onset",)
# A run adds only the commonest so many names of each kind, since each costs weights and memory.
MOST_NEW_NAMES: Final = 10_000


@dataclass(frozen=True)
class KnownVariable:
    name: str
    kind: str
    unit: str | None
    # The training values at PERCENTILES; empty for a variable that had none.
    percentiles: tuple[float, ...] = ()

    @property
    def is_volume(self) -> bool:
        """Whether a value is what has collected since the last one, as of urine."""
        return (self.kind, self.unit) == ("output", "mL")

    def percentile(self, level: int) -> float:
        return self.percentiles[PERCENTILES.index(level)]

    def scores(self, values: npt.NDArray[np.float64]) -> npt.NDArray[np.float64]:
        """Return each value's normal score: its rank in training, on a bell curve's scale."""
        if not self.percentiles:
            return np.full_like(values, np.nan)
        return np.where(np.isnan(values), np.nan, np.interp(values, *self._curve))

    @cached_property
    def _curve(self) -> tuple[npt.NDArray[np.float64], list[float]]:
        values, tie = np.unique(self.percentiles, return_inverse=True)
        middle_ranks = np.bincount(tie, PERCENTILES) / np.bincount(tie) / 100
        return values, [NormalDist().inv_cdf(rank) for rank in middle_ranks]


@dataclass(frozen=True)
class Vocabulary:
    """A name's place here is its row in the embeddings, so names are only ever appended."""

    variables: tuple[KnownVariable, ...] = ()
    units: tuple[str, ...] = ()
    order_names: tuple[str, ...] = ()
    order_descriptions: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        known = tuple(
            KnownVariable(**variable | {"percentiles": tuple(variable["percentiles"])})
            for variable in fields["variables"]
        )
        names = {key: tuple(names) for key, names in fields.items() if key != "variables"}
        return cls(known, **names)

    @cached_property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    def extended(
        self,
        stays: Iterable[tuple[Dataset, pa.Table]],
        settings: TokenSettings,
        columns: Iterable[str] = (),
        most: float = math.inf,
    ) -> Self:
        """Add the variables, and names in `columns`, that enough of these stays' patients have.

        Beyond the `most` variables, only those of the dictionary are added.
        """
        groups: list[Names] = [("event", "kind", "unit"), *((column,) for column in columns)]
        common = _common_names(stays, groups, settings.min_patients)

        def appended(known: tuple[str, ...], *columns: str) -> tuple[str, ...]:
            found = (name for column in columns for (name,) in common[column,] if name)
            return tuple(dict.fromkeys([*known, *found]))[: len(known) + MOST_NEW_NAMES]

        known = {variable.name: variable for variable in self.variables}
        # The dictionary's variables come first, since the first variables get summary tokens.
        for name, kind, unit in sorted(common[groups[0]], key=lambda it: it[0] not in dictionary()):
            if is_wanted(name, settings) and (len(known) < most or name in dictionary()):
                known.setdefault(name, _described(name, kind, unit))
        return replace(
            self,
            variables=tuple(known.values()),
            units=appended(self.units, "unit", "amount_unit"),
            order_names=appended(self.order_names, "order_name"),
            order_descriptions=appended(self.order_descriptions, "order_description"),
        )

    def measured(self, values: dict[int, npt.NDArray[np.float64]]) -> Self:
        """Give a distribution to each variable that has none, from its training `values`."""
        known = list(self.variables)
        for index, sample in values.items():
            if len(sample) and not known[index].percentiles:
                percentiles = np.percentile(sample, PERCENTILES, method="inverted_cdf")
                known[index] = replace(known[index], percentiles=tuple(percentiles.tolist()))
        return replace(self, variables=tuple(known))


def is_wanted(name: str, settings: TokenSettings) -> bool:
    if name in LABELS:
        return False
    return settings.variables == "all" or (
        name in dictionary() and dictionary()[name].in_limited_set
    )


def _described(name: str, kind: str, unit: str | None) -> KnownVariable:
    if name in dictionary():
        return KnownVariable(name, dictionary()[name].kind, dictionary()[name].unit)
    return KnownVariable(name, kind, unit)


def _common_names(
    stays: Iterable[tuple[Dataset, pa.Table]], groups: list[Names], min_patients: int
) -> dict[Names, list[Names]]:
    """For each group of columns, list the names that enough patients have, commonest first."""
    counts: Counter[tuple[Names, Names]] = Counter()
    # A patient's stays may lie in several shards, so counts alone could pass one for several.
    holders: defaultdict[tuple[Names, Names], set[int]] = defaultdict(set)
    columns = list({"stay_id", *(column for group in groups for column in group)})
    for dataset, chosen in stays:
        patients = chosen["patient_id"].combine_chunks().dictionary_encode().indices.to_numpy()
        for shard in dataset.clinical_shards(columns):
            stay = places(shard["stay_id"], chosen["stay_id"].combine_chunks())
            shard = shard.filter(stay >= 0).append_column("patient", [patients[stay[stay >= 0]]])
            for group in groups:
                found = shard.unify_dictionaries().group_by(group)
                for row in found.aggregate([("patient", "distinct")]).to_pylist():
                    key = group, tuple(row[column] for column in group)
                    counts[key] += len(row["patient_distinct"])
                    if len(holders[key]) < min_patients:
                        holders[key].update(row["patient_distinct"][:min_patients])
    common: dict[Names, list[Names]] = defaultdict(list)
    for group, names in sorted(counts, key=lambda key: (-counts[key], str(key))):
        if len(holders[group, names]) >= min_patients:
            common[group].append(names)
    return common

"""Tables of event resources become raw records.

Times and plain numbers are handled as vectors. All else repeats so much that it is read in
Python, once for each distinct combination.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Final

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.combinations import combinations
from pulse_interop.adapters.contract import RAW_RECORDS
from pulse_interop.adapters.fhir import meanings
from pulse_interop.adapters.fhir.columnar import Events
from pulse_interop.adapters.fhir.layouts import EVENTS, RESULT, Element
from pulse_interop.adapters.fhir.specimens import Specimens
from pulse_interop.adapters.fhir.stays import IcuVisits
from pulse_interop.adapters.fhir.times import written_times
from pulse_interop.tables import TIME

_QUANTITY: Final = "valueQuantity.value"
_RATE: Final = "dosage.rateQuantity.value"
_DOSE: Final = "dosage.dose.value"
# Of these, only whether they are there sets one resource apart from another.
_VECTORS: Final = (_QUANTITY, _RATE, _DOSE, "component")
_WHO: Final = ("subject", "encounter", "context")
_WHAT: Final = (
    *RESULT,
    *("status", "category", "component", "dosage", "bodySite", "specimen", "panel"),
    *("medicationCodeableConcept", "medicationReference"),
)
_STARTS: Final = (
    *("effectiveDateTime", "effectiveInstant", "effectivePeriod.start"),
    *("performedDateTime", "performedPeriod.start"),
    *("effectiveTiming.event", "effectiveTiming.repeat.boundsPeriod.start"),
)
_ENDS: Final = (
    *("effectivePeriod.end", "performedPeriod.end"),
    "effectiveTiming.repeat.boundsPeriod.end",
)
_TYPES: Final = {field.name: field.type for field in RAW_RECORDS}


class _Resources:
    """A table of resources, with nested elements under names such as `subject.reference`."""

    def __init__(self, table: pa.Table) -> None:
        self.table = flat = table
        while any(pa.types.is_struct(field.type) for field in flat.schema):
            flat = flat.flatten()
        self.elements = {
            name: column.chunk(0)
            for name, column in zip(flat.column_names, flat.columns, strict=True)
            if column.null_count < flat.num_rows
        }

    def first(self, *names: str) -> pa.Array | None:
        """Give each row the first of these elements that it has."""
        present = [self.elements[name] for name in names if name in self.elements]
        present = [_first_items(one) if pa.types.is_list(one.type) else one for one in present]
        return pc.coalesce(*present) if present else None

    def per_distinct(
        self, names: Collection[str], describe: Callable[[Element], Element]
    ) -> dict[str, pa.Array]:
        """Return the columns that `describe` gives, which looks at the elements `names`."""
        keys = {
            name: column.is_valid() if name in _VECTORS else column
            for name, column in self.elements.items()
            if name.partition(".")[0] in names
        }
        rows = self.table.num_rows
        hashes = pl.DataFrame(keys).hash_rows().to_numpy() if keys else np.zeros(rows)
        examples, groups = combinations([pa.array(hashes)], rows)
        read = ["resourceType", *(name for name in self.table.column_names if name in names)]
        described = list(map(describe, self.table.select(read).take(examples).to_pylist()))
        found = {}
        for name in {name for cells in described for name in cells}:
            values = pa.array([cells.get(name) for cells in described], _TYPES[name])
            values = values.dictionary_encode() if pa.types.is_string(values.type) else values
            found[name] = values.take(groups)
        return found


@dataclass(frozen=True)
class RecordReader:
    """Reads the events of some ICU visits. `specimens` is called only if a result names one."""

    visits: IcuVisits
    specimens: Callable[[], Specimens]

    def records(self, events: Events) -> Iterator[pa.Table]:
        """Yield a row for each resource, and for each component of one."""
        present = [field.name for field in events.table.schema if field.type != pa.null()]
        table = events.table.select(present).combine_chunks()
        if "specimen" in present and table:
            table = self._with_specimens(table)
        read = {
            "Observation": self._observations,
            "MedicationAdministration": self._administrations,
            "Procedure": self._procedures,
        }[events.kind]
        for resources in (table, _components(table)):
            if resources:
                yield pa.table(read(_Resources(resources)))

    def _shared(
        self, resources: _Resources, describe: Callable[[Element], Element], *fallbacks: str
    ) -> dict[str, pa.Array]:
        found = resources.per_distinct(_WHO, self.visits.owner)
        found |= resources.per_distinct(_WHAT, describe)
        starts = resources.first(*_STARTS, *fallbacks)
        found["time"] = (
            pa.nulls(resources.table.num_rows, TIME) if starts is None else written_times(starts)
        )
        if (ends := resources.first(*_ENDS)) is not None:
            found["end_time"] = written_times(ends)
        kind = resources.table["resourceType"][0].as_py()
        hashes = pl.Series(resources.elements["id"]).hash(seed=list(EVENTS).index(kind))
        found["record"] = hashes.to_arrow()
        return found

    def _with_specimens(self, table: pa.Table) -> pa.Table:
        """Replace each reference to a specimen by that specimen's codes and names."""
        references, displays, contained = (
            part.cast(pa.string()) for part in table["specimen"].chunk(0).flatten()
        )
        # A display with digits in it is an accession number.
        shown = pc.if_else(pc.match_substring_regex(displays, r"\d"), None, displays)
        names = [contained, shown]
        if references.null_count < len(references):
            names.insert(0, self.specimens().names(references))
        return table.drop_columns("specimen").append_column("specimen", pc.coalesce(*names))

    def _observations(self, resources: _Resources) -> dict[str, pa.Array]:
        found = self._shared(resources, meanings.observation, *_ENDS, "issued")
        rows = resources.table.num_rows
        releases = [resources.first("issued")]
        if (updates := resources.first("meta.lastUpdated")) is not None:
            releases.append(pc.if_else(found["revises"], updates, None))
        if stated := [column for column in releases if column is not None]:
            found["known_time"] = written_times(pc.coalesce(*stated))

        values = [resources.first(_QUANTITY), found.get("value", pa.nulls(rows, pa.float64()))]
        if (texts := resources.first("valueString")) is not None:
            values.append(columns.numbers(texts))
        found["value"] = pc.coalesce(*(column for column in values if column is not None))
        if "component" in resources.elements:
            kept = pc.invert(columns.among(found["drop"], [meanings.PANEL]))
            found = {name: column.filter(kept) for name, column in found.items()}
        return found

    def _procedures(self, resources: _Resources) -> dict[str, pa.Array]:
        return self._shared(resources, meanings.procedure)

    def _administrations(self, resources: _Resources) -> dict[str, pa.Array]:
        describe = partial(meanings.administration, directory=self.visits.directory)
        found = self._shared(resources, describe)
        if (rates := resources.first(_RATE)) is not None:
            found["value"] = pc.coalesce(rates, found.get("value", rates))
        if (doses := resources.first(_DOSE)) is not None:
            # Nothing says by when a running infusion's dose had been given.
            if (starts := resources.first("effectivePeriod.start")) is not None:
                ends = resources.first(*_ENDS)
                running = pc.and_(starts.is_valid(), True if ends is None else ends.is_null())
                doses = pc.if_else(running, None, doses)
            found["amount"] = doses
        return found


def _components(table: pa.Table) -> pa.Table | None:
    """Make an observation of each component."""
    if "component" not in table.column_names or not table:
        return None
    lists = table["component"].chunk(0)
    table = table.rename_columns({"code": "panel"} if "code" in table.column_names else {})
    inherited = [name for name in table.column_names if name not in (*RESULT, "component")]
    parents = table.select(inherited).take(pc.list_parent_indices(lists))
    for name, column in zip(RESULT, lists.flatten().flatten(), strict=True):
        if column.null_count < len(column):
            parents = parents.append_column(name, column)
    return parents


def _first_items(lists: pa.Array) -> pa.Array:
    return pl.Series(lists).list.first().to_arrow().cast(pa.string())

"""Events as Arrow tables, in the shape of their JSON. Every input comes this way."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from pulse_interop.adapters.fhir.bundles import Entry
from pulse_interop.adapters.fhir.directory import Directory, drug
from pulse_interop.adapters.fhir.layouts import EVENTS, RENAMED, Element, contained, fitted
from pulse_interop.adapters.fhir.specimens import specimen_names
from pulse_interop.adapters.fhir.times import first_instant, moment
from pulse_interop.schemas.errors import InputError

_BATCH_RESOURCES: Final = 5_000
# Of one resource. Whether Arrow takes a longer line depends on its release.
_MOST_BYTES: Final = 2**20
_MOST_SAMPLES: Final = 100_000
# Resources with these elements are rewritten in Python before Arrow reads them.
_REWRITTEN: Final = ("contained", "valueSampledData", "medication")
_UNEXPECTED: Final = re.compile(r"Column\(/(?P<path>\S+)\) changed from null")
_SCALARS: Final = {str: pa.string(), float: pa.float64(), bool: pa.bool_()}
_SECONDS: Final = {"ms": 0.001, "s": 1, "min": 60, "h": 3600}


class Events(NamedTuple):
    """Resources of one type. An element that none of them has is a column of the null type."""

    kind: str
    table: pa.Table


class EventParser:
    """Reads NDJSON of one resource type.

    Arrow spends about as long on an absent element as on a present one, and most feeds use few
    of them. So an element is declared null until it is met, which makes Arrow stop and say so.
    """

    def __init__(self, kind: str, expected: Iterable[str] = ()) -> None:
        """`expected` names elements that are there, to be read with all that they may hold."""
        self._kind = kind
        self._layout = {"resourceType": str, **EVENTS[kind]}
        self._layout |= dict.fromkeys((*_REWRITTEN, *RENAMED.get(kind, ())))
        self._whole = set(expected)
        self._met: set[str] = set()

    def parse(self, lines: bytes | memoryview) -> pa.Table | None:
        """Return the resources, or None if some are not plain R4 resources of this type."""
        ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n"))
        if np.diff(ends, prepend=0, append=len(lines)).max() > _MOST_BYTES:
            return None
        if not self._met and not self._whole:
            # Most elements are met in the first lines, where starting again costs little.
            self._read(bytes(lines[: 2**16]).rpartition(b"\n")[0])
        table = self._read(lines)
        if table is None:
            return None
        is_kind = pc.equal(table["resourceType"].cast(pa.string()), self._kind)
        if not pc.all(is_kind, skip_nulls=False, min_count=0).as_py():
            return None
        return _with_ids(table, lines) if table["id"].null_count else table

    def _read(self, lines: bytes | memoryview) -> pa.Table | None:
        while True:
            columns = {name: self._type(layout, name) for name, layout in self._layout.items()}
            try:
                return read_ndjson(lines, columns)
            except pa.ArrowInvalid as error:
                found = _UNEXPECTED.search(str(error))
                if found is None or found["path"] in self._met:
                    return None
                self._met.add(found["path"])

    def _type(self, layout: Any, path: str) -> pa.DataType:
        root, nested, _ = path.partition("/")
        free = path.endswith("[]") or (nested and not isinstance(layout, dict | list))
        if layout is None or not (free or root in self._whole or path in self._met):
            return pa.null()
        if isinstance(layout, list):
            return pa.list_(self._type(layout[0], f"{path}/[]"))
        if isinstance(layout, dict):
            return pa.struct({name: self._type(layout[name], f"{path}/{name}") for name in layout})
        return _SCALARS[layout]


def _with_ids(table: pa.Table, lines: bytes | memoryview) -> pa.Table | None:
    """A resource with no id goes by all of its text, so that only an exact copy repeats it."""
    texts = [line for line in map(bytes.strip, bytes(lines).split(b"\n")) if line]
    if len(texts) != table.num_rows:
        return None
    digests = pl.Series(texts).hash().cast(pl.String).to_arrow().cast(pa.string())
    ids = pc.coalesce(table["id"].cast(pa.string()), digests)
    return table.set_column(table.schema.get_field_index("id"), "id", ids)


def read_ndjson(lines: bytes | memoryview, columns: dict[str, pa.DataType]) -> pa.Table:
    """Read some elements of each line."""
    return arrow_json.read_json(
        pa.BufferReader(lines),
        arrow_json.ReadOptions(block_size=2**21, use_threads=len(lines) > 2**21),
        arrow_json.ParseOptions(pa.schema(columns), unexpected_field_behavior="ignore"),
    )


def tabulate(entries: Iterable[Entry], directory: Directory) -> Iterator[Events]:
    """Yield the events among resources that Python has read."""
    waiting: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if (kind := entry.kind) in EVENTS:
            waiting[kind].append(entry)
            if len(waiting[kind]) == _BATCH_RESOURCES:
                yield from _tables(kind, waiting.pop(kind), directory)
    for kind, rest in waiting.items():
        yield from _tables(kind, rest, directory)


def _tables(kind: str, entries: list[Entry], directory: Directory) -> Iterator[Events]:
    table = _parse(kind, list(map(_identified, entries)))
    if table is None:
        table = _parse(kind, [one for entry in entries for one in _rewritten(entry, directory)])
    if table is None:
        raise InputError(
            f"{entries[0].origin} or a later {kind} has more than 1 MB in the elements that are "
            "read, which is past the limit."
        )
    yield Events(kind, table)


def _identified(entry: Entry) -> Element:
    """In a Bundle, a resource with no id may still have an address of its own."""
    resource = entry.resource
    return resource | {"id": entry.url} if entry.url and "id" not in resource else resource


def _parse(kind: str, resources: list[Element]) -> pa.Table | None:
    parser = EventParser(kind, set().union(*resources))
    try:
        return parser.parse(b"\n".join(map(orjson.dumps, resources)) + b"\n")
    except orjson.JSONEncodeError:
        return None


def _rewritten(entry: Entry, directory: Directory) -> Iterator[Element]:
    resource = fitted(_identified(entry), entry.origin)
    if "id" not in resource:
        resource["id"] = hashlib.sha256(repr(entry.resource).encode(errors="replace")).hexdigest()
    if specimen := contained(entry.resource).get(resource.get("specimen", {}).get("reference")):
        names = specimen_names(specimen | {"resourceType": "Specimen"}, entry.origin)
        resource["specimen"] = {"names": names}
    if "contained" in resource.get("medicationReference", ()):
        resource["medicationCodeableConcept"] = drug(resource, directory)
        del resource["medicationReference"]
    samples = resource.pop("valueSampledData", None)
    yield from (samples and _series(resource, samples)) or [resource]


def _series(observation: Element, samples: Element) -> list[Element]:
    """Make an observation of each sample in a trend. A waveform gives none."""
    seconds = samples.get("interval") or samples.get("period") or 0
    seconds *= _SECONDS.get(samples.get("intervalUnit", "ms"), 0)
    start = observation.pop("effectiveDateTime", None) or observation.pop("effectiveInstant", None)
    start = start or observation.pop("effectivePeriod", {}).get("start")
    observation["effectiveDateTime"] = start
    if not 1 <= seconds <= 86_400 or samples.get("dimensions", 1) != 1 or not start:
        return []
    first, origin = moment(start), samples.get("origin", {})
    texts = samples.get("data", "").split()
    if not first or first.is_date or len(texts) > _MOST_SAMPLES:
        return []
    times = np.rint(np.arange(len(texts)) * seconds * 1e6).astype(np.int64) + first.time
    times += (first.utc_offset or 0) * 60_000_000
    zone = first_instant(start).strftime("%z")
    base, factor = origin.get("value", 0), samples.get("factor", 1)
    return [
        observation
        | {
            "effectiveDateTime": f"{time}{zone}",
            "valueQuantity": origin | {"value": base + factor * _sample(text)},
        }
        for time, text in zip(times.astype("datetime64[us]"), texts, strict=True)
    ]


def _sample(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        # E, L and U stand for an error, and for a value below or above what can be measured.
        return math.nan

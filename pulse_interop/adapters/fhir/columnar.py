"""Events as Arrow tables, in the shape of their JSON. Every input comes this way."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Final, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from pulse_interop.adapters.fhir.bundles import Entry
from pulse_interop.adapters.fhir.directory import Directory, drug
from pulse_interop.adapters.fhir.layouts import EVENTS, RENAMED, Element, fitted
from pulse_interop.adapters.fhir.times import moment
from pulse_interop.schemas.errors import InputError

_BATCH_RESOURCES: Final = 5_000
# Resources with these elements are rewritten in Python before Arrow reads them.
_REWRITTEN: Final = ("contained", "valueSampledData", "medication")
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

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._types = {"resourceType": pa.string()} | {
            name: _arrow_type(layout)
            for name, layout in EVENTS[kind].items()
            if name not in _REWRITTEN
        }
        self._names = [*self._types, *_REWRITTEN, *RENAMED.get(kind, ())]
        self._met: set[str] = set()

    def parse(self, lines: bytes) -> pa.Table | None:
        """Return the resources, or None if some are not plain R4 resources of this type."""
        for sample in (b"" if self._met else lines[: 2**16], lines):
            self._met |= {name for name in self._types if f'"{name}"'.encode() in sample}
            types = {name: self._types[name] for name in self._met}
            table = read_ndjson(lines, {name: types.get(name, pa.null()) for name in self._names})
            if table is not None:
                is_kind = pc.equal(table["resourceType"].cast(pa.string()), self._kind)
                return table if pc.all(is_kind, skip_nulls=False, min_count=0).as_py() else None
        return None


def read_ndjson(lines: bytes, columns: dict[str, pa.DataType]) -> pa.Table | None:
    """Read some elements of each line, or return None if the text does not fit their types."""
    try:
        return arrow_json.read_json(
            pa.BufferReader(lines),
            arrow_json.ReadOptions(block_size=2**21, use_threads=len(lines) > 2**21),
            arrow_json.ParseOptions(pa.schema(columns), unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid:
        return None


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
    parser = EventParser(kind)
    table = _parse(parser, (entry.resource for entry in entries))
    if table is None:
        table = _parse(parser, (one for entry in entries for one in _rewritten(entry, directory)))
    if table is None:
        raise InputError(
            f"{entries[0].origin} or a later {kind} has more than 1 MB in the elements that are "
            "read, which is past the limit."
        )
    yield Events(kind, table)


def _parse(parser: EventParser, resources: Iterable[Element]) -> pa.Table | None:
    try:
        return parser.parse(b"\n".join(map(orjson.dumps, resources)) + b"\n")
    except orjson.JSONEncodeError:
        return None


def _rewritten(entry: Entry, directory: Directory) -> Iterator[Element]:
    resource = fitted(entry.resource, entry.origin)
    if "contained" in resource.get("medicationReference", ()):
        resource["medicationCodeableConcept"] = drug(resource, directory)
        del resource["medicationReference"]
    samples = resource.pop("valueSampledData", None)
    yield from (samples and _series(resource, samples)) or [resource]


def _series(observation: Element, samples: Element) -> list[Element]:
    """Make an observation of each sample in a trend. A waveform gives none."""
    seconds = samples.get("interval", samples.get("period", 0))
    seconds *= _SECONDS.get(samples.get("intervalUnit", "ms"), 0)
    start = observation.pop("effectiveDateTime", None) or observation.pop("effectiveInstant", None)
    start = start or observation.pop("effectivePeriod", {}).get("start")
    observation["effectiveDateTime"] = start
    if not 1 <= seconds <= 86_400 or samples.get("dimensions", 1) != 1 or not start:
        return []
    first, origin = moment(start), samples.get("origin", {})
    if first.span:
        return []
    zero = datetime(1970, 1, 1, tzinfo=None if first.zone is None else UTC)
    return [
        observation
        | {
            "effectiveDateTime": zero + timedelta(0, number * seconds, first.start),
            "valueQuantity": origin
            | {"value": origin.get("value", 0) + samples.get("factor", 1) * _sample(text)},
        }
        for number, text in enumerate(samples.get("data", "").split())
    ]


def _sample(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        # E, L and U stand for an error, and for a value below or above what can be measured.
        return math.nan


def _arrow_type(layout: Any) -> pa.DataType:
    if isinstance(layout, list):
        return pa.list_(_arrow_type(layout[0]))
    if isinstance(layout, dict):
        return pa.struct({name: _arrow_type(inner) for name, inner in layout.items()})
    return {str: pa.string(), float: pa.float64(), bool: pa.bool_()}[layout]

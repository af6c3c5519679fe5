"""What each Specimen is. A hospital has millions, so each is held as just two numbers."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final

import numpy as np
import orjson
import polars as pl
import pyarrow as pa

from pulse_interop.adapters.fhir import terminology
from pulse_interop.adapters.fhir.bundles import Entry
from pulse_interop.adapters.fhir.layouts import Element, fitted

_BATCH_RESOURCES: Final = 100_000
# The id at the end of a relative, absolute, versioned or urn:uuid reference.
_ID: Final = r"([^/:]+)(?:/_history/[^/]+)?$"


class Specimens:
    """Finds the codes and names of the specimen that a reference points to."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._names: list[str | None] = []
        addressed = self._addressed(entries)
        schema = {"address": pl.String, "number": pl.Int32}
        frames = []
        while rows := list(islice(addressed, _BATCH_RESOURCES)):
            frame = pl.DataFrame(rows, schema, orient="row")
            frames.append(frame.select("number", key=_key(frame["address"])))
        self._index = pl.concat(frames).sort("key") if frames else None

    def names(self, references: pa.Array) -> pa.Array:
        """Return each reference's specimen as codes and names, one a line, or null."""
        if self._index is None:
            return pa.nulls(len(references), pa.string())
        keys, wanted = self._index["key"].to_numpy(), _key(pl.Series(references)).to_numpy()
        places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        numbers = pa.array(self._index["number"].to_numpy()[places], mask=keys[places] != wanted)
        return pa.array(self._names, pa.string()).take(numbers)

    def _addressed(self, entries: Iterable[Entry]) -> Iterator[tuple[str, int]]:
        numbers: dict[bytes, int] = {}
        for resource, origin, url in entries:
            written = orjson.dumps(resource.get("type"))
            if written not in numbers:
                numbers[written] = len(self._names)
                self._names.append(specimen_names(resource, origin))
            for address in filter(None, (resource.get("id"), url)):
                yield str(address), numbers[written]


def specimen_names(specimen: Element, origin: str) -> str | None:
    """Return the codes and names of a Specimen's type, one a line."""
    return terminology.lines([fitted(specimen, origin).get("type")])


def _key(addresses: pl.Series) -> pl.Series:
    return addresses.str.extract(_ID).hash()

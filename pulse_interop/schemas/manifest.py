"""`dataset.json`: what a dataset says about itself."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.reading import Reading

FORMAT_VERSION: Final = 2
MANIFEST: Final = "dataset.json"


@dataclass(frozen=True)
class Manifest:
    """The contents of `dataset.json`."""

    source: str
    outcomes: list[str]
    kinds: list[str]
    # A digest of the stays, events and diagnoses. In format 1, only of stay ids and event counts.
    fingerprint: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    # stays, patients, rows_read, events, mapped_events, rows_dropped
    counts: dict[str, int] = field(default_factory=dict)
    synthetic: bool = False
    format_version: int = FORMAT_VERSION
    # The fields below are new in format 2.
    reading: Reading | None = None
    # For a subset, the fingerprint of the converted dataset that it was cut from.
    origin: str = ""
    # Sentences that name the source's files and columns that were not read.
    unread: list[str] = field(default_factory=list)
    # The CRC-32 of each file, by name. That of dataset.json is of its other contents.
    checksums: dict[str, int] = field(default_factory=dict, compare=False)

    def to_json(self) -> str:
        fields = asdict(self)
        fields["checksums"][MANIFEST] = _own_checksum(fields)
        return json.dumps(fields, indent=2) + "\n"


def read_manifest(file: Path) -> Manifest:
    try:
        fields = json.loads(file.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{file.parent} has format version {fields['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}. Upgrade pulse-interop. If this is its latest "
                f"release, {file.name} is damaged."
            )
        if fields["format_version"] == 1:
            return Manifest(**fields)
        if fields["checksums"][MANIFEST] != _own_checksum(fields):
            raise ValueError("it was changed after it was written")
        reading = fields["reading"] and Reading.from_json(fields["reading"])
        return Manifest(**fields | {"reading": reading})
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged ({error}). Copy or convert it again.") from error


def _own_checksum(fields: dict[str, Any]) -> int:
    others = fields | {"checksums": fields["checksums"] | {MANIFEST: None}}
    return zlib.crc32(json.dumps(others, sort_keys=True).encode())


def count_contents(stays: pa.Table, audit: pa.Table) -> dict[str, int]:
    """Return a manifest's `counts`."""
    read = audit.filter(pc.field("table") == "events")
    kept = read.filter(pc.field("reason").is_null())
    return {
        "stays": stays.num_rows,
        "patients": len(stays["patient_id"].unique()),
        "rows_read": _rows(read),
        "events": _rows(kept),
        "mapped_events": _rows(kept.filter(pc.field("variable").is_valid())),
        "rows_dropped": _rows(read) - _rows(kept),
    }


def _rows(audit: pa.Table) -> int:
    return int(audit["rows"].to_numpy().sum())

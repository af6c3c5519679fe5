"""Bundles, single resources and NDJSON, in a file, a folder or an archive."""

import logging
import mmap
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

import numpy as np
import pyarrow as pa

from pulse_interop.adapters.fhir.bundles import (
    Entry,
    entries,
    is_resource,
    is_type,
    parse_json,
    whole_entries,
)
from pulse_interop.adapters.fhir.columnar import EventParser, Events, read_ndjson, tabulate
from pulse_interop.adapters.fhir.directory import Directory
from pulse_interop.adapters.fhir.feed import Feed
from pulse_interop.adapters.fhir.layouts import CONTEXT, EVENTS
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.archives import (
    archive_members,
    is_archive,
    member_label,
    member_names,
    unzipped_name,
)

logger = logging.getLogger(__name__)

MAX_LINE_BYTES: Final = 16 << 20
MAX_DOCUMENT_BYTES: Final = 128 << 20
_BLOCK_BYTES: Final = 8 << 20
_PIECE_BYTES: Final = 256 << 10
_BATCH_RESOURCES: Final = 120_000
_BATCH_BYTES: Final = 32 << 20
_DOCUMENTS_IN_A_PART: Final = 1_000
_NDJSON: Final = (".ndjson", ".jsonl")


class _Block(NamedTuple):
    """Whole lines of an NDJSON file, there until the next block is read."""

    text: memoryview
    label: str
    first_line: int

    def entries(self) -> Iterator[Entry]:
        for number, line in enumerate(bytes(self.text).split(b"\n"), self.first_line):
            if line.strip(b" \t\r\xef\xbb\xbf"):
                origin = f"{self.label}, line {number}"
                yield from entries(parse_json(line, origin), origin)

    def kinds(self) -> set[str]:
        """Return the resource types here; none if the lines are some other JSON."""
        try:
            kinds = read_ndjson(self.text, {"resourceType": pa.string()})["resourceType"]
        except pa.ArrowInvalid:
            # Python reads longer lines, and says which one is at fault.
            return {entry.kind for entry in self.entries()}
        found = set(kinds.unique().to_pylist())
        if found == {None} and self.first_line == 1:
            return set()
        is_plain = "Bundle" not in found and all(map(is_type, found))
        return found if is_plain else {entry.kind for entry in self.entries()}


class FileFeed(Feed):
    """Reads each file once for what events refer to, and again for the events."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._alone = not root.is_dir() and not is_archive(root)
        names = member_names(root)
        self._names = [name for name in names if self._alone or _ends(name, ".json", *_NDJSON)]
        if _ends(root.name, ".xml") or not self._names:
            raise InputError(f"{root} holds no .json or .ndjson file. FHIR is read as JSON only.")
        self._kinds: dict[str, set[str]] = {}

    def directory(self) -> Directory:
        directory = Directory(self._survey())
        if not any(self._kinds.values()):
            raise InputError(f"{self._root} holds no FHIR resource: nothing has a resourceType.")
        return directory

    def holds(self, kind: str, patients: Sequence[str]) -> bool:
        return bool(self._holding([kind]))

    def entries(self, kind: str, patients: Sequence[str]) -> Iterator[Entry]:
        for name, file in self._open(self._holding([kind])):
            if _ends(name, *_NDJSON):
                blocks = (block for block in self._blocks(name, file) if kind in block.kinds())
                found = (entry for block in blocks for entry in block.entries())
                yield from (entry for entry in found if entry.kind == kind)
            else:
                yield from (entry for entry in self._document(name, file) if entry.kind == kind)

    def parts(self, patients: Sequence[str]) -> list[str]:
        names = list(self._parts)
        if self._root.is_dir():
            names.sort(key=lambda name: -(self._root / name).stat().st_size)
        return names

    def events(self, part: str, patients: Sequence[str], directory: Directory) -> Iterator[Events]:
        files = self._open(self._parts[part])
        if _ends(part, *_NDJSON):
            for name, file in files:
                yield from _batched(self._line_events(name, file, directory))
        else:
            found = (entry for name, file in files for entry in self._document(name, file))
            yield from tabulate(found, directory)

    @cached_property
    def _parts(self) -> dict[str, list[str]]:
        names = self._holding(EVENTS)
        documents = [name for name in names if not _ends(name, *_NDJSON)]
        return {name: [name] for name in names if _ends(name, *_NDJSON)} | {
            documents[start]: documents[start : start + _DOCUMENTS_IN_A_PART]
            for start in range(0, len(documents), _DOCUMENTS_IN_A_PART)
        }

    def _holding(self, kinds: Collection[str]) -> list[str]:
        return sorted(name for name, held in self._kinds.items() if not held.isdisjoint(kinds))

    def _open(self, names: Collection[str]) -> Iterator[tuple[str, BinaryIO]]:
        stored = {unzipped_name(name): name for name in names}
        # A file beside its own gzipped copy is read once.
        for name, file in archive_members(self._root, set(stored.values())) if stored else ():
            yield stored[name], file

    def _survey(self) -> Iterator[Entry]:
        """Yield what events refer to, noting which types each file holds."""
        for name, file in self._open(self._names):
            held = self._kinds[name] = set()
            if not _ends(name, *_NDJSON):
                found = self._document(name, file)
                held.update(entry.kind for entry in found)
                yield from (entry for entry in found if entry.kind in CONTEXT)
                continue
            for block in self._blocks(name, file):
                kinds = block.kinds()
                held |= kinds
                if not kinds.isdisjoint(CONTEXT):
                    yield from (entry for entry in block.entries() if entry.kind in CONTEXT)
                elif len(held) == 1 and min(held).lower() in Path(name).name.lower():
                    # A bulk export names each file for the one type in it; reading it will tell.
                    break

    def _line_events(self, name: str, file: BinaryIO, directory: Directory) -> Iterator[Events]:
        held = self._kinds[name]
        parsers = {kind: EventParser(kind) for kind in EVENTS}
        for block in self._blocks(name, file):
            kinds = held if len(held) == 1 else block.kinds()
            if kinds.isdisjoint(EVENTS):
                continue
            kind = min(kinds)
            table = parsers[kind].parse(block.text) if len(kinds) == 1 else None
            if table is None:
                yield from tabulate(_expected(block.entries(), held), directory)
            else:
                yield Events(kind, table)

    def _document(self, name: str, file: BinaryIO) -> list[Entry]:
        label = member_label(self._root, name)
        pieces = []
        while piece := file.read(2**20):
            pieces.append(piece)
            if len(pieces) > MAX_DOCUMENT_BYTES >> 20:
                raise InputError(
                    f"{label} is past the limit of {MAX_DOCUMENT_BYTES >> 20} MB for one JSON "
                    "document. Write it as NDJSON, which may be of any size."
                )
        document = parse_json(b"".join(pieces), label)
        if self._alone:
            return whole_entries(document, label)
        if not any(map(is_resource, document if isinstance(document, list) else [document])):
            logger.info("%s is not FHIR, and was left out.", label)
            return []
        return entries(document, label)

    def _blocks(self, name: str, file: BinaryIO) -> Iterator[_Block]:
        label, line = member_label(self._root, name), 1
        # Small pieces fill one buffer: fresh memory costs more than the unzipping does.
        buffer = mmap.mmap(-1, _BLOCK_BYTES + MAX_LINE_BYTES)
        view = memoryview(buffer)
        while True:
            size = lines = 0
            while piece := file.read(min(_PIECE_BYTES, _BLOCK_BYTES - size)):
                view[size : size + len(piece)] = piece
                size += len(piece)
                lines += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
            if not size:
                return
            begun = size - buffer.rfind(b"\n", 0, size) - 1
            rest = file.readline(MAX_LINE_BYTES + 1 - begun)
            if begun + len(rest) > MAX_LINE_BYTES:
                raise InputError(
                    f"{label}, line {line + lines} is past the limit of {MAX_LINE_BYTES >> 20} MB "
                    "for one line. NDJSON has one resource on each line."
                )
            view[size : size + len(rest)] = rest
            yield _Block(view[: size + len(rest)], label, line)
            line += lines + 1


def _ends(name: str, *suffixes: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(suffixes)


def _expected(found: Iterator[Entry], kinds: Collection[str]) -> Iterator[Entry]:
    for entry in found:
        if entry.kind not in kinds and entry.kind in (*CONTEXT, *EVENTS, "Condition"):
            raise InputError(
                f"{entry.origin} holds a resource of type {entry.kind}, in a file that is named "
                f"for {min(kinds)}. Give a file of several types a name with no type in it."
            )
        yield entry


def _batched(blocks: Iterator[Events]) -> Iterator[Events]:
    """Join blocks, since the work on distinct values is done once for each batch."""
    waiting: dict[str, pa.Table] = {}
    for kind, table in blocks:
        if kind in waiting:
            table = pa.concat_tables([waiting.pop(kind), table], promote_options="permissive")
        if table.num_rows >= _BATCH_RESOURCES or table.get_total_buffer_size() >= _BATCH_BYTES:
            yield Events(kind, table)
        else:
            waiting[kind] = table
    yield from map(Events._make, waiting.items())

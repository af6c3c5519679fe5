"""Bundles, single resources and NDJSON, in a file, a folder or an archive."""

import mmap
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.fhir.bundles import (
    Entry,
    deletions,
    entries,
    is_resource,
    is_type,
    parse_json,
    whole_entries,
)
from pulse_interop.adapters.fhir.columnar import EventParser, Events, read_ndjson, tabulate
from pulse_interop.adapters.fhir.directory import Directory
from pulse_interop.adapters.fhir.feed import Feed, Patients, unread_types
from pulse_interop.adapters.fhir.layouts import CONTEXT, EVENTS
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.archives import (
    archive_members,
    is_archive,
    member_label,
    member_names,
    unzipped_name,
)

MAX_LINE_BYTES: Final = 16 << 20
MAX_DOCUMENT_BYTES: Final = 128 << 20
_BLOCK_BYTES: Final = 8 << 20
_PIECE_BYTES: Final = 256 << 10
_BATCH_RESOURCES: Final = 120_000
_BATCH_BYTES: Final = 32 << 20
_DOCUMENTS_IN_A_PART: Final = 1_000
_FILES_NAMED: Final = 10
_EXPORT_LOG: Final = "log.ndjson"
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
        self._members = names = _each_file_once(root)
        self._names = [name for name in names if self._alone or _ends(name, ".json", *_NDJSON)]
        # Bulk Data lists what was deleted since an earlier export, and clients keep that apart.
        self._deletions = [name for name in self._names if "deleted" in Path(name).parent.parts]
        self._names = [name for name in self._names if name not in self._deletions]
        if _ends(root.name, ".xml") or not self._names:
            raise InputError(f"{root} holds no .json or .ndjson file. FHIR is read as JSON only.")
        self._kinds: dict[str, set[str]] = {}

    def directory(self) -> Directory:
        directory = Directory(filter(self._still_exists, self._survey()))
        if not any(self._kinds.values()):
            raise InputError(f"{self._root} holds no FHIR resource: nothing has a resourceType.")
        return directory

    def holds(self, kind: str, patients: Patients) -> bool:
        return bool(self._holding([kind]))

    def entries(self, kind: str, patients: Patients) -> Iterator[Entry]:
        for name, file in self._open(self._holding([kind])):
            if _ends(name, *_NDJSON):
                blocks = (block for block in self._blocks(name, file) if kind in block.kinds())
                found: Iterable[Entry] = (entry for block in blocks for entry in block.entries())
            else:
                found = self._document(name, file)
            yield from (one for one in found if one.kind == kind and self._still_exists(one))

    def parts(self, patients: Patients) -> list[str]:
        names = list(self._parts)
        if self._root.is_dir():
            names.sort(key=lambda name: -(self._root / name).stat().st_size)
        return names

    def events(self, part: str, patients: Patients, directory: Directory) -> Iterator[Events]:
        files = self._open(self._parts[part])
        if _ends(part, *_NDJSON):
            for name, file in files:
                yield from map(self._marked, _batched(self._line_events(name, file, directory)))
        else:
            found = (entry for name, file in files for entry in self._document(name, file))
            yield from map(self._marked, tabulate(found, directory))

    def unread(self) -> list[str]:
        sentences = unread_types(set().union(*self._kinds.values()))
        read = {unzipped_name(name) for name, held in self._kinds.items() if held}
        read.update(map(unzipped_name, self._deletions))
        others = (name for name in self._members if unzipped_name(name) not in read)
        if files := [name for name in others if Path(name).name != _EXPORT_LOG]:
            more = f" and {len(files) - _FILES_NAMED:,} more" if len(files) > _FILES_NAMED else ""
            listed = ", ".join(files[:_FILES_NAMED]) + more
            sentences.append(f"These files hold no FHIR as JSON, and were not read: {listed}.")
        if errors := [name for name in self._holding(["OperationOutcome"]) if "error" in name]:
            sentences.append(f"The export may be incomplete: {errors[0]} lists its errors.")
        return sentences

    @cached_property
    def _deleted(self) -> dict[str, set[str]]:
        """The ids that were deleted, by resource type."""
        deleted = defaultdict(set)
        for name, file in self._open(self._deletions):
            for block in self._blocks(name, file):
                for line in filter(bytes.strip, bytes(block.text).split(b"\n")):
                    for kind, resource_id in deletions(parse_json(line, block.label)):
                        deleted[kind].add(resource_id)
        return dict(deleted)

    def _still_exists(self, entry: Entry) -> bool:
        return str(entry.resource.get("id")) not in self._deleted.get(entry.kind, ())

    def _marked(self, events: Events) -> Events:
        """Give the deleted events a status that says so, under which the audit counts them."""
        kind, table = events
        if kind not in self._deleted:
            return events
        is_deleted = pc.is_in(table["id"].cast(pa.string()), pa.array(self._deleted[kind]))
        status = pc.if_else(is_deleted, "deleted", table["status"].cast(pa.string()))
        return Events(kind, table.drop_columns("status").append_column("status", status))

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


def _each_file_once(root: Path) -> list[str]:
    """A client may link the files of several exports into one folder, beside those exports."""
    names = member_names(root)
    return (
        list({(root / name).resolve(): name for name in names}.values()) if root.is_dir() else names
    )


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

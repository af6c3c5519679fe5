"""Tables kept as files: in a folder, in an archive, or alone."""

import shutil
import tempfile
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from io import BufferedReader
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, Final, cast

import pyarrow as pa

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import archives, layout
from pulse_interop.tables.base import Columns, Tables
from pulse_interop.tables.delimited import DelimitedFile
from pulse_interop.tables.header import Header, loosely
from pulse_interop.tables.parquet import ParquetFile
from pulse_interop.tables.spelling import Spelling
from pulse_interop.tables.streams import batched, joined, prefetched
from pulse_interop.tables.workbooks import Workbook

# Each part costs a conversion some time of its own, so small files share one.
_PART_BYTES: Final = 8 << 20


class Files(Tables):
    """A folder, zip or tar of CSV, TSV, PSV, Parquet or Excel files."""

    def __init__(self, path: Path, spelling: Spelling | None = None) -> None:
        self._path = path
        self._spelling = spelling or Spelling()
        self._files_of = cache(self._one_copy)
        self._parts_of = cache(self._cut)
        self._columns_of = cache(lambda table: _column_names(path, self._files_of(table)))

    @cached_property
    def _members(self) -> list[str]:
        return archives.member_names(self._path)

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        return layout.files_by_table(self._members)

    def names(self) -> Collection[str]:
        return sorted(self._files)

    def columns(self, table: str) -> Collection[str]:
        return self._columns_of(table)

    def parts(self, table: str) -> list[str]:
        return list(self._parts_of(table))

    def batches(
        self, table: str, columns: Columns, optional: Columns | None = None, part: str | None = None
    ) -> Iterator[pa.Table]:
        files = self._part(table, part)
        return prefetched(
            joined(_batches(self._path, files, columns, optional or {}, self._spelling))
        )

    def file_by_file(
        self, table: str, columns: Columns, optional: Columns, part: str | None = None
    ) -> Iterator[Iterator[pa.Table]]:
        """Stream as `batches` does, but keep each file's batches apart."""
        for file in _opened(self._path, self._part(table, part)):
            batches = joined(file.batches(columns, optional, replace(self._spelling)))
            with closing(prefetched(batches)) as ahead:
                yield ahead

    def others(self, tables: Collection[str]) -> Collection[str]:
        read = {file for table in tables for file in self._files.get(table, ())}
        return [file for file in self._members if file not in read and layout.may_hold_data(file)]

    def fingerprint(self, tables: Collection[str] | None = None) -> str | None:
        return archives.fingerprint(self._path, set().union(*self._files.values()))

    def _part(self, table: str, part: str | None) -> list[str]:
        return self._parts_of(table)[part] if part else self._files_of(table)

    def _cut(self, table: str) -> dict[str, list[str]]:
        """Return the files of each part, under the name of its first."""
        files = self._files_of(table)
        # A tar can only be read from its start, so one pass serves all its files.
        if archives.is_tar(self._path):
            return {files[0]: files}
        sizes = dict(zip(files, archives.member_sizes(self._path, files), strict=True))
        return {group[0]: group for group in batched(files, _PART_BYTES, sizes.__getitem__)}

    def _one_copy(self, table: str) -> list[str]:
        if table not in self._files:
            found = ", ".join(list(self.names())[:40]) or "no CSV, Parquet or Excel files"
            raise InputError(f"{self._path} has no table {table}. It has: {found}.")
        return layout.one_copy(table, self._files[table], str(self._path))


def file_batches(
    path: str | Path, columns: Columns, optional: Columns | None = None, *, dates: str | None = None
) -> Iterator[pa.Table]:
    """Stream one text or Parquet file. An `optional` column that is absent is null."""
    file = _lone_file(path)
    return joined(_batches(file, [file.name], columns, optional or {}, Spelling(dates)))


def read_file(
    path: str | Path, columns: Columns, optional: Columns | None = None, *, dates: str | None = None
) -> pa.Table:
    """Return the whole of what `file_batches` streams."""
    empty = pa.schema({**columns, **(optional or {})}).empty_table()
    return pa.concat_tables([empty, *file_batches(path, columns, optional, dates=dates)])


def file_columns(path: str | Path) -> list[str]:
    """List a file's columns, in lower case."""
    file = _lone_file(path)
    return _column_names(file, [file.name])


def _lone_file(path: str | Path) -> Path:
    file = Path(path).expanduser()
    if file.is_dir() or archives.is_archive(file):
        raise InputError(f"{file} is not a CSV, Parquet or Excel file. Save the table as one.")
    return file


def _column_names(root: Path, names: list[str]) -> list[str]:
    """List the first file's columns, and then those that only later files have."""
    columns: list[str] = []
    for file in _opened(root, names, only_new_headers=True):
        known = {"", *map(loosely, columns)}
        columns += [name.strip().lower() for name in file.names if loosely(name) not in known]
    return columns


def _batches(
    root: Path, names: list[str], columns: Columns, optional: Columns, spelling: Spelling
) -> Iterator[pa.Table]:
    def small_header(file: DelimitedFile | ParquetFile) -> Header | None:
        is_small = isinstance(file, DelimitedFile) and file.small_body is not None
        return cast(DelimitedFile, file).header if is_small and len(names) > 1 else None

    for header, files in groupby(_opened(root, names), small_header):
        if header is None:
            for file in files:
                yield from file.batches(columns, optional, replace(spelling))
            continue
        small = cast(Iterator[DelimitedFile], files)
        for group in batched(small, _PART_BYTES, lambda file: len(file.small_body or b"")):
            yield from DelimitedFile.batches_of_small(group, columns, optional, spelling)


def _opened(
    root: Path, names: list[str], *, only_new_headers: bool = False
) -> Generator[DelimitedFile | ParquetFile, None, None]:
    stored_names = {archives.unzipped_name(name): name for name in names}
    has_members = root.is_dir() or archives.is_archive(root)
    text: DelimitedFile | None = None
    for unzipped_name, file in archives.archive_members(root, names):
        name = stored_names[unzipped_name]
        label = f"{root}/{name}" if has_members else str(root)
        if layout.is_workbook(name):
            workbook = Workbook(file, label)
            yield workbook.opened(workbook.sheet_of(layout.stem(name)))
        elif not layout.is_parquet(name):
            if only_new_headers and text and text.header.begins(cast(BufferedReader, file).peek()):
                continue
            text = DelimitedFile(file, label, partial(_member, root, name), text)
            yield text
        elif archives.is_archive(root):
            # Parquet is read from its end. The copy has no name, so it cannot be left behind.
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                yield ParquetFile(copy, label)
        else:
            yield ParquetFile(Path(label), label)


@contextmanager
def _member(root: Path, name: str) -> Iterator[BinaryIO]:
    members = archives.archive_members(root, [name])
    yield next(members)[1]

"""Tables kept as files: in a folder, in an archive, or alone."""

import shutil
import tempfile
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import archives, layout
from pulse_interop.tables.base import Columns, Tables
from pulse_interop.tables.delimited import DelimitedFile
from pulse_interop.tables.parquet import ParquetFile
from pulse_interop.tables.spelling import Spelling
from pulse_interop.tables.streams import joined, prefetched


class Files(Tables):
    """A folder, zip or tar of CSV, TSV, PSV or Parquet files."""

    def __init__(self, path: Path, dates: str | None = None) -> None:
        self._path = path
        self._dates = Spelling(dates).dates
        self._chosen: dict[str, list[str]] = {}

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        return layout.files_by_table(archives.member_names(self._path))

    def names(self) -> Collection[str]:
        return sorted(self._files)

    def columns(self, table: str) -> Collection[str]:
        return _column_names(self._path, self._files_of(table)[0])

    def parts(self, table: str) -> list[str]:
        files = self._files_of(table)
        # A tar can only be read from its start, so one pass serves all its files.
        return files[:1] if archives.is_tar(self._path) else files

    def batches(
        self, table: str, columns: Columns, optional: Columns | None = None, part: str | None = None
    ) -> Iterator[pa.Table]:
        files = self._part(table, part)
        return prefetched(_batches(self._path, files, columns, optional, self._dates))

    def file_by_file(
        self, table: str, columns: Columns, optional: Columns, part: str | None = None
    ) -> Iterator[Iterator[pa.Table]]:
        """Stream as `batches` does, but keep each file's batches apart."""
        for file in _opened(self._path, self._part(table, part)):
            batches = joined(file.batches(columns, optional, Spelling(self._dates)))
            with closing(prefetched(batches)) as ahead:
                yield ahead

    def fingerprint(self, tables: Collection[str] | None = None) -> str | None:
        return archives.fingerprint(self._path, set().union(*self._files.values()))

    def _part(self, table: str, part: str | None) -> list[str]:
        return self._files_of(table) if not part or archives.is_tar(self._path) else [part]

    def _files_of(self, table: str) -> list[str]:
        if table not in self._files:
            found = ", ".join(list(self.names())[:40]) or "no CSV or Parquet files"
            raise InputError(f"{self._path} has no table {table}. It has: {found}.")
        if table not in self._chosen:
            self._chosen[table] = layout.one_copy(table, self._files[table], str(self._path))
        return self._chosen[table]


def file_batches(
    path: str | Path, columns: Columns, optional: Columns | None = None, *, dates: str | None = None
) -> Iterator[pa.Table]:
    """Stream one text or Parquet file. An `optional` column that is absent is null."""
    file = _lone_file(path)
    return _batches(file, [file.name], columns, optional, dates)


def read_file(
    path: str | Path, columns: Columns, optional: Columns | None = None, *, dates: str | None = None
) -> pa.Table:
    """Return the whole of what `file_batches` streams."""
    empty = pa.schema({**columns, **(optional or {})}).empty_table()
    return pa.concat_tables([empty, *file_batches(path, columns, optional, dates=dates)])


def file_columns(path: str | Path) -> list[str]:
    """List a file's columns, in lower case."""
    file = _lone_file(path)
    return _column_names(file, file.name)


def _lone_file(path: str | Path) -> Path:
    file = Path(path).expanduser()
    if file.is_dir() or archives.is_archive(file) or file.suffix.lower() in (".xlsx", ".xls"):
        raise InputError(f"{file} is not a CSV or Parquet file. Save the table as one.")
    return file


def _column_names(root: Path, name: str) -> list[str]:
    with closing(_opened(root, [name])) as files:
        return [column.strip().lower() for column in next(files).names if column.strip()]


def _batches(
    root: Path, names: list[str], columns: Columns, optional: Columns | None, dates: str | None
) -> Iterator[pa.Table]:
    return joined(
        batch
        for file in _opened(root, names)
        for batch in file.batches(columns, optional or {}, Spelling(dates))
    )


def _opened(root: Path, names: list[str]) -> Generator[DelimitedFile | ParquetFile, None, None]:
    stored_names = {archives.unzipped_name(name): name for name in names}
    for unzipped_name, file in archives.archive_members(root, names):
        name = stored_names[unzipped_name]
        label = archives.member_label(root, name)
        if not layout.is_parquet(name):
            yield DelimitedFile(file, label, partial(_member, root, name))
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

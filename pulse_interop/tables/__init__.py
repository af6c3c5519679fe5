"""Reads tables with explicit types from files and databases. It knows of no source."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.archives import archive_members, require_path
from pulse_interop.tables.base import (
    CODE,
    INTEGER,
    NUMBER,
    TEXT,
    TIME,
    WRITTEN_TIME,
    Columns,
    Tables,
)
from pulse_interop.tables.cells import YES_OR_NO, categories_in, numbers_in, typed_table
from pulse_interop.tables.files import Files, file_batches, file_columns, read_file
from pulse_interop.tables.frames import Frames
from pulse_interop.tables.spelling import Spelling

__all__ = [
    "CODE",
    "INTEGER",
    "NUMBER",
    "TEXT",
    "TIME",
    "WRITTEN_TIME",
    "YES_OR_NO",
    "Columns",
    "Spelling",
    "Tables",
    "archive_members",
    "categories_in",
    "file_batches",
    "file_columns",
    "numbers_in",
    "open_tables",
    "read_file",
    "typed_table",
]

_DATABASE_FILES = (".db", ".db3", ".ddb", ".duckdb", ".sqlite", ".sqlite3")


def open_tables(
    location: str | Path | Mapping[str, Any], *, schema: str | None = None, dates: str | None = None
) -> Tables:
    """Open a folder, a zip or tar, a database URL, a SQLite or DuckDB file, or frames by name."""
    if isinstance(location, Mapping):
        return Frames(location, dates)
    if not isinstance(location, str | Path):
        raise InputError(f"Give a path, URL or dict of frames, not a {type(location).__name__}.")
    path = Path(location)
    if "://" in str(location) or (path.suffix.lower() in _DATABASE_FILES and not path.is_dir()):
        from pulse_interop.tables.database import Database

        return Database(str(location), schema=schema, dates=dates)
    require_path(path)
    return Files(path, dates)

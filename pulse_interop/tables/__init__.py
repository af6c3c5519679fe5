"""Reads tables with explicit types from files and databases. It knows of no source."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pulse_interop.tables.archives import archive_members, require_path
from pulse_interop.tables.base import (
    AS_STORED,
    CODE,
    INTEGER,
    NUMBER,
    RESULT,
    TEXT,
    TIME,
    WRITTEN_TIME,
    Columns,
    Tables,
)
from pulse_interop.tables.cells import YES_OR_NO, categories_in, typed_table
from pulse_interop.tables.files import Files, file_batches, file_columns, read_file
from pulse_interop.tables.frames import Frames
from pulse_interop.tables.layout import is_workbook
from pulse_interop.tables.spelling import Spelling
from pulse_interop.tables.workbooks import Sheets

if TYPE_CHECKING:
    import sqlalchemy as sa

__all__ = [
    "AS_STORED",
    "CODE",
    "INTEGER",
    "NUMBER",
    "RESULT",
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
    "open_tables",
    "read_file",
    "typed_table",
]

_DATABASE_FILES = (".db", ".db3", ".ddb", ".duckdb", ".sqlite", ".sqlite3")


def open_tables(
    location: "str | Path | Mapping[str, Any] | sa.URL | sa.Engine",
    *,
    schema: str | None = None,
    dates: str | None = None,
    decimal: str | None = None,
) -> Tables:
    """Open a folder, an archive, a workbook, a database (URL, file or engine) or named frames."""
    spelling = Spelling(dates, decimal)
    if isinstance(location, Mapping):
        return Frames(location, spelling)
    if isinstance(location, str | Path) and "://" not in str(location):
        path = Path(location)
        if path.suffix.lower() not in _DATABASE_FILES or path.is_dir():
            require_path(path)
            return Sheets(path, spelling) if is_workbook(path.name) else Files(path, spelling)
    from pulse_interop.tables.database import open_database

    return open_database(location, schema, spelling)

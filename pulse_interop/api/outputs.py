"""Where a call writes its table, checked before the work is done."""

from pathlib import Path

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.output import free_file


def table_file(out: str | Path | None, overwrite: bool, *other_suffixes: str) -> Path | None:
    """Return `out` as a path that may be written."""
    if out is None:
        return None
    suffixes = (".csv", ".parquet", *other_suffixes)
    if Path(out).suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {out}: name a {' or '.join(suffixes)} file.")
    return free_file(out, overwrite)

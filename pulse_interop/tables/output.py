"""Output that appears whole or not at all, and that only its owner can read."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from pulse_interop.schemas.errors import InputError

# What makes a spreadsheet take a cell for a formula. A negative number is left alone.
_FORMULA = r"^(\s*[=+@]|[\t\r]|\s*-.*[^\d.]|\s*-.*\n)"


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Give a private path to write, which becomes `path` if nothing goes wrong."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Name a file to write.")
    with _scratch_beside(target) as scratch:
        draft = scratch / target.name
        yield draft
        draft.chmod(0o600)
        draft.replace(target)


@contextmanager
def new_folder(path: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """Give a private folder to fill, which becomes `path` if nothing goes wrong."""
    target = Path(path).resolve()
    check_free(path, overwrite)
    with _scratch_beside(target) as scratch:
        draft = scratch / "new"
        draft.mkdir(mode=0o700)
        yield draft
        for entry in draft.rglob("*"):
            entry.chmod(0o700 if entry.is_dir() else 0o600)
        check_free(path, overwrite)
        if target.exists():
            target.rename(scratch / "old")
        draft.rename(target)


def check_free(path: str | Path, overwrite: bool = False) -> None:
    """Refuse a folder that `new_folder` would refuse, before long work is spent on it."""
    target = Path(path).resolve()
    if Path.cwd().is_relative_to(target):
        raise InputError(f"{path} holds the current folder. Name a new folder to write.")
    if target.is_file():
        raise InputError(f"{path} is a file. Name a new folder to write.")
    if target.is_dir() and any(target.iterdir()) and not overwrite:
        raise InputError(f"{path} already exists. Name a new folder, or pass --overwrite.")


def free_file(path: str | Path, overwrite: bool = False) -> Path:
    """Return the file to write, refusing unasked one that exists."""
    target = Path(path).expanduser()
    if target.exists() and not overwrite:
        raise InputError(f"{path} already exists. Name a new file, or pass --overwrite.")
    return target


def write_table(table: pa.Table, path: str | Path) -> None:
    """Write `.parquet`, or `.csv` in which a spreadsheet will run no cell as a formula."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"Cannot write {path}: its name must end in .csv or .parquet.")
    with replacing(path) as draft:
        if suffix == ".parquet":
            pq.write_table(table, draft)
        else:
            names = _inert(pa.array(table.column_names, pa.string())).to_pylist()
            arrow_csv.write_csv(pa.table(list(map(_csv_cells, table.columns)), names), draft)


def _csv_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ";")
    if pa.types.is_primitive(column.type):
        return column
    return _inert(column.cast(pa.string()))


def _inert(text: pa.ChunkedArray) -> pa.ChunkedArray:
    quoted = pc.binary_join_element_wise("'", text, "")
    return pc.if_else(pc.match_substring_regex(text, _FORMULA), quoted, text)


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    scratch = None
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
        yield scratch
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)

"""Which files make up which table."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from pulse_interop.schemas.errors import InputError

_WORKBOOK: Final = r"\.(xls[xmb]?|ods)$"
_SUFFIX: Final = re.compile(
    rf"(\.(snappy|zstd|gz))?\.(parquet|pq)$|\.(csv|tsv|psv|txt)(\.gz)?$|{_WORKBOOK}"
)
_OTHER_FORMAT: Final = re.compile(
    r"\.(arrow|feather|jsonl|ndjson|dat|dta|rds|sav|sas7bdat|xpt|bz2|gz|xz|zip|zst|7z)$"
)
_NUMBERING: Final = re.compile(r"(\.csv)?([._ -](part|chunk|shard)?[._-]?\d+)+$")
_FORMAT_FOLDERS: Final = ("csv", "parquet")

logger = logging.getLogger(__name__)


def is_parquet(name: str) -> bool:
    return name.lower().endswith((".parquet", ".pq"))


def is_workbook(name: str) -> bool:
    return re.search(_WORKBOOK, name.lower()) is not None


def may_hold_data(name: str) -> bool:
    """Tell tables, in formats that are not read too, from notes, scripts and pictures."""
    is_note = stem(name).startswith(("readme", "license", "licence", "sha256sums", "changelog"))
    return not is_note and bool(_SUFFIX.search(name.lower()) or _OTHER_FORMAT.search(name.lower()))


def stem(file: str) -> str:
    """Return a file's name in lower case, without the suffixes of its format."""
    return _SUFFIX.sub("", file.lower().rpartition("/")[2])


def table_name(file: str) -> str:
    """Return a file's name without its numbering, or the schema that a client may put first."""
    return _NUMBERING.sub("", stem(file)).rpartition(".")[2]


def files_by_table(files: Iterable[str]) -> dict[str, list[str]]:
    """List each file under its own name, less any numbering, and under its folder's name."""
    found = defaultdict(list)
    for file in files:
        if _SUFFIX.search(file.lower()):
            names = {table_name(file)}
            # In a table's folder these are notes.
            if not file.lower().endswith(".txt") and not is_workbook(file):
                names.update(_folders(file)[-1:])
            for name in names:
                found[name].append(file)
    return dict(found)


def one_copy(table: str, files: list[str], label: str) -> list[str]:
    """Return the files of `table`, refusing any choice that could read its rows twice."""
    # Beside csv/ or parquet/ lie only indexes and notes.
    files = [file for file in files if _in_format_folder(file, table)] or files
    formats = defaultdict(list)
    for file in files:
        formats[is_workbook(file), not is_parquet(file), file.lower().endswith(".gz")].append(file)
    copies = {
        frozenset((*_folders(file), stem(file)) for file in each) for each in formats.values()
    }
    if len(formats) > 1 and len(copies) == 1:
        files = formats[min(formats)]
        logger.warning("%s holds %s in several formats. Reading %s.", label, table, files[0])

    first_seen: dict[object, str] = {}
    for file in files:
        if (twin := first_seen.setdefault(_identity(file), file)) != file:
            raise _two_copies(table, twin, file, label)
        is_whole = table in (stem(file), stem(files[0])) and table not in _folders(file)
        if file != files[0] and (is_whole or _folders(file) != _folders(files[0])):
            raise _two_copies(table, files[0], file, label)
    return files


def _two_copies(table: str, one: str, other: str, label: str) -> InputError:
    return InputError(
        f"{label} holds {table} twice, as {one} and {other}. Keep one, or if they are parts of one "
        f"table, put them in a folder named {table}."
    )


def _identity(file: str) -> tuple[str, str]:
    return file.rpartition("/")[0], stem(file)


def _folders(file: str) -> list[str]:
    """Name the folders above a file, but not those for a format or a partition (year=2150)."""
    folders = file.lower().split("/")[:-1]
    named = [_SUFFIX.sub("", folder) for folder in folders if folder and "=" not in folder]
    return [folder for folder in named if folder not in _FORMAT_FOLDERS]


def _in_format_folder(file: str, table: str) -> bool:
    return any(f"/{table}/{folder}/" in f"/{file.lower()}" for folder in _FORMAT_FOLDERS)

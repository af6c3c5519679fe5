"""Which files make up which table."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Final

from pulse_interop.schemas.errors import InputError

_SUFFIX: Final = re.compile(r"(\.(snappy|zstd|gz))?\.(parquet|pq)$|\.(csv|tsv|psv|txt)(\.gz)?$")
_NUMBERING: Final = re.compile(r"(\.csv)?([._ -](part|chunk|shard)?[._-]?\d+)+$")
_FORMAT_FOLDERS: Final = ("csv", "parquet")

logger = logging.getLogger(__name__)


def is_parquet(name: str) -> bool:
    return name.lower().endswith((".parquet", ".pq"))


def stem(file: str) -> str:
    """Return a file's name in lower case, without the suffixes of its format."""
    return _SUFFIX.sub("", PurePosixPath(file.lower()).name)


def files_by_table(files: Iterable[str]) -> dict[str, list[str]]:
    """List each file under its own name, less any numbering, and under its folder's name."""
    found = defaultdict(list)
    for file in files:
        if _SUFFIX.search(file.lower()):
            # A database client may put the schema first: cdm.person.csv.
            names = {_NUMBERING.sub("", stem(file)).rpartition(".")[2]}
            if not file.lower().endswith(".txt"):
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
        formats[not is_parquet(file), file.lower().endswith(".gz")].append(file)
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


def _identity(file: str) -> tuple[PurePosixPath, str]:
    return PurePosixPath(file).parent, stem(file)


def _folders(file: str) -> list[str]:
    """Name the folders above a file, but not those for a format or a partition (year=2150)."""
    folders = PurePosixPath(file.lower()).parent.parts
    named = [_SUFFIX.sub("", folder) for folder in folders if "=" not in folder]
    return [folder for folder in named if folder not in _FORMAT_FOLDERS]


def _in_format_folder(file: str, table: str) -> bool:
    return any(f"/{table}/{folder}/" in f"/{file.lower()}" for folder in _FORMAT_FOLDERS)

"""Finds the record and outcome files in a folder, an archive, or a folder of archives."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import CODE, NUMBER, TEXT, archive_members, typed_table
from pulse_interop.tables.archives import is_archive, member_names
from pulse_interop.tables.layout import may_hold_data

_RECORD_FILE: Final = r"\d+\.txt"
_OUTCOME_FILE: Final = r"outcomes.*\.txt"
_RECORD: Final = {"time": CODE, "parameter": CODE, "value": NUMBER}
_OUTCOMES: Final = {
    "recordid": TEXT,
    "length_of_stay": NUMBER,
    "survival": NUMBER,
    "in-hospital_death": pa.bool_(),
}


def read_records(location: Path) -> pa.Table:
    """Return `stay_id`, `time`, `parameter` and `value` of every record."""
    # The publisher's download has each set both packed and unpacked.
    bodies = {}
    for name, content in _files(location, _RECORD_FILE):
        header, _, body = content.partition(b"\n")
        if header.strip().lower() != b"time,parameter,value":
            raise InputError(f"{name} does not begin with Time,Parameter,Value, as a record does.")
        bodies[PurePosixPath(name).stem] = re.sub(rb"\n\s*\n", b"\n", body.strip() + b"\n").lstrip()
    if not bodies:
        raise InputError(
            "The input holds no P12 records, such as set-a/132539.txt. Is --source right?"
        )

    # One parse of all the files is many times faster than one for each.
    stays = np.repeat(
        np.arange(len(bodies), dtype=np.int32), [body.count(b"\n") for body in bodies.values()]
    )
    stay_ids = pa.DictionaryArray.from_arrays(stays, list(bodies))
    rows = _parse(b"".join(bodies.values()), list(_RECORD), "A P12 record")
    typed = typed_table(rows, _RECORD, lambda row: f"{stay_ids[row]}.txt")
    return typed.append_column("stay_id", stay_ids)


def read_outcomes(location: Path) -> pa.Table:
    """Return the outcome files' rows. The publisher keeps them beside each set, not in it."""
    found = list(_files(location, _OUTCOME_FILE, inside_archives=False))
    if not found and location.name.lower().startswith("set-"):
        beside = location.resolve().parent.glob("[Oo]utcomes*.txt")
        found = [file for path in beside for file in _files(path, ".*")]
    tables = [pa.schema(_OUTCOMES).empty_table()]
    for name, content in found:
        header, _, body = content.partition(b"\n")
        columns = header.decode(errors="replace").strip().lower().split(",")
        if missing := set(_OUTCOMES) - set(columns):
            raise InputError(f"{name} has no column {', '.join(sorted(missing))}.")
        tables.append(typed_table(_parse(body, columns, name), _OUTCOMES, name))
    return pa.concat_tables(tables).rename_columns({"recordid": "stay_id"})


def other_files(location: Path) -> list[str]:
    """Name a folder's data files that are neither records nor outcomes."""
    read = re.compile(rf"(.*/)?({_RECORD_FILE}|{_OUTCOME_FILE})", re.IGNORECASE)
    names = member_names(location) if location.is_dir() else []
    others = (name for name in names if not read.fullmatch(name) and may_hold_data(name))
    return [name for name in others if not is_archive(location / name)]


def _files(
    location: Path, pattern: str, inside_archives: bool = True
) -> Iterator[tuple[str, bytes]]:
    wanted = re.compile(rf"(.*/)?{pattern}", re.IGNORECASE)
    names = member_names(location) if location.is_dir() else None
    for name, file in archive_members(location, names and list(filter(wanted.fullmatch, names))):
        if wanted.fullmatch(name):
            yield name, file.read().removeprefix(codecs.BOM_UTF8)
    for name in names or []:
        if inside_archives and is_archive(location / name):
            yield from _files(location / name, pattern)


def _parse(rows: bytes, columns: list[str], label: str) -> pa.Table:
    try:
        return arrow_csv.read_csv(
            io.BytesIO(rows),
            arrow_csv.ReadOptions(column_names=columns),
            arrow_csv.ParseOptions(quote_char=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(columns, CODE)),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{label} is not as the publisher wrote it: {error}") from error

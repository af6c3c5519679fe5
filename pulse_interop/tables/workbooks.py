"""Excel workbooks. A sheet is written out as CSV in memory, and then read as any other is."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import date, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, Final

import pyarrow as pa

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import archives
from pulse_interop.tables.base import Columns, Tables
from pulse_interop.tables.delimited import DelimitedFile
from pulse_interop.tables.spelling import Spelling

# Excel keeps 15 digits of a number, and turns the rest of an id into zeros.
_EXACT_BELOW: Final = 1e15


class Workbook:
    """The sheets that are visible and not empty."""

    def __init__(self, file: BinaryIO, label: str) -> None:
        try:
            import python_calamine as calamine
        except ImportError:
            raise InputError(
                f"Reading {label} needs python-calamine. Install it, or save the sheet as CSV."
            ) from None
        self._label = label
        self._as_csv = cache(self._write_csv)
        content = io.BytesIO(file.read())
        archives.limit_expansion(content, label)
        try:
            book = calamine.CalamineWorkbook.from_filelike(content)
            shown = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == shown]
            sheet_named = partial(book.get_sheet_by_name, load_merged_cells=False)
            sheets = {name.strip().lower(): sheet_named(name) for name in names}
        except calamine.CalamineError as error:
            raise InputError(
                f"{label} is damaged, has a password or is not a workbook ({error})."
            ) from error
        self.sheets = {name: sheet for name, sheet in sheets.items() if sheet.start is not None}

    def sheet_of(self, table: str) -> str:
        """Choose the only sheet, or else the one that has the table's name."""
        if table in self.sheets or len(self.sheets) == 1:
            return table if table in self.sheets else next(iter(self.sheets))
        if not self.sheets:
            raise InputError(f"{self._label} is empty: it needs a row that names its columns.")
        raise InputError(
            f"{self._label} has the sheets {', '.join(self.sheets)}. Name the one to read {table}, "
            "or remove the others."
        )

    def opened(self, sheet: str) -> DelimitedFile:
        reopen = partial(io.BytesIO, self._as_csv(sheet))
        return DelimitedFile(reopen(), f"{self._label}, sheet {sheet}", reopen)

    def _write_csv(self, sheet: str) -> bytes:
        # From the sheet's first cell, so that its rows keep their numbers.
        columns = zip(*self.sheets[sheet].to_python(skip_empty_area=False), strict=True)
        text = io.StringIO()
        csv.writer(text).writerows(zip(*map(_written, columns), strict=True))
        return text.getvalue().encode("utf-8-sig")


class Sheets(Tables):
    """One workbook, with a table on each sheet."""

    def __init__(self, path: Path, spelling: Spelling) -> None:
        self._path, self._spelling = path, spelling
        for _, file in archives.archive_members(path):
            self._workbook = Workbook(file, str(path))

    def names(self) -> Collection[str]:
        return list(self._workbook.sheets)

    def columns(self, table: str) -> Collection[str]:
        return [name.lower() for name in self._opened(table).names if name]

    def parts(self, table: str) -> list[str]:
        return [table]

    def batches(
        self, table: str, columns: Columns, optional: Columns | None = None, part: str | None = None
    ) -> Iterator[pa.Table]:
        return self._opened(table).batches(columns, optional or {}, replace(self._spelling))

    def fingerprint(self, tables: Collection[str] | None = None) -> str:
        return archives.fingerprint(self._path)

    def _opened(self, table: str) -> DelimitedFile:
        if table not in self.names():
            raise InputError(
                f"{self._path} has no sheet {table}. It has: {', '.join(self.names())}."
            )
        return self._workbook.opened(table)


def _written(cells: tuple[Any, ...]) -> Iterator[Any]:
    # A workbook stores a midnight as it stores a date, so only the column tells them apart.
    has_times = any(isinstance(cell, datetime) for cell in cells)
    for cell in cells:
        if isinstance(cell, float):
            yield _number(cell)
        else:
            yield f"{cell} 00:00" if has_times and type(cell) is date else cell


def _number(number: float) -> str:
    if abs(number) >= _EXACT_BELOW:
        return f"{number:.14e}"
    # A stored 1.234 is no thousand, whatever the cells that hold text show.
    return re.sub(r"\.\d{3}$", r"\g<0>0", f"{number:.15g}")

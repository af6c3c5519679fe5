"""CSV and its kin, streamed. Arrow parses a clean block; only an untidy one is looked into."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from functools import partial, reduce
from itertools import islice
from typing import BinaryIO, Final

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.base import CODE, TEXT, WRITTEN_TIME, Columns
from pulse_interop.tables.blocks import UnendedRowError, requoted, row_blocks
from pulse_interop.tables.cells import NULLS, typed_table
from pulse_interop.tables.header import NOT_UTF8, find_header, locate_columns
from pulse_interop.tables.spelling import Spelling
from pulse_interop.tables.streams import side_by_side

START_BYTES: Final = 256 << 10


class DelimitedFile:
    """One pass over one file. `reopen` is used only to find the line that an error is on."""

    def __init__(
        self, file: BinaryIO, label: str, reopen: Callable[[], AbstractContextManager[BinaryIO]]
    ) -> None:
        self._file, self._label, self._reopen = file, label, reopen
        start = file.read(START_BYTES)
        self._header = find_header(start, label)
        self._start = start[self._header.size :]
        self._offset = self._header.size
        self._is_clean = True
        self.names = self._header.names

    def batches(
        self, columns: Columns, optional: Columns, spelling: Spelling
    ) -> Iterator[pa.Table]:
        positions = locate_columns(self.names, columns, optional, self._label)
        wanted = {**columns, **optional}
        blocks = row_blocks(self._file, self._start, self._header.delimiter)
        # Arrow's parser would take a date for its midnight.
        parsed_as = {name: CODE if kind == WRITTEN_TIME else kind for name, kind in wanted.items()}
        parse = partial(self._parse_clean, positions=positions, wanted=parsed_as)
        try:
            with closing(side_by_side(parse, blocks)) as parsed:
                for block, (rows, table) in parsed:
                    yield self._typed(rows, table, positions, wanted, spelling)
                    self._offset += len(block)
        except UnendedRowError as error:
            raise InputError(f"{self._line(b'')}: {error}.") from None

    def _parse_clean(
        self, block: bytearray, positions: dict[str, int], wanted: Columns
    ) -> tuple[bytearray, pa.Table | None]:
        """Return the block as it is to be parsed and, unless it needs tidying, its table."""
        rows = requoted(block) if self._header.delimiter == "\t" else block
        if self._is_clean:
            try:
                return rows, self._parse(rows, positions, wanted)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                self._is_clean = False
        return rows, None

    def _typed(
        self,
        block: bytearray,
        table: pa.Table | None,
        positions: dict[str, int],
        wanted: Columns,
        spelling: Spelling,
    ) -> pa.Table:
        as_text = {name: CODE if wanted[name] == CODE else TEXT for name in positions}
        if table is None or _has_empty_row(table):
            try:
                table = self._parse(self._tidied(block), positions, as_text)
            except pa.ArrowInvalid as error:
                raise self._malformed(block, error) from None
        return typed_table(table, wanted, lambda row: self._row_line(block, row), spelling)

    def _parse(
        self, block: bytes | bytearray, positions: dict[str, int], types: Columns
    ) -> pa.Table:
        # With no wanted column there, the first one still counts the rows.
        chosen = {str(position): types[name] for name, position in positions.items()} or {"0": TEXT}
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(block or b"\n")),
            arrow_csv.ReadOptions(
                column_names=[str(position) for position in range(len(self.names))],
                use_threads=False,
                block_size=len(block) + 1,
            ),
            arrow_csv.ParseOptions(delimiter=self._header.delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=chosen,
                include_columns=list(chosen),
                null_values=NULLS,
                strings_can_be_null=True,
                # Checking each distinct text below is a tenth faster than checking each cell.
                check_utf8=False,
            ),
        )
        for piece in (piece for column in table.columns for piece in column.chunks):
            (piece.dictionary if piece.type == CODE else piece).validate(full=True)
        if not positions:
            return table
        return pa.table({name: table[str(position)] for name, position in positions.items()})

    def _tidied(self, block: bytearray) -> bytes:
        """Leave out the rows that hold only spaces and delimiters."""
        mark = re.escape(self._header.delimiter).encode()
        quoted = rb'((?<![^%s\r\n])"(?:[^"]++|"")*+")' % mark
        blank = rb'(?<![^\r\n])(?:[ \t%s]|"")++(?![^\r\n])' % mark
        return re.sub(blank + b"|" + quoted, rb"\1", block)

    def _rows(self, block: bytearray) -> Iterator[tuple[int, list[str]]]:
        """Yield each row that is not blank, with the number of the block's lines before it."""
        text = re.sub(rf'[^"\s{self._header.delimiter}]{{100,}}', "x", block.decode())
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=self._header.delimiter)
        before = 0
        try:
            for row in rows:
                if "".join(row).strip(" \t"):
                    yield before, row
                before = rows.line_num
        except csv.Error:
            return

    def _row_line(self, block: bytearray, row: int) -> str:
        readable = bytearray(block.decode(errors="replace").encode())
        before, _ = next(islice(self._rows(readable), row, None), (0, []))
        return self._line(b"\n" * before)

    def _malformed(self, block: bytearray, error: pa.ArrowInvalid) -> InputError:
        try:
            for before, row in self._rows(block):
                if len(row) != len(self.names):
                    line = self._line(b"\n" * before)
                    return InputError(
                        f"{line}: the row has {len(row)} cells and the header {len(self.names)}. "
                        f"Give every row all its {self._header.delimiter!r}, and quote a cell that "
                        "holds one."
                    )
        except UnicodeDecodeError as undecoded:
            return InputError(f"{self._line(block[: undecoded.start])} {NOT_UTF8}.")
        return InputError(f"{self._line(b'')} or later: {str(error)[:200]}")

    def _line(self, passed: bytes | bytearray) -> str:
        """Name the line that follows all earlier blocks and `passed`."""
        feeds = returns = 0
        with self._reopen() as file:
            for done in range(0, self._offset, START_BYTES):
                piece = file.read(min(START_BYTES, self._offset - done))
                feeds, returns = feeds + piece.count(b"\n"), returns + piece.count(b"\r")
        within = passed.count(b"\n") or passed.count(b"\r")
        return f"{self._label}, line {(feeds or returns) + within + 1}"


def _has_empty_row(table: pa.Table) -> bool:
    if not all(column.null_count for column in table.columns):
        return False
    return bool(pc.any(reduce(pc.and_, map(pc.is_null, table.columns))).as_py())

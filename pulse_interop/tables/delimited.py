"""CSV and its kin, streamed. Arrow splits the rows into text, and `cells` gives them types."""

import csv
import io
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, islice
from typing import Any, BinaryIO, Final

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.base import AS_STORED, CODE, INTEGER, TEXT, Columns
from pulse_interop.tables.cells import NULLS, typed_table
from pulse_interop.tables.encoding import BLOCK_BYTES, NOT_UTF8, utf8_blocks
from pulse_interop.tables.header import Header, find_header, locate_columns
from pulse_interop.tables.spelling import Spelling
from pulse_interop.tables.streams import joined, prefetched

# Arrow lets a quote that is never closed swallow the rest of the file without a word. So a row
# that ends in this cell is put after the last one, and must come out as a row of its own.
_END: Final = "\x04end of file"
_UNENDED: Final = "a quote opens and is never closed, or the row is longer than the limit of 1 MiB"
# A block grows when it is recoded and requoted, and Arrow must still take it in one piece.
_ANY_BLOCK: Final = 16 * BLOCK_BYTES
# Ids and free text seldom repeat. All else is a CODE, to be worked on once for each distinct value.
_SPLIT_AS: Final = {TEXT: TEXT, INTEGER: INTEGER, AS_STORED: pa.binary()}
_STRAY_QUOTE: Final = re.compile(
    rb'"(?<![^\t\r\n]")(?!(?:[^"\t\r\n]++|"")*+"(?![^\t\r\n]))[^\t\r\n]*'
)


class _IntegerError(Exception):
    """A column of integers has a cell that is not written as Arrow expects."""


class DelimitedFile:
    """One pass over one file. `reopen` serves to read it as text, or to find an error's line."""

    def __init__(
        self,
        file: BinaryIO,
        label: str,
        reopen: Callable[[], AbstractContextManager[BinaryIO]],
        previous: "DelimitedFile | None" = None,
    ) -> None:
        """The table's `previous` file shows how this one is likely to be written."""
        self._label, self._reopen = label, reopen
        blocks = utf8_blocks(file, label)
        start = next(blocks, b"")
        likely = previous.header if previous and previous.header.begins(start) else None
        self.header: Header = likely or find_header(start, label)
        self.names = self.header.names
        following = list(islice(blocks, 1)) if len(start) < BLOCK_BYTES else None
        self._blocks = chain([start], following or (), blocks)
        # The rows of a file that is so small that it has been read already.
        self.small_body = start[len(self.header.text) :] if following == [] else None
        self._last_line = self.header.delimiter * len(self.names) + _END
        self._files = 1
        self._has_plain_integers: bool = previous is None or previous._has_plain_integers
        self._rows_read = 0

    @staticmethod
    def batches_of_small(
        files: Sequence["DelimitedFile"], columns: Columns, optional: Columns, spelling: Spelling
    ) -> list[pa.Table]:
        """Read small files that have one header as one file, which is many times faster."""
        first = files[0]
        bodies = first._ending().join(file.small_body or b"" for file in files)
        reopen = partial(io.BytesIO, first.header.text + bodies)
        whole = DelimitedFile(reopen(), first._label, reopen, first)
        whole._files = len(files)
        try:
            return list(whole.batches(columns, optional, replace(spelling)))
        except InputError:
            # One by one, an error names its own file and line.
            each = (file.batches(columns, optional, replace(spelling)) for file in files)
            return list(chain.from_iterable(each))

    def batches(
        self, columns: Columns, optional: Columns, spelling: Spelling
    ) -> Iterator[pa.Table]:
        positions = locate_columns(self.names, columns, optional, self._label)
        wanted = {**columns, **optional}
        spelling.learn_delimiter(self.header.delimiter)
        types = {str(at): _SPLIT_AS.get(wanted[name], CODE) for name, at in positions.items()}
        # With no wanted column there, the first one still counts the rows.
        pieces = self._pieces(types or {"0": TEXT})
        with closing(pieces), closing(prefetched(pieces)) as batches:
            for rows in batches:
                text = pa.table({name: rows[str(at)] for name, at in positions.items()} or rows)
                table = typed_table(text, wanted, self._line_of, spelling)
                self._rows_read += table.num_rows
                yield _without_blank_rows(table) if positions else table

    def _pieces(self, types: Columns) -> Generator[pa.Table, None, None]:
        """Arrow reads integers far faster than text. From one such as 123.0 on, they are text."""
        as_text = {name: TEXT if kind == INTEGER else kind for name, kind in types.items()}
        done = 0
        try:
            first_try = types if self._has_plain_integers else as_text
            for rows in joined(self._split(self._blocks, first_try)):
                done += rows.num_rows
                yield rows
        except _IntegerError:
            self._has_plain_integers = False
            with self._reopen() as file:
                for rows in joined(self._split(utf8_blocks(file, self._label), as_text)):
                    if done < rows.num_rows:
                        yield rows[done:]
                    done = max(0, done - rows.num_rows)

    def _split(self, blocks: Iterator[bytes], types: Columns) -> Iterator[pa.Table]:
        self._ends_to_come = self._files
        names = [str(position) for position in range(len(self.names))]
        options = (
            arrow_csv.ReadOptions(column_names=names, block_size=_ANY_BLOCK, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=self.header.delimiter,
                newlines_in_values=True,
                invalid_row_handler=self._on_misfit,
            ),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=NULLS,
                strings_can_be_null=True,
                # Checking each distinct text below is a tenth faster than checking each cell.
                check_utf8=False,
            ),
        )
        try:
            with self._body(blocks) as body:
                for batch in arrow_csv.open_csv(body, *options):
                    for column in batch.columns:
                        (column.dictionary if column.type == CODE else column).validate(full=True)
                    yield pa.Table.from_batches([batch])
        except pa.ArrowInvalid as error:
            if INTEGER in types.values() and "conversion error" in str(error):
                raise _IntegerError from None
            raise self._malformed(str(error)[:200]) from None
        if self._ends_to_come:
            raise self._malformed(_UNENDED)

    def _on_misfit(self, row: arrow_csv.InvalidRow) -> str:
        """Say what becomes of a row with more or fewer cells than the header."""
        if row.text == self._last_line:
            self._ends_to_come -= 1
            return "skip"
        return "error" if row.text.strip(f' \t"{self.header.delimiter}') else "skip"

    def _ending(self) -> bytes:
        return f"\n{self._last_line}\n".encode()

    def _body(self, blocks: Iterator[bytes]) -> "_Blocks":
        """Return all that follows the header, as a file."""
        rows: Iterator[bytes] = chain([next(blocks)[len(self.header.text) :]], blocks)
        return _Blocks(_requoted(rows) if self.header.delimiter == "\t" else rows, self._ending())

    def _line_of(self, row: int) -> str:
        with closing(self._rows()) as rows:
            line, _ = next(islice(rows, self._rows_read + row, None), (None, []))
        return f"{self._label}, line {line}" if line else self._label

    def _malformed(self, problem: str) -> InputError:
        """Name the first row that Arrow cannot have read."""
        for line, cells in self._rows():
            where = f"{self._label}, line {line}"
            if not cells or cells[-1].endswith(f"{_END}\n"):
                return InputError(f"{where}: {_UNENDED}.")
            if "\N{REPLACEMENT CHARACTER}" in "".join(cells) and "utf" in problem.lower():
                return InputError(f"{where} {NOT_UTF8}.")
            if len(cells) != len(self.names) and cells[-1] != _END:
                return InputError(
                    f"{where}: the row has {len(cells)} cells and the header {len(self.names)}. "
                    f"Give every row all its {self.header.delimiter!r}, and quote a cell that "
                    "holds one."
                )
        return InputError(f"{self._label}: {problem}.")

    def _rows(self) -> Generator[tuple[int, list[str]], None, None]:
        """Read the rows again for their lines, which Arrow does not count.

        A row that is too long comes with no cells, and is the last.
        """
        delimiter = self.header.delimiter
        # A cell may be longer than the csv module allows, and its words do not matter here.
        shortened = partial(re.compile(rf'[^"\r\n{delimiter}]{{100,}}').sub, "x")
        with self._reopen() as file:
            body = io.BufferedReader(self._body(utf8_blocks(file, self._label)))
            text = io.TextIOWrapper(body, "utf-8", errors="replace", newline="")
            lines = iter(partial(text.readline, BLOCK_BYTES), "")
            rows = csv.reader(
                (shortened(line) if 1000 < len(line) < BLOCK_BYTES else line for line in lines),
                delimiter=delimiter,
            )
            line = first = self.header.lines + 1
            try:
                for cells in rows:
                    if len(cells) == len(self.names) or "".join(cells).strip(" \t"):
                        yield line, cells
                    line = first + rows.line_num
            except csv.Error:
                yield line, []


class _Blocks(io.RawIOBase):
    """Blocks of bytes, and then an ending, as a file that hands on each block uncopied."""

    def __init__(self, blocks: Iterator[bytes], ending: bytes) -> None:
        self._blocks, self._ending = filter(None, blocks), ending
        self._next = next(self._blocks, b"")
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        """Return the next block, whatever its size."""
        block, self._next = self._next, next(self._blocks, b"")
        # Arrow drops the second half of a line break that lies across two blocks, even in quotes.
        if block.endswith(b"\r") and self._next.startswith(b"\n"):
            block, self._next = block + b"\n", self._next[1:] or next(self._blocks, b"")
        if not self._next:
            block, self._ending = block + self._ending, b""
        return block

    def readinto(self, buffer: Any, /) -> int:
        block = self._rest or memoryview(self.read())
        size = min(len(block), len(buffer))
        buffer[:size], self._rest = block[:size], block[size:]
        return size


def _requoted(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Make text of the quotes in tab-separated cells, unless they enclose a whole cell.

    Such files, OMOP's vocabulary among them, are often written with no quoting at all.
    """
    rest = b""
    for block in chain(blocks, [b"\n"]):
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        if not end and len(rest) < BLOCK_BYTES:
            rest += block
            continue
        lines, rest = rest + block[:end], block[end:]
        yield _STRAY_QUOTE.sub(_quoted, lines) if b'"' in lines else lines


def _quoted(cell: re.Match[bytes]) -> bytes:
    return b'"%s"' % cell[0].replace(b'"', b'""')


def _without_blank_rows(table: pa.Table) -> pa.Table:
    if not all(column.null_count for column in table.columns):
        return table
    return table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))

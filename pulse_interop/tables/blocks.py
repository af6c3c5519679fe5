"""Cuts a text table into blocks of whole rows, so that each can be parsed alone."""

import re
from collections.abc import Iterator
from typing import BinaryIO, Final

from pulse_interop.schemas.errors import InputError

# Parsing is fastest on blocks that stay in the processor's cache. No row may be longer.
BLOCK_BYTES: Final = 4 << 20
_QUOTE: Final = ord('"')
_STRAY: Final = re.compile(rb'"(?<![^\t\r\n]")(?!(?:[^"\t\r\n]++|"")*+"(?![^\t\r\n]))[^\t\r\n]*')


class UnendedRowError(InputError):
    """The row that starts the next block does not end."""


def row_blocks(file: BinaryIO, start: bytes, delimiter: str) -> Iterator[bytearray]:
    """Yield `start` and then the rest of `file`, cut only at line ends outside quotes."""
    # In a tab-separated file every line is a row: see `requoted`.
    field_starts = b"" if delimiter == "\t" else f"{delimiter}\r\n".encode()
    rest: bytes | bytearray = start
    # A small file needs no large buffer.
    size = min(BLOCK_BYTES, 4 * len(start) + 1)
    while True:
        block = bytearray(size)
        block[: len(rest)] = rest
        with memoryview(block) as view:
            filled = len(rest) + file.readinto(view[len(rest) :])  # type: ignore[attr-defined]
        cut = filled if filled < size else None
        if cut is None or _open_quote(block, filled, field_starts) is not None:
            cut = _last_row_end(block, filled, field_starts)
        rest = block[cut:filled]
        del block[cut:]
        if block:
            yield block
        if filled < size and not rest:
            return
        if filled < size:
            raise UnendedRowError("a quote opens and is never closed")
        if len(rest) == BLOCK_BYTES:
            raise UnendedRowError(
                f"the row is longer than the limit of {BLOCK_BYTES >> 20} MiB, or a quote opens "
                "and is never closed"
            )
        size = BLOCK_BYTES


def requoted(block: bytearray) -> bytearray:
    """Make text of the quotes in tab-separated cells, unless they enclose a whole cell.

    Such files, OMOP's vocabulary among them, are often written with no quoting at all.
    """
    if b'"' not in block:
        return block
    return bytearray(_STRAY.sub(lambda cell: b'"%s"' % cell[0].replace(b'"', b'""'), block))


def _last_row_end(block: bytearray, end: int, field_starts: bytes) -> int:
    while True:
        end = block.rfind(b"\n", 0, end) + 1 or block.rfind(b"\r", 0, end) + 1
        opened = _open_quote(block, end, field_starts)
        if opened is None:
            return end
        end = opened


def _open_quote(block: bytearray, end: int, field_starts: bytes) -> int | None:
    """Return where the quoted cell that holds `end` opens, if there is one.

    This reads backwards, and seldom far. An even run of quotes changes nothing. After an odd run
    in the middle of a cell no quote is open, since it closed one or was an inch mark. An odd run
    at a cell's start opens a quote or closes the open one.
    """
    runs = []
    while field_starts and (last := block.rfind(b'"', 0, end)) >= 0:
        end = last
        while end and block[end - 1] == _QUOTE:
            end -= 1
        if (last - end) % 2 == 0:
            if end and block[end - 1] not in field_starts:
                break
            runs.append(end)
    return runs[0] if len(runs) % 2 else None

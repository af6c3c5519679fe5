"""A text file's bytes as UTF-8, which is all that Arrow parses."""

import codecs
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO, Final

from pulse_interop.schemas.errors import InputError

# Arrow reads up to 32 blocks ahead, and no row may be longer than one.
BLOCK_BYTES: Final = 1 << 20
NOT_UTF8: Final = 'is not UTF-8 text. Save it as "CSV UTF-8"'

# Excel saves "CSV" as Windows-1252, and "Unicode Text" as UTF-16.
_ENCODINGS: Final = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_ASCII: Final = bytes(range(128))


def utf8_blocks(file: BinaryIO, label: str) -> Iterator[bytes]:
    """Yield a file in blocks. The first character that is not ASCII shows its encoding."""
    blocks = iter(partial(file.read, BLOCK_BYTES), b"")
    for block in blocks:
        if block.isascii():
            yield block
        elif (encoding := _encoding(block)).startswith("utf-8"):
            yield from chain([block], blocks)
        else:
            try:
                yield from map(str.encode, codecs.iterdecode(chain([block], blocks), encoding))
            except UnicodeError:
                raise InputError(f"{label} {NOT_UTF8}.") from None


def _encoding(block: bytes) -> str:
    try:
        import chardet
    except ImportError:
        # GPU hosts read their label files without it.
        return "utf-8"
    # One damaged byte further on must not turn all of a UTF-8 file into Windows-1252.
    length = len(block) - len(block.lstrip(_ASCII)) + 16
    found = chardet.detect(block, max_bytes=length, include_encodings=_ENCODINGS)
    return codecs.lookup(found["encoding"] or "utf-8").name

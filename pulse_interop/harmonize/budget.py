"""How many workers, and how much each may hold, for a limit on memory."""

import os
from dataclasses import dataclass
from typing import Self

from pydantic import ByteSize, TypeAdapter, ValidationError

from pulse_interop.schemas.errors import InputError

_MB = 10**6
# Measured: the libraries and the stays; a reader's buffers; a row on its way through a shard.
_FIXED = 350 * _MB
_READER = 250 * _MB
_BYTES_PER_ROW = 400
# Past these, larger pieces are no faster.
_RUN_BYTES = 24 * _MB
_SHARD_ROWS = 500_000


@dataclass(frozen=True)
class Budget:
    workers: int = 1
    run_bytes: int = _RUN_BYTES
    shard_rows: int = _SHARD_ROWS

    @classmethod
    def of(cls, memory: str | int, workers: int | None) -> Self:
        """Use as many of the `workers`, or of the processors, as fit in `memory`."""
        try:
            spare = TypeAdapter(ByteSize).validate_python(memory) - _FIXED
        except ValidationError as error:
            raise InputError(f'"{memory}" is no amount of memory. Write it like 2GB.') from error
        if spare < _READER:
            least = (_FIXED + _READER) // _MB
            raise InputError(f"Conversion needs {least}MB of memory or more, not {memory}.")
        if workers is not None and workers < 1:
            raise InputError(f"Conversion needs one worker or more, not {workers}.")
        workers = max(1, min(workers or os.cpu_count() or 1, spare // (2 * _READER)))
        share = spare // workers
        return cls(
            workers, min(_RUN_BYTES, share // 16), min(_SHARD_ROWS, share // 2 // _BYTES_PER_ROW)
        )

"""How many workers fit in a limit on memory, and how much each may hold."""

import os
from dataclasses import dataclass
from typing import Self

from pydantic import ByteSize, TypeAdapter, ValidationError

from pulse_interop.schemas.errors import InputError

_MB = 10**6
# Measured at MIMIC-IV's size: the libraries and the stays; a worker's buffers.
_FIXED = 600 * _MB
_WORKER = 400 * _MB


@dataclass(frozen=True)
class Budget:
    workers: int = 1
    # Larger pieces are no faster.
    run_bytes: int = 24 * _MB
    shard_rows: int = 500_000

    @classmethod
    def of(cls, memory: str | int, workers: int | None) -> Self:
        """Use as many of the `workers`, or of the processors, as fit in `memory`."""
        try:
            spare = TypeAdapter(ByteSize).validate_python(memory) - _FIXED
        except ValidationError as error:
            raise InputError(f'"{memory}" is no amount of memory. Write it like 2GB.') from error
        if spare < _WORKER:
            raise InputError(f"Conversion needs 1GB of memory or more, not {memory}.")
        if workers is not None and workers < 1:
            raise InputError(f"Conversion needs one worker or more, not {workers}.")
        return cls(min(workers or os.cpu_count() or 1, spare // _WORKER))

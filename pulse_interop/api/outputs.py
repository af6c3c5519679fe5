"""Where a call writes, checked before the work is done."""

from collections.abc import Sequence
from pathlib import Path

from pulse_interop.schemas.errors import InputError


def free_file(out: str | Path | None, overwrite: bool, suffixes: Sequence[str] = ()) -> Path | None:
    """Return `out` as a path that may be written, with one of `suffixes` if any are given."""
    if out is None:
        return None
    path = Path(out).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: its name must end in {' or '.join(suffixes)}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Name a new file, or pass --overwrite.")
    return path

"""An output that a call may or may not have been asked for."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pulse_interop.outputs import Output
from pulse_interop.schemas.written import FileKind, FolderKind


@contextmanager
def writing(
    out: str | Path | None, kind: FileKind | FolderKind, overwrite: bool, inputs: Iterable[object]
) -> Iterator[Path | None]:
    """Give the draft to write, which becomes `out` when the block ends; with no `out`, None."""
    if out is None:
        yield None
        return
    with Output(out, kind, overwrite, inputs).claimed() as output:
        yield output.draft
        output.publish()

"""Whatever a call was given, as a dataset."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pulse_interop.schemas.dataset import Dataset, open_dataset
from pulse_interop.schemas.errors import InputError


@contextmanager
def as_dataset(
    data: object,
    source: str | None = None,
    mapping: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
) -> Iterator[Dataset]:
    """Open a dataset, or convert a source's input for the length of the block."""
    named = isinstance(data, str | os.PathLike)
    if source is None:
        yield _opened(data, [*(["mapping"] if mapping else []), *(options or {})])
        return

    # Imported here: a host that only trains on datasets may lack the conversion stack.
    from pulse_interop.api.convert import convert

    if named:
        # A file or database may be of any size.
        with TemporaryDirectory(prefix="pulse-interop-") as folder:
            yield convert(source, data, Path(folder, "dataset"), mapping=mapping, **(options or {}))
    else:
        yield convert(source, data, mapping=mapping, **(options or {}))


def _opened(data: object, conversion_options: list[str]) -> Dataset:
    if conversion_options:
        raise InputError(
            f"Unknown options for a dataset: {', '.join(conversion_options)}. "
            "A mapping or an adapter's option needs a source (--source NAME)."
        )
    if isinstance(data, Dataset):
        return data
    # A URL is not repeated in the message, since it may hold a password.
    if not isinstance(data, str | os.PathLike) or "://" in str(data):
        raise InputError("The input is not a dataset. Name its source (--source NAME).")
    return open_dataset(Path(data).expanduser())

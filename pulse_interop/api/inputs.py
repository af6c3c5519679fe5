"""Whatever a call was given, as a dataset."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pulse_interop.outputs import temporary_folder
from pulse_interop.schemas.dataset import Dataset, open_dataset
from pulse_interop.schemas.errors import InputError


@dataclass(frozen=True, repr=False)
class Input:
    """A dataset or, with a `source`, that adapter's input, mapping and options."""

    data: object
    source: str | None = None
    mapping: str | Path | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def locations(self) -> list[object]:
        """All that may name a file, which no output may replace."""
        return [self.data, self.mapping, *self.options.values()]

    @contextmanager
    def opened(self) -> Iterator[Dataset]:
        """Open the dataset, or convert the source's input for the length of the block."""
        if self.source is None:
            yield self._dataset()
            return

        # Imported here: a host that only trains on datasets may lack the conversion stack.
        from pulse_interop.api.convert import convert

        keywords = {"mapping": self.mapping, **self.options}
        if isinstance(self.data, str | os.PathLike):
            # A file or database may be of any size.
            with temporary_folder() as folder:
                yield convert(self.source, self.data, folder / "dataset", **keywords)
        else:
            yield convert(self.source, self.data, **keywords)

    def _dataset(self) -> Dataset:
        if given := [*(["mapping"] if self.mapping else []), *self.options]:
            raise InputError(
                f"Unknown options for a dataset: {', '.join(given)}. "
                "A mapping or an adapter's option needs a source (--source NAME)."
            )
        if isinstance(self.data, Dataset):
            return self.data
        # A URL is not repeated in the message, since it may hold a password.
        if not isinstance(self.data, str | os.PathLike) or "://" in str(self.data):
            raise InputError("The input is not a dataset. Name its source (--source NAME).")
        return open_dataset(Path(self.data).expanduser())

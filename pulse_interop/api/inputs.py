"""Whatever a call was given, as a dataset."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from pulse_interop.outputs import temporary_folder
from pulse_interop.schemas.dataset import Dataset, open_dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.moment import Moment
from pulse_interop.schemas.reading import MappingRow, Reading

if TYPE_CHECKING:
    from pulse_interop.model.trained import TrainedModel

logger = logging.getLogger(__name__)

# As `mapping`, it declines the one that a model keeps.
NO_MAPPING: Final = "none"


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
    def opened(
        self, model: "TrainedModel | None" = None, moment: Moment | None = None
    ) -> Iterator[Dataset]:
        """Open the dataset, or convert the source's input for the length of the block.

        A source is read as it was when it trained `model`, but for what this call says itself.
        With a `moment`, it is read only for the patients who were in the ICU about then.
        """
        if self.source is None:
            dataset = self._dataset()
            if model and str(self.mapping) != NO_MAPPING:
                _require_same_reading(dataset, model)
            yield dataset
            return

        # Imported here: a host that only trains on datasets may lack the conversion stack.
        from pulse_interop.api.convert import convert, convert_at, is_database

        keywords = self.keywords(model)
        if moment:
            yield convert_at(moment.roughly, self.source, self.data, **keywords)
        elif isinstance(self.data, str | os.PathLike) or is_database(self.data):
            # A file or database may be of any size.
            with temporary_folder() as folder:
                yield convert(self.source, self.data, folder / "dataset", **keywords)
        else:
            yield convert(self.source, self.data, **keywords)

    def keywords(self, model: "TrainedModel | None") -> dict[str, Any]:
        """Return the mapping and the options to convert with, and say which the model supplies."""
        mapping: str | Path | Sequence[MappingRow] | None = self.mapping
        name = str(getattr(self.source, "name", self.source)).strip().lower()
        kept = (model and model.reading(name)) or Reading(name)
        options = {key: one for key, one in kept.options.items() if key not in self.options}
        supplied = [f"{key}={one}" for key, one in options.items()]
        if mapping is None and kept.mapping:
            mapping = kept.mapping
            supplied.insert(0, f"its mapping of {len(kept.mapping):,} codes")
        if model and supplied:
            logger.info(f"Reading {name} as when {model.name} was trained: {', '.join(supplied)}.")
        return {
            "mapping": None if str(self.mapping) == NO_MAPPING else mapping,
            **options,
            **self.options,
        }

    def _dataset(self) -> Dataset:
        has_mapping = self.mapping and str(self.mapping) != NO_MAPPING
        if given := [*(["mapping"] if has_mapping else []), *self.options]:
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


def _require_same_reading(dataset: Dataset, model: "TrainedModel") -> None:
    """Refuse a dataset whose mapping was forgotten, and say where one was read in another way."""
    own, kept = dataset.manifest.reading, model.reading(dataset.manifest.source)
    if own is None or kept is None:
        return
    if kept.mapping and not own.mapping:
        raise InputError(
            f"{model.name} was trained on data that was read with a mapping, but this dataset was "
            "converted with none. Convert it again with that mapping, or give the source's own "
            f"data with --source. To use the dataset as it is, pass --mapping {NO_MAPPING}."
        )
    keys = sorted({*own.options, *kept.options})
    differing = [key for key in keys if own.options.get(key) != kept.options.get(key)]
    if set(own.concealed().mapping or ()) != set(kept.mapping or ()):
        differing.insert(0, "mapping")
    if differing:
        logger.warning(
            f"This dataset was converted with another {' and '.join(differing)} than the data "
            f"that trained {model.name}."
        )

"""Labelled predictions for a PyTorch loop of the user's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pulse_interop.api.inputs import Input
from pulse_interop.api.labels import labels_of
from pulse_interop.api.predict import Model, load_model
from pulse_interop.api.questions import TasksLike, parse_label_file, parse_question
from pulse_interop.model.inference import off_scale_variables
from pulse_interop.model.tokens import tensors
from pulse_interop.outputs import temporary_folder
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import KEYS
from pulse_interop.tasks.cohorts import CohortLike
from pulse_interop.tasks.hours import HoursLike
from pulse_interop.tasks.splits import PARTS, Part, SplitDataset, SplitLike, as_split
from pulse_interop.tasks.stay_files import TableLike


class Inputs(dict[str, Any]):
    """A batch as the keywords of the model that `AutoModel.from_pretrained` returns."""

    def to(self, device: torch.device | str) -> "Inputs":
        moved = {name: one.to(device) for name, one in self.items() if isinstance(one, Tensor)}
        return Inputs(self | moved)


class TorchDataset(torch.utils.data.Dataset[int]):
    """The labelled stays and hours of one `part` of a split by patient, as `model` reads them.

    Give it to a `DataLoader` with `collate_fn=dataset.collate`. The labels are those of `tasks` at
    `hours`, by default 24, or a table of your own `labels`. `rows` has each item's stay and hour,
    and `columns` names the labels' columns.
    """

    def __init__(
        self,
        model: Model | str | Path,
        data: object,
        part: Part,
        *,
        tasks: TasksLike | None = None,
        hours: HoursLike | None = None,
        labels: "TableLike | None" = None,
        cohort: CohortLike | None = None,
        splits: "SplitLike | None" = None,
        source: str | None = None,
        mapping: str | Path | None = None,
        **options: object,
    ) -> None:
        if part not in PARTS:
            raise InputError(f"The part must be one of {', '.join(PARTS)}, not {part!r}.")
        if tasks is None and labels is None:
            raise InputError("Say what is to be learned, with tasks= or labels=.")
        trained = (model if isinstance(model, Model) else load_model(model, "cpu")).trained
        asked = (
            parse_question(tasks, hours, cohort)
            if labels is None
            else parse_label_file(labels, tasks, hours, cohort)
        )
        with Input(data, source, mapping, options).opened(trained) as dataset:
            split = SplitDataset.of(dataset, as_split(splits))
            found = labels_of(dataset, asked).of_stays(split.stay_ids(part))
            found = found.where(~np.isnan(found.answers(found.targets)).all(1))
            if not found:
                raise InputError(f"No labelled stay is in the {part} part.")
            latest = found.hours.max()
            withheld = off_scale_variables(trained.tokenizer, dataset, latest)
            self._tokenizer = trained.tokenizer.withholding(withheld)
            needed, self._stay = np.unique(found.stay_rows(dataset.stay_table), return_inverse=True)
            # The events are mapped into memory, and the mapping outlasts its file.
            with temporary_folder() as folder:
                sources = [(dataset, dataset.stay_table.take(needed))]
                self._stays = self._tokenizer.encode(sources, latest, folder / "events.arrow")
        self._hours, self._labels = found.hours, torch.from_numpy(found.answers(found.targets))
        self.rows: pd.DataFrame = found.table.select(KEYS).to_pandas()
        self.columns = [column for task in found.targets for column in task.risk_columns]

    def __len__(self) -> int:
        return len(self._hours)

    def __getitem__(self, index: int) -> int:
        """An item is its row in `rows`. Reading is left to `collate`, which is faster at it."""
        return range(len(self))[index]

    def collate(self, items: Sequence[int]) -> tuple[Inputs, Tensor]:
        """Return a batch's inputs and labels, in the order of `rows`. An unknown label is NaN."""
        rows = np.sort(items)
        tokens, _ = self._tokenizer.inputs(self._stays[self._stay[rows]], self._hours[rows])
        inputs = Inputs(tensors(tokens.arrays, torch.device("cpu")), lengths=tokens.lengths)
        return inputs, self._labels[rows]

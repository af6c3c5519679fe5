"""Label files: those that `labels` writes, and those that users bring."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import KEYS, targets
from pulse_interop.tables import NUMBER, typed_table
from pulse_interop.tasks.cohorts import COHORTS, Cohort, select
from pulse_interop.tasks.hours import USUAL_HOURS, Hours
from pulse_interop.tasks.label_columns import typed_labels
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.stay_files import StayFile, TableLike
from pulse_interop.tasks.times import HOUR, MAX_HOURS, record_ends


def as_written(labels: Labels) -> pa.Table:
    """Return the table that users get: with its question, and `hour` unless that is 24 alone."""
    table = labels.table
    if labels.question.hours == USUAL_HOURS:
        table = table.drop_columns("hour")
    return table.replace_schema_metadata({"question": json.dumps(labels.question.to_json())})


@dataclass(frozen=True)
class LabelFile:
    """A user's labels, and at which hours and for whom they are to be used."""

    # Its table is in the form of `schemas.labels`, but may have no `hour`.
    file: StayFile
    # What the file says of itself, if `labels` made it.
    saved: Question | None
    # None takes the file's own.
    hours: Hours | None = None
    cohort: Cohort | None = None

    @classmethod
    def read(
        cls,
        given: TableLike,
        tasks: Sequence[str] = (),
        hours: Hours | None = None,
        cohort: Cohort | None = None,
    ) -> Self:
        file = StayFile.read(given, "labels")
        table, saved = typed_labels(file.table, tasks, file.name), _saved_question(file)
        if "hour" in table.column_names:
            table = table.set_column(1, "hour", _checked_hours(table, file.name))
        elif saved and saved.hours.single:
            table = table.add_column(1, "hour", [np.full(len(table), saved.hours.single)])
        elif saved and not hours:
            raise InputError(
                f"{file.name} was made for {saved.hours.phrase()}, but its column `hour` is gone. "
                "Put it back."
            )
        return cls(replace(file, table=table), saved, hours, cohort)

    @property
    def tasks(self) -> list[str]:
        return [target.name for target in targets(self.file.table)]

    def from_hour(self, earliest: float) -> Self:
        """Use labels of one hour at every hour from `earliest` up to it."""
        table, hours = self.file.table, self.hours or USUAL_HOURS
        if "hour" in table.column_names:
            table = self._at_own_hours(table)
            hours, table = Hours.found_in(table["hour"].to_numpy()), table.drop_columns("hour")
        if not hours.single:
            raise InputError("finetune.earliest_hour is for labels of one hour. Leave it out.")
        file = replace(self.file, table=table)
        return replace(self, file=file, hours=Hours.between(earliest, hours))

    def labels(self, dataset: Dataset) -> Labels:
        """Return the rows that are in the dataset's cohort."""
        stays = dataset.stay_table
        keys = [key for key in KEYS if key in self.file.table.column_names]
        table = self.file.of_stays(stays, keys)
        table = self._at_own_hours(table) if "hour" in keys else self._at_asked_hours(table, stays)
        rows = pc.index_in(table["stay_id"], stays["stay_id"]).to_numpy().astype(np.int64)
        hours = table["hour"].to_numpy()
        order = np.lexsort([hours, rows])
        table, rows, hours = table.take(order), rows[order], hours[order]

        endless = hours.max() + 1 > np.nan_to_num(record_ends(stays)[rows]).max() / HOUR
        saved = self.saved or Question({})
        question = Question(
            {task: saved.tasks.get(task) for task in self.tasks},
            Hours.found_in(hours, endless=bool(endless)),
            saved.gap,
            self.cohort or saved.cohort,
        )
        # A file from `labels` holds only its cohort already.
        rules = COHORTS["all"] if self.saved and not self.cohort else question.cohort
        selection = select(dataset, rules, rows, hours)
        return Labels(table.filter(selection.kept), question, selection.attrition)

    def _at_own_hours(self, table: pa.Table) -> pa.Table:
        hours = table["hour"].to_numpy()
        if self.hours and not (table := table.filter(self.hours.cover(hours))).num_rows:
            raise InputError(
                f"The labels were made for {Hours.found_in(hours).phrase()}, not "
                f"{self.hours.in_words()}. Make them again with --hours {self.hours}."
            )
        return table

    def _at_asked_hours(self, table: pa.Table, stays: pa.Table) -> pa.Table:
        listed = stays.take(pc.index_in(table["stay_id"], stays["stay_id"]))
        rows, hours = (self.hours or USUAL_HOURS).of_stays(listed)
        return table.take(rows).add_column(1, "hour", [hours])


def _saved_question(file: StayFile) -> Question | None:
    question, hours = file.notes.get("question"), file.notes.get("hours")
    try:
        if isinstance(question, dict):
            return Question.from_json(question)
        # Before questions were saved, a file kept its hour alone.
        return Question({}, Hours.parse(str(hours))) if hours else None
    except (KeyError, TypeError) as error:
        raise InputError(f"{file.name} is damaged. Make it again with `labels`.") from error


def _checked_hours(table: pa.Table, name: str) -> pa.ChunkedArray:
    hours = typed_table(table, {"hour": NUMBER}, name)["hour"]
    numbers = hours.to_numpy()
    for row in np.flatnonzero(~((numbers > 0) & (numbers <= MAX_HOURS)))[:1]:
        found = "no hour" if np.isnan(numbers[row]) else f"the hour {numbers[row]:g}"
        raise InputError(
            f"{name}: stay {table['stay_id'][row]} has {found}. The column `hour` is the time of "
            f"each prediction, in hours after ICU admission: over 0 and at most {MAX_HOURS:,}."
        )
    return hours

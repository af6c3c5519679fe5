"""A model in use: risks, embeddings and explanations, from any input."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pulse_interop.api.inputs import Input
from pulse_interop.api.outputs import writing
from pulse_interop.api.questions import parse_hours
from pulse_interop.exports.risk_assessment import write_risk_assessments
from pulse_interop.model import eligibility, inference
from pulse_interop.model.occlusion import Occlusion
from pulse_interop.model.trained import BUNDLED, TrainedModel, load_trained
from pulse_interop.schemas import written
from pulse_interop.schemas.dataset import Dataset, as_names
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.summary import html_summary, text_summary
from pulse_interop.tables.writing import write_table
from pulse_interop.tasks.hours import Hours, HoursLike

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Results:
    """Each table has a row for each stay and hour."""

    stays: pa.Table
    predictions: inference.Predictions
    # hour, events, variables and reason
    basis: dict[str, Any]

    @property
    def refused(self) -> Any:
        return self.basis["reason"].is_valid().to_numpy(zero_copy_only=False)


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model.

    Its methods take a dataset, or any input of `source` with that adapter's `mapping` and options,
    which is harmonised just as `convert` would. `hours` counts from ICU admission. Left out, it is
    an open stay's latest data, and for a finished one 24 or the nearest hour of training.
    """

    trained: TrainedModel

    def predict(
        self,
        data: object,
        /,
        *,
        hours: HoursLike | None = None,
        stay_ids: Iterable[object] | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        source: str | None = None,
        mapping: str | Path | None = None,
        **options: object,
    ) -> pd.DataFrame:
        """Return a row for each stay and hour: the risks, what they rest on, or why there are none.

        `out` is a .csv or .parquet file to write, or .ndjson for FHIR RiskAssessments.
        """
        tasks, asked = self._risk_columns(), parse_hours(hours)
        given = Input(data, source, mapping, options)
        with writing(out, written.RISKS, overwrite, given.locations) as draft:
            with given.opened(self.trained) as dataset:
                results = self._run(dataset, asked, stay_ids)
            found, refused = results.predictions.risks, results.refused
            risks = {task: pa.array(found[task].to_numpy(), mask=refused) for task in tasks}
            table = pa.table({"stay_id": found["stay_id"], **risks, **results.basis})
            if draft and draft.suffix.lower() == ".ndjson":
                name, version = self.trained.name, self.trained.version
                write_risk_assessments(table, results.stays, tasks, name, version, draft)
            elif draft:
                write_table(table, draft)
        return _frame(table, results)

    def embed(
        self,
        data: object,
        /,
        *,
        hours: HoursLike | None = None,
        stay_ids: Iterable[object] | None = None,
        source: str | None = None,
        mapping: str | Path | None = None,
        **options: object,
    ) -> pd.DataFrame:
        """Return the rows of `predict`, with columns `embedding.0` onward in place of the risks."""
        asked = parse_hours(hours)
        with Input(data, source, mapping, options).opened(self.trained) as dataset:
            results = self._run(dataset, asked, stay_ids)
        vectors = np.where(results.refused[:, None], np.nan, results.predictions.embeddings)
        columns = {f"embedding.{index}": column for index, column in enumerate(vectors.T)}
        table = pa.table({"stay_id": results.stays["stay_id"], **columns, **results.basis})
        return _frame(table, results)

    def explain(
        self,
        data: object,
        /,
        *,
        stay: object = None,
        hours: float | None = None,
        task: str | None = None,
        top: int = 10,
        out: str | Path | None = None,
        overwrite: bool = False,
        source: str | None = None,
        mapping: str | Path | None = None,
        **options: object,
    ) -> pd.DataFrame:
        """Return what moved one stay's risk: every variable, then the events of the `top` ones.

        `effect` is the risk less the risk without that variable or event. `task` is by default the
        model's first, and `out` is a .png, .svg or .pdf file for the timeline.
        """
        tasks = self._risk_columns()
        task = task or tasks[0]
        if task not in tasks:
            raise InputError(f"This model gives no risk of {task}. It has {', '.join(tasks)}.")
        if top < 1:
            raise InputError(f"`top` must be 1 or more, not {top}.")
        asked, given = parse_hours(hours), Input(data, source, mapping, options)
        with (
            writing(out, written.PICTURE, overwrite, given.locations) as draft,
            given.opened(self.trained) as dataset,
        ):
            if stay is None and (count := dataset.stay_table.num_rows) > 1:
                raise InputError(f"The input has {count:,} stays. Choose one, with stay=ID.")
            results = self._run(dataset, asked, None if stay is None else [stay])
            if results.stays.num_rows > 1:
                raise InputError("An explanation is for one hour. Give one.")
            name, hour = results.stays["stay_id"][0].as_py(), float(results.basis["hour"][0])
            if reason := results.basis["reason"][0].as_py():
                raise InputError(
                    f"Stay {name} has no risk at hour {hour:.3g} to explain: {reason}."
                )
            withheld = results.predictions.withheld
            effects = Occlusion(self.trained, dataset, name, hour, task, withheld).effects(top)
            effects.attrs = {"stay_id": name, "task": task, "hour": hour}
            if draft:
                from pulse_interop.reports.timeline import write_timeline

                write_timeline(effects, task, hour, draft)
        return effects

    def _risk_columns(self) -> list[str]:
        if not self.trained.targets:
            raise InputError(
                f"{self.trained.name} was only pretrained, so it gives embeddings but no risks. "
                "Fine-tune it first."
            )
        return [column for target in self.trained.targets for column in target.risk_columns]

    def _run(
        self, dataset: Dataset, hours: Hours | None, stay_ids: Iterable[object] | None
    ) -> _Results:
        stays = dataset.stay_table
        if stay_ids is not None:
            stays = stays.take(inference.stay_rows(stays, as_names(stay_ids)))
        if self.trained.ages and (ageless := stays["age"].null_count):
            logger.warning(f"{ageless:,} stays have no age, so may be outside the model's cohort.")
        rows, now = eligibility.schedule(self.trained, stays, hours)
        stays = stays.take(rows)
        found = inference.predict(self.trained, dataset, now, stays["stay_id"])
        reasons = eligibility.reasons(self.trained, stays, now, found)
        basis = {"hour": now, "events": found.events, "variables": found.variables}
        return _Results(stays, found, basis | {"reason": reasons})

    def __repr__(self) -> str:
        return text_summary(f"Model {self.trained.name}", self.trained.facts())

    def _repr_html_(self) -> str:
        return html_summary(f"Model {self.trained.name}", self.trained.facts())


def load_model(name: str | Path = BUNDLED, device: str | None = None) -> Model:
    """Load `pulse-open`, a model's folder or a Hugging Face id, onto a GPU if there is one."""
    return Model(load_trained(name, device))


def _frame(table: pa.Table, results: _Results) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas()
    frame.attrs["withheld"] = list(results.predictions.withheld)
    return frame

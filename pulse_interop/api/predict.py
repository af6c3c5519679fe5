"""A model in use: risks, embeddings and explanations, from any input."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from pulse_interop.api.destinations import Destination
from pulse_interop.api.inputs import Input
from pulse_interop.api.outputs import writing
from pulse_interop.api.questions import TasksLike, parse_hours, task_list
from pulse_interop.api.scoring import Scorer
from pulse_interop.model.charting import measurements
from pulse_interop.model.inference import stay_rows
from pulse_interop.model.occlusion import Occlusion
from pulse_interop.model.trained import BUNDLED, TrainedModel, load_trained
from pulse_interop.schemas import written
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.moment import Moment
from pulse_interop.schemas.summary import html_summary, text_summary
from pulse_interop.tasks.hours import Hours, HoursLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        tasks: TasksLike | None = None,
        hours: HoursLike | None = None,
        at: str | datetime | None = None,
        stay_ids: Iterable[object] | None = None,
        out: str | Path | None = None,
        table: str | None = None,
        overwrite: bool = False,
        source: str | None = None,
        mapping: str | Path | None = None,
        **options: object,
    ) -> pd.DataFrame:
        """Return a row for each stay and hour: the risks, what they rest on, or why there are none.

        `tasks` are some of the model's own, by default all, and forecasts such as "map<65 in 8h".

        `at` is "now" or a time. It takes the stays that are in the ICU then, and checks the feed:
        what is doubtful is in the result's `attrs["doubts"]`.

        `out` is a .csv or .parquet file; an .ndjson file or a FHIR server's URL, for
        RiskAssessments; or a database's URL, with the name of a `table`.
        """
        names = self._task_names(tasks)
        asked, moment = parse_hours(hours), None if at is None else Moment.parse(at)
        if asked and moment:
            raise InputError("Give --hours or --at, not both: each says when to predict.")
        destination = Destination.parse(out, table, overwrite, options)
        given = Input(data, source, mapping, options)
        with destination.opened(given) as write:
            with given.opened(self.trained, moment) as dataset:
                scorer = Scorer(self.trained, dataset, names)
                if moment:
                    scores = scorer.at_moment(moment, stay_ids)
                else:
                    scores = scorer.at_hours(asked, stay_ids)
            risks = scorer.risks(scores)
            risks = replace(risks, table=risks.identified) if moment else risks
            write(risks.reached() if destination.keeps_rows and not moment else risks)
        return scores.frame(risks.table)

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
            scores = Scorer(self.trained, dataset, [], embed=True).at_hours(asked, stay_ids)
        vectors = np.where(scores.refused[:, None], np.nan, scores.predictions.embeddings)
        columns = {f"embedding.{index}": column for index, column in enumerate(vectors.T)}
        table = pa.table({"stay_id": scores.stays["stay_id"], **columns, **scores.basis})
        return scores.frame(table)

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
        heads = [head.name for head in self.trained.targets if task in head.risk_columns]
        [target, *_] = self.trained.targets_for(heads or self._task_names(task))
        task = task or target.risk_columns[0]
        if task not in target.risk_columns:
            raise InputError(f"Name one risk to explain: {', '.join(target.risk_columns)}.")
        if top < 1:
            raise InputError(f"`top` must be 1 or more, not {top}.")
        asked, given = parse_hours(hours), Input(data, source, mapping, options)
        with (
            writing(out, written.PICTURE, overwrite, given.locations) as draft,
            given.opened(self.trained) as dataset,
        ):
            scores = Scorer(self.trained, dataset, [target.name]).at_hours(
                asked, _one_stay(dataset, stay)["stay_id"].to_pylist()
            )
            if scores.stays.num_rows > 1:
                raise InputError("An explanation is for one hour. Give one.")
            name, hour = scores.stays["stay_id"][0].as_py(), float(scores.basis["hour"][0])
            if reason := scores.basis["reason"][0].as_py():
                raise InputError(
                    f"Stay {name} has no risk at hour {hour:.3g} to explain: {reason}."
                )
            withheld = scores.predictions.withheld
            effects = Occlusion(self.trained, dataset, name, hour, task, withheld).effects(top)
            effects.attrs = {"stay_id": name, "task": task, "hour": hour}
            if draft:
                from pulse_interop.reports.timeline import write_timeline

                write_timeline(effects, task, hour, draft)
        return effects

    def plot(
        self,
        data: object,
        /,
        *,
        stay: object = None,
        tasks: TasksLike | None = None,
        hours: HoursLike = "all",
        out: str | Path | None = None,
        overwrite: bool = False,
        source: str | None = None,
        mapping: str | Path | None = None,
        **options: object,
    ) -> "Figure":
        """Draw one stay's risks over time above its vital signs, and return Matplotlib's figure.

        `tasks` are heads and forecasts, by default the model's yes-or-no heads. `out` is a .png,
        .svg or .pdf file.
        """
        from pulse_interop.reports.course import MAX_RISKS, draw_course

        heads = [target.name for target in self.trained.targets if target.kind == "binary"]
        names, given = task_list(tasks) or heads[:MAX_RISKS], Input(data, source, mapping, options)
        with (
            writing(out, written.PICTURE, overwrite, given.locations) as draft,
            given.opened(self.trained) as dataset,
        ):
            stays = _one_stay(dataset, stay)
            [name] = stays["stay_id"].to_pylist()
            scorer = Scorer(self.trained, dataset, names or None)
            risks = scorer.risks(scorer.at_hours(Hours.parse(hours), [name]))
            columns = [outcome.column for outcome in risks.outcomes if outcome.is_probability]
            if not 0 < len(columns) <= MAX_RISKS:
                raise InputError(f"A picture shows 1 to {MAX_RISKS} risks. Name them in `tasks`.")
            rows = risks.table.to_pandas().set_index("hour")
            if rows["reason"].notna().all():
                raise InputError(f"Stay {name} has no risk to draw: {rows['reason'].iloc[-1]}.")
            figure = draw_course(rows[columns], measurements(dataset, stays), f"Stay {name}")
            if draft:
                figure.savefig(draft)
        return figure

    def _task_names(self, tasks: TasksLike | None) -> list[str]:
        """Check the tasks that were asked for, before any data is read."""
        heads, asked = [target.name for target in self.trained.targets], task_list(tasks) or ["all"]
        names = [name for one in asked for name in (heads if one == "all" else [one])]
        if not names:
            advice = ', or name forecasts, as in --tasks "map<65 in 8h"'
            raise InputError(
                f"{self.trained.name} was only pretrained, so it gives embeddings but no risks. "
                f"Fine-tune it first{advice if self.trained.forecast_variables else ''}."
            )
        return [target.name for target in self.trained.targets_for(names)]

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a folder that `load_model` and `transformers.AutoModel` both open."""
        self.trained.save(folder, overwrite=overwrite)

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Send the model to a Hugging Face repository, as in owner/name, and return the commit."""
        from pulse_interop.model.hub.upload import upload

        return upload(self.trained, repo_id, private, token)

    def __repr__(self) -> str:
        return text_summary(f"Model {self.trained.name}", self.trained.facts())

    def _repr_html_(self) -> str:
        return html_summary(f"Model {self.trained.name}", self.trained.facts())


def load_model(name: str | Path = BUNDLED, device: str | None = None) -> Model:
    """Load `pulse-open`, a model's folder or a Hugging Face id, onto a GPU if there is one."""
    return Model(load_trained(name, device))


def _one_stay(dataset: Dataset, stay: object) -> pa.Table:
    stays = dataset.stay_table
    if stay is not None:
        return stays.take(stay_rows(stays, [str(stay)]))
    if stays.num_rows > 1:
        raise InputError(f"The input has {stays.num_rows:,} stays. Choose one, with stay=ID.")
    return stays

"""Set any input beside what a model was trained on."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from pulse_interop.api.inputs import Input
from pulse_interop.api.outputs import writing
from pulse_interop.api.predict import Model, load_model
from pulse_interop.api.scoring import Scorer
from pulse_interop.inspection.drift import Weeks, find_drift
from pulse_interop.model.inference import stay_rows
from pulse_interop.model.trained import TrainedModel
from pulse_interop.reports.drift import DriftReport
from pulse_interop.schemas import written
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.cohorts import as_cohort
from pulse_interop.tasks.hours import Hours
from pulse_interop.tasks.labelling import label


def inspect_drift(
    given: Input,
    against: Model | str | Path,
    since: str | None,
    hour: float,
    out: str | Path | None,
) -> DriftReport:
    model = (against if isinstance(against, Model) else load_model(against)).trained
    if not model.charting:
        raise InputError(
            f"{model.name} does not record what its training data was like, since an earlier "
            "release saved it. Fine-tune it again, or inspect the data without --against."
        )
    hour = model.hours.nearest(hour)
    with writing(out, written.REPORT, True, [*given.locations, against]) as draft:
        with given.opened(model) as dataset:
            weeks = Weeks.of(dataset.stay_table, since)
            risks = _risks_and_outcomes(model, dataset, hour)
            drift = find_drift(model.name, model.charting, dataset, weeks, risks, hour)
        report = DriftReport(**vars(drift))
        if draft:
            draft.write_text(report.html(), encoding="utf-8")
    return report


def _risks_and_outcomes(model: TrainedModel, dataset: Dataset, hour: float) -> pd.DataFrame:
    """Give each stay's risk of each yes-or-no task, and its outcome where that is known."""
    tasks = [target.name for target in model.targets if target.kind == "binary"]
    if model.question is None or not tasks:
        return pd.DataFrame({"stay": 0, "task": "", "risk": 0.0, "outcome": 0.0}, index=[])
    scorer, hours = Scorer(model, dataset), Hours.parse(hour)
    risks = scorer.risks(scorer.at_hours(hours)).table.select(["stay_id", *tasks]).to_pandas()
    defined = model.question.only(name for name in tasks if model.question.tasks.get(name))
    labels = label(dataset, replace(defined, hours=hours, cohort=as_cohort("all")))
    outcomes = labels.table.drop_columns("hour").to_pandas()
    both: pd.DataFrame = risks.melt("stay_id", var_name="task", value_name="risk").merge(
        outcomes.melt("stay_id", var_name="task", value_name="outcome"), how="left"
    )
    return both.assign(stay=stay_rows(dataset.stay_table, both["stay_id"].tolist()))

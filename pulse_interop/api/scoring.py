"""Stays become rows of risks: at hours after admission, or at one moment on the clock."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.exports.risks import Outcome, Risks
from pulse_interop.inspection.dropped import describe_dropped, dropped_results
from pulse_interop.inspection.feed import OFF_SCALE, check_feed
from pulse_interop.model import eligibility, inference
from pulse_interop.model.stays import Floats, Integers
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.dataset import Dataset, as_names
from pulse_interop.schemas.moment import Moment, clock_times
from pulse_interop.tasks.forecasts import Forecast
from pulse_interop.tasks.hours import Hours

logger = logging.getLogger(__name__)

# What is repeated for each prediction, of which there may be millions.
_STAY_COLUMNS: Final = [
    *("stay_id", "patient_id", "hospital_stay_id", "admitted_at", "utc_offset"),
    *("age", "los", "observed_until", "death_offset"),
]


@dataclass(frozen=True)
class Scores:
    """The tables and arrays have a row for each stay and hour."""

    stays: pa.Table
    predictions: inference.Predictions
    # `hour`, `events`, `variables`, `reason` and `dropped`; at a moment, `newest_data` too.
    basis: dict[str, Any]
    # What is doubtful about the feed. Only a moment's predictions are checked for it.
    doubts: list[str] = field(default_factory=list)

    @property
    def refused(self) -> Any:
        return self.basis["reason"].is_valid().to_numpy(zero_copy_only=False)

    def frame(self, table: pa.Table) -> pd.DataFrame:
        frame: pd.DataFrame = table.to_pandas()
        frame.attrs = {"withheld": list(self.predictions.withheld), "doubts": self.doubts}
        return frame


@dataclass(frozen=True)
class Scorer:
    """A model, its data, and what is asked of it: by default, the risk of each of its heads."""

    model: TrainedModel
    dataset: Dataset
    tasks: Sequence[str] | None = None
    embed: bool = False

    def at_hours(self, hours: Hours | None, stay_ids: Iterable[object] | None = None) -> Scores:
        stays = self._chosen(stay_ids)
        rows, now = eligibility.schedule(self.model, stays, hours)
        return self._scores(stays, rows, now, None)

    def at_moment(self, moment: Moment, stay_ids: Iterable[object] | None = None) -> Scores:
        """Score the stays that are in the ICU then. The feed is judged on them all."""
        stays, hours = moment.in_icu(self.dataset)
        current = replace(self, dataset=self.dataset.in_memory(stays))
        dropped = dropped_results(self.model, current.dataset, stays)
        feed = check_feed(self.model, current.dataset, stays, hours, dropped, is_now=moment.is_now)
        if not self.model.charting:
            logger.warning(
                f"{self.model.name} does not record how its variables were charted, since an "
                "earlier release saved it. Absent variables are not noticed until it is fine-tuned."
            )
        for doubt in feed.doubts:
            logger.warning(doubt)

        trained = self.model.hours_for(self.tasks)
        if all(first == last for first, last in trained.spans):
            logger.warning(
                f"{self.model.name} was trained only for {trained.phrase()}, and hardly any stay "
                "is there at one moment. Fine-tune it with --hours all."
            )

        rows = _asked_rows(stays, stay_ids)
        # A model that does not know how its variables were charted keeps to the coarser guard.
        withheld = feed.withheld if self.model.charting else None
        scores = current._scores(stays, rows, hours[rows], withheld)
        reasons = scores.basis["reason"]
        for reason, refused in feed.refused.items():
            reasons = pc.if_else(refused[rows], reason, reasons)
        newest = clock_times(scores.stays, feed.newest[rows])
        basis = scores.basis | {"reason": reasons, "newest_data": newest}
        guarded = [name for name in scores.predictions.withheld if name not in feed.withheld]
        doubts = [*feed.doubts, *(f"{name} is {OFF_SCALE}." for name in guarded)]
        return replace(scores, basis=basis, doubts=doubts)

    def risks(self, scores: Scores) -> Risks:
        model, found, refused = self.model, scores.predictions.risks, scores.refused
        defined: Mapping[str, Any] = model.question.tasks if model.question else {}
        outcomes = [
            outcome
            for target in model.targets_for(self.tasks)
            for outcome in Outcome.of(target, defined.get(target.name) or _window(target.name))
        ]
        columns = {
            one.column: pa.array(found[one.column].to_numpy(), mask=refused) for one in outcomes
        }
        table = pa.table({"stay_id": found["stay_id"], **columns, **scores.basis})
        source = self.dataset.manifest.source
        return Risks(table, scores.stays, outcomes, model.name, model.version, source)

    def _chosen(self, stay_ids: Iterable[object] | None) -> pa.Table:
        stays = self.dataset.stay_table
        if stay_ids is None:
            return stays
        return stays.take(inference.stay_rows(stays, list(dict.fromkeys(as_names(stay_ids)))))

    def _scores(
        self, stays: pa.Table, rows: Integers, hours: Floats, withheld: Sequence[str] | None
    ) -> Scores:
        """Predict for `rows` of `stays`, each at its hour."""
        if self.model.ages and (ageless := stays["age"].null_count):
            logger.warning(
                f"Stays with no age, which may be outside the model's cohort: {ageless:,}."
            )
        each = stays.select(_STAY_COLUMNS).take(rows)
        found = inference.predict(
            self.model,
            self.dataset,
            hours,
            each["stay_id"],
            tasks=self.tasks,
            embed=self.embed,
            withheld=withheld,
        )
        dropped = dropped_results(self.model, self.dataset, stays, found.far_beyond)
        basis = {
            **{"hour": hours, "events": found.events, "variables": found.variables},
            "reason": eligibility.reasons(self.model, each, hours, found, self.tasks),
            "dropped": describe_dropped(
                dropped, dict.fromkeys(found.withheld, OFF_SCALE), rows, hours
            ),
        }
        return Scores(each, found, basis)


def _asked_rows(current: pa.Table, stay_ids: Iterable[object] | None) -> Integers:
    """A source is read only for its current stays, so an id that it lacks may yet be right."""
    if stay_ids is None:
        return np.arange(len(current))
    asked = set(as_names(stay_ids))
    rows = np.flatnonzero([name in asked for name in current["stay_id"].to_pylist()])
    if absent := len(asked) - len(rows):
        logger.warning(f"Stays that were asked for, but are not in the ICU then: {absent:,}.")
    return rows


def _window(task: str) -> dict[str, object] | None:
    """A forecast's name says how far it looks ahead."""
    forecast = Forecast.parse(task)
    return {"window": forecast.hours} if forecast else None

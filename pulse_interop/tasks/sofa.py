"""The total SOFA as it was known at each prediction, to compare a model with."""

from typing import Final

import numpy as np
import pyarrow as pa

from pulse_interop.schemas import gcs
from pulse_interop.schemas.cut import is_known
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import among, only_variables
from pulse_interop.tasks.derived import DERIVED
from pulse_interop.tasks.hours import Floats, Rows
from pulse_interop.tasks.matching import Matcher
from pulse_interop.tasks.predictions import Predictions
from pulse_interop.tasks.records import COLUMNS, Records, as_series
from pulse_interop.tasks.task_files import builtin
from pulse_interop.tasks.timeline import FOREVER, ranges
from pulse_interop.tasks.times import DAY

# A day's worst urine output rests on up to two more days, and nothing else in SOFA on as many.
_MEMORY: Final = 3 * DAY
# Mean pressure is most of the events, and only its last day matters.
_PRESSURE_MEMORY: Final = DAY
_PREDICTIONS_AT_ONCE: Final = 2_000


def total_sofa(dataset: Dataset, rows: Rows, hours: Floats) -> Floats:
    """Score pairs of a row of the stay table and an hour, in that order, from 0 to 24.

    An organ with no data counts 0, and the total is NaN if no organ has any.
    """
    names = sorted(builtin().uses(["sofa"]) - {"sofa", *DERIVED})
    totals = np.full(len(rows), np.nan)
    for events, place, own in Predictions(rows, hours).by_shard(dataset, COLUMNS):
        relevant = only_variables(events, [*names, *gcs.NORMAL_PARTS])
        first, stop = _predictions_reached(relevant, own)
        for start in range(0, len(own), _PREDICTIONS_AT_ONCE):
            some = slice(start, min(start + _PREDICTIONS_AT_ONCE, len(own)))
            event, prediction = ranges(np.maximum(first, some.start), np.minimum(stop, some.stop))
            order = np.argsort(prediction, kind="stable")
            copies = relevant.take(event[order])
            copies = copies.set_column(0, "stay_id", pa.array(prediction[order] - start))
            totals[place][some] = _score_each(copies, names, own.hours[some])
    return totals


def _predictions_reached(events: pa.Table, predictions: Predictions) -> tuple[Rows, Rows]:
    """Return the range of predictions whose score each event can change."""
    times, is_pressure = as_series(events), among(events["event"], "map".__eq__)
    last = times.end + np.where(is_pressure, _PRESSURE_MEMORY, _MEMORY)
    return (
        np.searchsorted(predictions.times, times.start),
        np.searchsorted(predictions.times, last, side="right"),
    )


def _score_each(copies: pa.Table, names: list[str], hours: Floats) -> Floats:
    """Score each hour as a stay of its own, which has a copy of the events cut at that hour."""
    stays = np.arange(len(hours))
    known = copies.filter(is_known(copies, hours[copies["stay_id"].to_numpy()]))
    # As things stood then, nothing had been corrected, and what still ran had run until then.
    ends = np.minimum(known["end_offset"].to_numpy(), hours[known["stay_id"].to_numpy()] / 24)
    known = known.drop_columns(["end_offset", "superseded_offset"])
    known = known.append_column("end_offset", pa.array(ends, from_pandas=True))
    known = known.append_column("superseded_offset", pa.nulls(len(known), pa.float64()))
    records = Records(known, names, deaths=np.full(len(hours), np.nan))
    score = Matcher(records, builtin(), stays).series("sofa")
    totals = score.latest(Predictions(stays, hours).times, 2 * FOREVER)
    return np.where(np.isin(stays, known["stay_id"].unique()), totals, np.nan)

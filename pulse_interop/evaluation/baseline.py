"""The baseline to beat: LightGBM on each variable's summary statistics."""

from collections import Counter
from collections.abc import Iterator
from typing import Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.model.readings import runs
from pulse_interop.schemas.cut import is_known
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.labels import Labels
from pulse_interop.training.metrics import Array

Integers = npt.NDArray[np.int64]

MOST_VARIABLES: Final = 128
RECENT_HOURS: Final = 8
TREES: Final = {
    "objective": "binary",
    "learning_rate": 0.02,
    "num_leaves": 24,
    "min_data_in_leaf": 40,
    "feature_fraction": 0.15,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 10,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
MOST_ROUNDS: Final = 3000
PATIENCE: Final = 100


def baseline_risks(
    dataset: Dataset,
    labels: Labels,
    parts: pa.Table,
    *,
    seed: int = 0,
    draw_times: bool = False,
) -> pa.Table:
    """Fit on the "train" part, stop on "validation", and return the risks of the "test" part.

    Rows are in the order of `labels`. Columns are `stay_id` and each task's risk columns.
    """
    if not (hours := labels.question.hours.single):
        raise InputError("The baseline is fitted for one hour. Name it with --hours.")
    stay_ids = labels.table["stay_id"]
    part = parts["part"].take(pc.index_in(stay_ids, parts["stay_id"])).fill_null("")
    train, validation, test = (part.to_numpy() == name for name in ("train", "validation", "test"))
    if not (train.any() and validation.any()):
        raise InputError("The baseline needs stays in the train and validation parts of --splits.")
    inputs = features(dataset, stay_ids, train, hours, draw_times=draw_times)
    risks = {"stay_id": stay_ids.filter(test)}
    for target in labels.targets:
        truth = target.indicators(labels.table)
        labelled = ~np.isnan(truth[:, 0])
        rows = train & labelled, validation & labelled, test
        found = np.array([_boosted(inputs, column, *rows, seed) for column in truth.T])
        if target.kind == "multiclass":
            found /= found.sum(0)
        risks |= zip(target.risk_columns, found, strict=True)
    return pa.table(risks)


def features(
    dataset: Dataset,
    stay_ids: pa.ChunkedArray,
    train: npt.NDArray[np.bool_],
    hours: float,
    *,
    draw_times: bool = False,
) -> Array:
    """Return a row for each stay: age, sex, then 20 statistics of each variable known at `hours`.

    The `train` stays decide which variables: the dictionary's, then the most widely recorded.
    """
    coverage: Counter[str] = Counter()
    for events in _known(dataset, stay_ids.filter(train), hours, draw_times):
        coverage.update(events.group_by(["stay", "event"]).aggregate([])["event"].to_pylist())
    ranked = sorted(coverage, key=lambda name: (name not in variables(), -coverage[name], name))
    names = pa.array(ranked[:MOST_VARIABLES], pa.string())

    summaries = np.full((len(stay_ids) * len(names), 20), np.nan, dtype=np.float32)
    for events in _known(dataset, stay_ids, hours, draw_times):
        events = events.append_column("variable", pc.index_in(events["event"], names))
        events = events.filter(events["variable"].is_valid())
        cells = events["stay"].to_numpy() * len(names) + events["variable"].to_numpy()
        values, times = events["value"].to_numpy(), events["offset"].to_numpy() * 24
        for column, (found, statistic) in enumerate(_statistics(cells, values, times, hours)):
            summaries[found, column] = statistic

    stays = dataset.stay_table.take(pc.index_in(stay_ids, dataset.stay_table["stay_id"]))
    age, male = stays["age"], pc.equal(stays["sex"], "male").cast(pa.float64())
    columns = [age.to_numpy(), male.to_numpy(), summaries.reshape(len(stay_ids), -1)]
    return np.column_stack([column.astype(np.float32, copy=False) for column in columns])


def _known(
    dataset: Dataset, stay_ids: pa.ChunkedArray, hours: float, draw_times: bool
) -> Iterator[pa.Table]:
    columns = ["stay_id", "event", "value", "offset", "known_offset", "superseded_offset"]
    # A treatment's 0 says that it was not given. For a rate, that is a reading like any other.
    flags = [one.name for one in variables().values() if one.zero_is_absent]
    not_given = pc.field("event").isin(flags) & (pc.coalesce(pc.field("value"), 1.0) == 0)
    for shard in dataset.clinical_shards(columns):
        events = shard.filter(~not_given)
        rows = pc.index_in(events["stay_id"], stay_ids).cast(pa.int64())
        wanted = pc.and_(is_known(events, hours, draw_times=draw_times), rows.is_valid())
        yield events.select(["event", "value", "offset"]).append_column("stay", rows).filter(wanted)


def _statistics(
    cells: Integers, values: Array, times: Array, hours: float
) -> Iterator[tuple[Integers, Array]]:
    """Yield each statistic with the cells, each a stay's variable, that have it."""
    order = np.argsort(cells, kind="stable")
    cells, values, times = cells[order], values[order], times[order]
    whole = _Series(cells, values)
    for statistic in (whole.first, whole.last, whole.last - whole.first, whole.total):
        yield whole.cells, statistic
    yield whole.cells, whole.median()
    yield whole.cells, whole.deviation()
    late = times > hours / 2
    for period in (slice(None), ~late, late):
        series = _Series(cells[period], values[period])
        for extreme in (np.minimum, np.maximum):
            yield series.cells, extreme.reduceat(series.values, series.starts)
    for period in (slice(None), ~late, late, times > hours - RECENT_HOURS):
        series = _Series(cells[period], values[period])
        yield series.cells, series.mean
        # An event with no value, such as ventilation, still counts.
        found, counts = np.unique(cells[period], return_counts=True)
        yield found, counts.astype(float)


class _Series:
    """The values of each cell in time order, one cell after another."""

    def __init__(self, cells: Integers, values: Array) -> None:
        valued = ~np.isnan(values)
        self.owners, self.values = cells[valued], values[valued]
        self.starts, self.counts = runs(self.owners)
        self.cells = self.owners[self.starts]
        self.first, self.last = self.values[self.starts], self.values[self.starts + self.counts - 1]
        self.total = np.add.reduceat(self.values, self.starts)
        self.mean = self.total / self.counts

    def median(self) -> Array:
        ranked = self.values[np.lexsort([self.values, self.owners])]
        middle = (
            ranked[self.starts + (self.counts - 1) // 2],
            ranked[self.starts + self.counts // 2],
        )
        return np.asarray(np.mean(middle, axis=0))

    def deviation(self) -> Array:
        squares = np.square(self.values - np.repeat(self.mean, self.counts))
        deviation: Array = np.sqrt(np.add.reduceat(squares, self.starts) / self.counts)
        return deviation


def _boosted(
    inputs: Array,
    truth: Array,
    train: npt.NDArray[np.bool_],
    validation: npt.NDArray[np.bool_],
    test: npt.NDArray[np.bool_],
    seed: int,
) -> Array:
    import lightgbm

    if len(np.unique(truth[train])) < 2 or not (validation.any() and test.any()):
        # Nothing to learn from: the prevalence, smoothed so that it is never 0 or 1.
        return np.full(test.sum(), (truth[train].sum() + 0.5) / (train.sum() + 1))
    examples = lightgbm.Dataset(inputs[train], truth[train])
    booster = lightgbm.train(
        TREES | {"seed": seed},
        examples,
        MOST_ROUNDS,
        valid_sets=[examples.create_valid(inputs[validation], truth[validation])],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    return np.asarray(booster.predict(inputs[test]))

"""The baseline to beat: LightGBM, trained on the same stays, hours and labels."""

from typing import TYPE_CHECKING, Any, Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.evaluation.features import Features
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import KEYS, Target
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.splits import PARTS
from pulse_interop.training.metrics import Array

if TYPE_CHECKING:
    from lightgbm import Booster

Mask = npt.NDArray[np.bool_]

TREES: Final = {
    "learning_rate": 0.02,
    "num_leaves": 24,
    "min_data_in_leaf": 40,
    "feature_fraction": 0.15,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 10,
    "early_stopping_round": 100,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
# There are many more rows, and a stay's rows are much alike.
HOURLY_TREES: Final = TREES | {
    "learning_rate": 0.05,
    "min_data_in_leaf": 200,
    "max_bin": 63,
    "bin_construct_sample_cnt": 10_000,
    "early_stopping_round": 40,
}
MOST_ROUNDS: Final = 3000
# Beyond this many predictions, the trees learn from a random sample of them.
MOST_EXAMPLES: Final = 100_000


def baseline_risks(
    dataset: Dataset,
    labels: Labels,
    *splits: pa.Table,
    seed: int = 0,
    draw_times: bool = False,
    most_examples: int = MOST_EXAMPLES,
) -> pa.Table:
    """Fit on each split's "train" part, stop on its "validation" part, and predict its "test" part.

    A split is a table of `stay_id` and `part`. The result has the tested rows of `labels`, in
    order, with `stay_id`, `hour` and each task's risk columns.
    """
    train, validation, test = np.stack([_rows_by_part(labels, parts) for parts in splits], axis=1)
    if not (train.any(1) & validation.any(1)).all():
        raise InputError("The baseline needs stays in the train and validation parts of --splits.")
    stay_rows, hours = labels.stay_rows(dataset.stay_table), labels.hours
    single = labels.question.hours.single
    features = Features.chosen(
        dataset, np.unique(stay_rows[train.any(0)]), single, draw_times=draw_times
    )

    examples = np.flatnonzero((train | validation).any(0))
    examples = np.sort(np.random.default_rng(seed).permutation(examples)[:most_examples])
    inputs = np.empty(0, dtype=np.float32)
    for rows, batch in features.batches(stay_rows[examples], hours[examples]):
        inputs = inputs if rows.start else np.empty((len(examples), batch.shape[1]), np.float32)
        inputs[rows] = batch
    settings = (TREES if single else HOURLY_TREES) | {"seed": seed}
    forests = [
        _fitted(inputs, labels.table.take(examples), labels.targets, fit, stop, settings)
        for fit, stop in zip(train[:, examples], validation[:, examples], strict=True)
    ]
    del inputs

    tested = np.flatnonzero(test.any(0))
    risks = {column: np.empty(len(tested)) for column in forests[0]}
    for rows, batch in features.batches(stay_rows[tested], hours[tested]):
        for own, forest in zip(test[:, tested[rows]], forests, strict=True):
            chosen = batch[own]
            for column, trees in forest.items() if len(chosen) else ():
                found = trees if isinstance(trees, float) else trees.predict(chosen)
                risks[column][rows][own] = found
    for target in (target for target in labels.targets if target.kind == "multiclass"):
        total = sum(risks[column] for column in target.risk_columns)
        risks |= {column: risks[column] / total for column in target.risk_columns}
    return pa.table({key: labels.table[key].take(tested) for key in KEYS} | risks)


def _rows_by_part(labels: Labels, parts: pa.Table) -> Mask:
    number = pc.index_in(parts["part"], pa.array(PARTS))
    of_row = number.take(pc.index_in(labels.table["stay_id"], parts["stay_id"])).fill_null(-1)
    return np.asarray(of_row.to_numpy() == np.arange(len(PARTS))[:, None])


def _fitted(
    inputs: Array,
    labels: pa.Table,
    targets: list[Target],
    train: Mask,
    validation: Mask,
    settings: dict[str, Any],
) -> dict[str, "Booster | float"]:
    """Fit trees for each risk column, or a constant where there is nothing to learn."""
    import lightgbm

    # The inputs are put into bins once, for all columns.
    binned = lightgbm.Dataset(inputs, params=settings).construct()
    forest: dict[str, Booster | float] = {}
    for target in targets:
        answers = target.indicators(labels)
        fit, stop = (part & ~np.isnan(answers[:, 0]) for part in (train, validation))
        # `binned.subset` would be quicker, but corrupts LightGBM 4.7's memory on some sparse data.
        examples, checks = (
            lightgbm.Dataset(inputs[rows], reference=binned, params=settings)
            for rows in (fit, stop)
        )
        objective = {"objective": "l1" if target.kind == "regression" else "binary"}
        for column, truth in zip(target.risk_columns, answers.T, strict=True):
            if len(np.unique(truth[fit])) < 2 or not stop.any():
                # The mean, smoothed so that a risk is never 0 or 1.
                forest[column] = float((truth[fit].sum() + 0.5) / (fit.sum() + 1))
                continue
            examples.construct().set_label(truth[fit])
            checks.construct().set_label(truth[stop])
            forest[column] = lightgbm.train(settings | objective, examples, MOST_ROUNDS, [checks])
    return forest

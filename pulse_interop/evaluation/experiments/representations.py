"""How a model's stay vectors arrange the outcomes (section 2.6): a t-SNE map, and a measure."""

from typing import Final

import numpy as np
import pyarrow as pa

from pulse_interop.evaluation.experiments.experiment import Experiment, Row, scored
from pulse_interop.model.inference import predict
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.errors import InputError
from pulse_interop.tasks.labels import Labels
from pulse_interop.training.metrics import Array

MOST_STAYS: Final = 3000
NEIGHBOURS: Final = 25


def mapped(experiment: Experiment, model: TrainedModel) -> list[Row]:
    """Give each task the test stays' `points`, and the scores of their neighbours' vote.

    A point is x, y and the stay's class; with several labels, how many of them hold.
    """
    from sklearn.manifold import TSNE
    from sklearn.neighbors import KNeighborsRegressor

    trained, known = _embedded(experiment, model, experiment.data.stay_ids("train"))
    tested, vectors = _embedded(experiment, model, experiment.tested)
    if len(vectors) < 4:
        raise InputError(f"A map needs at least 4 test stays, and there are {len(vectors)}.")
    places = TSNE(perplexity=min(30, len(vectors) / 4), random_state=0).fit_transform(vectors)

    rows = []
    for task in experiment.labels.targets:
        answers, truth = task.indicators(trained.table), task.indicators(tested.table)
        labelled = ~np.isnan(answers[:, 0])
        if labelled.any():
            vote = KNeighborsRegressor(min(NEIGHBOURS, labelled.sum()))
            risks = vote.fit(known[labelled], answers[labelled]).predict(vectors)
            classes = (
                truth @ np.arange(truth.shape[1]) if task.kind == "multiclass" else truth.sum(1)
            )
            points = np.column_stack([places, classes])[~np.isnan(classes)]
            rows.append(scored(task, tested, risks) | {"points": points.round(2).tolist()})
    return rows


def _embedded(
    experiment: Experiment, model: TrainedModel, stay_ids: pa.Array
) -> tuple[Labels, Array]:
    labels = experiment.labels.of_stays(stay_ids)
    labels = labels.where(np.random.default_rng(0).permutation(len(labels)) < MOST_STAYS)
    found = predict(model, experiment.dataset, labels.hours, labels.table["stay_id"], embed=True)
    return labels, found.embeddings

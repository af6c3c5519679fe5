"""From the saved predictions of a study's test parts to the rows of its table."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from benchmarks.accuracy.studies import CHALLENGE_TASK, Study
from benchmarks.accuracy.utility import gains, utility
from pulse_interop.evaluation.metrics import Scored
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.labels import Labels

TREES = "LightGBM"
FEWEST_PATIENTS = 50
COLUMNS = ["Task", "Measure", "Patients with it", "Network", TREES, "Difference", "On the others"]

# By model, the network first: the tested rows of some labels, as `row`, `split` and the risks.
Risks = Mapping[str, pd.DataFrame]


def rows(study: Study, labels: Labels, risks: Risks) -> Iterator[list[str]]:
    """A third model's figure follows the network's in brackets."""
    tested = risks[TREES]["row"].to_numpy()
    stays = labels.stay_rows(study.dataset.stay_table)[tested]
    others, leads = ~study.chose_settings[stays], []
    for task in labels.targets:
        scored = _scored(study, labels, task, risks)
        known = ~np.isnan(scored[TREES].truth[:, 0])
        patients = _patients_with(task, scored[TREES][known])
        measures = ["mean_absolute_error" if task.kind == "regression" else "auroc"]
        measures += ["average_precision"] * (study.pretrains and task.name != CHALLENGE_TASK)
        for measure in measures if patients >= 10 else ():
            split = risks[TREES]["split"].to_numpy() if study.overlaps else 0 * tested
            whole, rest = (
                _values(scored, part, split, measure) for part in (known, known & others)
            )
            ours, theirs, *_ = (one[known] for one in scored.values())
            paired = _lead(whole) if study.overlaps else ours.compare(theirs)[2].text(measure)
            yield [task.name, measure, f"{patients:,}", *_cells(whole), paired, _lead(rest)]
            if patients >= FEWEST_PATIENTS and "mortality" not in task.name and measure == "auroc":
                leads.append([whole, rest])
        if task.name == CHALLENGE_TASK:
            yield from _utility_rows(scored, others)
    if len(leads) > 1:
        whole, rest = np.mean(leads, axis=0)
        name = f"Mean of the {len(leads)} besides death with {FEWEST_PATIENTS} patients"
        yield [name, "auroc", "", *_cells(whole), _lead(whole), _lead(rest)]


def _scored(study: Study, labels: Labels, task: Target, risks: Risks) -> dict[str, Scored]:
    tested, table = risks[TREES]["row"].to_numpy(), study.dataset.stay_table
    stays, truth = labels.stay_rows(table)[tested], task.indicators(labels.table)[tested]
    patients = pd.factorize(table["patient_id"].to_numpy())[0][stays]
    columns = list(range(len(task.risk_columns)))
    if task.kind == "multilabel":
        held = [len(np.unique(patients[truth[:, column] == 1])) for column in columns]
        columns = [column for column in columns if held[column] >= min(FEWEST_PATIENTS, max(held))]
    kind = "regression" if task.kind == "regression" else "score"
    return {
        model: Scored(
            truth[:, columns],
            table.reindex(columns=task.risk_columns, fill_value=0).fillna(0).to_numpy()[:, columns],
            *(patients, stays, labels.hours[tested], kind),
        )
        for model, table in risks.items()
    }


def _patients_with(task: Target, scored: Scored) -> int:
    """Count the patients who have the outcome or, of several classes, not the commonest."""
    has_it = (scored.truth > 0).any(1)
    if task.kind == "multiclass":
        has_it = scored.truth[:, scored.truth.sum(0).argmax()] == 0
    return len(np.unique(scored.patients[has_it]))


def _values(
    scored: Mapping[str, Scored], chosen: np.ndarray, split: np.ndarray, measure: str
) -> np.ndarray:
    """Return each model's measure, as its mean over the splits."""
    parts = [chosen & (split == number) for number in np.unique(split)]
    found = [
        [one[part].measure(intervals=False).values[measure] for part in parts]
        for one in scored.values()
    ]
    return np.array(found, dtype=float).mean(1)


def _utility_rows(scored: Mapping[str, Scored], others: np.ndarray) -> Iterator[list[str]]:
    one = scored[TREES]
    gain, is_odd = gains(one.stays, one.hours, one.truth[:, 0]), one.patients % 2 == 1
    candidates = [*(each.risks[:, 0] for each in scored.values()), one.hours]
    whole, rest = (
        np.array([utility(gain[part], risks[part], is_odd[part]) for risks in candidates])
        for part in (slice(None), others)
    )
    yield [CHALLENGE_TASK, "utility", "", *_cells(whole[:-1]), _lead(whole), _lead(rest)]
    yield ["The hour alone", "utility", "", f"{whole[-1]:.3f}", "", "", ""]


def _cells(values: np.ndarray) -> list[str]:
    network, trees, *third = (f"{value:.3f}" for value in values)
    return [network + "".join(f" ({value})" for value in third), trees]


def _lead(values: np.ndarray) -> str:
    return f"{values[0] - values[1]:z.3f}"

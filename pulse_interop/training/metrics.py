"""How well risks rank what happened, as training needs to know it. Undefined is None.

Shapes: N predictions, C a task's risk columns, K levels of risk from the lowest up.
"""

from typing import Any, Final, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[np.floating[Any]]
Numbers: TypeAlias = npt.NDArray[np.integer[Any]]

# With fewer outcomes, a bootstrap interval is too narrow to trust and a figure says little.
MIN_OUTCOMES: Final = 10


def auroc(truth: Array, risks: Array) -> float | None:
    """Return the area under the ROC curve, or None unless `truth` holds both 0 and 1."""
    return defined(areas(truth, risks)[0])


def average_precision(truth: Array, risks: Array) -> float | None:
    """Return the area under the precision-recall curve, or None as for `auroc`."""
    return defined(areas(truth, risks)[1])


def count_outcomes(truth_NC: Array, stay_N: Numbers | None = None) -> int:
    """Count the labelled rows, or their distinct stays, whose label is not the commonest one."""
    labelled = ~np.isnan(truth_NC[:, 0])
    # One number for each combination of classes, since sorting whole rows is slow.
    label_N = sum(column[labelled] * np.float64(2**bit) for bit, column in enumerate(truth_NC.T))
    distinct, counts = np.unique(label_N, return_counts=True)
    if stay_N is None or not len(counts):
        return int(counts.sum() - counts.max(initial=0))
    return count_distinct(stay_N[labelled][label_N != distinct[counts.argmax()]])


def count_distinct(numbers: Numbers) -> int:
    return int(np.count_nonzero(np.bincount(numbers)))


def areas(truth: Array, risks: Array) -> Array:
    """Return the AUROC and the average precision, or NaN."""
    levels, tied = np.unique(risks[truth == 1], return_counts=True)
    others = np.sort(risks[truth != 1])
    # Each positive's risk is a level, and so is each stretch between two of them.
    bounds = np.column_stack([np.searchsorted(others, levels, side) for side in ("left", "right")])
    negatives_K = np.diff(bounds.ravel(), prepend=0, append=len(others)).astype(float)
    positives_K = np.zeros_like(negatives_K)
    positives_K[1::2] = tied
    return areas_of_counts(positives_K, negatives_K)


@np.errstate(divide="ignore", invalid="ignore")
def areas_of_counts(positives_K: Array, negatives_K: Array) -> Array:
    """As `areas`, from the counts at each level. Leading dimensions are kept, after the first."""
    hits_K = positives_K[..., ::-1].cumsum(-1)[..., ::-1]
    false_K = negatives_K[..., ::-1].cumsum(-1)[..., ::-1]
    positives, negatives = hits_K[..., 0], false_K[..., 0]
    misranked = (positives_K * (false_K - negatives_K / 2)).sum(-1)
    precision = (positives_K * hits_K / np.maximum(hits_K + false_K, 1)).sum(-1) / positives
    both = [1 - misranked / (positives * negatives), precision]
    return np.where(positives * negatives > 0, both, np.nan)


def defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None

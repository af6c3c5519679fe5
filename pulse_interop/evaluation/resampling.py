"""The bootstrap by patient, in a time that grows with the predictions and not with the resamples.

Every metric is a function of totals over predictions. The totals are taken once for each patient,
and a resample is a weighted sum of them. R stands for the sample itself and then its resamples.
"""

from functools import lru_cache
from typing import Final

import numpy as np

from pulse_interop.training.metrics import Array, Numbers

RESAMPLES: Final = 1000
# More patients than this are pooled at random into this many groups, which are resampled whole.
# That estimates the same variance, and adds about 2% of noise to an interval's width.
MOST_GROUPS: Final = 1000


class Resamples:
    """Resamples of some predictions' patients. The draws never vary."""

    def __init__(self, patient_N: Numbers, count: int = RESAMPLES) -> None:
        present = np.flatnonzero(np.bincount(patient_N))
        groups = min(len(present), MOST_GROUPS)
        group = np.zeros(patient_N.max(initial=0) + 1, dtype=np.int64)
        group[present] = np.random.default_rng(0).permutation(len(present)) % MOST_GROUPS
        self._group_N, self._weights_RG = group[patient_N], _weights(max(groups, 1), count)

    def total(self, value_N: np.ndarray | None = None) -> Array:
        """Sum the values, or count the predictions."""
        by_group = np.bincount(self._group_N, value_N, self._weights_RG.shape[1])
        totals_R: Array = self._weights_RG @ by_group
        return totals_R

    def counts(self, bin_NC: Numbers, bins: int, value_N: Array | None = None) -> Array:
        """Count the entries in each bin, or sum their values. A prediction may have several."""
        groups = self._weights_RG.shape[1]
        cells = (self._group_N * bins + bin_NC.T).ravel()
        by_group = np.bincount(cells, value_N, groups * bins).reshape(groups, bins)
        totals_RK: Array = self._weights_RG @ by_group.astype(float)
        return totals_RK


def interval(estimate_R: Array) -> tuple[float, float] | None:
    """Return the middle 95% of the resamples in which the estimate is defined."""
    drawn = estimate_R[1:][np.isfinite(estimate_R[1:])]
    if not (len(drawn) and np.isfinite(estimate_R[0])):
        return None
    low, high = np.percentile(drawn, [2.5, 97.5])
    return float(low), float(high)


@lru_cache(maxsize=4)
def _weights(groups: int, count: int) -> Array:
    drawn = np.random.default_rng(0).integers(groups, size=(count, groups))
    cells = (drawn + groups * np.arange(count)[:, None]).ravel()
    times = np.bincount(cells, minlength=count * groups).reshape(count, groups)
    return np.vstack([np.ones(groups), times])

"""How well risks fit what happened, with bootstrap intervals by patient. Undefined is None.

Shapes: N stays, C a task's risk columns, R resamples. A resample is a weight for each stay.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[np.floating[Any]]
Numbers: TypeAlias = npt.NDArray[np.integer[Any]]

RESAMPLES: Final = 1000
# With fewer outcomes, a bootstrap interval is too narrow to trust and a figure says little.
MIN_OUTCOMES: Final = 10
_WEIGHTS_AT_ONCE: Final = 1 << 18


@dataclass(frozen=True)
class Scores:
    """Metrics by name, and their 95% intervals."""

    stays: int
    outcomes: int
    values: dict[str, float | None]
    intervals: dict[str, tuple[float, float] | None]

    def text(self, metric: str) -> str:
        value, interval = self.values[metric], self.intervals[metric]
        if value is None:
            return "undefined"
        return f"{value:.3f}" + (f" ({interval[0]:.3f} to {interval[1]:.3f})" if interval else "")

    def to_json(self) -> dict[str, Any]:
        counts = {"stays": self.stays, "outcomes": self.outcomes}
        return counts | self.values | {"intervals": self.intervals}


def auroc(truth: Array, risks: Array) -> float | None:
    """Return the area under the ROC curve, or None unless `truth` holds both 0 and 1."""
    return _defined(_Ranking(truth, risks).areas(np.ones((1, len(truth))))[0, 0])


def average_precision(truth: Array, risks: Array) -> float | None:
    """Return the area under the precision-recall curve, or None as for `auroc`."""
    return _defined(_Ranking(truth, risks).areas(np.ones((1, len(truth))))[1, 0])


def count_outcomes(truth_NC: Array, stay_N: Numbers | None = None) -> int:
    """Count the labelled rows, or their distinct stays, that lack a task's commonest answer."""
    labelled = ~np.isnan(truth_NC[:, 0])
    _, answer, counts = np.unique(
        truth_NC[labelled], axis=0, return_inverse=True, return_counts=True
    )
    if stay_N is None or not len(counts):
        return int(counts.sum() - counts.max(initial=0))
    return len(np.unique(stay_N[labelled][answer.ravel() != counts.argmax()]))


def measure(
    truth_NC: Array,
    risks_NC: Array,
    patients: Numbers | None = None,
    stay_N: Numbers | None = None,
    *,
    minus: Array | None = None,
) -> Scores:
    """Score labelled stays; with their `patients` as numbers, give intervals too.

    With `stay_N`, a stay may have several rows, one for each hour, and still counts once.
    With `minus`, score the paired difference from those other risks.
    """
    ours = _Metrics(truth_NC, risks_NC)
    theirs = None if minus is None else _Metrics(truth_NC, minus)

    def under(weights_RN: Array) -> dict[str, Array]:
        found = ours.under(weights_RN)
        other: Mapping[str, Any] = theirs.under(weights_RN) if theirs else dict.fromkeys(found, 0)
        return {name: found[name] - other[name] for name in found}

    rows, outcomes = len(truth_NC), count_outcomes(truth_NC, stay_N)
    stays = rows if stay_N is None else len(np.unique(stay_N))
    values = {name: _defined(value[0]) for name, value in under(np.ones((1, rows))).items()}
    intervals: dict[str, tuple[float, float] | None] = dict.fromkeys(values)
    if patients is not None and outcomes >= MIN_OUTCOMES:
        batches = [under(weights_RN) for weights_RN in _resamples(patients, truth_NC.size)]
        for name in (name for name in values if values[name] is not None):
            low, high = np.nanpercentile(np.hstack([one[name] for one in batches]), [2.5, 97.5])
            intervals[name] = float(low), float(high)
    return Scores(stays, outcomes, values, intervals)


class _Metrics:
    """A task's metrics as a function of the stays' weights. NaN is undefined."""

    def __init__(self, truth_NC: Array, risks_NC: Array) -> None:
        self.truth_NC, self.risks_NC = truth_NC.astype(float), risks_NC.astype(float)
        self.columns = [_Ranking(*pair) for pair in zip(truth_NC.T, risks_NC.T, strict=True)]
        stay = np.repeat(np.arange(len(truth_NC)), len(self.columns))
        self.pooled = _Ranking(truth_NC.ravel(), risks_NC.ravel(), stay)
        self.errors_N = np.square(self.truth_NC - self.risks_NC).mean(1)
        self.slope = _Slope(self.truth_NC, self.risks_NC)

    @np.errstate(divide="ignore", invalid="ignore")
    def under(self, weights_RN: Array) -> dict[str, Array]:
        # The macro average is over the classes that occur.
        areas_C2R = np.array([column.areas(weights_RN) for column in self.columns])
        macro_2R = np.nansum(areas_C2R, 0) / np.isfinite(areas_C2R).sum(0)
        found = {"auroc": macro_2R[0], "average_precision": macro_2R[1]}
        if len(self.columns) > 1:
            micro_2R = np.where(np.isnan(macro_2R), np.nan, self.pooled.areas(weights_RN))
            found |= {"micro_auroc": micro_2R[0], "micro_average_precision": micro_2R[1]}
        found["brier"] = weights_RN @ self.errors_N / weights_RN.sum(1)
        found["calibration_slope"] = self.slope.under(weights_RN)
        if len(self.columns) == 1:
            observed_R = weights_RN @ self.truth_NC[:, 0]
            found["observed_to_expected"] = observed_R / (weights_RN @ self.risks_NC[:, 0])
        return found


class _Ranking:
    """Sorts once, so that each resample takes only a pass over the stays."""

    def __init__(self, truth: Array, risks: Array, stay: npt.NDArray[Any] | None = None) -> None:
        order = np.argsort(-risks, kind="stable")
        self.stays = order if stay is None else stay[order]
        positive = np.flatnonzero(truth[order] == 1)
        descending = -risks[order]
        # Both areas are sums over the positives, of what ranks above each and what ties with it.
        self.positives = self.stays[positive]
        self.above, self.through = (
            np.searchsorted(descending, descending[positive], side) for side in ("left", "right")
        )
        self.positives_above = np.searchsorted(positive, self.above)
        self.positives_through = np.searchsorted(positive, self.through)

    @np.errstate(divide="ignore", invalid="ignore")
    def areas(self, weights_RN: Array) -> Array:
        """Return the AUROC and the average precision under each row of weights."""
        own = weights_RN.take(self.positives, 1)
        called, hits = _running(weights_RN.take(self.stays, 1)), _running(own)
        positives, negatives = hits[:, -1], called[:, -1] - hits[:, -1]
        called_through, hits_through = called[:, self.through], hits[:, self.positives_through]
        false_above = called[:, self.above] - hits[:, self.positives_above]
        misranked = (own * (false_above + called_through - hits_through)).sum(1) / 2
        precision = (own * hits_through / np.maximum(called_through, 1)).sum(1) / positives
        areas_2R = np.array([1 - misranked / (positives * negatives), precision])
        return np.where(positives * negatives > 0, areas_2R, np.nan)


class _Slope:
    """The slope of a logistic regression of outcomes on the risks' logits; 1 is calibrated.

    A resample takes one Newton step from the whole sample's fit, which is as good to first order.
    """

    def __init__(self, truth_NC: Array, risks_NC: Array) -> None:
        clipped = risks_NC.clip(1e-9, 1 - 1e-9)
        logits = np.log(clipped / (1 - clipped))
        inputs_NC2 = np.stack([np.ones_like(logits), logits], axis=-1)
        self.fit = np.zeros(2)
        # From a flat line Newton's steps converge, unless a threshold parts the outcomes.
        for _ in range(30):
            fitted = (1 + np.tanh(inputs_NC2 @ self.fit / 2)) / 2
            self.score_N2 = np.einsum("nc,nci->ni", truth_NC - fitted, inputs_NC2)
            spread_NC2 = (fitted * (1 - fitted))[..., None] * inputs_NC2
            self.information_N22 = spread_NC2.mT @ inputs_NC2
            step = self._steps(np.ones((1, len(logits))))[0]
            if not np.abs(step).max() > 1e-8:
                return
            self.fit += step
        self.fit[:] = np.nan

    def under(self, weights_RN: Array) -> Array:
        slopes_R: Array = self.fit[1] + self._steps(weights_RN)[:, 1]
        return slopes_R

    def _steps(self, weights_RN: Array) -> Array:
        information_R22 = np.tensordot(weights_RN, self.information_N22, 1)
        solvable = np.linalg.cond(information_R22) < 1e10
        steps_R21 = np.linalg.pinv(information_R22) @ (weights_RN @ self.score_N2)[..., None]
        return np.where(solvable[:, None], steps_R21[..., 0], np.nan)


def _resamples(patients: Numbers, cells: int) -> Iterator[Array]:
    """Draw patients with replacement, a few resamples at a time. The draws never vary."""
    distinct, patient = np.unique(patients, return_inverse=True)
    generator, count = np.random.default_rng(0), len(distinct)
    step = max(_WEIGHTS_AT_ONCE // cells, 1)
    for first in range(0, RESAMPLES, step):
        draws = (generator.integers(count, size=count) for _ in range(min(step, RESAMPLES - first)))
        yield np.array([np.bincount(drawn, minlength=count)[patient] for drawn in draws], float)


def _running(weights_RN: Array) -> Array:
    totals = np.zeros((len(weights_RN), weights_RN.shape[1] + 1))
    np.cumsum(weights_RN, axis=1, out=totals[:, 1:])
    return totals


def _defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None

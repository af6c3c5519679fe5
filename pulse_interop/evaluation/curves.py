"""A task's curves. They move in steps of at least 10 stays, so that no one stay shows in them."""

import math
from dataclasses import dataclass, field
from typing import Final, Self

import numpy as np

from pulse_interop.evaluation.metrics import Kind, Scored
from pulse_interop.evaluation.resampling import Resamples
from pulse_interop.training.metrics import MIN_OUTCOMES, Array, Numbers, count_distinct

_MOST_STEPS: Final = 200
_MOST_CALIBRATION_GROUPS: Final = 10
_Z: Final = 1.96


@dataclass(frozen=True)
class Ranked:
    """Running totals from the highest risk down, at the end of each group of predictions."""

    predictions: Numbers
    outcomes: Array
    # The lowest risk so far.
    threshold: Array

    @classmethod
    def in_groups(cls, truth: Array, risks: Array, least: int) -> Self:
        ascending, positive = np.sort(risks), np.sort(risks[truth == 1])
        ends = [len(risks)]
        while ends[-1]:
            # Equal risks stay in one group, since no threshold parts them.
            end = int(np.searchsorted(ascending, ascending[max(ends[-1] - least, 0)]))
            ends.append(end if end >= least else 0)
        threshold = ascending[ends[1:]]
        outcomes = len(positive) - np.searchsorted(positive, threshold)
        return cls(len(risks) - np.array(ends[1:]), outcomes.astype(float), threshold.astype(float))

    def roc(self) -> tuple[Array, Array]:
        false = self.predictions - self.outcomes
        return np.append(0, false / false[-1]), np.append(0, self.outcomes / self.outcomes[-1])

    def precision_recall(self) -> tuple[Array, Array]:
        return self.outcomes / self.outcomes[-1], self.outcomes / self.predictions

    def net_benefit(self) -> tuple[Array, Array]:
        """Vickers and Elkin's: true positives, less false ones weighed by the threshold's odds."""
        odds = self.threshold / np.maximum(1 - self.threshold, 1e-9)
        gained = self.outcomes - (self.predictions - self.outcomes) * odds
        return self.threshold, gained / self.predictions[-1]


@dataclass(frozen=True)
class Calibration:
    """The mean prediction and the mean label, with its 95% interval, in groups by prediction."""

    predicted: Array
    observed: Array
    low: Array
    high: Array

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def in_groups(cls, scored: Scored, least: int) -> Self:
        truth, risks = scored.truth.ravel(), scored.risks.ravel()
        lowest = Ranked.in_groups(truth, risks, least).threshold[::-1]
        group, groups = np.searchsorted(lowest, risks, "right") - 1, len(lowest)
        patients = np.repeat(scored.patients, scored.truth.shape[1])
        resamples = Resamples(patients)
        sizes_RK = resamples.counts(group, groups)
        observed_RK = resamples.counts(group, groups, truth) / sizes_RK
        observed, variance = observed_RK[0], np.nanvar(observed_RK[1:], axis=0)
        predicted = np.bincount(group, risks) / sizes_RK[0]
        if scored.kind == "regression":
            margin = _Z * np.sqrt(variance)
            return cls(predicted, observed, observed - margin, observed + margin)
        # A patient's hours are worth fewer independent observations than there are of them.
        distinct = [count_distinct(patients[group == number]) for number in range(groups)]
        worth = np.where(variance > 0, observed * (1 - observed) / variance, 0)
        return cls(predicted, observed, *_wilson(observed, np.clip(worth, distinct, sizes_RK[0])))


@dataclass(frozen=True)
class Curves:
    """Several classes are pooled. A score has no calibration, and a regression no ranking."""

    kind: Kind
    ranked: Ranked | None
    calibration: Calibration | None
    # The fewest predictions that a step or a bar may show.
    least: int
    risks: Array = field(repr=False)

    @classmethod
    def of(cls, scored: Scored) -> Self | None:
        """Return None if there are too few outcomes."""
        counts = scored.counts()
        if not counts.is_judged:
            return None
        truth, risks = scored.truth.ravel(), scored.risks.ravel()
        least = math.ceil(MIN_OUTCOMES * counts.predictions / counts.stays)
        groups = int(np.clip(counts.outcomes // 5, 3, _MOST_CALIBRATION_GROUPS))
        ranked = calibration = None
        if scored.kind != "regression":
            ranked = Ranked.in_groups(truth, risks, max(least, len(risks) // _MOST_STEPS))
        if scored.kind != "score":
            calibration = Calibration.in_groups(scored, max(least, len(risks) // groups))
        return cls(scored.kind, ranked, calibration, least, risks)


def _wilson(share: Array, count: Array) -> tuple[Array, Array]:
    """Unlike the bootstrap's, this interval is not empty for a group without an outcome."""
    middle = share + _Z**2 / (2 * count)
    margin = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return (middle - margin) / (1 + _Z**2 / count), (middle + margin) / (1 + _Z**2 / count)

"""How well predictions fit what happened, with bootstrap intervals by patient. Undefined is None.

Shapes: N predictions, C a task's risk columns, R the sample and its resamples, K levels of risk.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Final, Literal, Self, TypeAlias

import numpy as np

from pulse_interop.evaluation.resampling import RESAMPLES, Resamples, interval
from pulse_interop.training.metrics import (
    MIN_OUTCOMES,
    Array,
    Numbers,
    areas,
    areas_of_counts,
    count_distinct,
    count_outcomes,
    defined,
)

# A risk is a probability, a score only ranks, and a regression predicts an amount.
Kind: TypeAlias = Literal["risk", "score", "regression"]
Estimates: TypeAlias = dict[str, Array]

_MOST_LEVELS: Final = 100


@dataclass(frozen=True)
class Scores:
    """Metrics by name, and their 95% intervals."""

    stays: int
    # Stays whose label is ever 1 or, for several classes, is ever not the commonest.
    outcomes: int
    predictions: int
    # Whether there are enough stays with the outcome, and without it, to judge by.
    is_judged: bool
    values: dict[str, float | None]
    intervals: dict[str, tuple[float, float] | None]

    def text(self, metric: str, spec: str = ".3f") -> str:
        value, ends = self.values[metric], self.intervals[metric]
        if value is None:
            return "undefined"
        return f"{value:z{spec}}" + (f" ({ends[0]:z{spec}} to {ends[1]:z{spec}})" if ends else "")

    def of(self, estimates: Mapping[str, Array]) -> Self:
        """Return other metrics of the same predictions."""
        values = {name: defined(one[0]) for name, one in estimates.items()}
        ends = {name: interval(one) if self.is_judged else None for name, one in estimates.items()}
        return replace(self, values=values, intervals=ends)

    def to_json(self) -> dict[str, Any]:
        counts = {"stays": self.stays, "outcomes": self.outcomes, "predictions": self.predictions}
        return counts | self.values | {"intervals": self.intervals}


@dataclass(frozen=True)
class Scored:
    """One task's labelled predictions, in order of stay and hour. Ids are numbers from 0."""

    truth: Array
    risks: Array
    patients: Numbers
    stays: Numbers
    hours: Array
    kind: Kind = "risk"

    def __getitem__(self, rows: np.ndarray) -> Self:
        arrays = {name: one[rows] for name, one in vars(self).items() if name != "kind"}
        return replace(self, **arrays)

    def column(self, number: int) -> Self:
        """One class against all the others."""
        return replace(self, truth=self.truth[:, [number]], risks=self.risks[:, [number]])

    def counts(self) -> Scores:
        stays = count_distinct(self.stays)
        if self.kind == "regression":
            outcomes = fewest = stays
        elif self.truth.shape[1] > 1:
            outcomes = fewest = count_outcomes(self.truth, self.stays)
        else:
            outcomes = count_distinct(self.stays[self.truth[:, 0] == 1])
            fewest = min(outcomes, count_distinct(self.stays[self.truth[:, 0] == 0]))
        return Scores(stays, outcomes, len(self.stays), fewest >= MIN_OUTCOMES, {}, {})

    def measure(self, *, intervals: bool = True) -> Scores:
        counts = self.counts()
        resamples = Resamples(self.patients, RESAMPLES if intervals and counts.is_judged else 0)
        return counts.of(self.estimates(resamples))

    def compare(self, other: Self) -> tuple[Scores, Scores, Scores]:
        """Score these predictions, `other` ones of the same rows, and the paired difference."""
        counts, resamples = self.counts(), Resamples(self.patients)
        ours, theirs = self.estimates(resamples), other.estimates(resamples)
        difference = {name: ours[name] - theirs[name] for name in theirs}
        return counts.of(ours), counts.of(theirs), counts.of(difference)

    @np.errstate(divide="ignore", invalid="ignore")
    def estimates(self, resamples: Resamples) -> Estimates:
        if self.kind == "regression":
            return _errors(self.truth[:, 0], self.risks[:, 0].astype(float), resamples)
        found = _discrimination(self.truth, self.risks, resamples)
        if self.kind == "risk":
            found |= _calibration(self.truth, self.risks.astype(float), resamples)
        return found


def measure(
    truth_NC: Array,
    risks_NC: Array,
    patients: Numbers | None = None,
    stays: Numbers | None = None,
    *,
    kind: Kind = "risk",
) -> Scores:
    """Score labelled predictions; with their `patients` as numbers, give intervals too.

    With `stays` as numbers, a stay may have a row for each of several hours, and counts once.
    """
    stays = np.arange(len(truth_NC)) if stays is None else stays
    owners = stays if patients is None else patients
    scored = Scored(truth_NC, risks_NC, owners, stays, np.zeros(len(stays)), kind)
    return scored.measure(intervals=patients is not None)


def _errors(truth_N: Array, predicted_N: Array, resamples: Resamples) -> Estimates:
    error_N, count_R = predicted_N - truth_N, resamples.total()
    # The best that one number for everyone can do.
    constant = np.median(truth_N) if len(truth_N) else np.nan
    return {
        "mean_absolute_error": resamples.total(np.abs(error_N)) / count_R,
        "root_mean_squared_error": np.sqrt(resamples.total(error_N**2) / count_R),
        "mean_error": resamples.total(error_N) / count_R,
        "mean_absolute_error_of_median": resamples.total(np.abs(truth_N - constant)) / count_R,
    }


def _discrimination(truth_NC: Array, risks_NC: Array, resamples: Resamples) -> Estimates:
    columns = range(truth_NC.shape[1])
    areas_C2R = np.array([_areas(truth_NC[:, [c]], risks_NC[:, [c]], resamples) for c in columns])
    # The macro average is over the classes that occur.
    macro_2R = np.nansum(areas_C2R, 0) / np.isfinite(areas_C2R).sum(0)
    found = {"auroc": macro_2R[0], "average_precision": macro_2R[1]}
    if len(columns) > 1:
        micro_2R = np.where(np.isnan(macro_2R), np.nan, _areas(truth_NC, risks_NC, resamples))
        found |= {"micro_auroc": micro_2R[0], "micro_average_precision": micro_2R[1]}
    return found


def _areas(truth_NC: Array, risks_NC: Array, resamples: Resamples) -> Array:
    """Return the pooled columns' AUROC and average precision.

    The sample's own are exact. A resample's distance from them is found with the risks rounded to
    at most 100 quantiles of the positives' risks and the stretches between those.
    """
    levels = np.sort(risks_NC[truth_NC == 1])
    if len(levels) > _MOST_LEVELS:
        levels = levels[np.linspace(0, len(levels) - 1, _MOST_LEVELS).astype(int)]
    levels = np.append(np.unique(levels), np.inf)
    below_NC = np.searchsorted(levels, risks_NC)
    bins = 2 * len(levels) - 1
    bin_NC = 2 * below_NC + (levels[below_NC] == risks_NC) + bins * (truth_NC == 1)
    counts_RK = resamples.counts(bin_NC, 2 * bins)
    rounded_2R = areas_of_counts(counts_RK[:, bins:], counts_RK[:, :bins])
    exact_2 = areas(truth_NC.ravel(), risks_NC.ravel())
    areas_2R: Array = np.clip(rounded_2R - rounded_2R[:, :1] + exact_2[:, None], 0, 1)
    return areas_2R


def _calibration(truth_NC: Array, risks_NC: Array, resamples: Resamples) -> Estimates:
    clipped_NC = risks_NC.clip(1e-9, 1 - 1e-9)
    logits_NC = np.log(clipped_NC / (1 - clipped_NC))
    found = {
        "brier": resamples.total(np.square(truth_NC - risks_NC).mean(1)) / resamples.total(),
        "calibration_slope": _slope(truth_NC, logits_NC, resamples),
    }
    if truth_NC.shape[1] == 1:
        truth_N = truth_NC[:, 0]
        found["calibration_intercept"] = _intercept(truth_N, logits_NC[:, 0], resamples)
        found["observed_to_expected"] = resamples.total(truth_N) / resamples.total(risks_NC[:, 0])
    return found


def _slope(truth_NC: Array, logits_NC: Array, resamples: Resamples) -> Array:
    """The slope of a logistic regression of the outcomes on the risks' logits.

    A resample takes one Newton step from the sample's own fit, which is as good to first order.
    """
    undefined = np.nan * resamples.total()
    with_outcome, without = logits_NC[truth_NC == 1], logits_NC[truth_NC == 0]
    pairs = (with_outcome, without), (without, with_outcome)
    # No finite line fits if a threshold parts the outcomes.
    if any(one.max(initial=-np.inf) <= other.min(initial=np.inf) for one, other in pairs):
        return undefined
    fit = np.zeros(2)
    for _ in range(50):
        fitted_NC = _sigmoid(fit[0] + fit[1] * logits_NC)
        error_NC, spread_NC = truth_NC - fitted_NC, fitted_NC * (1 - fitted_NC)
        terms = [(error_NC * logits_NC**power).sum(1) for power in (0, 1)]
        terms += [(spread_NC * logits_NC**power).sum(1) for power in (0, 1, 2)]
        step = _newton_step(*(term.sum() for term in terms))
        if not np.abs(step).max() > 1e-6:
            slope_R: Array = fit[1] + _newton_step(*map(resamples.total, terms))[1]
            return slope_R
        fit += step
    return undefined


def _newton_step(error: Any, error_x: Any, spread: Any, spread_x: Any, spread_xx: Any) -> Array:
    """Return the change of a line's intercept and slope, from sums with powers of its input x."""
    change = [spread_xx * error - spread_x * error_x, spread * error_x - spread_x * error]
    step: Array = np.array(change) / (spread * spread_xx - spread_x**2)
    return step


def _intercept(truth_N: Array, logits_N: Array, resamples: Resamples) -> Array:
    """The shift of the logits that makes the risks add up to the outcomes. See `_slope`."""
    shift = 0.0
    for _ in range(50 if 0 < truth_N.sum() < len(truth_N) else 0):
        fitted_N = _sigmoid(shift + logits_N)
        error_N, spread_N = truth_N - fitted_N, fitted_N * (1 - fitted_N)
        step = error_N.sum() / spread_N.sum()
        if abs(step) < 1e-6:
            return shift + resamples.total(error_N) / resamples.total(spread_N)
        shift += np.clip(step, -1, 1)
    return np.nan * resamples.total()


def _sigmoid(logits: Array) -> Array:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)

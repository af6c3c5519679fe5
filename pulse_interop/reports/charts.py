"""The geometry of the pages' charts. `templates/charts.html` draws it as inline SVG."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import numpy.typing as npt

from pulse_interop.inspection.suppression import MIN_CELL_SIZE

_MOST_BARS = 30
_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """Places values from 0 at `low` to 1 at `high`."""

    low: float
    high: float
    logarithmic: bool = False

    @classmethod
    def around(cls, values: Sequence[float]) -> "Axis":
        """Return the narrowest axis with round ends that holds the values."""
        low, high = min(values), max(values)
        step = _round_step(((high - low) or abs(high) or 1) / 5)
        first = math.floor(low / step)
        return cls(first * step, max(math.ceil(high / step), first + 1) * step)

    def place(self, value: float) -> float:
        if self.logarithmic:
            return math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def clamped(self, value: float) -> float:
        return min(max(self.place(value), 0), 1)

    def ticks(self) -> list[float]:
        if self.logarithmic:
            decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            digits = (1,) if self.high / self.low > 300 else (1, 3)
            ticks = [digit * 10.0**decade for decade in decades for digit in digits]
            return [tick for tick in ticks if self.low <= tick <= self.high]
        step = _round_step((self.high - self.low) / _MOST_TICKS)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [round(number * step, 12) for number in range(first, last + 1)]


@dataclass(frozen=True)
class Histogram:
    axis: Axis
    # Equally wide, from 0 to at most 1.
    heights: list[float]


@dataclass(frozen=True)
class Line:
    name: str
    xs: Collection[float]
    ys: Collection[float]
    # A class in the style sheet: model, second, third, fourth or guide.
    style: str = "model"
    dots: bool = False
    # Each point's lower end, and each one's upper end.
    interval: tuple[Collection[float], Collection[float]] | None = None

    def columns(self) -> list[Collection[float]]:
        return [self.xs, self.ys, *(self.interval or ())]


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    x_axis: Axis = Axis(0, 1)
    y_axis: Axis = Axis(0, 1)
    # Drawn along the foot.
    histogram: Histogram | None = None

    def points(self, line: Line, side: int) -> list[tuple[float, float]]:
        """Place a line in a square of `side` pixels, once for each half pixel that it visits."""
        placed = (
            (side * self.x_axis.clamped(x), side * (1 - self.y_axis.clamped(y)))
            for x, y in zip(line.xs, line.ys, strict=True)
        )
        return [
            point for point, _ in groupby((round(2 * x) / 2, round(2 * y) / 2) for x, y in placed)
        ]

    def intervals(self, line: Line, side: int) -> list[list[float]]:
        """Place each point's x, and the two ends of its interval."""
        return [
            [round(side * self.x_axis.clamped(x), 1)]
            + [round(side * (1 - self.y_axis.clamped(end)), 1) for end in ends]
            for x, _, *ends in zip(*line.columns(), strict=True)
        ]


def histogram(values: npt.NDArray[np.float64], counts: npt.NDArray[np.int64]) -> Histogram | None:
    """Bin sorted distinct values, without their extremes. Bins of small counts are left empty."""
    total = counts.sum()
    tail = max(total // 200, min(MIN_CELL_SIZE, total // 4))
    low, middle, high = values[np.searchsorted(counts.cumsum(), [tail, total / 2, total - tail])]
    bars = int(np.clip(total // (3 * MIN_CELL_SIZE), 4, _MOST_BARS))
    logarithmic = bool(low > 0 and high > 12 * middle)
    if logarithmic:
        edges = np.geomspace(low, high * 1.001, min(bars, 16) + 1)
    else:
        # Edges between the recorded steps, or some bars would hold one step more than others.
        shown = (values >= low) & (values <= high) & (counts >= counts.max() / 20)
        grain = np.diff(values[shown]).min() if shown.sum() > 1 else 0
        width = _round_step(max((high - low) / bars, grain * 0.999) or abs(high) or 1)
        first, last = math.floor(low / width + 1e-9), math.floor(high / width + 1e-9)
        edges = np.arange(first, last + 2) * width - (min(grain, width) or width * 1e-6) / 2
    heights = np.histogram(values, edges, weights=counts)[0]
    heights[heights < MIN_CELL_SIZE] = 0
    if not heights.any():
        return None
    axis = Axis(float(edges[0]), float(edges[-1]), logarithmic)
    return Histogram(axis, (heights / heights.max()).tolist())


def _round_step(least: float) -> float:
    decade = 10.0 ** math.floor(math.log10(least))
    return next(digit * decade for digit in (1, 2, 5, 10) if digit * decade >= least * (1 - 1e-9))

"""The picture of one stay's risks over time, above its vital signs."""

from typing import Final

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pulse_interop.inspection.notation import printed_unit
from pulse_interop.schemas.variables import variables

SHOWN: Final = {
    "hr": "Heart rate",
    "map": "Mean pressure",
    "resp": "Respiratory rate",
    "o2sat": "Saturation",
    "temp": "Temperature",
    "tgcs": "GCS",
    "lact": "Lactate",
}
MAX_RISKS: Final = 6
_COLOURS: Final = ("#c2410c", "#1d63b8", "#15803d", "#7e22ce", "#a16207", "#0e7490")
_INK, _RULE = "#444444", "#e5e5e5"


def draw_course(risks: pd.DataFrame, values: pd.DataFrame, title: str) -> Figure:
    """`risks` has a column for each task, by hour. `values` has `variable`, `hour` and `value`."""
    values = values[values["hour"].between(0, risks.index.max())]
    names = [name for name in SHOWN if (values["variable"] == name).any()]
    figure = Figure(figsize=(9.5, 3 + 0.62 * len(names)), dpi=130, layout="constrained")
    heights = [4.2, *[1] * len(names)]
    rows = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    _draw_risks(rows[0], risks)
    for axes, name in zip(rows[1:], names, strict=True):
        _draw_variable(axes, name, values[values["variable"] == name])
    for axes in rows:
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(_RULE)
        axes.tick_params(length=0, labelsize=8, labelcolor=_INK)
        axes.grid(axis="x", color=_RULE, linewidth=0.6)
    # Ticks fall on whole shifts and days.
    rows[-1].xaxis.set_major_locator(MaxNLocator(10, steps=[1, 1.2, 2.4, 4.8, 6, 10], integer=True))
    rows[-1].set(xlim=(0, risks.index.max()), xlabel="Hours from ICU admission")
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold", parse_math=False)
    return figure


def _draw_risks(axes: Axes, risks: pd.DataFrame) -> None:
    for (task, series), colour in zip(risks.items(), _COLOURS, strict=False):
        marker = "o" if series.count() < 10 else None
        axes.plot(series, color=colour, linewidth=1.8, marker=marker, label=task)
    axes.set_ylim(0, min(max(np.nanmax(risks.to_numpy()) * 1.1, 0.1), 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y", color=_RULE, linewidth=0.6)
    axes.set_ylabel("Risk", rotation=0, ha="right", va="center")
    legend = axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize=9)


def _draw_variable(axes: Axes, name: str, values: pd.DataFrame) -> None:
    marker = "." if len(values) < 40 else None
    axes.plot(values["hour"], values["value"], color=_INK, linewidth=0.9, marker=marker)
    ends = sorted({values["value"].min(), values["value"].max()})
    axes.set_yticks(ends, [f"{end:.3g}" for end in ends])
    axes.margins(y=0.25)
    label = f"{SHOWN[name]}\n{printed_unit(variables()[name].unit)}".strip()
    axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=9)
    axes.yaxis.set_label_coords(-0.045, 0.5)

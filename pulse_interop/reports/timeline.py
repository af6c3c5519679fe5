"""The picture of one stay's explanation."""

from pathlib import Path
from typing import Final

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from pulse_interop.schemas.variables import variables

_RAISES, _LOWERS, _NEUTRAL, _INK = "#c2410c", "#1d63b8", "#d9d9d9", "#555555"
_COLOURS: Final = LinearSegmentedColormap.from_list("effect", [_LOWERS, _NEUTRAL, _RAISES])


def write_timeline(effects: pd.DataFrame, task: str, hour: float, path: Path) -> None:
    """Draw each leading variable's values in time, beside what the whole variable does."""
    events = effects[effects["level"] == "event"]
    shown = effects[(effects["level"] == "variable") & effects["variable"].isin(events["variable"])]
    figure = Figure(figsize=(10.5, 1.7 + 0.55 * len(shown)), dpi=130, layout="constrained")
    rows = figure.subplots(len(shown), 2, sharex="col", width_ratios=(4, 1), squeeze=False)
    strongest = max(events["effect"].abs().max() * 100, 1e-6)
    scale = Normalize(-strongest, strongest)
    for (series, bar), whole in zip(rows, shown.to_dict("records"), strict=True):
        own = events[events["variable"] == whole["variable"]].sort_values("hour")
        _draw_series(series, own, scale, hour)
        _draw_bar(bar, whole["effect"] * 100)

    series, bar = rows[-1]
    series.set_xlim(min(events["hour"].min(), 0) - 0.6, hour + 0.6)
    series.set_xlabel("Hours from ICU admission")
    reach = max(shown["effect"].abs().max() * 100, 1e-6) * 1.9
    bar.set(xlim=(-reach, reach), xticks=[])
    for axes in (series, bar):
        axes.tick_params(bottom=True)
    rows[0][1].set_title("Effect of the variable,\nin points of risk", fontsize=9)
    key = figure.colorbar(
        series.collections[-1], ax=rows[:, 0], location="top", shrink=0.4, aspect=40, pad=0.01
    )
    key.set_label("Effect of one hour's events, in points of risk", fontsize=9)
    key.ax.tick_params(labelsize=8)
    title = f"{task}: {effects['risk'].iloc[0]:.1%} at hour {round(hour, 1):g}"
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold", parse_math=False)
    figure.savefig(path)


def _draw_series(axes: Axes, events: pd.DataFrame, scale: Normalize, hour: float) -> None:
    name, unit = events["variable"].iloc[0], events["unit"].iloc[0]
    measured = events["value"].dropna()
    # What has no value, such as ventilation, is drawn level.
    values = events["value"].fillna(measured.median() if len(measured) else 0)
    for edge in (0, hour):
        axes.axvline(edge, color=_NEUTRAL, linewidth=0.8)
    axes.plot(events["hour"], values, color="#bbbbbb", linewidth=0.8)
    dots = axes.scatter(events["hour"], values, 34, events["effect"] * 100, zorder=3)
    dots.set(cmap=_COLOURS, norm=scale, edgecolor=_INK, linewidth=0.4)
    ends = sorted({measured.min(), measured.max()}) if len(measured) else []
    axes.set_yticks(ends, [f"{end:.3g}" if abs(end) < 1000 else f"{end:,.0f}" for end in ends])
    axes.margins(y=0.3)
    axes.tick_params(bottom=False)
    axes.tick_params("y", labelsize=7, colors=_INK, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#eeeeee")

    label = variables()[name].description if name in variables() else name
    label = label if len(label) <= 34 else f"{label[:33]}…"
    label += f"\n{unit}" if isinstance(unit, str) and len(measured) else ""
    axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=9, parse_math=False)
    axes.yaxis.set_label_coords(-0.055, 0.5)


def _draw_bar(axes: Axes, points: float) -> None:
    bars = axes.barh([0], [points], 0.5, color=_RAISES if points > 0 else _LOWERS)
    axes.bar_label(bars, [f"{points:+.2g}"], padding=3, fontsize=8)
    axes.axvline(0, color=_INK, linewidth=0.6)
    axes.set(ylim=(-0.6, 0.6), yticks=[])
    axes.spines[:].set_visible(False)

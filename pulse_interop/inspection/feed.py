"""What is doubtful about a feed, judged on the patients who are in the ICU at one moment."""

from dataclasses import dataclass, field
from typing import Final

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from pulse_interop.harmonize.audit import REASONS, Fate
from pulse_interop.model.charting import Charting, measurements
from pulse_interop.model.eligibility import SILENT_HOURS
from pulse_interop.model.stays import Floats
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.variables import variables

VITAL_SIGNS: Final = ("hr", "sbp", "dbp", "map", "resp", "o2sat", "temp")
STALE: Final = f"no vital sign for {SILENT_HOURS} hours"
OFF_SCALE: Final = "on another scale than in training"
AHEAD: Final = "vital signs are dated after now"
# A stay that has been silent for this long was never closed, and says nothing of today's feed.
FORGOTTEN_HOURS: Final = 7 * 24
# Nurses chart a little ahead of the hour.
AHEAD_HOURS: Final = 2
RECENT_HOURS: Final = 48
# With fewer patients, a variable that none has may be chance.
MIN_PATIENTS: Final = 5
# In training, a tenth of the stays lie above `Charting.high`. A very sick ICU may have this share.
_SICK_SHARE: Final = 0.3
# A variable is said to be on another scale if even such an ICU is as extreme less often than this.
_CHANCE: Final = 1e-4


@dataclass
class Feed:
    """The arrays have an entry for each current stay."""

    # The hour of the stay at which its newest value was measured, or NaN.
    newest: Floats
    # The stays that get no risk, under each reason.
    refused: dict[str, npt.NDArray[np.bool_]]
    # The variables that no risk can use, since they are on another scale.
    withheld: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def check_feed(
    model: TrainedModel,
    dataset: Dataset,
    stays: pa.Table,
    hours: Floats,
    dropped: pd.DataFrame,
    *,
    is_now: bool,
) -> Feed:
    """Judge the `stays`, each at its hour. `dropped` is as `dropped_results` gives it."""
    values = measurements(dataset, stays)
    values["age"] = hours[values["stay"]] - values["hour"]
    is_vital = values["variable"].isin(VITAL_SIGNS)
    ahead = np.isin(
        np.arange(len(stays)), values["stay"][is_vital & (values["age"] < -AHEAD_HOURS)]
    )
    is_known = values["known_hour"] <= hours[values["stay"]] + 1e-9
    silence = hours - np.fmax(_last_hour(values[is_known & is_vital], len(stays)), 0)
    stale = silence >= SILENT_HOURS - 1e-9
    feed = Feed(_last_hour(values[is_known], len(stays)), {STALE: stale, AHEAD: ahead & is_now})

    followed = silence < FORGOTTEN_HOURS
    if stale.any() and stale[followed].sum() >= followed.sum() / 2:
        feed.doubts.append(
            f"{stale.sum():,} of the {len(stays):,} stays in the ICU have had {STALE} or more. "
            "The feed may have stopped."
        )
    if feed.refused[AHEAD].any():
        feed.doubts.append(
            f"In {ahead.sum():,} of the {len(stays):,} stays in the ICU, {AHEAD}. Name the site's "
            "zone, as in --set timezone=Europe/Zurich."
        )

    values = values[is_known & ~stale[values["stay"]]]
    ago = hours[dropped["stay"].to_numpy(np.int64)] - dropped["known_hour"]
    dropped = dropped[(ago >= 0) & (ago < RECENT_HOURS)]
    by_variable = dict(list(values.groupby("variable", observed=True)))
    lost = dict(list(dropped.groupby("variable", observed=True)))
    for name, charting in model.charting.items():
        own = by_variable.get(name, values[:0])
        _check_dropped(feed, name, own, lost.get(name, dropped[:0]), charting)
        # A volume grows with the time since it was last charted, so its level tells no unit.
        if variables()[name].kind != "output":
            _check_scale(feed, name, own, charting)
        _check_presence(feed, name, own, charting, np.where(stale, 0, hours))
    return feed


def _last_hour(values: pd.DataFrame, stays: int) -> Floats:
    return values.groupby("stay")["hour"].max().reindex(range(stays)).to_numpy(np.float64)


def _check_dropped(
    feed: Feed, name: str, values: pd.DataFrame, dropped: pd.DataFrame, usual: Charting
) -> None:
    """Doubt a variable whose newest result was dropped for most of the patients who have one."""
    if usual.interval is None:
        # Most results of a rare test, such as a troponin, may rightly be words: "negative".
        dropped = dropped[dropped["reason"] != REASONS[Fate.NO_NUMBER]]
    if len(dropped) < MIN_PATIENTS:
        return
    last_dropped = dropped.groupby("stay")["known_hour"].max()
    last_kept = values[values["age"] < RECENT_HOURS].groupby("stay")["known_hour"].max()
    both = pd.concat({"dropped": last_dropped, "kept": last_kept}, axis=1).fillna(-np.inf)
    lost = (both["dropped"] >= both["kept"]).sum()
    if lost >= max(MIN_PATIENTS, len(both) / 2):
        feed.doubts.append(
            f"The newest {name} of {lost:,} of the {len(both):,} patients who have one could not "
            f"be used ({dropped['reason'].mode()[0]}). Check its unit and its mapping."
        )


def _check_scale(feed: Feed, name: str, values: pd.DataFrame, usual: Charting) -> None:
    """Take each patient's newest value, newest first, so that older ones cannot hide a change."""
    recent = values[values["age"] < RECENT_HOURS].sort_values("age", kind="stable")
    newest = recent.drop_duplicates("stay")["value"].to_numpy()
    if count := _patients_off_scale(newest, usual):
        feed.withheld.append(name)
        feed.doubts.append(
            f"{name} is on another scale, and is withheld from the model. The newest values of "
            f"{count:,} patients have a median of {np.median(newest[:count]):.3g}, and training's "
            f"was {usual.median:.3g} {variables()[name].unit}. Check its unit in the source and "
            "the mapping."
        )


def _patients_off_scale(values: Floats, usual: Charting) -> int:
    """Return how many of the first patients' values are together on another scale, or 0."""
    if usual.low <= 0:
        return 0
    count = np.arange(1, len(values) + 1)
    for extreme, opposite in (
        (values > max(usual.high, usual.median * 2), values < usual.median),
        (
            (values < min(usual.low, usual.median / 2)) & (values > 0) & usual.has_floor,
            values > usual.median,
        ),
    ):
        share = np.clip(np.cumsum(extreme) / count, _SICK_SHARE, 1 - 1e-9)
        # Chernoff's bound on the chance of so many extreme values.
        divergence = share * np.log(share / _SICK_SHARE)
        divergence += (1 - share) * np.log((1 - share) / (1 - _SICK_SHARE))
        # A wrong unit moves everyone. Sick patients, or a more sensitive assay, move only some.
        surprise = np.where(np.cumsum(opposite) <= count * 0.02, count * divergence, 0)
        if surprise.max(initial=0) > -np.log(_CHANCE):
            return int(count[surprise.argmax()])
    return 0


def _check_presence(
    feed: Feed, name: str, values: pd.DataFrame, usual: Charting, hours: Floats
) -> None:
    """Doubt a variable that hardly anybody has lately, though it was nearly always there."""
    if usual.interval is None:
        return
    # Only the vital signs come every few hours in every ICU.
    interval = usual.interval if name in VITAL_SIGNS else max(usual.interval, 24)
    due = hours >= interval
    has_it = values["stay"][values["age"] < interval].nunique()
    had_it = values["stay"].nunique()
    was_expected = usual.in_every_dataset or had_it >= max(MIN_PATIENTS, due.sum() / 2)
    if was_expected and due.sum() >= MIN_PATIENTS and has_it <= due.sum() / 10:
        feed.doubts.append(
            f"{name} is absent: {has_it:,} of the patients in the ICU have a value from the last "
            f"{interval} hours, though nearly all did in training. Check the feed, and that "
            "its code is still mapped."
        )

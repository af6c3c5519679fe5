"""The utility of the PhysioNet 2019 challenge: 1 for the best alarms, and 0 for none."""

import numpy as np
import pandas as pd

# The label turns on so many hours before sepsis begins.
LABEL_LEAD = 6
FALSE_ALARM = -0.05


def gains(stays: np.ndarray, hours: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return what an alarm earns at each hour, over what silence does."""
    first = pd.Series(np.where(labels == 1, hours, np.nan)).groupby(stays).transform("min")
    since_onset = hours - (first.to_numpy() + LABEL_LEAD)
    alarm = np.maximum(np.minimum((since_onset + 12) / 6, (3 - since_onset) / 9), FALSE_ALARM)
    silence = np.minimum(-2 * (since_onset + 6) / 9, 0)
    septic = np.where(since_onset > 3, 0, alarm - silence)
    return np.where(np.isnan(since_onset), FALSE_ALARM, septic)


def utility(gain: np.ndarray, risks: np.ndarray, is_odd: np.ndarray) -> float:
    """Score each half of the patients at the threshold that is best for the other half."""
    earned = 0.0
    for half in (is_odd, ~is_odd):
        levels, level = np.unique(risks[~half], return_inverse=True)
        from_each_level_up = np.bincount(level, gain[~half])[::-1].cumsum()[::-1]
        earned += gain[half & (risks >= levels[from_each_level_up.argmax()])].sum()
    return earned / gain.clip(min=0).sum()

"""Compares another conversion of the MIMIC-IV demo with the demo itself."""

import numpy as np
import pandas as pd

from pulse_interop.schemas.variables import variables


def stays(dataset, ahead=0):
    """`ahead` is the hours by which the dataset's times are ahead of MIMIC-IV's clock."""
    found = dataset.stays()
    return found.assign(admitted_at=found["admitted_at"] - pd.Timedelta(hours=ahead))


def paired_stays(mimic, other, ahead=0):
    keys = ["patient_id", "admitted_at"]
    return stays(mimic).merge(stays(other, ahead), on=keys, suffixes=("", "_other"))


def measurements(dataset, ahead=0):
    names = [name for name, one in variables().items() if one.kind in ("chart", "lab")]
    events = dataset.events(variables=names).merge(stays(dataset, ahead))
    times = events["admitted_at"] + pd.to_timedelta(events["offset"], unit="D")
    return events.assign(time=times.dt.round("s"))


def found_in(mimic, other, ahead=0):
    """Return MIMIC-IV's vital signs and labs, and as `found` whether the other has each too."""
    ours, keys = measurements(mimic), ["patient_id", "event", "time"]
    pairs = ours.reset_index().merge(measurements(other, ahead)[[*keys, "value"]], on=keys)
    equal = pairs[np.isclose(pairs["value_x"], pairs["value_y"], rtol=0.005)]
    return ours.assign(found=ours.index.isin(equal["index"]))

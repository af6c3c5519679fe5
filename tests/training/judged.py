"""The ward with what evaluation needs, and a model that has learned it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

import pulse_interop as pi
from tests.training.ward import SERIES, SMALL, ward

QUICK = {"network": SMALL, "finetune.batch_stays": 32, "finetune.head_learning_rate": 0.01}


@cache
def hospital(stays=300, source="ward"):
    """Two stays a patient, a small second site, a variable of its own, and some surprises."""
    series = SERIES | {"local/score": ("chart", None, 6, 5, 1, 1)}
    data, number = ward(stays, series=series, source=source), np.arange(stays)
    suffix = "" if source == "ward" else f"-{source}"
    columns = {
        "patient_id": [f"patient-{one // 2}{suffix}" for one in number],
        "site": np.where(number < 8, "annex", "main"),
        "los": 2.5 + number % 2,
        "observed_until": 2.5 + number % 2,
        "died_in_hospital": data.stay_table["died_in_hospital"].to_numpy() ^ (number % 11 == 0),
    }
    table = pa.table({**data.stay_table.to_pydict(), **columns}, data.stay_table.schema)
    return replace(data, stay_table=table, manifest=replace(data.manifest, fingerprint=source))


@cache
def model():
    return pi.finetune(hospital(), preset="tiny", epochs=4, settings=QUICK)

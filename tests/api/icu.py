"""A small ICU on one morning, as plain tables, and a model that was trained on its history."""

from datetime import datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd

import pulse_interop as pi
from tests.training.judged import QUICK

MORNING = datetime(2150, 3, 10, 8)
DEATH = "mortality_hospital"
# name: unit, hours between results, median, spread of the logarithm
CHARTED = {
    "hr": ("/min", 1, 85, 0.15),
    "map": ("mmHg", 1, 78, 0.12),
    "resp": ("/min", 2, 18, 0.2),
    "lact": ("mmol/L", 6, 1.6, 0.45),
    "crea": ("mg/dL", 12, 1.1, 0.4),
}


def icu(patients=20, seed=0, until=MORNING, is_open=True):
    """Patients who came 30 to 70 hours before `until`, with their records up to then."""
    random, stays, events = np.random.default_rng(seed), [], []
    for number in range(1, patients + 1):
        minutes = int(random.integers(30 * 60, 70 * 60))
        admitted = until - timedelta(minutes=minutes)
        stay = {
            "stay_id": 100 + number,
            "patient_id": number,
            "age": 18 + number,
            "admitted_at": admitted,
        }
        ended = {"discharged_at": until, "died_in_hospital": number % 3 == 0}
        stays.append(stay | (dict.fromkeys(ended) if is_open else ended))
        for name, (unit, gap, median, spread) in CHARTED.items():
            level = random.normal()
            for minute in range(int(random.integers(1, gap * 60)), minutes, gap * 60):
                value = median * np.exp(spread * (0.8 * level + 0.6 * random.normal()))
                time = admitted + timedelta(minutes=minute)
                events.append((stay["stay_id"], time, time, name, round(value, 2), unit))
    columns = ["stay_id", "time", "known_time", "code", "value", "unit"]
    types = {"discharged_at": "datetime64[us]", "died_in_hospital": "boolean"}
    return {
        "stays": pd.DataFrame(stays).astype(types),
        "events": pd.DataFrame(events, columns=columns),
    }


@cache
def model():
    history = icu(80, seed=1, until=MORNING - timedelta(days=30), is_open=False)
    options = {"preset": "tiny", "hours": "all", "epochs": 1, "cohort": "all"}
    return pi.finetune(history, source="table", settings=QUICK, **options)


def save(tables, folder):
    folder.mkdir()
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder

"""A small invented ward, in which a fast heart and a high lactate go with death."""

import numpy as np
import pyarrow as pa

from pulse_interop.api.questions import parse_label_file
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.events import EVENTS, KINDS
from pulse_interop.schemas.manifest import Manifest
from pulse_interop.schemas.stays import OUTCOMES, STAYS
from pulse_interop.tasks.splits import SplitDataset, as_split
from pulse_interop.training.finetuning import finetune
from pulse_interop.training.settings import load_settings

SMALL = {"width": 16, "layers": 1, "heads": 2, "feed_forward": 32}
# name: kind, unit, hours between events, usual value, change with severity, noise
SERIES = {
    "hr": ("chart", "/min", 4, 85, 15, 5),
    "lact": ("lab", "mmol/L", 12, 3, 0.6, 0.2),
    "crea": ("lab", "mg/dL", 20, 1.2, 0, 0.2),
    "urine": ("output", "mL", 10, 400, -50, 50),
    "norepi_rate": ("input", "ug/kg/min", 16, 0.2, 0, 0.03),
    "mech_vent": ("procedure", None, 30, np.nan, 0, 0),
}


def ward(patients=120, seed=0, series=SERIES, source="ward"):
    random, stays, shards = np.random.default_rng(seed), [], []
    for patient in range(patients):
        severity, events = random.normal(), []
        for name, (kind, unit, gap, usual, change, noise) in series.items():
            for hour in np.arange(random.uniform(0, gap), 36, gap):
                value = usual + change * severity + random.normal(0, noise)
                times = {"offset": hour / 24, "known_offset": hour / 24}
                about = {"event": name, "kind": kind, "unit": unit, "order_name": kind}
                events.append(times | about | {"value": None if np.isnan(value) else value})
        stay = {"stay_id": f"stay-{seed}-{patient}", "patient_id": f"patient-{seed}-{patient}"}
        shards += [stay | event for event in sorted(events, key=lambda event: event["offset"])]
        died = bool(severity > 0.4)
        stay |= {"age": random.integers(20, 90), "sex": random.choice(["female", "male"])}
        stay |= {"los": 1.5, "observed_until": 1.5, "died_in_hospital": died}
        stays.append(stay | {"death_offset": 5 if died else None, "hospital_discharge_offset": 5})
    manifest = Manifest(source, list(OUTCOMES), list(KINDS), fingerprint=f"{patients}-{seed}")
    events = pa.Table.from_pylist(shards, EVENTS)
    return Dataset(manifest, pa.Table.from_pylist(stays, STAYS), [events])


def deaths(dataset):
    stays = dataset.stay_table
    died = stays["died_in_hospital"].cast(pa.int8())
    return pa.table({"stay_id": stays["stay_id"], "mortality_hospital": died})


def part(dataset, splits=None):
    return SplitDataset.of(dataset, as_split(splits))


def labelled(dataset, table, hours=24):
    return parse_label_file(table, hours=hours, cohort="all").labels(dataset)


def tune(data, table, hours, settings, start=None):
    return finetune([(data, labelled(data.dataset, table, hours))], settings, start)


def small(preset="tiny", start=None, **changes):
    """Settings that train in a moment. Write `finetune__epochs` for "finetune.epochs"."""
    overrides = {"device": "cpu", "pretrain.epochs": 1, "finetune.epochs": 1}
    if not start:
        overrides["network"] = SMALL | ({"window": 8} if preset == "paper" else {})
    overrides |= {key.replace("__", "."): value for key, value in changes.items()}
    return load_settings(None if start else preset, overrides=overrides, start=start)

"""Small datasets written by hand, in hours."""

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.api.questions import parse_question
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.events import EVENTS, KINDS
from pulse_interop.schemas.manifest import Manifest
from pulse_interop.schemas.stays import DIAGNOSES, OUTCOMES, STAYS
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks import labelling

SECOND = 1 / 3600
_TIMES = ("los", "observed_until", "offset")


def _in_days(fields):
    return {
        name: value / 24 if name.endswith(_TIMES) and value is not None else value
        for name, value in fields.items()
    }


def event(name, hour, value=None, until=None, known=None, **fields):
    kind = variables()[name].kind if name in variables() else "chart"
    times = {"offset": hour, "end_offset": until, "known_offset": hour if known is None else known}
    return _in_days({"event": name, "code": name, "value": value, "kind": kind} | times | fields)


def stay(*events, los=120, codes=(), **fields):
    """By default, an adult who leaves the ICU and the hospital alive and is followed for a year."""
    usual = {
        "age": 60,
        "los": los,
        "observed_until": los,
        "died_in_icu": False,
        "died_in_hospital": False,
        "hospital_admission_offset": 0,
        "hospital_discharge_offset": 240,
        "follow_up_offset": 9000,
    }
    return _in_days(usual | fields) | {"events": events, "codes": codes}


def dataset(*stays, outcomes=OUTCOMES, kinds=KINDS):
    """Stay ids are "0", "1" and so on, and each stay is a shard."""
    stays = [{"stay_id": str(at), "patient_id": f"p{at}"} | one for at, one in enumerate(stays)]
    shards = [
        pa.Table.from_pylist([row | {"stay_id": one["stay_id"]} for row in one["events"]], EVENTS)
        for one in stays
    ]
    diagnoses = [
        {"stay_id": one["stay_id"], "system": system, "code": code}
        for one in stays
        for system, code in one["codes"]
    ]
    return Dataset(
        Manifest("worked", list(outcomes), list(kinds)),
        pa.Table.from_pylist(stays, STAYS),
        [shard.sort_by("offset") for shard in shards],
        pa.Table.from_pylist(diagnoses, DIAGNOSES),
    )


def label(data, tasks=None, hours=24, **settings):
    return labelling.label(data, parse_question(tasks, hours, **settings))


def labels_of(task, *stays, **settings):
    """Label stays at a hospital that, in one more stay, records every variable."""
    witness = stay(*(event(name, 40, 1) for name in variables()))
    result = label(dataset(*stays, witness), task, cohort="all", **settings)
    assert result.table.num_rows == len(stays) + 1
    return result.table.column(2).to_pylist()[:-1]


def hourly(task, one, hours="all"):
    """Label one stay at several hours, at a hospital that records every measurement and drug."""
    witness = stay(*(event(name, 40, 1) for name in variables() if name != "sepsis_onset"), los=999)
    table = label(dataset(one, witness), task, hours, cohort="all").table
    return table.filter(pc.field("stay_id") == "0").column(2).to_pylist()


def runs(labels):
    """Shorten labels from hour 1 on to {the first hour of each run: its label}."""
    pairs = enumerate(zip(["", *labels], labels, strict=False), start=1)
    return {hour: label for hour, (before, label) in pairs if label != before}

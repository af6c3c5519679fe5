"""An adapter over rows written in a test, and one over generated rows that can be killed."""

import os
import signal
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

import pulse_interop as pi
from pulse_interop.adapters import Adapter, Options, VisitOptions

ADMITTED = datetime(2150, 3, 3, 14)
MAPPING = Path(__file__).with_name("invented.csv")


def at(hours):
    return ADMITTED + timedelta(hours=hours)


def stay(**fields):
    return {
        "stay_id": "1",
        "patient_id": "p",
        "admitted_at": at(0),
        "discharged_at": at(72),
    } | fields


def record(code, hours, value=None, unit=None, **fields):
    return {"stay_id": "1", "code": code, "time": at(hours), "value": value, "unit": unit} | fields


def frame(rows):
    names = {name: None for row in rows for name in row}
    return pa.table({name: [row.get(name) for row in rows] for name in names})


class Written(Adapter):
    name = "written"
    options_type = VisitOptions
    mappings = (MAPPING,)
    kinds = ("chart", "lab", "input")

    def stays(self):
        return frame(self.location["stays"])

    def parts(self):
        return [str(number) for number in range(len(self.location["parts"]))]

    def records(self, part):
        yield frame(self.location["parts"][int(part)])

    def diagnoses(self):
        return frame(self.location["diagnoses"]) if self.location["diagnoses"] else None

    def deaths(self):
        return frame(self.location["deaths"]) if self.location.get("deaths") else None


def convert(records=(), stays=None, diagnoses=None, parts=1, deaths=None, **options):
    pieces = [list(records)[part::parts] for part in range(parts)]
    rows = {"stays": stays or [stay()], "parts": pieces, "diagnoses": diagnoses, "deaths": deaths}
    return pi.convert(Written, rows, **options)


def hours(rows, column="offset"):
    """A column of days as hours, with None for what is unknown."""
    return [None if np.isnan(days) else round(days * 24, 6) for days in rows[column]]


def notes(dataset, table="events"):
    audit = dataset.audit()
    return audit[audit["table"] == table].groupby("note")["rows"].sum().to_dict()


def reasons(dataset, table="events"):
    audit = dataset.audit()
    return audit[audit["table"] == table].groupby("reason")["rows"].sum().to_dict()


def same_tables(one, other):
    return (
        pa.concat_tables(one.shards()).equals(pa.concat_tables(other.shards()))
        and one.stay_table.equals(other.stay_table)
        and one.diagnosis_table.equals(other.diagnosis_table)
        and one.audit_table.equals(other.audit_table)
        and one.manifest == other.manifest
    )


class GeneratedOptions(Options):
    rows: int = 20_000
    stays: int = 40


class Generated(Adapter):
    """Its location is a folder with `seed`. Files named `<act> <part>` beside it cause faults."""

    name = "generated"
    options_type = GeneratedOptions
    mappings = (MAPPING,)

    def stays(self):
        return pa.table({"stay_id": range(self.options.stays), "los": [3.0] * self.options.stays})

    def parts(self):
        return list("abcd")

    def records(self, part):
        beside = Path(self.location).parent
        with (beside / "reads").open("a") as log:
            log.write(part)
        if (beside / f"kill {part}").exists():
            (beside / f"kill {part}").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        while (beside / f"wait {part}").exists():
            time.sleep(0.05)
        random = np.random.default_rng([int(Path(self.location, "seed").read_text()), ord(part)])
        for start in range(0, self.options.rows, 200_000):
            rows = min(200_000, self.options.rows - start)
            yield pa.table(
                {
                    "stay_id": random.integers(self.options.stays, size=rows),
                    "offset": random.integers(-2000, 5000, rows) / 1440,
                    "code": pa.array(["hr", "sbp", "other"]).take(random.integers(3, size=rows)),
                    "value": random.normal(90, 60, rows).round(),
                }
            )

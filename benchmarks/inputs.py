"""Large inputs: each open demo's patients many times over, under new ids."""

import shutil
from collections.abc import Callable
from pathlib import Path

import polars as pl
from isal import igzip

import pulse_interop as pi
from benchmarks import fhir

# The tables that grow with the patients. The rest are copied once, for the peer to read.
GROWING = {
    "mimic-iv": {
        *("patients", "admissions", "transfers", "diagnoses_icd", "icustays", "labevents"),
        *("chartevents", "inputevents", "outputevents", "procedureevents"),
    },
    "omop": {
        *("person", "death", "observation_period", "visit_occurrence", "visit_detail"),
        *("measurement", "observation", "drug_exposure", "procedure_occurrence"),
        *("device_exposure", "condition_occurrence"),
    },
    "eicu": {
        *("patient", "diagnosis", "lab", "vitalperiodic", "vitalaperiodic", "nursecharting"),
        *("infusiondrug", "medication", "intakeoutput", "treatment"),
        *("respiratorycharting", "respiratorycare"),
    },
}
IDS = {
    *("subject_id", "hadm_id", "stay_id", "specimen_id", "orderid", "linkorderid", "icustay_id"),
    *("person_id", "visit_occurrence_id", "visit_detail_id", "measurement_id"),
    *("patientunitstayid", "patienthealthsystemstayid", "patientid", "infusionid"),
}
DEMOS = {"mimic-iv": "mimic-iv-demo", "omop": "mimic-iv-omop-demo/csv", "eicu": "eicu-demo"}


def input_of(source: str, copies: int, data: Path, work: Path) -> Path:
    """Return a folder with `copies` of a source's demo, writing it the first time."""
    folder = work / f"{source}-{copies}"
    if not folder.exists():
        draft = folder.with_suffix(".partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        WRITERS.get(source, _tables)(source, copies, data, draft)
        draft.rename(folder)
    return folder


def _renamed(rows: pl.DataFrame, copy: int) -> pl.DataFrame:
    # Addition would overflow OMOP's 64-bit ids.
    ids = [pl.col(name).cast(pl.Int64) ^ (copy << 32) for name in IDS & set(rows.columns)]
    people = [pl.col("uniquepid") + f"/{copy}"] if "uniquepid" in rows.columns else []
    return rows.with_columns(*ids, *people)


def _write_copies(rows: pl.DataFrame, copies: int, path: Path) -> None:
    with (igzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
        for copy in range(copies):
            file.write(_renamed(rows, copy).write_csv(include_header=copy == 0).encode())


def _tables(source: str, copies: int, data: Path, out: Path) -> None:
    demo = data / DEMOS[source]
    for file in demo.rglob("*.csv*"):
        path = out / file.relative_to(demo)
        path.parent.mkdir(exist_ok=True)
        if file.name.split(".")[0].lower() in GROWING[source]:
            rows = pl.read_csv(file, infer_schema=False)
            # The peer knows only OMOP 5.4's name.
            rows = rows.rename(
                {"discharge_to_concept_id": "discharged_to_concept_id"}, strict=False
            )
            _write_copies(rows, copies, path)
        else:
            shutil.copyfile(file, path.with_name(path.name.removeprefix("2b_")))


def _hirid(source: str, copies: int, data: Path, out: Path) -> None:
    """Write parts of about the published size: 3 million observations."""
    for table in ("general_table", "observation_tables", "pharma_records"):
        rows = pl.read_parquet(data / "hirid-sample" / table / "part-0.parquet")
        (out / table).mkdir()
        for part, first in enumerate(range(0, copies, 30)):
            together = pl.concat(_renamed(rows, copy) for copy in range(copies)[first : first + 30])
            together.write_parquet(out / table / f"part-{part}.parquet")


def _clif(source: str, copies: int, data: Path, out: Path) -> None:
    for file in (data / "clif-demo/2.1").glob("*.parquet"):
        rows = pl.read_parquet(file)
        ids = pl.col("^(patient|hospitalization|hospitalization_joined)_id$").cast(pl.String)
        renamed = (rows.lazy().with_columns(ids + f"-{copy}") for copy in range(copies))
        pl.concat(renamed).sink_parquet(out / file.name)


def _meds(source: str, copies: int, data: Path, out: Path) -> None:
    demo = data / "mimic-iv-meds-demo"
    shutil.copytree(demo / "metadata", out / "metadata")
    for file in demo.glob("data/*/*.parquet"):
        rows, path = pl.read_parquet(file), out / file.relative_to(demo)
        for copy in range(copies):
            _renamed(rows, copy).write_parquet(path.with_stem(f"{file.stem}-{copy}"), mkdir=True)


def _plain_tables(source: str, copies: int, data: Path, out: Path) -> None:
    demo = pi.convert("mimic-iv", data / DEMOS["mimic-iv"])
    stays = pl.from_pandas(demo.stays()).select("stay_id", "age", "sex", "los")
    events = pl.from_pandas(demo.events()).select("stay_id", "offset", "event", "value", "unit")
    _write_copies(stays, copies, out / "stays.csv")
    _write_copies(events, copies, out / "events.csv")


def _fhir(source: str, copies: int, data: Path, out: Path) -> None:
    fhir.write_copies(data / fhir.DEMO, out / "ndjson", copies)


def _p12(source: str, copies: int, data: Path, out: Path) -> None:
    """P12 does not grow: its sizes are one set and all three."""
    for name in "abc"[:copies]:
        for file in (f"set-{name}.tar.gz", f"Outcomes-{name}.txt"):
            shutil.copyfile(data / "p12" / file, out / file)


WRITERS: dict[str, Callable[[str, int, Path, Path], None]] = {
    "clif": _clif,
    "fhir": _fhir,
    "hirid": _hirid,
    "meds": _meds,
    "p12": _p12,
    "table": _plain_tables,
}

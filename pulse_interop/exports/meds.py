"""The Medical Event Data Standard, version 0.4.

MEDS tools cut a subject's history at `time`, so each row's time is when it became known.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Final

import polars as pl
import pyarrow as pa

from pulse_interop import __version__
from pulse_interop.exports.frames import integer_ids, write_frame
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.labels import targets
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.encoded import numbered

MEDS_VERSION: Final = "0.4.1"
SPLITS: Final = {"train": "train", "validation": "tuning", "test": "held_out"}
# Where a source with no dates is placed: plainly not a real time.
EPOCH: Final = datetime(2100, 1, 1)
DAYS_A_YEAR: Final = 365.25

_DATA: Final = pl.Schema(
    {
        "subject_id": pl.Int64(),
        "time": pl.Datetime("us"),
        "code": pl.Categorical(),
        "numeric_value": pl.Float32(),
        "text_value": pl.Categorical(),
        "stay_id": pl.Categorical(),
        "occurred_at": pl.Datetime("us"),
    }
)
_EVENT_COLUMNS: Final = (
    *("stay_id", "kind", "event", "unit", "value", "text"),
    *("offset", "known_offset", "end_offset", "amount", "amount_unit"),
)


def write_meds(dataset: Dataset, folder: Path, parts: pa.Table, labels: pa.Table) -> None:
    """Write every stay's events, the subjects' `parts`, and each task in `labels`."""
    stays = _placed(dataset, parts)
    codes: set[str] = set()
    for number, rows in enumerate(_whole_subjects(dataset, stays)):
        codes.update(rows["code"].unique())
        for (split,), own in stays.group_by("split"):
            chosen = rows.filter(pl.col("subject_id").is_in(own["subject_id"].implode()))
            if len(chosen):
                file = folder / "data" / (split or "unassigned") / f"{number}.parquet"
                write_frame(chosen, file, text_value=pa.large_string())

    metadata = folder / "metadata"
    splits = stays.select("subject_id", "split").drop_nulls().unique(maintain_order=True)
    write_frame(splits, metadata / "subject_splits.parquet")
    write_frame(_described(dataset, sorted(codes)), metadata / "codes.parquet")
    write_frame(
        stays.select("subject_id", "patient_id", "stay_id", "admitted_at"),
        metadata / "stays.parquet",
    )
    _write_labels(labels, stays, folder / "labels")
    about = {
        "dataset_name": dataset.manifest.source + (" (synthetic)" * dataset.manifest.synthetic),
        "dataset_version": dataset.manifest.fingerprint,
        "etl_name": "pulse-interop",
        "etl_version": __version__,
        "meds_version": MEDS_VERSION,
        "raw_source_id_columns": ["stay_id"],
        "other_extension_columns": ["occurred_at"],
        "tasks": sorted(task.name for task in folder.glob("labels/*")),
    }
    (metadata / "dataset.json").write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")


def _placed(dataset: Dataset, parts: pa.Table) -> pl.DataFrame:
    """Give each stay a subject, a time of admission and a split.

    Stays share a subject only if their order is known: otherwise a later one could pass as history.
    """
    stays = pl.DataFrame(dataset.stay_table).with_row_index("row")
    admitted = pl.col("admitted_at").fill_null(EPOCH)
    hospital_stays = stays.select("hospital_stay_id", "patient_id", "hospital_admission_offset")
    if not stays["admitted_at"].has_nulls():
        subjects = stays["patient_id"]
    elif len(hospital_stays.drop_nulls()) == len(stays) and (
        hospital_stays.n_unique(["hospital_stay_id", "patient_id"])
        == stays["hospital_stay_id"].n_unique()
    ):
        subjects = stays["hospital_stay_id"]
        admitted = EPOCH - _duration(pl.col("hospital_admission_offset"))
    else:
        subjects = stays["stay_id"]
    return (
        stays.join(pl.DataFrame(parts), on="stay_id", how="left", maintain_order="left")
        .with_columns(subject_id=integer_ids(subjects), admitted_at=admitted)
        .with_columns(
            split=pl.col("part").replace_strict(SPLITS, default=None).max().over("subject_id"),
            last_row=pl.col("row").max().over("subject_id"),
        )
    )


def _whole_subjects(dataset: Dataset, stays: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the rows shard by shard, holding back a subject who has a stay in a later shard."""
    held = pl.DataFrame(schema=_DATA)
    waiting = stays
    diagnoses = pl.DataFrame(dataset.diagnosis_table)
    for shard in dataset.shards(_EVENT_COLUMNS, encoded=True):
        events = pl.DataFrame(numbered(shard, dataset.stay_table))
        reached = pl.col("last_row") <= (events["stay_id"].max() if len(events) else -1)
        done, waiting = waiting.filter(reached), waiting.filter(~reached)
        rows = pl.concat([held, *_event_rows(events, stays)])
        complete = pl.col("subject_id").is_in(done["subject_id"].implode())
        held = rows.filter(~complete)
        yield _in_order(_stay_rows(done, diagnoses), rows.filter(complete))
    yield _in_order(_stay_rows(waiting, diagnoses), held)


def _in_order(*rows: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(rows).sort("subject_id", "time", maintain_order=True)


def _event_rows(events: pl.DataFrame, stays: pl.DataFrame) -> list[pl.DataFrame]:
    """An infusion's end and total are a row of their own, since they are known later."""
    owners = stays.select("subject_id", "admitted_at", pl.col("stay_id").cast(pl.Categorical))
    events = events.with_columns(owners[events["stay_id"]])
    starts = _rows(
        _coded(events, "unit"),
        time=_at("known_offset"),
        occurred_at=_at("offset"),
        numeric_value=pl.col("value"),
        text_value=pl.col("text"),
    )
    ended = events.filter(pl.col("end_offset").is_not_null() | pl.col("amount").is_not_null())
    ends = _rows(
        _coded(ended, "amount_unit", "_END"),
        time=_at(pl.max_horizontal("known_offset", "end_offset")),
        occurred_at=_at(pl.coalesce("end_offset", "offset")),
        numeric_value=pl.col("amount"),
    )
    return [starts, ends]


def _coded(events: pl.DataFrame, unit: str, suffix: str = "") -> pl.DataFrame:
    keys = ["kind", "event", unit]
    kind = pl.col("kind").cast(pl.String).str.to_uppercase() + suffix
    code = pl.concat_str(kind, "event", unit, separator="//", ignore_nulls=True)
    codes = events.select(keys).unique().with_columns(code=code.cast(pl.Categorical))
    return events.join(codes, on=keys, how="left", nulls_equal=True, maintain_order="left")


def _stay_rows(stays: pl.DataFrame, diagnoses: pl.DataFrame) -> pl.DataFrame:
    left = pl.max_horizontal("hospital_discharge_offset", "observed_until")
    death = pl.coalesce("death_offset", pl.when("died_in_hospital").then(left))
    of_stays = [
        _rows(stays, code=pl.lit("ICU_ADMISSION"), time="admitted_at", numeric_value="age"),
        _rows(stays, code=pl.lit("ICU_DISCHARGE"), time=_at("los")),
    ]
    subjects = stays.sort("admitted_at").with_columns(stay_id=None)
    times = {
        "MEDS_BIRTH": _at(-pl.col("age") * DAYS_A_YEAR).drop_nulls().first().over("subject_id"),
        "HOSPITAL_ADMISSION": _at("hospital_admission_offset"),
        "HOSPITAL_DISCHARGE": _at("hospital_discharge_offset"),
        "MEDS_DEATH": _at(death).max().over("subject_id"),
    }
    of_subjects = [_rows(subjects, code=pl.lit(code), time=time) for code, time in times.items()]
    # Diagnoses are coded after discharge.
    coded = stays.join(diagnoses, on="stay_id", maintain_order="left_right").with_columns(
        stay_id=None
    )
    icd = pl.format("DIAGNOSIS//{}//{}", pl.col("system").str.to_uppercase(), "code")
    timed = pl.concat([*of_subjects, *of_stays, _rows(coded, code=icd, time=_at(left))])
    sexes = subjects.drop_nulls("sex").unique("subject_id", keep="first", maintain_order=True)
    static = _rows(sexes, code="SEX//" + pl.col("sex"))
    return pl.concat([static, timed.drop_nulls("time").unique(maintain_order=True)])


def _rows(frame: pl.DataFrame, **columns: pl.Expr | str) -> pl.DataFrame:
    frame = frame.with_columns(**columns)
    absent = dict.fromkeys(name for name in _DATA if name not in frame.columns)
    return frame.with_columns(**absent).select(_DATA.names()).cast(_DATA)


def _at(days: pl.Expr | str) -> pl.Expr:
    return pl.col("admitted_at") + _duration(pl.col(days) if isinstance(days, str) else days)


def _duration(days: pl.Expr) -> pl.Expr:
    return (days * 86_400e6).round().cast(pl.Int64).cast(pl.Duration("us"))


def _described(dataset: Dataset, codes: list[str]) -> pl.DataFrame:
    audit = dataset.audit_table.select(["code", "label"]).drop_null().to_pydict()
    names = dict(zip(audit["code"], audit["label"], strict=True))
    names |= {name: variable.description for name, variable in variables().items()}
    item = pl.col("code").str.split("//").list.get(1, null_on_oob=True)
    return pl.DataFrame({"code": codes}, {"code": pl.String}).with_columns(
        description=item.replace_strict(names, default=None),
        parent_codes=pl.lit(None, pl.List(pl.String)),
    )


def _write_labels(labels: pa.Table, stays: pl.DataFrame, folder: Path) -> None:
    asked = pl.DataFrame(labels.select(["stay_id", "hour"])).join(
        stays, on="stay_id", maintain_order="left"
    )
    asked = asked.select("subject_id", prediction_time=_at(pl.col("hour") / 24))
    for target in targets(labels):
        if target.kind == "multiclass":
            columns = {target.name: pl.Series("integer_value", labels[target.name], pl.Int64)}
        elif target.kind == "regression":
            columns = {target.name: pl.Series("float_value", labels[target.name])}
        else:
            columns = {
                name: pl.Series("boolean_value", held, nan_to_null=True).cast(pl.Boolean)
                for name, held in zip(target.risk_columns, target.indicators(labels).T, strict=True)
            }
        for name, column in columns.items():
            write_frame(asked.with_columns(column).drop_nulls(), folder / name / "0.parquet")

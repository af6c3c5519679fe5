"""MEDS's subjects, and the rows that tell of their stays."""

from datetime import datetime
from typing import Final

import polars as pl
import pyarrow as pa

from pulse_interop.exports.frames import integer_ids
from pulse_interop.schemas.dataset import Dataset

SPLITS: Final = {"train": "train", "validation": "tuning", "test": "held_out"}
# Where a source with no dates is placed: plainly not a real time.
EPOCH: Final = datetime(2100, 1, 1)
DAYS_A_YEAR: Final = 365.25

_ROWS: Final = pl.Schema(
    {
        "subject_id": pl.Int64(),
        "time": pl.Datetime("us"),
        "code": pl.String(),
        "numeric_value": pl.Float32(),
        "stay_id": pl.String(),
        "last_row": pl.UInt32(),
    }
)


def placed(dataset: Dataset, parts: pa.Table) -> pl.DataFrame:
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
        .with_columns(
            subject_id=integer_ids(subjects),
            admitted_at=admitted,
            is_dated=pl.col("admitted_at").is_not_null(),
        )
        .with_columns(
            split=pl.col("part").replace_strict(SPLITS, default=None).max().over("subject_id"),
            last_row=pl.col("row").max().over("subject_id"),
        )
    )


def stay_rows(stays: pl.DataFrame, diagnoses: pl.DataFrame) -> pl.DataFrame:
    left = pl.max_horizontal("hospital_discharge_offset", "observed_until")
    death = pl.coalesce("death_offset", pl.when("died_in_hospital").then(left))
    of_stays = [
        _rows(stays, code=pl.lit("ICU_ADMISSION"), time="admitted_at", numeric_value="age"),
        _rows(stays, code=pl.lit("ICU_DISCHARGE"), time=time_at("los")),
    ]
    subjects = stays.sort("admitted_at").with_columns(stay_id=None)
    times = {
        "MEDS_BIRTH": time_at(-pl.col("age") * DAYS_A_YEAR).drop_nulls().first().over("subject_id"),
        "HOSPITAL_ADMISSION": time_at("hospital_admission_offset"),
        "HOSPITAL_DISCHARGE": time_at("hospital_discharge_offset"),
        "MEDS_DEATH": time_at(death).max().over("subject_id"),
    }
    of_subjects = [_rows(subjects, code=pl.lit(code), time=time) for code, time in times.items()]
    # Diagnoses are coded after discharge.
    coded = stays.join(diagnoses, on="stay_id", maintain_order="left_right").with_columns(
        stay_id=None
    )
    icd = pl.format("DIAGNOSIS//{}//{}", pl.col("system").str.to_uppercase(), "code")
    timed = pl.concat([*of_subjects, *of_stays, _rows(coded, code=icd, time=time_at(left))])
    sexes = subjects.drop_nulls("sex").unique("subject_id", keep="first", maintain_order=True)
    static = _rows(sexes, code="SEX//" + pl.col("sex"))
    return pl.concat([static, timed.drop_nulls("time").unique(maintain_order=True)])


def _rows(frame: pl.DataFrame, **columns: pl.Expr | str) -> pl.DataFrame:
    frame = frame.with_columns(**columns)
    absent = dict.fromkeys(name for name in _ROWS if name not in frame.columns)
    return frame.with_columns(**absent).select(_ROWS.names()).cast(_ROWS)


def time_at(days: pl.Expr | str) -> pl.Expr:
    return pl.col("admitted_at") + _duration(pl.col(days) if isinstance(days, str) else days)


def _duration(days: pl.Expr) -> pl.Expr:
    return (days * 86_400e6).round().cast(pl.Int64).cast(pl.Duration("us"))

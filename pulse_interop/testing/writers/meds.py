"""The synthetic hospital as MEDS, in the codes of the usual conversion of MIMIC-IV.

That has no times of release, only the final form of a corrected result, and no GCS total.
"""

import json
from pathlib import Path

import polars as pl

from pulse_interop.testing.hospital import Hospital
from pulse_interop.testing.writers.mimic_iv import event_tables


def write(hospital: Hospital, path: Path) -> Path:
    rows = pl.concat([*_of_stays(hospital), *_of_events(hospital)], how="diagonal_relaxed")
    rows = rows.cast({"numeric_value": pl.Float32}).sort("subject_id", "time", maintain_order=True)
    for (is_held_out,), subjects in rows.group_by(pl.col("subject_id") % 4 == 0):
        folder = path / "data" / ("held_out" if is_held_out else "train")
        folder.mkdir(parents=True, exist_ok=True)
        subjects.write_parquet(folder / "0.parquet")
    (path / "metadata").mkdir(exist_ok=True)
    about = {"dataset_name": "MIMIC-IV (invented patients)", "meds_version": "0.4.1"}
    (path / "metadata" / "dataset.json").write_text(json.dumps(about), encoding="utf-8")
    return path


def _of_stays(hospital: Hospital) -> list[pl.DataFrame]:
    stays = hospital.stays.rename({"patient_id": "subject_id", "stay_id": "icustay_id"})
    destination = pl.when("died_in_hospital").then(pl.lit("DIED")).otherwise(pl.lit("HOME"))
    version = pl.col("system").str.strip_prefix("icd")
    billed = stays.join(hospital.diagnoses, "hospital_stay_id")

    def rows(of: pl.DataFrame, code: pl.Expr, time: str | pl.Expr, *ids: str) -> pl.DataFrame:
        found = of.select("subject_id", *ids, time=time, code=code)
        return found.drop_nulls("time").unique(maintain_order=True)

    gender = "GENDER//" + pl.col("sex").str.head(1).str.to_uppercase()
    return [
        stays.select("subject_id", code=gender).unique(maintain_order=True),
        rows(stays, pl.lit("MEDS_BIRTH"), pl.datetime("birth_year", 1, 1)),
        rows(stays, pl.lit("HOSPITAL_ADMISSION//URGENT"), "hospital_admitted_at"),
        rows(stays, pl.lit("ICU_ADMISSION//MICU"), "admitted_at", "icustay_id"),
        rows(stays, pl.lit("ICU_DISCHARGE//MICU"), "discharged_at", "icustay_id"),
        rows(stays, "HOSPITAL_DISCHARGE//" + destination, "hospital_discharged_at"),
        rows(
            billed, pl.format("DIAGNOSIS//ICD//{}//{}", version, "code"), "hospital_discharged_at"
        ),
        rows(stays, pl.lit("MEDS_DEATH"), "died_at"),
    ]


def _of_events(hospital: Hospital) -> list[pl.DataFrame]:
    tables = event_tables(hospital)

    def measured(table: str, prefix: str) -> pl.DataFrame:
        number = pl.col("value").cast(float, strict=False)
        return tables[table].select(
            "subject_id",
            time="charttime",
            code=pl.format(prefix + "//{}//{}", "itemid", pl.col("valueuom").fill_null("UNK")),
            numeric_value=number,
            text_value=pl.when(number.is_null()).then(pl.col("value").cast(str)),
        )

    def edge(table: str, prefix: str, time: str, **columns: str) -> pl.DataFrame:
        code = pl.format(prefix + "//{}", "itemid")
        return tables[table].drop_nulls(time).select("subject_id", time=time, code=code, **columns)

    inputs, procedures = "icu/inputevents", "icu/procedureevents"
    rates = {"numeric_value": "rate", "unit": "rateuom"}
    amounts = {"numeric_value": "amount", "unit": "amountuom"}
    return [
        measured("hosp/labevents", "LAB"),
        measured("icu/chartevents", "LAB"),
        measured("icu/outputevents", "SUBJECT_FLUID_OUTPUT"),
        edge(inputs, "INFUSION_START", "starttime", order_id="orderid", **rates),
        edge(
            *(inputs, "INFUSION_END", "endtime"),
            order_id="orderid",
            statusdescription="statusdescription",
            **amounts,
        ),
        edge(procedures, "PROCEDURE//START", "starttime"),
        edge(procedures, "PROCEDURE//END", "endtime"),
    ]

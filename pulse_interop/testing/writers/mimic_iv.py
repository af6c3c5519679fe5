"""The synthetic hospital as MIMIC-IV's folders of gzipped CSV.

MIMIC-IV keeps only the final form of a corrected result, and charts no GCS total.
"""

from pathlib import Path
from typing import Final

import polars as pl

from pulse_interop.adapters.mimic_items import MAPPING, PREFIX
from pulse_interop.testing.hospital import Hospital
from pulse_interop.testing.writers.native_units import in_native_units

_UNITS: Final = {
    "hr": "bpm",
    "resp": "insp/min",
    "temp": "°F",
    "urine": "ml",
    "ph": "units",
    "norepi_rate": "mcg/kg/min",
    "dobu_rate": "mcg/kg/min",
    "adh_rate": "units/hour",
    **dict.fromkeys(["sbp", "map", "dbp"], "mmHg"),
    **dict.fromkeys(["po2", "pco2"], "mm Hg"),
    **dict.fromkeys(["na", "k", "bicar"], "mEq/L"),
    **dict.fromkeys(["wbc", "plt"], "K/uL"),
    **dict.fromkeys(["egcs", "vgcs", "mgcs"], None),
}
# Any other variable goes under its first item in the mapping.
_ITEMS: Final = {"temp": 223761, "fio2": 223835, "o2sat": 220277}


_SPECIMEN_TYPE: Final = 52033


def write(hospital: Hospital, path: Path) -> Path:
    for name, table in (_stay_tables(hospital) | event_tables(hospital)).items():
        file = path / f"{name}.csv.gz"
        file.parent.mkdir(parents=True, exist_ok=True)
        table.write_csv(file, datetime_format="%Y-%m-%d %H:%M:%S", compression="gzip")
    return path


def _stay_tables(hospital: Hospital) -> dict[str, pl.DataFrame]:
    stays = hospital.stays.rename({"patient_id": "subject_id", "hospital_stay_id": "hadm_id"})
    return {
        "hosp/patients": stays.unique("subject_id", keep="first", maintain_order=True).select(
            "subject_id",
            gender=pl.col("sex").str.head(1).str.to_uppercase(),
            anchor_age="age",
            anchor_year=pl.col("admitted_at").dt.year(),
            dod=pl.col("died_at").dt.date(),
        ),
        "hosp/admissions": stays.unique("hadm_id", maintain_order=True).select(
            "subject_id",
            "hadm_id",
            admittime="hospital_admitted_at",
            dischtime="hospital_discharged_at",
            deathtime=pl.when("died_in_hospital").then("died_at"),
            hospital_expire_flag=pl.col("died_in_hospital").cast(pl.Int8),
        ),
        "hosp/diagnoses_icd": hospital.diagnoses.select(
            hadm_id="hospital_stay_id",
            icd_code="code",
            icd_version=pl.col("system").str.strip_prefix("icd"),
        ),
        "icu/icustays": stays.select(
            "subject_id", "hadm_id", "stay_id", intime="admitted_at", outtime="discharged_at"
        ),
    }


def event_tables(hospital: Hospital) -> dict[str, pl.DataFrame]:
    items = (
        pl.read_csv(MAPPING)
        .select(
            "variable",
            "label",
            "table",
            itemid=pl.col("code").str.strip_prefix(PREFIX).cast(int, strict=False),
        )
        .drop_nulls("itemid")
    )
    first_item = pl.col("itemid").first().over("variable")
    chosen = items.filter(
        pl.col("itemid") == pl.col("variable").replace_strict(_ITEMS, default=first_item)
    )
    records = (
        in_native_units(hospital.records(superseded=False), _UNITS)
        .join(chosen, on="variable", maintain_order="left")
        .rename(
            {"patient_id": "subject_id", "hospital_stay_id": "hadm_id", "known_time": "storetime"}
        )
    )

    def rows(table: str, *ids: str, **columns: str | pl.Expr) -> pl.DataFrame:
        found = records.filter(table=table)
        return found.select("subject_id", "hadm_id", *ids, "itemid", "storetime", **columns)

    charted = {"charttime": "time", "value": "value", "valueuom": "unit"}
    timed = {"starttime": "time", "endtime": "end_time"}
    is_blood = pl.col("amount").is_not_null()
    statuses = {"entered-in-error": "Rewritten", "stopped": "Stopped"}
    specimens = records.drop_nulls("specimen").with_columns(
        itemid=_SPECIMEN_TYPE, value=pl.col("specimen").str.to_uppercase(), unit=None
    )
    records = pl.concat([records, specimens], how="vertical_relaxed").with_row_index("id")
    number = pl.col("value").cast(float, strict=False)
    is_lab = pl.col("table") == "labevents"
    return {
        "hosp/d_labitems": items.filter(is_lab).select("itemid", "label"),
        "hosp/labevents": rows("labevents", **charted, valuenum=number, labevent_id="id"),
        "icu/d_items": items.filter(~is_lab).select("itemid", "label"),
        "icu/chartevents": rows("chartevents", "stay_id", **charted, valuenum="value"),
        "icu/outputevents": rows("outputevents", "stay_id", **charted),
        "icu/inputevents": rows(
            "inputevents",
            "stay_id",
            **timed,
            amount="amount",
            amountuom=pl.when(is_blood).then(pl.lit("ml")),
            rate="value",
            rateuom=pl.when(~is_blood).then("unit"),
            ordercategoryname=pl.when(is_blood)
            .then(pl.lit("07-Blood Products"))
            .otherwise(pl.lit("01-Drips")),
            ordercategorydescription=pl.when(is_blood)
            .then(pl.lit("Continuous IV"))
            .otherwise(pl.lit("Continuous Med")),
            patientweight="weight",
            orderid="id",
            statusdescription=pl.col("status").replace_strict(statuses, default="FinishedRunning"),
        ),
        "icu/procedureevents": rows(
            "procedureevents",
            "stay_id",
            **timed,
            value=(pl.col("end_time") - pl.col("time")).dt.total_minutes(),
            valueuom=pl.lit("min"),
            ordercategoryname=pl.lit("Ventilation"),
            ordercategorydescription=pl.lit("ContinuousProcess"),
        ),
    }

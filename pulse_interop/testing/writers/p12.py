"""The synthetic hospital as the PhysioNet Challenge 2012 has it.

It holds the first 48 hours of the stays that lasted so long, with final results, the total GCS,
and no drugs. Outcomes are in whole days.
"""

from pathlib import Path
from typing import Final

import polars as pl

from pulse_interop.testing.hospital import Hospital
from pulse_interop.testing.writers.native_units import hourly_marks, in_native_units

_PARAMETERS: Final = {
    **{"height": "Height", "weight": "Weight", "hr": "HR", "resp": "RespRate", "temp": "Temp"},
    **{"sbp": "NISysABP", "map": "NIMAP", "dbp": "NIDiasABP", "o2sat": "SaO2", "fio2": "FiO2"},
    **{"tgcs": "GCS", "urine": "Urine", "mech_vent": "MechVent", "ph": "pH", "po2": "PaO2"},
    **{"pco2": "PaCO2", "lact": "Lactate", "na": "Na", "k": "K", "bicar": "HCO3", "mg": "Mg"},
    **{"glu": "Glucose", "crea": "Creatinine", "bun": "BUN", "hct": "HCT", "wbc": "WBC"},
    **{"plt": "Platelets", "bili": "Bilirubin", "alb": "Albumin"},
}
_MINUTES: Final = 48 * 60
_UNKNOWN: Final = -1


def write(hospital: Hospital, path: Path) -> Path:
    stays = hospital.stays.filter(_minutes("discharged_at") >= _MINUTES)
    rows = pl.concat([_descriptors(stays), _series(hospital, stays)])
    (path / "set-a").mkdir(parents=True, exist_ok=True)
    for (stay_id,), record in rows.partition_by("stay_id", as_dict=True).items():
        record.drop("stay_id").write_csv(path / "set-a" / f"{stay_id}.txt")
    outcomes: dict[str, pl.Expr | int] = {
        "RecordID": pl.col("stay_id"),
        "SAPS-I": _UNKNOWN,
        "SOFA": _UNKNOWN,
        "Length_of_stay": _minutes("hospital_discharged_at") // 1440,
        "Survival": (_minutes("died_at") // 1440).fill_null(_UNKNOWN),
        "In-hospital_death": pl.col("died_in_hospital").cast(pl.Int8),
    }
    stays.select(**outcomes).write_csv(path / "Outcomes-a.txt")
    return path


def _minutes(time: str) -> pl.Expr:
    return (pl.col(time) - pl.col("admitted_at")).dt.total_minutes()


def _descriptors(stays: pl.DataFrame) -> pl.DataFrame:
    described = stays.select(
        "stay_id", RecordID="stay_id", Age="age", Gender=(pl.col("sex") == "male").cast(pl.Int64)
    )
    return described.unpivot(index="stay_id").select(
        "stay_id", Time=pl.lit("00:00"), Parameter="variable", Value=pl.col("value").cast(pl.String)
    )


def _series(hospital: Hospital, stays: pl.DataFrame) -> pl.DataFrame:
    records = hospital.records(superseded=False).join(stays, "stay_id", how="semi")
    records = records.filter(pl.col("variable").is_in(list(_PARAMETERS)))
    native = hourly_marks(in_native_units(records, {"fio2": "fraction"}), "mech_vent")
    minute = _minutes("time")
    hours, minutes = (part.cast(pl.String).str.zfill(2) for part in (minute // 60, minute % 60))
    return (
        native.filter(minute.is_between(0, _MINUTES))
        .sort("stay_id", "time", "variable")
        .select(
            "stay_id",
            Time=hours + ":" + minutes,
            Parameter=pl.col("variable").replace_strict(_PARAMETERS),
            Value=pl.col("value").cast(pl.String),
        )
    )

"""The synthetic hospital as HiRID's raw stage, in SI units.

HiRID has no discharge time, no diagnoses, no haematocrit and no total GCS. Urine is a flow,
ventilation an hourly mark, and an infusion's dose is written when it has run.
"""

from pathlib import Path
from typing import Final

import polars as pl

from pulse_interop.testing.hospital import Hospital
from pulse_interop.testing.writers.native_units import hourly_marks, in_native_units

_VARIABLES: Final = {
    **{"hr": 200, "sbp": 100, "map": 110, "dbp": 120, "resp": 300, "o2sat": 4000, "temp": 410},
    **{"fio2": 2010, "egcs": 10000300, "vgcs": 10000100, "mgcs": 10000200, "urine": 10020000},
    **{"height": 10000450, "weight": 10000400, "mech_vent": 15001552, "ph": 20000300},
    **{"po2": 20000200, "pco2": 20001200, "lact": 24000524, "na": 20000400, "k": 20000500},
    **{"bicar": 20004200, "glu": 20005110, "crea": 20000600, "bun": 20004100, "hgb": 20000900},
    **{"wbc": 20000700, "plt": 20000110, "mg": 24000230, "ca": 20005100, "bili": 20004300},
    "alb": 24000605,
}
_DRUGS: Final = {
    **{"norepi_rate": 1000462, "adh_rate": 112, "dobu_rate": 426},
    **{"tx_rbc": 1000100, "tx_plt": 1000201},
}
_UNITS: Final = {
    **dict.fromkeys(("glu", "bun", "mg", "ca"), "mmol/L"),
    **{"crea": "umol/L", "bili": "umol/L", "hgb": "g/L", "alb": "g/L"},
    **{"norepi_rate": "µg/min", "dobu_rate": "mg/min", "adh_rate": "U/min"},
    **dict.fromkeys(("tx_rbc", "tx_plt"), "ml"),
}
_INVALIDATED, _VALID, _START, _STOP = 2, 8, 524, 776


def write(hospital: Hospital, path: Path) -> Path:
    records = in_native_units(hospital.records(), _UNITS)
    general = hospital.stays.select(
        patientid="stay_id",
        admissiontime="admitted_at",
        sex=pl.col("sex").str.head(1).str.to_uppercase(),
        age="age",
        discharge_status=pl.col("died_in_icu").replace_strict({True: "dead", False: "alive"}),
    )
    files = {
        "general_table.csv": general,
        "observation_tables/csv/part-0.csv": _observations(records),
        "pharma_records/csv/part-0.csv": _pharma(records),
    }
    for name, table in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        table.write_csv(path / name, datetime_format="%F %T")
    return path


def _observations(records: pl.DataFrame) -> pl.DataFrame:
    rows = hourly_marks(records.filter(pl.col("variable").is_in(list(_VARIABLES))), "mech_vent")
    previous = pl.col("time").shift().over("stay_id", "variable").fill_null(pl.col("admitted_at"))
    hours = (pl.col("time") - previous).dt.total_minutes() / 60
    return rows.sort("stay_id", "time", "known_time", "variable").select(
        patientid="stay_id",
        datetime="time",
        entertime="known_time",
        status=_VALID,
        stringvalue=pl.lit(None, pl.String),
        type=pl.when("revises").then(pl.lit("C")).when(kind="lab").then(pl.lit("F")),
        value=pl.when(variable="urine").then(pl.col("value") / hours).otherwise("value"),
        variableid=pl.col("variable").replace_strict(_VARIABLES),
    )


def _pharma(records: pl.DataFrame) -> pl.DataFrame:
    given = records.filter(pl.col("variable").is_in(list(_DRUGS))).with_row_index("infusionid")
    minutes = (pl.col("end_time") - pl.col("time")).dt.total_minutes()
    total = pl.coalesce("amount", pl.col("value") * minutes)
    edges = (("time", 0.0, _START), ("end_time", total, _STOP))
    return pl.concat(
        given.drop_nulls(time).select(
            "infusionid",
            patientid="stay_id",
            pharmaid=pl.col("variable").replace_strict(_DRUGS),
            givenat=time,
            enteredentryat=time,
            givendose=dose,
            doseunit=pl.col("unit").str.strip_suffix("/min"),
            recordstatus=status + _INVALIDATED * pl.col("status").eq_missing("entered-in-error"),
        )
        for time, dose, status in edges
    )

"""The synthetic hospital as eICU's folder of gzipped CSV.

eICU has no dates, no deaths after discharge and no intervals: an infusion is charted every hour
and as 0 when it stops, and ventilation every hour.
"""

from pathlib import Path
from typing import Final

import polars as pl

from pulse_interop.testing.hospital import Hospital
from pulse_interop.testing.writers.native_units import in_native_units

_PERIODIC: Final = {"hr": "heartrate", "resp": "respiration", "o2sat": "sao2"}
_APERIODIC: Final = {
    "sbp": "noninvasivesystolic",
    "map": "noninvasivemean",
    "dbp": "noninvasivediastolic",
}
_UNUSED_PERIODIC: Final = (
    *("temperature", "systemicsystolic", "systemicdiastolic", "systemicmean"),
    *("pasystolic", "padiastolic", "pamean", "cvp", "icp", "etco2"),
)
_GCS: Final = {"egcs": "Eyes", "vgcs": "Verbal", "mgcs": "Motor", "tgcs": "GCS Total"}
_LABS: Final = {
    "ph": ("pH", None),
    "po2": ("paO2", "mm Hg"),
    "pco2": ("paCO2", "mm Hg"),
    "lact": ("lactate", "mmol/L"),
    "na": ("sodium", "mmol/L"),
    "k": ("potassium", "mmol/L"),
    "bicar": ("bicarbonate", "mmol/L"),
    "glu": ("glucose", "mg/dL"),
    "crea": ("creatinine", "mg/dL"),
    "bun": ("BUN", "mg/dL"),
    "hgb": ("Hgb", "g/dL"),
    "hct": ("Hct", "%"),
    "wbc": ("WBC x 1000", "K/mcL"),
    "plt": ("platelets x 1000", "K/mcL"),
    "mg": ("magnesium", "mg/dL"),
    "ca": ("calcium", "mg/dL"),
    "bili": ("total bilirubin", "mg/dL"),
    "alb": ("albumin", "g/dL"),
}
_DRUGS: Final = {
    "norepi_rate": ("Norepinephrine", "mcg/min"),
    "adh_rate": ("Vasopressin", "units/min"),
    "dobu_rate": ("Dobutamine", "mcg/kg/min"),
}
_FLUIDS: Final = {
    "urine": "Output (ml)|Urine",
    "tx_rbc": "Intake (ml)|Blood Products (ml)|pRBCs",
    "tx_plt": "Intake (ml)|Blood Products (ml)|Platelets",
}
_KEYS: Final = {
    "nurseCharting": "nursingchartid",
    "respiratoryCharting": "respchartid",
    "respiratoryCare": "respcareid",
}
_STAY: Final = "patientunitstayid"


def write(hospital: Hospital, path: Path) -> Path:
    units = {variable: unit for variable, (_, unit) in (_LABS | _DRUGS).items()}
    records = in_native_units(hospital.records(), units).with_columns(
        pl.col("stay_id").alias(_STAY),
        minute=_minutes("time"),
        entered=_minutes("known_time"),
        end=_minutes("end_time"),
    )
    tables = {
        "patient": _patient(hospital.stays),
        "diagnosis": _diagnosis(hospital),
        "vitalPeriodic": _wide(records, _PERIODIC, _UNUSED_PERIODIC),
        "vitalAperiodic": _wide(records, _APERIODIC, ("paop", "cardiacoutput")),
        "nurseCharting": _nurse_charting(records),
        "lab": _lab(records),
        "infusionDrug": _infusion_drug(records),
        "intakeOutput": _intake_output(records),
        "respiratoryCharting": _respiratory_charting(records),
        "respiratoryCare": _empty(
            *("respcarestatusoffset", "airwaytype", "ventstartoffset", "ventendoffset"),
            *("priorventstartoffset", "priorventendoffset"),
        ),
        "treatment": _empty("treatmentoffset", "treatmentstring"),
        "medication": _empty(
            *("drugorderoffset", "drugstartoffset", "drugstopoffset", "drugordercancelled"),
            *("drugname", "drughiclseqno"),
        ),
    }
    path.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        key = _KEYS.get(name, f"{name.lower()}id")
        numbered = table if name == "patient" else table.with_row_index(key)
        numbered.write_csv(path / f"{name}.csv.gz", compression="gzip")
    return path


def _minutes(time: str) -> pl.Expr:
    return (pl.col(time) - pl.col("admitted_at")).dt.total_minutes()


def _named(records: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    """Keep the variables in `names`, and add each one's `name`."""
    name = pl.col("variable").replace_strict(names, default=None)
    return records.with_columns(name=name).drop_nulls("name")


def _hourly(intervals: pl.DataFrame) -> pl.DataFrame:
    minutes = pl.int_ranges("minute", "end", 60)
    return intervals.with_columns(minute=minutes).explode("minute").drop_nulls("minute")


def _empty(*columns: str) -> pl.DataFrame:
    return pl.DataFrame(schema=dict.fromkeys((_STAY, *columns), pl.String))


def _patient(stays: pl.DataFrame) -> pl.DataFrame:
    def status(died: str) -> pl.Expr:
        return pl.col(died).replace_strict({True: "Expired", False: "Alive"})

    return stays.select(
        pl.col("stay_id").alias(_STAY),
        patienthealthsystemstayid="hospital_stay_id",
        uniquepid="patient_id",
        hospitalid="site",
        gender=pl.col("sex").str.to_titlecase(),
        age="age",
        admissionheight="height",
        admissionweight="weight",
        hospitaladmitoffset=_minutes("hospital_admitted_at"),
        hospitaldischargeoffset=_minutes("hospital_discharged_at"),
        hospitaldischargestatus=status("died_in_hospital"),
        unitdischargeoffset=_minutes("discharged_at"),
        unitdischargestatus=status("died_in_icu"),
    )


def _diagnosis(hospital: Hospital) -> pl.DataFrame:
    codes = hospital.diagnoses.join(hospital.stays, on="hospital_stay_id", maintain_order="left")
    dotted = pl.col("code").str.replace(r"^(...)(.)", "${1}.${2}")
    return codes.select(pl.col("stay_id").alias(_STAY), icd9code=dotted)


def _wide(records: pl.DataFrame, names: dict[str, str], unused: tuple[str, ...]) -> pl.DataFrame:
    # A second reading in one minute needs a row of its own.
    repeat = pl.int_range(pl.len()).over(_STAY, "minute", "name")
    cells = {
        name: pl.col("value").filter(pl.col("name") == name).first() for name in names.values()
    }
    return (
        _named(records, names)
        .with_columns(repeat=repeat)
        .group_by(_STAY, "repeat", observationoffset="minute", maintain_order=True)
        .agg(**cells)
        .drop("repeat")
        .with_columns(**dict.fromkeys(unused))
    )


def _nurse_charting(records: pl.DataFrame) -> pl.DataFrame:
    fahrenheit = _named(records, {"temp": "Temperature (F)"})
    charted = pl.concat(
        [
            _named(records, _GCS | {"temp": "Temperature (C)"}),
            fahrenheit.with_columns(value=(pl.col("value") * 1.8 + 32).round(1)),
        ]
    )
    labels = {"temp": "Temperature"}
    return charted.select(
        _STAY,
        nursingchartoffset="minute",
        nursingchartentryoffset="entered",
        nursingchartcelltypevallabel=pl.col("variable").replace_strict(
            labels, default="Glasgow coma score"
        ),
        nursingchartcelltypevalname="name",
        nursingchartvalue="value",
    )


def _lab(records: pl.DataFrame) -> pl.DataFrame:
    return _named(records, {variable: name for variable, (name, _) in _LABS.items()}).select(
        _STAY,
        labresultoffset="minute",
        labname="name",
        labresult="value",
        labresulttext="value",
        labmeasurenamesystem="unit",
        labmeasurenameinterface="unit",
        labresultrevisedoffset="entered",
    )


def _infusion_drug(records: pl.DataFrame) -> pl.DataFrame:
    names = {variable: f"{name} ({unit})" for variable, (name, unit) in _DRUGS.items()}
    rates = _named(records, names)
    stops = rates.with_columns(minute="end", value=0.0)
    stops = stops.join(rates, on=[_STAY, "name", "minute"], how="anti", maintain_order="left")
    return pl.concat([_hourly(rates), stops]).select(
        _STAY, infusionoffset="minute", drugname="name", drugrate="value", patientweight="weight"
    )


def _intake_output(records: pl.DataFrame) -> pl.DataFrame:
    return _named(records, _FLUIDS).select(
        _STAY,
        intakeoutputoffset="minute",
        intakeoutputentryoffset="entered",
        cellpath="flowsheet|Flowsheet Cell Labels|I&O|" + pl.col("name"),
        cellvaluenumeric=pl.coalesce("amount", "value"),
    )


def _respiratory_charting(records: pl.DataFrame) -> pl.DataFrame:
    oxygen = _named(records, {"fio2": "FiO2"}).with_columns(pl.col("value").cast(pl.String) + "%")
    ventilated = _hourly(_named(records, {"mech_vent": "RT Vent On/Off"}))
    ventilated = ventilated.with_columns(entered="minute", value=pl.lit("Continued"))
    return pl.concat([oxygen, ventilated]).select(
        _STAY,
        respchartoffset="minute",
        respchartentryoffset="entered",
        respchartvaluelabel="name",
        respchartvalue="value",
    )

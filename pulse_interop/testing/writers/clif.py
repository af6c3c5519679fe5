"""The synthetic hospital as CLIF 3.0's tables, in CSV.

CLIF keeps only the final form of a corrected result, and charts ventilation as marks. A
hospitalisation takes the id of its first ICU stay.
"""

from pathlib import Path
from typing import Final

import polars as pl

from pulse_interop.adapters.clif.categories import MAPPING
from pulse_interop.testing.hospital import Hospital
from pulse_interop.testing.writers.native_units import hourly_marks, in_native_units

_UNITS: Final = {"fio2": "1", "adh_rate": "units/hour", "na": "mmol/L", "k": "mmol/L"}


def write(hospital: Hospital, path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    stays = hospital.stays.with_columns(
        hospitalization_id=pl.min("stay_id").over("hospital_stay_id")
    )
    tables = _stay_tables(hospital, stays) | _event_tables(hospital, stays)
    for name, table in tables.items():
        table.write_csv(path / f"clif_{name}.csv", datetime_format="%Y-%m-%dT%H:%M:%SZ")
    return path


def _stay_tables(hospital: Hospital, stays: pl.DataFrame) -> dict[str, pl.DataFrame]:
    admissions = stays.unique("hospitalization_id", keep="first", maintain_order=True)
    last_icu_end = pl.max("discharged_at").over("hospitalization_id")
    beds = {
        "icu": stays.with_columns(in_dttm="admitted_at", out_dttm="discharged_at"),
        "ward": stays.filter(
            pl.col("discharged_at") == last_icu_end, pl.col("hospital_discharged_at") > last_icu_end
        ).with_columns(in_dttm="discharged_at", out_dttm="hospital_discharged_at"),
    }
    return {
        "patient": stays.unique("patient_id", keep="first", maintain_order=True).select(
            "patient_id", sex_category="sex", death_dttm="died_at"
        ),
        "hospitalization": admissions.select(
            "patient_id",
            "hospitalization_id",
            admission_dttm="hospital_admitted_at",
            discharge_dttm="hospital_discharged_at",
            age_at_admission="age",
            discharge_category=pl.when("died_in_hospital")
            .then(pl.lit("expired"))
            .when(pl.col("followed_until").is_null())
            .then(pl.lit("still_admitted"))
            .otherwise(pl.lit("ltach")),
        ),
        "adt": pl.concat(
            rows.select(
                *("hospitalization_id", "in_dttm", "out_dttm"),
                hospital_id="site",
                location_category=pl.lit(location),
            )
            for location, rows in beds.items()
        ),
        "hospital_diagnosis": hospital.diagnoses.join(admissions, "hospital_stay_id").select(
            "hospitalization_id",
            diagnosis_code="code",
            diagnosis_code_format=pl.col("system").str.to_uppercase() + "CM",
        ),
    }


def _event_tables(hospital: Hospital, stays: pl.DataFrame) -> dict[str, pl.DataFrame]:
    steps = pl.col("code").str.split("/").list
    categories = (
        pl.read_csv(MAPPING)
        .unique("variable", keep="first", maintain_order=True)
        .select("variable", table=steps.get(1), category=steps.get(2))
    )
    records = (
        in_native_units(hospital.records(superseded=False), _UNITS)
        .join(categories, "variable", maintain_order="left")
        .join(stays.select("stay_id", "hospitalization_id"), "stay_id", maintain_order="left")
    )

    def rows(table: str, **columns: str | pl.Expr) -> pl.DataFrame:
        return records.filter(table=table).select("hospitalization_id", **columns)

    is_venous = pl.col("specimen").eq_missing("venous")
    return {
        "vitals": rows(
            "vitals",
            recorded_dttm="time",
            vital_category="category",
            vital_value="value",
            meas_site_name="specimen",
        ),
        "patient_assessments": rows(
            "assessments",
            recorded_dttm="time",
            assessment_category="category",
            numerical_value="value",
        ),
        "labs": rows(
            "labs",
            lab_collect_dttm="time",
            lab_result_dttm="known_time",
            lab_category=pl.when(is_venous).then(pl.lit("po2_mixed_venous")).otherwise("category"),
            lab_value_numeric="value",
            reference_unit="unit",
            lab_specimen_category=pl.lit("plasma_blood"),
        ),
        "output": rows(
            "output",
            recorded_dttm="time",
            output_group="category",
            output_value="value",
            output_unit="unit",
        ),
        "transfusion": rows(
            "transfusion",
            transfusion_start_dttm="time",
            transfusion_end_dttm="end_time",
            component_category="category",
            volume_transfused="amount",
            volume_unit=pl.lit("mL"),
        ),
        "medication_admin_continuous": _infusions(records.filter(table="infusions")),
        "respiratory_support": _respiratory_support(records.filter(table="respiratory_support")),
    }


def _infusions(records: pl.DataFrame) -> pl.DataFrame:
    orders = records.with_row_index("med_order_id")
    held = pl.col("status").eq_missing("stopped")
    starts = orders.with_columns(
        action=pl.lit("start"),
        group=pl.when(held).then(pl.lit("not_administered")).otherwise(pl.lit("administered")),
    )
    stops = orders.drop_nulls("end_time").with_columns(
        action=pl.lit("stop"), group=pl.lit("not_administered"), time="end_time", value=0.0
    )
    return pl.concat([starts, stops]).select(
        "hospitalization_id",
        "med_order_id",
        admin_dttm="time",
        med_category="category",
        med_route_category=pl.lit("iv"),
        med_dose="value",
        med_dose_unit="unit",
        mar_action_category="action",
        mar_action_group="group",
    )


def _respiratory_support(records: pl.DataFrame) -> pl.DataFrame:
    is_ventilation = pl.col("variable") == "mech_vent"
    marks = hourly_marks(records, "mech_vent").with_columns(
        device=pl.when(is_ventilation).then(pl.lit("imv")),
        fio2_set=pl.when(~is_ventilation).then("value"),
    )
    extubations = records.filter(is_ventilation).with_columns(
        time="end_time", device=pl.lit("nasal_cannula")
    )
    return pl.concat([marks, extubations], how="diagonal_relaxed").select(
        "hospitalization_id", "fio2_set", recorded_dttm="time", device_category="device"
    )

"""The synthetic hospital as OMOP CDM 5.4, with units as untidy as real ones.

OMOP has no release times, so it holds only final results.
"""

from pathlib import Path
from typing import Final

import polars as pl

from pulse_interop.adapters import standard_codes
from pulse_interop.adapters.omop.vocabulary import unit_codes
from pulse_interop.testing.hospital import NAME, Hospital
from pulse_interop.testing.writers.native_units import in_native_units

# Odd-numbered sites use American units, and even-numbered ones European.
_AMERICAN: Final = {
    **{"temp": "deg F", "weight": "lbs", "height": "inches", "hr": "bpm", "resp": "insp/min"},
    **{"sbp": "mmHg", "dbp": "mmHg", "map": "mm Hg", "wbc": "K/uL", "plt": "K/mcL"},
    **{"glu": "MG/DL", "crea": "mg/dl", "ca": "mEq/L", "na": "mEq/L", "ph": None},
    **{"norepi_rate": "mcg/min", "adh_rate": "units/hour", "dobu_rate": "mcg/kg/min"},
}
_EUROPEAN: Final = {
    **{"fio2": "fraction", "po2": "kPa", "pco2": "kPa", "wbc": "10*9/L", "plt": "G/L"},
    **{"crea": "µmol/l", "bili": "umol/L", "hgb": "g/L", "alb": "g/L", "hct": "L/L"},
    **dict.fromkeys(("glu", "bun", "ca", "mg", "na", "k", "bicar"), "mmol/L"),
    "norepi_rate": "µg/kg/min",
}
_EHR, _ADMINISTERED, _BILLED, _LAB = 32817, 32818, 32821, 32856
_ICU, _INPATIENT, _HOME, _DIED, _INTRAVENOUS = 32037, 9201, 8536, 4216643, 4171047


def write(hospital: Hospital, path: Path) -> Path:
    """Write a DuckDB file if `path` ends in .duckdb, and otherwise a folder of CSV."""
    return write_tables(tables(hospital), path)


def write_tables(frames: dict[str, pl.DataFrame], path: Path) -> Path:
    if path.suffix != ".duckdb":
        path.mkdir(parents=True, exist_ok=True)
        for name, frame in frames.items():
            frame.write_csv(path / f"{name}.csv", datetime_format="%F %T")
        return path

    import duckdb

    with duckdb.connect(path) as database:
        for name, frame in frames.items():
            database.from_arrow(frame.to_arrow()).create(name)
    return path


def tables(hospital: Hospital) -> dict[str, pl.DataFrame]:
    """Return the CDM's tables by name."""
    stays, records = hospital.stays, _records(hospital)
    sites = stays.select(care_site_id=pl.col("site").unique().sort())
    transfusion = pl.col("variable").str.starts_with("tx_")
    return {
        "cdm_source": pl.DataFrame({"cdm_source_name": [NAME], "cdm_version": ["5.4"]}),
        "care_site": sites.with_columns(care_site_name=pl.format("Site {}", "care_site_id")),
        **_people_and_visits(stays),
        "measurement": _measurement(records.filter(~pl.col("kind").is_in(["input", "procedure"]))),
        "drug_exposure": records.filter(~transfusion, kind="input").select(
            *_row("drug_exposure", "drug", _ADMINISTERED),
            *_period("drug_exposure", "time", "end_time"),
            quantity="value",
            dose_unit_source_value="unit",
            route_concept_id=_INTRAVENOUS,
            stop_reason="status",
        ),
        "device_exposure": records.filter(transfusion).select(
            *_row("device_exposure", "device", _EHR),
            *_period("device_exposure", "time", "end_time"),
            quantity="amount",
            unit_source_value="unit",
        ),
        "procedure_occurrence": records.filter(kind="procedure").select(
            *_row("procedure_occurrence", "procedure", _EHR),
            *_moment("procedure", "time"),
            *_moment("procedure_end", "end_time"),
        ),
        "condition_occurrence": _conditions(hospital),
    }


def _records(hospital: Hospital) -> pl.DataFrame:
    records = hospital.records(superseded=False)
    odd_sites = hospital.stays.filter(pl.col("site") % 2 == 1)["stay_id"]
    american = pl.col("stay_id").is_in(odd_sites.implode())
    native = [
        in_native_units(records.filter(american), _AMERICAN),
        in_native_units(records.filter(~american), _EUROPEAN),
    ]
    # A variable's first concept is its commonest, but a ventilator's setting is not ventilation.
    concepts = {
        row.variable: concept_id
        for concept_id, row in reversed(standard_codes.by_concept_id().items())
        if row.variable != "mech_vent" or row.text
    }
    return pl.concat(native).with_columns(concept_id=pl.col("variable").replace_strict(concepts))


def _row(table: str, prefix: str, type_concept: int | pl.Expr) -> list[pl.Expr]:
    type_concept = pl.lit(type_concept) if isinstance(type_concept, int) else type_concept
    return [
        pl.int_range(1, pl.len() + 1).alias(f"{table}_id"),
        pl.col("patient_id").alias("person_id"),
        pl.col("concept_id").alias(f"{prefix}_concept_id"),
        type_concept.alias(f"{prefix}_type_concept_id"),
        pl.col("variable").alias(f"{prefix}_source_value"),
        pl.col("hospital_stay_id").alias("visit_occurrence_id"),
    ]


def _moment(prefix: str, time: str) -> list[pl.Expr]:
    return [
        pl.col(time).dt.date().alias(f"{prefix}_date"),
        pl.col(time).alias(f"{prefix}_datetime"),
    ]


def _period(prefix: str, start: str, end: str) -> list[pl.Expr]:
    return [*_moment(f"{prefix}_start", start), *_moment(f"{prefix}_end", end)]


def _people_and_visits(stays: pl.DataFrame) -> dict[str, pl.DataFrame]:
    people = stays.unique("patient_id", keep="first", maintain_order=True)
    admissions = stays.unique("hospital_stay_id", keep="first", maintain_order=True)
    sexes = {"male": 8507, "female": 8532}
    return {
        "person": people.select(
            person_id="patient_id",
            gender_concept_id=pl.col("sex").replace_strict(sexes, default=0),
            year_of_birth="birth_year",
            race_concept_id=0,
            ethnicity_concept_id=0,
        ),
        "death": people.drop_nulls("died_at").select(
            pl.col("patient_id").alias("person_id"), *_moment("death", "died_at")
        ),
        "visit_occurrence": admissions.select(
            *_period("visit", "hospital_admitted_at", "hospital_discharged_at"),
            visit_occurrence_id="hospital_stay_id",
            person_id="patient_id",
            visit_concept_id=_INPATIENT,
            visit_type_concept_id=_EHR,
            care_site_id="site",
            discharged_to_concept_id=pl.when("died_in_hospital").then(_DIED).otherwise(_HOME),
        ),
        "visit_detail": stays.select(
            *_period("visit_detail", "admitted_at", "discharged_at"),
            visit_detail_id="stay_id",
            visit_occurrence_id="hospital_stay_id",
            person_id="patient_id",
            visit_detail_concept_id=_ICU,
            visit_detail_type_concept_id=_EHR,
        ),
    }


def _measurement(records: pl.DataFrame) -> pl.DataFrame:
    # As in a real ETL, only the units that were spelled properly got a concept.
    unit_concepts = {unit: concept for concept, unit in reversed(unit_codes().items())}
    named = pl.concat_str("variable", "specimen", separator=", ", ignore_nulls=True)
    return records.with_columns(variable=named).select(
        *_row("measurement", "measurement", pl.when(kind="lab").then(_LAB).otherwise(_EHR)),
        *_moment("measurement", "time"),
        value_as_number="value",
        unit_concept_id=pl.col("unit").replace_strict(unit_concepts, default=0),
        unit_source_value="unit",
    )


def _conditions(hospital: Hospital) -> pl.DataFrame:
    admissions = hospital.stays.unique("hospital_stay_id", keep="first")
    coded = hospital.diagnoses.join(admissions, "hospital_stay_id", maintain_order="left")
    dotted = pl.col("code").str.replace(r"^(...)(.)", "${1}.${2}")
    return coded.with_columns(concept_id=0, variable=dotted).select(
        *_row("condition_occurrence", "condition", _BILLED),
        *_moment("condition_start", "hospital_admitted_at"),
    )

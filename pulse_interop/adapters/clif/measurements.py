"""CLIF's vital signs, labs, assessments and outputs."""

from collections.abc import Iterator
from typing import Final

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.clif.categories import category, coded, fixed_units
from pulse_interop.tables import CODE, NUMBER, WRITTEN_TIME, Tables

RECORDED: Final = {"hospitalization_id": CODE, "recorded_dttm": WRITTEN_TIME}

_LABS: Final = {
    "hospitalization_id": CODE,
    "lab_collect_dttm": WRITTEN_TIME,
    "lab_result_dttm": WRITTEN_TIME,
    "lab_category": CODE,
}
_OPTIONAL_OF_LABS: Final = {
    "lab_value_numeric": NUMBER,
    **dict.fromkeys(("lab_value", "lab_name", "reference_unit", "lab_specimen_category"), CODE),
}
_GCS_VERBAL, _GCS_TOTAL = "clif/assessments/gcs_verbal", "clif/assessments/gcs_total"


def record_of(names: columns.Column) -> pa.Array:
    """CLIF's rows have no ids, so equal rows count once unless the site names them apart."""
    return pl.Series(columns.encoded(names).cast(pa.string())).hash().to_arrow()


def vitals(tables: Tables, table: str, part: str) -> Iterator[pa.Table]:
    wanted = {**RECORDED, "vital_category": CODE, "vital_value": NUMBER}
    optional = {"measured_dttm": WRITTEN_TIME, "vital_name": CODE, "meas_site_name": CODE}
    for rows in tables.batches(table, wanted, optional, part):
        codes = coded("vitals", rows["vital_category"])
        times = {"time": rows["recorded_dttm"]}
        if pc.any(has_both := pc.struct_field(rows["measured_dttm"], "time").is_valid()).as_py():
            measured = pc.if_else(has_both, rows["measured_dttm"], rows["recorded_dttm"])
            times = {"time": measured, "known_time": rows["recorded_dttm"]}
        yield pa.table(
            {
                "stay_id": rows["hospitalization_id"],
                **times,
                "code": codes,
                "value": rows["vital_value"],
                "unit": fixed_units(codes),
                "specimen": rows["meas_site_name"],
                "record": record_of(rows["vital_name"]),
            }
        )


def labs(tables: Tables, table: str, part: str) -> Iterator[pa.Table]:
    for rows in tables.batches(table, _LABS, _OPTIONAL_OF_LABS, part):
        codes, specimen = coded("labs", rows["lab_category"]), rows["lab_specimen_category"]
        is_other_fluid = columns.among(category(specimen), ["bal", "other"])
        # A site that has not converted a result to CLIF's unit says so in the row.
        has_unit = columns.matching(rows["reference_unit"], r"(?i)^\s*[^\s(]")
        yield pa.table(
            {
                "stay_id": rows["hospitalization_id"],
                "time": rows["lab_collect_dttm"],
                "known_time": rows["lab_result_dttm"],
                "code": codes,
                "kind": columns.constant("lab", len(rows)),
                "value": pc.coalesce(rows["lab_value_numeric"], columns.numbers(rows["lab_value"])),
                "text": columns.wording(rows["lab_value"]),
                "unit": columns.either(has_unit, rows["reference_unit"], fixed_units(codes)),
                "specimen": columns.either(
                    is_other_fluid, columns.constant("body fluid", len(rows)), specimen
                ),
                "record": record_of(rows["lab_name"]),
            }
        )


def assessments(tables: Tables, table: str, part: str) -> Iterator[pa.Table]:
    wanted = {**RECORDED, "assessment_category": CODE, "numerical_value": NUMBER}
    totals, intubations = [], []
    for rows in tables.batches(table, wanted, {"categorical_value": CODE}, part):
        codes = coded("assessments", rows["assessment_category"])
        is_zero = pc.equal(rows["numerical_value"], 0).fill_null(False)
        intubated = pc.and_(columns.among(codes, [_GCS_VERBAL]), is_zero)
        records = pa.table(
            {
                "stay_id": rows["hospitalization_id"],
                "time": rows["recorded_dttm"],
                "code": codes,
                "value": pc.if_else(intubated, None, rows["numerical_value"]),
                "text": columns.either(
                    intubated, columns.constant("intubated", len(rows)), rows["categorical_value"]
                ),
                "record": pa.repeat(pa.scalar(1, pa.uint64()), len(rows)),
            }
        )
        is_total = columns.among(codes, [_GCS_TOTAL])
        totals.append(records.filter(is_total))
        intubations.append(_moments(records.filter(intubated)))
        yield records.filter(pc.invert(is_total))
    if totals:
        yield _without_assumed_totals(pa.concat_tables(totals), pl.concat(intubations))


def _without_assumed_totals(totals: pa.Table, intubations: pl.DataFrame) -> pa.Table:
    """Beside a verbal score of 0, sites write a total that is assumed, such as 15."""
    marked = intubations.unique().with_columns(assumed=True)
    found = _moments(totals).join(marked, ["stay", "time"], how="left", maintain_order="left")
    reason = "a total assumed for an intubated patient"
    return totals.append_column("drop", columns.where(found["assumed"].to_arrow(), reason))


def _moments(records: pa.Table) -> pl.DataFrame:
    stays, times = records["stay_id"].cast(pa.string()), pc.struct_field(records["time"], "time")
    return pl.DataFrame(pa.table({"stay": stays, "time": times}))


def outputs(tables: Tables, table: str, part: str) -> Iterator[pa.Table]:
    wanted = {**RECORDED, "output_group": CODE, "output_value": NUMBER, "output_unit": CODE}
    for rows in tables.batches(table, wanted, {"output_name": CODE, "lda_id": CODE}, part):
        yield pa.table(
            {
                "stay_id": rows["hospitalization_id"],
                "time": rows["recorded_dttm"],
                "code": coded("output", rows["output_group"]),
                "kind": columns.constant("output", len(rows)),
                "value": rows["output_value"],
                "unit": rows["output_unit"],
                "record": pc.add(record_of(rows["output_name"]), record_of(rows["lda_id"])),
            }
        )

"""CLIF's drugs, respiratory support, transfusions and cultures."""

from collections.abc import Iterator
from typing import Final

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.clif.categories import category, coded, mapped_codes
from pulse_interop.adapters.clif.measurements import RECORDED, record_of
from pulse_interop.tables import CODE, NUMBER, TEXT, WRITTEN_TIME, Tables

_GIVEN: Final = {
    "hospitalization_id": CODE,
    "admin_dttm": WRITTEN_TIME,
    "med_category": CODE,
    "med_dose": NUMBER,
    "med_dose_unit": CODE,
}
_OPTIONAL_OF_GIVEN: Final = dict.fromkeys(
    ("med_order_id", "med_group", "med_route_category", "mar_action_category", "mar_action_group"),
    CODE,
)
_SETTINGS: Final = (
    *("fio2_set", "lpm_set", "peep_set", "tidal_volume_set", "resp_rate_set"),
    *("pressure_support_set", "tidal_volume_obs", "resp_rate_obs", "plateau_pressure_obs"),
    *("peak_inspiratory_pressure_obs", "minute_vent_obs", "mean_airway_pressure_obs"),
)
# In the words of the shared table of ventilator modes.
_VENTILATION: Final = {
    "imv": "invasive",
    **dict.fromkeys(("nippv", "cpap"), "noninvasive"),
    **dict.fromkeys(("high_flow_nc", "hfnc", "face_mask", "nasal_cannula", "room_air"), "off"),
    **dict.fromkeys(("trach_collar", "t_piece", "blow_by"), "off"),
}


def infusions(tables: Tables, table: str, part: str) -> Iterator[pa.Table]:
    """A rate is charted only when it changes, so those of mapped drugs are given their ends."""
    mapped = []
    for rows in tables.batches(table, _GIVEN, _OPTIONAL_OF_GIVEN, part):
        action = category(rows["mar_action_category"])
        stops = columns.among(action, ["stop"])
        in_a_vein = pc.invert(
            columns.among(category(rows["med_route_category"]), ["im", "inhaled"])
        )
        codes = columns.either(
            in_a_vein,
            coded("infusions", rows["med_category"]),
            coded("infusions_by_other_routes", rows["med_category"]),
        )
        records = pa.table(
            {
                **_given(rows),
                "code": codes,
                "value": pc.if_else(stops, 0.0, rows["med_dose"]),
                "unit": rows["med_dose_unit"],
                "status": columns.first_of(
                    {"stopped": stops, "held": _withheld(rows), "running": _is_start(action)}
                ),
            }
        )
        is_mapped = columns.among(codes, mapped_codes())
        mapped.append(records.filter(is_mapped))
        yield records.filter(pc.invert(is_mapped)).drop_columns("status")
    if mapped:
        yield _with_ends(pa.concat_tables(mapped))


def _is_start(action: columns.Column) -> pa.BooleanArray:
    return columns.among(action, ["start"])


def _with_ends(records: pa.Table) -> pa.Table:
    """End each rate at its order's next row, unless that is a new start after no stop."""
    plain = {name: records[name].cast(TEXT) for name in ("stay_id", "code", "status")}
    time = pc.struct_field(records["time"], "time")
    rows = pl.DataFrame(pa.table({**plain, "time": time, "order": records["record"]}))
    order, status = ["stay_id", "code", "order"], pl.col("status")
    # What happens first at one time is what ends the rate before it.
    moments = rows.with_row_index("row").sort("time", status.ne_missing("stopped"))
    moments = moments.group_by(*order, "time", maintain_order=True).agg(
        pl.first("row", "status"), runs=status.is_null().any() | (status == "running").any()
    )
    following = pl.when(status.shift(-1).ne_missing("running")).then(pl.col("row").shift(-1))
    moments = moments.select(
        *order, "time", ending=following.over(order), ends_a_rate=pl.col("runs").shift().over(order)
    )
    rows = rows.join(moments, [*order, "time"], how="left", maintain_order="left").select(
        ending=pl.when(status.is_null() | (status == "running")).then("ending"),
        is_an_end=(status == "stopped") & pl.col("ends_a_rate"),
        is_held=status == "held",
    )
    return (
        records.drop_columns("status")
        .append_column("end_time", records["time"].take(rows["ending"].to_arrow()))
        .append_column("status", columns.where(rows["is_held"].to_arrow(), "held"))
        .append_column("drop", columns.where(rows["is_an_end"].to_arrow(), "the end of a rate"))
    )


def doses(tables: Tables, table: str, part: str) -> Iterator[pa.Table]:
    for rows in tables.batches(table, _GIVEN, _OPTIONAL_OF_GIVEN, part):
        yield pa.table(
            {
                **_given(rows),
                "code": coded("doses", rows["med_category"]),
                "synonyms": coded("dose_groups", rows["med_group"]),
                "amount": rows["med_dose"],
                "amount_unit": rows["med_dose_unit"],
                "status": columns.where(_withheld(rows), "not given"),
            }
        )


def _given(rows: pa.Table) -> dict[str, columns.Column]:
    return {
        "stay_id": rows["hospitalization_id"],
        "time": rows["admin_dttm"],
        "kind": columns.constant("input", len(rows)),
        "record": record_of(rows["med_order_id"]),
    }


def _withheld(rows: pa.Table) -> pa.BooleanArray:
    return pc.or_(
        columns.among(category(rows["mar_action_category"]), ["not_given"]),
        columns.among(category(rows["mar_action_group"]), ["not_administered"]),
    )


def respiratory_support(tables: Tables, table: str, part: str) -> Iterator[pa.Table]:
    wanted = {**RECORDED, "device_category": CODE}
    codes = {name: f"clif/respiratory_support/{name}" for name in _SETTINGS}
    for rows in tables.batches(table, wanted, dict.fromkeys(_SETTINGS, NUMBER), part):
        shared = {
            "stay_id": rows["hospitalization_id"],
            "time": rows["recorded_dttm"],
            "record": pa.array(np.ones(len(rows), np.uint64)),
        }
        yield from columns.melted(
            pa.table({**shared, **{name: rows[name] for name in codes}}), codes
        )
        mode = columns.translated(category(rows["device_category"]), _VENTILATION)
        device = columns.constant("clif/respiratory_support/device", len(rows))
        yield pa.table({**shared, "code": device, "text": mode}).filter(mode.is_valid())


def transfusions(tables: Tables, table: str, part: str) -> Iterator[pa.Table]:
    wanted = {
        "hospitalization_id": CODE,
        "transfusion_start_dttm": WRITTEN_TIME,
        "transfusion_end_dttm": WRITTEN_TIME,
        "component_category": CODE,
    }
    optional = {"volume_transfused": NUMBER, "volume_unit": CODE, "product_code": CODE}
    for rows in tables.batches(table, wanted, optional, part):
        yield pa.table(
            {
                "stay_id": rows["hospitalization_id"],
                "time": rows["transfusion_start_dttm"],
                "end_time": rows["transfusion_end_dttm"],
                "code": coded("transfusion", rows["component_category"]),
                "kind": columns.constant("input", len(rows)),
                "amount": rows["volume_transfused"],
                "amount_unit": rows["volume_unit"],
                "record": record_of(rows["product_code"]),
            }
        )


def cultures(tables: Tables, table: str, part: str) -> Iterator[pa.Table]:
    """Read only that a sample was taken. It has a row for each method and organism."""
    wanted = {"hospitalization_id": CODE, "collect_dttm": WRITTEN_TIME, "fluid_category": CODE}
    for rows in tables.batches(table, wanted, part=part):
        fluids = columns.either(
            rows["fluid_category"].is_valid(),
            rows["fluid_category"],
            columns.constant("unstated", len(rows)),
        )
        yield pa.table(
            {
                "stay_id": rows["hospitalization_id"],
                "time": rows["collect_dttm"],
                "code": coded("cultures", fluids),
                "record": pa.array(np.ones(len(rows), np.uint64)),
            }
        )

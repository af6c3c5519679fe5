"""Canonical values as a source would write them."""

from collections.abc import Mapping

import polars as pl

from pulse_interop.harmonize.units import conversion
from pulse_interop.schemas.variables import variables


def in_native_units(records: pl.DataFrame, units: Mapping[str, str | None]) -> pl.DataFrame:
    """Restate each `value` in its variable's entry of `units`, and add that as `unit`.

    `records` is `Hospital.records()` or some of its rows. A variable that is not in `units` keeps
    its canonical unit. Values are not rounded, so that they convert back to the same numbers.
    """
    scales = []
    for name in records["variable"].unique():
        variable = variables()[name]
        unit = units.get(name, variable.unit)
        if unit == variable.unit:
            scales.append((name, unit, 1.0, 0.0, False))
        elif found := conversion(variable, unit):
            scales.append((name, unit, found.factor, found.shift, found.per_weight))
        else:
            raise ValueError(f"{name} cannot be written in {unit}")
    schema = pl.Schema(
        {"variable": str, "unit": str, "factor": float, "shift": float, "per_weight": bool}
    )
    whole = pl.col("value") * pl.when("per_weight").then("weight").otherwise(1)
    return (
        records.join(pl.DataFrame(scales, schema, orient="row"), "variable", maintain_order="left")
        .with_columns(value=(whole - pl.col("shift")) / pl.col("factor"))
        .drop("factor", "shift", "per_weight")
    )


def hourly_marks(records: pl.DataFrame, variable: str) -> pl.DataFrame:
    """Restate `variable`'s periods as a 1 every hour, for a source that records no ends."""
    is_period = (pl.col("variable") == variable) & pl.col("end_time").is_not_null()
    hours = pl.datetime_ranges("time", "end_time", "1h", closed="left")
    marks = records.filter(is_period).with_columns(time=hours).explode("time").drop_nulls("time")
    marks = marks.with_columns(known_time="time", end_time=None, value=1.0)
    return pl.concat([records.filter(~is_period), marks], how="vertical_relaxed")

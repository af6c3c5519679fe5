"""The CDM writes each moment as a date and, optionally, a datetime. Here they become one time."""

from typing import Final

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.columns import Column, per_value
from pulse_interop.schemas.encoded import one_array
from pulse_interop.tables import WRITTEN_TIME, Columns, Tables

_CLOCK: Final = r"(?:^|[ T])(?P<hours>\d\d?):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?(?:\.\d*)?$"


def both_columns(*moments: str) -> Columns:
    return {f"{one}_{form}": WRITTEN_TIME for one in moments for form in ("date", "datetime")}


def required_column(tables: Tables, table: str, moment: str) -> Columns:
    """The CDM requires `<moment>_date`, but an export may have kept only `<moment>_datetime`."""
    timed = f"{moment}_datetime" in tables.columns(table)
    return {f"{moment}_datetime" if timed else f"{moment}_date": WRITTEN_TIME}


def written(rows: pa.Table | pa.RecordBatch, moment: str) -> pa.StructArray:
    """Return a moment's datetime or, where it has none, its date."""
    stated = one_array(rows[f"{moment}_datetime"])
    times = pc.struct_field(stated, "time")
    if not times.null_count:
        return stated
    dates = one_array(rows[f"{moment}_date"])
    time, _, utc_offset = dates.flatten()
    # Some databases have no type for a date, and some sites put a time in the date's column.
    local, is_date = _local(dates), _is_midnight(dates)
    claims = pc.if_else(is_date, local, time), is_date, pc.if_else(is_date, None, utc_offset)
    return pc.if_else(times.is_valid(), stated, _struct(*claims))


def with_clock(times: pa.StructArray, clocks: Column) -> pa.StructArray:
    """Add `measurement_time`, such as 14:30, to the times that are a date or a midnight."""
    if clocks.null_count == len(clocks):
        return times
    since_midnight = per_value(clocks, _since_midnight)
    applies = pc.and_(_is_midnight(times), since_midnight.is_valid())
    time, is_date, utc_offset = times.flatten()
    time = pc.if_else(applies, pc.add(time, since_midnight), time)
    return _struct(time, pc.and_not(is_date, applies), utc_offset)


def clock(name: str) -> pl.Expr:
    """Return what the clock read at a written time. A date is its midnight."""
    time, utc_offset = (pl.col(name).struct.field(field) for field in ("time", "utc_offset"))
    return time + pl.duration(minutes=utc_offset.fill_null(0))


def _local(times: pa.StructArray) -> pa.Array:
    time, _, utc_offset = times.flatten()
    seconds = pc.multiply(utc_offset.fill_null(0).cast(pa.int64()), 60)
    return pc.add(time, seconds.cast(pa.duration("s")))


def _is_midnight(times: pa.StructArray) -> pa.Array:
    local = _local(times)
    return pc.equal(local, pc.floor_temporal(local, unit="day"))


def _struct(*claims: pa.Array) -> pa.StructArray:
    return pa.StructArray.from_arrays(claims, fields=WRITTEN_TIME.fields, mask=claims[0].is_null())


def _since_midnight(texts: pa.Array) -> pa.Array:
    hours, minutes, seconds = (
        pc.utf8_lpad(part, 1, "0").cast(pa.int64())
        for part in pc.extract_regex(texts, _CLOCK).flatten()
    )
    total = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)
    return total.cast(pa.duration("s"))

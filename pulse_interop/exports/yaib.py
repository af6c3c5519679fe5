"""YAIB's static, hourly and outcome tables, for one task."""

from pathlib import Path
from typing import Final

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pulse_interop.exports.frames import integer_ids, write_frame
from pulse_interop.schemas.cut import is_known
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import numbered, only_variables
from pulse_interop.tasks.cohorts import CUT_COLUMNS, YAIB_STATIC, yaib_hourly_variables
from pulse_interop.tasks.outcomes import in_seconds
from pulse_interop.tasks.times import HOUR

# An amount, not a level.
SUMMED: Final = "urine"


def hourly(events: pa.Table | pl.DataFrame, *, like_yaib: bool = False) -> pl.DataFrame:
    """Return `stay_id`, `hour` and each of YAIB's 48 hourly variables, for the hours with a value.

    A cell is the median of the hour's values, or for urine their sum. With `like_yaib`, the hour
    before admission shares bin 0 with the hour after it.
    """
    names = yaib_hourly_variables()
    time = in_seconds("offset")
    hour = time.sign() * (time.abs() // HOUR) if like_yaib else time // HOUR
    cells = (
        pl.DataFrame(events)
        .drop_nulls("value")
        .group_by("stay_id", "event", hour=hour)
        .agg(median=pl.median("value"), total=pl.sum("value"))
        .with_columns(pl.col("event").cast(pl.String))
        .filter(pl.col("event").is_in(names))
        .with_columns(value=pl.when(event=SUMMED).then("total").otherwise("median"))
    )
    wide = cells.pivot("event", on_columns=names, index=["stay_id", "hour"], values="value")
    return wide.sort("stay_id", "hour")


def write_yaib(
    dataset: Dataset, folder: Path, labels: pa.Table, hours: int, *, like_yaib: bool = False
) -> None:
    """Write the stays that have the label in `labels`' second column, as known at `hours`."""
    stays = pl.DataFrame(dataset.stay_table).rename({"stay_id": "source_stay_id"})
    ids = integer_ids(stays["source_stay_id"])
    outcomes = pl.DataFrame(labels.rename_columns(["source_stay_id", "label"])).drop_nulls()
    stays = (
        stays.with_columns(row=pl.int_range(pl.len(), dtype=pl.Int32), stay_id=_narrowed(ids))
        .join(outcomes, on="source_stay_id", maintain_order="left")
        .with_columns(pl.col("sex").str.to_titlecase(), pl.col("label").cast(pl.Int32))
    )
    # YAIB's last bin runs to the end of the hour that starts at the prediction.
    until = hours + 1 - 1 / HOUR / 2 if like_yaib else hours
    firsts = [pl.DataFrame(schema={"row": pl.Int32} | dict.fromkeys(YAIB_STATIC, pl.Float64))]
    with pq.ParquetWriter(folder / "dyn.parquet", _dyn_schema(stays)) as writer:
        waiting = stays.select("row", "stay_id")
        for shard in dataset.shards([*CUT_COLUMNS, "event", "value"], encoded=True):
            shard = only_variables(shard, [*yaib_hourly_variables(), *YAIB_STATIC])
            known = shard.filter(is_known(shard, until, draw_times=like_yaib))
            events = pl.DataFrame(numbered(known, dataset.stay_table))
            first = {name: pl.col("value").filter(event=name).first() for name in YAIB_STATIC}
            firsts.append(events.group_by(row="stay_id").agg(**first))
            done = pl.col("row") <= (events["stay_id"].max() if len(events) else -1)
            _write_grid(writer, waiting.filter(done), hourly(events, like_yaib=like_yaib), hours)
            waiting = waiting.filter(~done)
        _write_grid(writer, waiting, None, hours)

    static = stays.join(pl.concat(firsts), on="row", how="left", maintain_order="left")
    write_frame(static.select("stay_id", "age", "sex", *YAIB_STATIC), folder / "sta.parquet")
    write_frame(stays.select("stay_id", "label"), folder / "outc.parquet")
    write_frame(stays.select("stay_id", "source_stay_id", "patient_id"), folder / "ids.parquet")


def _narrowed(ids: pl.Series) -> pl.Series:
    """YAIB's ids are 32-bit, where they fit."""
    narrow = ids.cast(pl.Int32, strict=False)
    return ids if narrow.has_nulls() else narrow


def _dyn_schema(stays: pl.DataFrame) -> pa.Schema:
    keys = {"stay_id": stays["stay_id"].to_arrow().type, "time": pa.duration("s")}
    return pa.schema(keys | dict.fromkeys(yaib_hourly_variables(), pa.float64()))


def _write_grid(
    writer: pq.ParquetWriter, stays: pl.DataFrame, cells: pl.DataFrame | None, hours: int
) -> None:
    """Write a row for every stay and hour, empty or not."""
    grid = stays.join(
        pl.DataFrame({"hour": range(hours + 1)}), how="cross", maintain_order="left_right"
    )
    if cells is None:
        grid = grid.with_columns(**dict.fromkeys(yaib_hourly_variables()))
    else:
        cells = cells.rename({"stay_id": "row"})
        grid = grid.join(cells, on=["row", "hour"], how="left", maintain_order="left")
    table = grid.with_columns(time=pl.col("hour") * HOUR).select(writer.schema.names).to_arrow()
    writer.write_table(table.cast(writer.schema))

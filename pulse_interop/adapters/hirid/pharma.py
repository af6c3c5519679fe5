"""Drugs, fluids and blood: boluses, and infusions written as a dose every few minutes."""

from collections.abc import Iterable, Iterator
from typing import Final

import polars as pl
import pyarrow as pa

from pulse_interop.adapters import columns
from pulse_interop.adapters.hirid.items import DRUG, Items
from pulse_interop.adapters.hirid.series import with_previous
from pulse_interop.tables import CODE, INTEGER, NUMBER, TIME

COLUMNS: Final = {
    "patientid": INTEGER,
    "pharmaid": CODE,
    "givenat": TIME,
    "enteredentryat": TIME,
    "givendose": NUMBER,
    "doseunit": CODE,
    "infusionid": INTEGER,
    "recordstatus": INTEGER,
}

_INVALIDATED, _START, _NOT_GIVEN, _STOP = 2, 4, 32, 256


def records(batches: Iterable[pa.Table], items: Items) -> Iterator[pa.Table]:
    """Yield the records of one file."""
    whole = pa.concat_tables([pa.schema(COLUMNS).empty_table(), *batches])
    doses = pl.DataFrame(whole).select(
        "infusionid",
        "recordstatus",
        record=pl.struct("infusionid", "recordstatus", "givenat").hash(),
        stay_id="patientid",
        code=DRUG + pl.col("pharmaid").cast(pl.String),
        time="givenat",
        known_time=pl.max_horizontal("givenat", "enteredentryat"),
        value="givendose",
        amount_unit=pl.col("doseunit").cast(pl.String),
        drop=pl.when(_has(_INVALIDATED))
        .then(pl.lit("invalidated"))
        .when(_has(_NOT_GIVEN))
        .then(pl.lit("not given")),
    )
    bolus = _has(_START) & _has(_STOP)
    infused = pl.col("drop").is_null() & ~bolus & pl.col("infusionid").is_not_null()
    infusions = with_previous(doses.filter(infused), ["stay_id", "code", "infusionid"])
    rows = _rates(pl.concat([infusions, doses.filter(~infused)], how="diagonal"), items).to_arrow()
    yield rows.append_column("label", items.labels(rows["code"].cast(pa.string()))).append_column(
        "kind", columns.constant("input", rows.num_rows)
    )


def _rates(doses: pl.DataFrame, items: Items) -> pl.DataFrame:
    """A dose ran in the interval before its record, and is known only once that is written."""
    dose = pl.col("value")
    began = pl.when(~_has(_START)).then("previous_time")
    minutes = (pl.col("time") - began).dt.total_microseconds() / 60e6
    has_rate = minutes.is_not_null() & ~pl.col("code").is_in(items.without_rate)
    # An infusion starts with a dose of 0, and is running all the same.
    starting = _has(_START) & ~_has(_STOP) & (dose == 0)
    return doses.select(
        "stay_id",
        "code",
        "known_time",
        "amount_unit",
        "drop",
        "record",
        time=pl.coalesce(began, "time"),
        end_time=pl.when(began.is_not_null()).then("time"),
        value=pl.when(has_rate).then(dose / minutes).when(~starting & (dose == 0)).then(0.0),
        unit=pl.when(has_rate).then(pl.col("amount_unit") + "/min"),
        amount=pl.when(~starting).then(dose),
    )


def _has(bit: int) -> pl.Expr:
    return (pl.col("recordstatus").fill_null(0) & bit) != 0

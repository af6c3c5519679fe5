"""Monitors, charting and labs: one long table, most of it passed on as it is."""

from collections.abc import Iterable, Iterator
from typing import Final

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.contract import Frame
from pulse_interop.adapters.hirid.items import VARIABLE, Items
from pulse_interop.adapters.hirid.series import with_previous
from pulse_interop.tables import CODE, INTEGER, NUMBER, TIME

COLUMNS: Final = {
    "patientid": INTEGER,
    "datetime": TIME,
    "entertime": TIME,
    "status": INTEGER,
    "stringvalue": CODE,
    "value": NUMBER,
    "variableid": CODE,
}

_INVALIDATED, _NOT_MEASURED = 2, 32
_LAB: Final = r"/2\d{7}$"
_AIRWAY: Final = "hirid/15001552"
_URINE_FLOW: Final = "hirid/10020000"
_WHITE_CELLS: Final = "hirid/20000700"
_NEUTROPHILS_AND_LYMPHOCYTES: Final = ("hirid/24000550", "hirid/24000480")
_TOTALS: Final = {
    "hirid/30005010": "input",
    "hirid/30005075": "input",
    "hirid/30005080": "input",
    "hirid/30005110": "output",
}
# These rows are replaced by what is derived from them; the other sources stay events too.
_REPLACED: Final = (_AIRWAY, *_TOTALS)
_SOURCES: Final = (*_REPLACED, _URINE_FLOW, _WHITE_CELLS, *_NEUTROPHILS_AND_LYMPHOCYTES)

# An overflowed total is about 9.2e18.
_LARGEST_TOTAL_ML: Final = 1e6
_LONGEST_URINE_HOURS: Final = 24
_BACKFILLED: Final = "entered after a later record had covered its interval"
_WHO_AND_WHEN: Final = ("stay_id", "time", "known_time")


def records(batches: Iterable[pa.Table], items: Items, general: pa.Table) -> Iterator[Frame]:
    """Yield the records of one file."""
    held = []
    for batch in batches:
        rows = _plain(batch, items)
        usable = rows["drop"].is_null()
        sources = pc.and_(columns.among(rows["code"], _SOURCES), usable)
        held.append(rows.select([*_WHO_AND_WHEN, "code", "value"]).filter(sources))
        replaced = pc.and_(columns.among(rows["code"], _REPLACED), usable)
        yield rows.filter(pc.invert(replaced)) if pc.any(replaced).as_py() else rows
    if not held:
        return
    sources = pl.DataFrame(pa.concat_tables(held)).cast({"code": pl.String})
    admissions = pl.DataFrame(general).select(stay_id="patientid", admitted_at="admissiontime")
    for derived in (
        _ventilation(sources),
        _increments(sources),
        _urine_volumes(sources, admissions.unique("stay_id")),
        *(_share_of_white_cells(sources, code) for code in _NEUTROPHILS_AND_LYMPHOCYTES),
    ):
        rows = derived.with_columns(revises=True).to_arrow()
        yield rows.append_column("label", items.labels(rows["code"].cast(pa.string())))


def _plain(batch: pa.Table, items: Items) -> pa.Table:
    code = columns.prefixed(VARIABLE, batch["variableid"])
    return pa.table(
        {
            "stay_id": batch["patientid"],
            "time": batch["datetime"],
            "known_time": batch["entertime"],
            "code": code,
            "label": items.labels(code),
            "kind": columns.per_value(code, _kinds),
            "value": batch["value"],
            "unit": items.units(code),
            "text": columns.wording(batch["stringvalue"]),
            # Results are entered again and again, and nothing marks the first version.
            "revises": pa.repeat(True, batch.num_rows),
            "drop": columns.per_value(batch["status"], _refusals),
        }
    )


def _kinds(codes: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(codes, _LAB), "lab", pa.scalar(None, pa.string()))


def _refusals(statuses: pa.Array) -> pa.Array:
    bits = {"invalidated": _INVALIDATED, "not measured": _NOT_MEASURED}
    flags = {
        reason: pc.bit_wise_and(statuses, bit).cast(pa.bool_()) for reason, bit in bits.items()
    }
    return columns.first_of(flags).dictionary_decode()


def _ventilation(sources: pl.DataFrame) -> pl.DataFrame:
    """Airway codes 1 and 2 are a tube and a tracheostomy; 3 to 6 are not invasive."""
    airway = pl.col("value")
    text = (
        pl.when(airway.is_between(1, 2))
        .then(pl.lit("invasive"))
        .when(airway.is_between(3, 6))
        .then(pl.lit("noninvasive"))
    )
    return sources.filter(code=_AIRWAY).select(
        *_WHO_AND_WHEN, "code", text=text, drop=pl.when(text.is_null()).then(pl.lit("no airway"))
    )


def _increments(sources: pl.DataFrame) -> pl.DataFrame:
    """Turn running totals into the millilitres since the last one. A fall by half is a reset."""
    total, previous = pl.col("value"), pl.col("previous_value").fill_null(0)
    possible = total.is_between(0, _LARGEST_TOTAL_ML).fill_null(False)
    totals = sources.filter(pl.col("code").is_in(list(_TOTALS)))
    increments = with_previous(totals.filter(possible), ["stay_id", "code"]).select(
        *_WHO_AND_WHEN,
        "code",
        value=pl.when(2 * total > previous).then(total - previous).otherwise(total).round(6),
        drop=pl.when("backfilled").then(pl.lit(_BACKFILLED)),
    )
    impossible = totals.filter(~possible).with_columns(drop=pl.lit("not a possible total"))
    kind = pl.col("code").replace_strict(_TOTALS, return_dtype=pl.String)
    return pl.concat([increments, impossible]).with_columns(kind=kind)


def _urine_volumes(sources: pl.DataFrame, admissions: pl.DataFrame) -> pl.DataFrame:
    """A flow in mL/h holds since the record before it, or since admission."""
    flows = with_previous(sources.filter(code=_URINE_FLOW), ["stay_id"]).join(admissions, "stay_id")
    elapsed = pl.col("time") - pl.coalesce("previous_time", "admitted_at")
    hours = (elapsed.dt.total_microseconds() / 3.6e9).clip(upper_bound=_LONGEST_URINE_HOURS)
    return flows.filter(~pl.col("backfilled"), hours > 0).select(
        *_WHO_AND_WHEN,
        code=pl.lit(f"{_URINE_FLOW}/volume"),
        value=(pl.col("value") * hours).round(6),
    )


def _share_of_white_cells(sources: pl.DataFrame, code: str) -> pl.DataFrame:
    """Divide a count by its sample's white cells, anew whenever either is entered."""

    def latest(of: str) -> pl.Expr:
        entered = pl.when(code=of).then("value")
        return entered.forward_fill().over("stay_id", "time")

    return (
        sources.filter(pl.col("code").is_in([code, _WHITE_CELLS]))
        .sort("known_time", "value")
        .with_columns(value=100 * latest(code) / latest(_WHITE_CELLS))
        .unique(_WHO_AND_WHEN, keep="last", maintain_order=True)
        .filter(pl.col("value").is_finite())
        .select(*_WHO_AND_WHEN, code=pl.lit(f"{code}/share"), value=pl.col("value").round(6))
    )

"""The event tables of MIMIC-IV's icu module."""

from collections.abc import Iterator
from typing import Final

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.combinations import spread
from pulse_interop.adapters.mimic_items import LAB_COPY, PREFIX, VENTILATION, lab_copies
from pulse_interop.adapters.mimic_iv.items import Items
from pulse_interop.schemas.encoded import one_array
from pulse_interop.tables.base import CODE, INTEGER, NUMBER, WRITTEN_TIME, Tables

_ENTRY: Final = {"stay_id": INTEGER, "itemid": INTEGER, "storetime": WRITTEN_TIME}
_CHARTED: Final = {**_ENTRY, "charttime": WRITTEN_TIME, "valueuom": CODE}
_ORDERED: Final = {
    **_ENTRY,
    "starttime": WRITTEN_TIME,
    "endtime": WRITTEN_TIME,
    "ordercategoryname": CODE,
    "ordercategorydescription": CODE,
}
_ORDER: Final = {"orderid": INTEGER, "statusdescription": CODE}
_DOSE: Final = {
    "amount": NUMBER,
    "amountuom": CODE,
    "rate": NUMBER,
    "rateuom": CODE,
    "patientweight": NUMBER,
}

# The kinds of order that are over at once.
_INSTANT: Final = ("Bolus", "Drug Push", "Non Iv Meds", "Task")
# Their rate is the volume over the duration, so it would tell how the transfusion ends.
_BLOOD_PRODUCTS: Final = "07-Blood Products"
_IRRIGANT_IN: Final = PREFIX + "227488"
_IRRIGANT_AND_URINE_OUT: Final = PREFIX + "227489"


def charts(icu: Tables, piece: str, items: Items, *, keep_labs: bool) -> Iterator[pa.Table]:
    wanted = {**_CHARTED, "value": CODE, "valuenum": NUMBER}
    for rows in icu.batches("chartevents", wanted, part=piece):
        records = _charted(rows, items, "chart")
        codes = columns.encoded(records["code"])
        is_lab = columns.among(codes.dictionary, lab_copies())
        if keep_labs:
            records["kind"] = spread(pc.if_else(is_lab, "lab", "chart"), codes.indices)
        else:
            records["drop"] = spread(pc.if_else(is_lab, LAB_COPY, None), codes.indices)
        # Two nurses who chart one value at one time have not measured it twice.
        records["record"] = np.ones(len(rows), np.uint64)
        yield pa.table(
            {**records, "value": rows["valuenum"], "text": columns.wording(rows["value"])}
        )


def inputs(icu: Tables, piece: str, items: Items) -> Iterator[pa.Table]:
    for rows in icu.batches("inputevents", {**_ORDERED, **_DOSE}, _ORDER, piece):
        is_blood = columns.among(rows["ordercategoryname"], [_BLOOD_PRODUCTS])
        yield pa.table(
            {
                **_ordered(rows, items, "input"),
                "value": pc.if_else(is_blood, None, rows["rate"]),
                "unit": columns.only(pc.invert(is_blood), rows["rateuom"]),
                "amount": rows["amount"],
                "amount_unit": rows["amountuom"],
                "weight": rows["patientweight"],
            }
        )


def procedures(icu: Tables, piece: str, items: Items) -> Iterator[pa.Table]:
    # Their `value` is not read: it is the duration, which nobody knew at the start.
    for rows in icu.batches("procedureevents", _ORDERED, _ORDER, piece):
        records = _ordered(rows, items, "procedure")
        yield pa.table({**records, "text": columns.translated(records["code"], VENTILATION)})


def outputs(icu: Tables, items: Items) -> Iterator[pa.Table]:
    irrigation = []
    for rows in icu.batches(
        "outputevents", {**_CHARTED, "value": NUMBER}, {"caregiver_id": INTEGER}
    ):
        who = columns.record_ids(rows["caregiver_id"].fill_null(0))
        records = pa.table(
            {**_charted(rows, items, "output"), "value": rows["value"], "record": who}
        )
        yield records
        irrigated = columns.among(records["code"], [_IRRIGANT_IN, _IRRIGANT_AND_URINE_OUT])
        if irrigated.true_count:
            irrigation.append(records.filter(irrigated))
    if irrigation:
        yield _urine_during_irrigation(pa.concat_tables(irrigation))


def _urine_during_irrigation(irrigation: pa.Table) -> pa.Table:
    """Urine is what came out less what was put in, where both were charted together."""
    put_in = pl.col("code") == _IRRIGANT_IN
    urine = (
        pl.DataFrame(irrigation)
        .unique()
        .group_by("stay_id", "time")
        .agg(
            pl.col("known_time").sort_by(pl.col("known_time").struct["time"]).last(),
            value=pl.col("value").filter(~put_in).sum() - pl.col("value").filter(put_in).sum(),
            paired=put_in.any() & ~put_in.all(),
        )
        .filter("paired")
        .drop("paired")
        .with_columns(
            code=pl.lit(f"{_IRRIGANT_AND_URINE_OUT}-{_IRRIGANT_IN.removeprefix(PREFIX)}"),
            label=pl.lit("GU irrigation, out minus in"),
            kind=pl.lit("output"),
            drop=pl.when(pl.col("value") < 0).then(pl.lit("less drained than was put in")),
        )
    )
    return urine.to_arrow()


def _charted(rows: pa.Table, items: Items, kind: str) -> dict[str, columns.Column]:
    return {
        "stay_id": rows["stay_id"],
        "time": rows["charttime"],
        "known_time": rows["storetime"],
        **items.describe(rows["itemid"]),
        "kind": columns.constant(kind, len(rows)),
        "unit": rows["valueuom"],
    }


def _ordered(rows: pa.Table, items: Items, kind: str) -> dict[str, columns.Column]:
    # The row of something that runs is often stored when it ends, so its storetime would tell
    # the end. It counts as known from its start, when it could be seen at the bedside.
    instant = columns.among(rows["ordercategorydescription"], _INSTANT)
    # A rewritten row takes back only itself, since its replacement may have the same order.
    order = pl.DataFrame(rows.select(list(_ORDER))).cast({"statusdescription": pl.String})
    return {
        "stay_id": rows["stay_id"],
        "time": rows["starttime"],
        "known_time": pa.StructArray.from_arrays(
            one_array(rows["storetime"]).flatten(), WRITTEN_TIME.names, mask=pc.invert(instant)
        ),
        "end_time": rows["endtime"],
        **items.describe(rows["itemid"]),
        "kind": columns.constant(kind, len(rows)),
        "order_name": rows["ordercategoryname"],
        "order_description": rows["ordercategorydescription"],
        "status": rows["statusdescription"],
        "record": order.hash_rows().to_arrow(),
    }

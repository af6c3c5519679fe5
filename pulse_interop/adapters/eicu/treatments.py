"""eICU's infusions, fluid balance and medication orders."""

from collections.abc import Iterator
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.eicu.layout import EventTable, days, entries, named, unless_zero
from pulse_interop.tables.base import CODE, NUMBER


def _infusions(rows: pa.Table) -> Iterator[pa.Table]:
    # Each row is the rate at one moment. It gets no end, which only a later row could give.
    yield pa.table(
        {
            **entries(rows, "input", "infusionoffset"),
            **named("infusiondrug", rows["drugname"]),
            "value": columns.numbers(rows["drugrate"]),
            "unit": columns.extracted(rows["drugname"], r"\((?P<unit>[^()]+/[^()]+)\)\s*$"),
            "weight": columns.numbers(rows["patientweight"]),
        }
    )


def _intake_and_output(rows: pa.Table) -> Iterator[pa.Table]:
    paths, volumes = rows["cellpath"], rows["cellvaluenumeric"]
    is_intake, is_weight = (columns.matching(paths, rf"I&O\|{top}") for top in ("Intake", "Weight"))
    kinds = {"input": is_intake, "chart": is_weight, "output": pa.repeat(True, len(rows))}
    # Each weight is stored in kg and in lb. As one item, the kg row replaces the other.
    items = columns.extracted(paths, r"^(?:.*?I&O\|)?(?P<item>.*?)(?: \((?:kg|lb)\))?$")
    units = columns.extracted(paths, r"\((?P<unit>ml|kg|lb)\)")
    # As in every source, a transfusion has an amount and no value; a value of 0 is "not given".
    transfused = pc.and_(columns.matching(paths, r"Blood Products|\|PRBC$"), pc.greater(volumes, 0))
    yield pa.table(
        {
            **entries(rows, "output", "intakeoutputoffset", "intakeoutputentryoffset"),
            **named("intakeoutput", items),
            "kind": columns.first_of(kinds),
            "value": pc.if_else(pc.and_(is_intake, transfused), None, volumes),
            "unit": units,
            "amount": pc.if_else(is_intake, volumes, None),
            "amount_unit": columns.only(is_intake, units),
            "revises": columns.among(units, ["kg"]),
        }
    )


def _medications(rows: pa.Table) -> Iterator[pa.Table]:
    # A third of the orders have no name, only the number of an ingredient.
    ingredients = columns.prefixed("HICL ", rows["drughiclseqno"])
    drugs = columns.either(rows["drugname"].is_valid(), rows["drugname"], ingredients)
    start = pc.coalesce(unless_zero(rows["drugstartoffset"]), rows["drugorderoffset"])
    cancelled = columns.among(rows["drugordercancelled"], ["Yes"])
    yield pa.table(
        {
            **entries(rows, "order", "drugstartoffset", "drugorderoffset"),
            **named("medication", drugs),
            "offset": days(start),
            "end_offset": days(unless_zero(rows["drugstopoffset"])),
            "drop": columns.where(cancelled, "cancelled"),
        }
    )


INFUSIONS: Final = EventTable(
    "infusiondrug",
    "infusiondrugid",
    {"infusionoffset": NUMBER, "drugname": CODE, "drugrate": CODE, "patientweight": CODE},
    _infusions,
)
INTAKE_AND_OUTPUT: Final = EventTable(
    "intakeoutput",
    "intakeoutputid",
    {
        "intakeoutputoffset": NUMBER,
        "intakeoutputentryoffset": NUMBER,
        "cellpath": CODE,
        "cellvaluenumeric": NUMBER,
    },
    _intake_and_output,
)
MEDICATIONS: Final = EventTable(
    "medication",
    "medicationid",
    {
        "drugorderoffset": NUMBER,
        "drugstartoffset": NUMBER,
        "drugstopoffset": NUMBER,
        "drugordercancelled": CODE,
        "drugname": CODE,
        "drughiclseqno": CODE,
    },
    _medications,
)

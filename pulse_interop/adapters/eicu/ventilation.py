"""The three tables in which eICU shows ventilation. None records it for every hospital."""

from collections.abc import Iterator
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.eicu.layout import EventTable, days, entries, named, unless_zero
from pulse_interop.tables.base import CODE, NUMBER

# Only a ventilator gives these. The category "respFlowPtVentData" is no such sign: most stays
# with its "RR (patient)" or "SaO2" were not ventilated.
_VENTILATOR_DATA: Final = (
    "Compliance",
    "Exhaled MV",
    "Exhaled TV (machine)",
    "Exhaled TV (patient)",
    "Mean Airway Pressure",
    "Peak Insp. Pressure",
    "Plateau Pressure",
    "Pressure Control",
    "Pressure Support",
    "Tidal Volume (set)",
    "Vent Rate",
)
_AIRWAY_TUBES: Final = "ETT|Double-Lumen|Cricothyrotomy"


def _respiratory_charting(rows: pa.Table) -> Iterator[pa.Table]:
    labels, written = rows["respchartvaluelabel"], rows["respchartvalue"]
    charted = entries(rows, "chart", "respchartoffset", "respchartentryoffset")
    values = {"value": columns.numbers(written), "text": columns.wording(written)}
    yield pa.table({**charted, **named("respiratorycharting", labels), **values})

    switched_on = pc.and_(
        columns.among(labels, ["RT Vent On/Off"]), columns.among(written, ["Start", "Continued"])
    )
    in_use = pc.or_(columns.among(labels, _VENTILATOR_DATA), switched_on)
    yield _marks(charted, "respiratorycharting", "ventilator in use", in_use)


def _respiratory_care(rows: pa.Table) -> Iterator[pa.Table]:
    status = entries(rows, "procedure", "respcarestatusoffset", "respcarestatusoffset")
    intubated = columns.matching(rows["airwaytype"], _AIRWAY_TUBES)
    tube = {**status, "text": columns.constant("invasive", len(rows))}
    yield _marks(tube, "respiratorycare", "airway tube", intubated)

    recorded = intubated
    for episode in ("vent", "priorvent"):
        start, end = (unless_zero(rows[f"{episode}{side}offset"]) for side in ("start", "end"))
        interval = {**status, "offset": days(start), "end_offset": days(end)}
        yield _marks(interval, "respiratorycare", f"{episode}startoffset", start.is_valid())
        recorded = pc.or_(recorded, start.is_valid())

    blank = {**status, "drop": columns.constant("no ventilation recorded", len(rows))}
    yield _marks(blank, "respiratorycare", "status", pc.invert(recorded))


def _treatments(rows: pa.Table) -> Iterator[pa.Table]:
    paths = rows["treatmentstring"]
    levels = {
        "noninvasive": columns.matching(paths, r"\|non-invasive ventilation"),
        "invasive": columns.matching(paths, r"\|mechanical ventilation"),
    }
    yield pa.table(
        {
            **entries(rows, "procedure", "treatmentoffset"),
            **named("treatment", paths),
            "text": columns.first_of(levels),
        }
    )


def _marks(
    records: dict[str, columns.Column], table: str, item: str, chosen: columns.Column
) -> pa.Table:
    """Give the chosen rows one item. They revise each other, so that repeats count once."""
    rows = len(chosen)
    marks = {
        **records,
        **named(table, columns.constant(item, rows)),
        "kind": columns.constant("procedure", rows),
        "revises": pa.repeat(True, rows),
    }
    return pa.table(marks).filter(chosen)


RESPIRATORY_CHARTING: Final = EventTable(
    "respiratorycharting",
    "respchartid",
    {
        "respchartoffset": NUMBER,
        "respchartentryoffset": NUMBER,
        "respchartvaluelabel": CODE,
        "respchartvalue": CODE,
    },
    _respiratory_charting,
)
RESPIRATORY_CARE: Final = EventTable(
    "respiratorycare",
    "respcareid",
    {
        "respcarestatusoffset": NUMBER,
        "airwaytype": CODE,
        "ventstartoffset": NUMBER,
        "ventendoffset": NUMBER,
        "priorventstartoffset": NUMBER,
        "priorventendoffset": NUMBER,
    },
    _respiratory_care,
)
TREATMENTS: Final = EventTable(
    "treatment", "treatmentid", {"treatmentoffset": NUMBER, "treatmentstring": CODE}, _treatments
)

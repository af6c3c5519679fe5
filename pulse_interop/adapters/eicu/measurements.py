"""eICU's vital signs, nursing observations and lab results."""

from collections.abc import Iterator, Mapping
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.eicu.layout import STAY, EventTable, days, entries, named
from pulse_interop.tables.base import CODE, NUMBER

# eICU converts `labresult` to one unit for each test, but for these it often fails to, or uses a
# wrong factor. `labresulttext` is always what the hospital reported, in the hospital's own unit.
_MISCONVERTED: Final = (
    "CRP",
    "CRP-hs",
    "ionized calcium",
    "magnesium",
    "-bands",
    "-lymphs",
    "-polys",
)


def _wide(table: str, units: Mapping[str, str], at: str | None = "observationoffset") -> EventTable:
    """Describe a table with a column for each item, measured `at` a time or on admission."""
    codes = {item: f"eicu/{table}/{item}" for item in units}

    def convert(rows: pa.Table) -> Iterator[pa.Table]:
        offsets = days(rows[at]) if at else pa.repeat(0.0, len(rows))
        cells = pa.table(
            {
                "stay_id": rows[STAY],
                "record": rows["record"],
                "offset": offsets,
                **{item: rows[item] for item in units},
            }
        )
        for records in columns.melted(cells, codes):
            items = columns.extracted(records["code"], "/(?P<item>[^/]+)$")
            yield (
                records.append_column("label", items)
                .append_column("unit", columns.translated(items, units))
                .append_column("kind", columns.constant("chart", len(records)))
            )

    return EventTable(
        table,
        f"{table}id" if at else STAY,
        dict.fromkeys([*([at] if at else []), *units], NUMBER),
        convert,
    )


def _nurse_charting(rows: pa.Table) -> Iterator[pa.Table]:
    names, labels = rows["nursingchartcelltypevalname"], rows["nursingchartcelltypevallabel"]
    # Each temperature is stored on both scales. As one item, the Celsius row replaces the other.
    celsius, fahrenheit = "Temperature (C)", "Temperature (F)"
    by_label = columns.among(names, ["Value", celsius, fahrenheit])
    # Some hospitals write a score as "4-->(E4) spontaneous".
    written = rows["nursingchartvalue"]
    scores = columns.per_value(
        written, lambda texts: pc.replace_substring_regex(texts, "-->.*", "")
    )
    yield pa.table(
        {
            **entries(rows, "chart", "nursingchartoffset", "nursingchartentryoffset"),
            **named("nursecharting", columns.either(by_label, labels, names)),
            "value": columns.numbers(scores),
            "unit": columns.translated(names, {celsius: "Cel", fahrenheit: "[degF]"}),
            "text": columns.wording(written),
            "revises": columns.among(names, [celsius]),
        }
    )


def _labs(rows: pa.Table) -> Iterator[pa.Table]:
    reported, own_unit = rows["labresulttext"], rows["labmeasurenameinterface"]
    # Percentages need no conversion, and hospitals spell them in many ways.
    convertible = pc.and_not(own_unit.is_valid(), columns.matching(own_unit, "%"))
    misconverted = pc.and_(columns.among(rows["labname"], _MISCONVERTED), convertible)
    # A bound such as "<0.01" has no `labresult`.
    as_reported = pc.or_(misconverted, rows["labresult"].is_null())
    in_own_unit = pc.and_(as_reported, convertible)
    yield pa.table(
        {
            **entries(rows, "lab", "labresultoffset", "labresultrevisedoffset"),
            **named("lab", rows["labname"]),
            "value": pc.if_else(as_reported, columns.numbers(reported), rows["labresult"]),
            "unit": columns.either(in_own_unit, own_unit, rows["labmeasurenamesystem"]),
            "text": columns.wording(reported),
            # Nothing but its later time marks a revision.
            "revises": pa.repeat(True, len(rows)),
        }
    )


PERIODIC_VITALS: Final = _wide(
    "vitalperiodic",
    {
        "temperature": "Cel",
        "sao2": "%",
        **dict.fromkeys(["heartrate", "respiration"], "/min"),
        **dict.fromkeys(["systemicsystolic", "systemicdiastolic", "systemicmean"], "mm[Hg]"),
        **dict.fromkeys(["pasystolic", "padiastolic", "pamean", "cvp", "icp", "etco2"], "mm[Hg]"),
    },
)
APERIODIC_VITALS: Final = _wide(
    "vitalaperiodic",
    {
        **dict.fromkeys(
            ["noninvasivesystolic", "noninvasivediastolic", "noninvasivemean"], "mm[Hg]"
        ),
        "paop": "mm[Hg]",
        "cardiacoutput": "L/min",
    },
)
BODY_SIZE: Final = _wide("patient", {"admissionheight": "cm", "admissionweight": "kg"}, at=None)
NURSE_CHARTING: Final = EventTable(
    "nursecharting",
    "nursingchartid",
    {
        "nursingchartoffset": NUMBER,
        "nursingchartentryoffset": NUMBER,
        "nursingchartcelltypevallabel": CODE,
        "nursingchartcelltypevalname": CODE,
        "nursingchartvalue": CODE,
    },
    _nurse_charting,
)
LABS: Final = EventTable(
    "lab",
    "labid",
    {
        "labresultoffset": NUMBER,
        "labresultrevisedoffset": NUMBER,
        "labname": CODE,
        "labresult": NUMBER,
        "labresulttext": CODE,
        "labmeasurenamesystem": CODE,
        "labmeasurenameinterface": CODE,
    },
    _labs,
)

"""The canonical events: the paper's seven attributes, then what labels and audits need."""

from typing import Final

import pyarrow as pa

KINDS: Final = ("chart", "lab", "input", "output", "procedure", "order")

# Many admission labs are drawn in the emergency department or on the ward.
LOOKBACK_DAYS: Final = 1

EVENTS: Final = pa.schema(
    [
        ("stay_id", pa.string()),
        ("event", pa.string()),
        ("value", pa.float64()),
        ("unit", pa.string()),
        ("offset", pa.float64()),
        ("position", pa.int32()),
        ("order_name", pa.string()),
        ("order_description", pa.string()),
        ("code", pa.string()),
        ("kind", pa.string()),
        ("known_offset", pa.float64()),
        ("superseded_offset", pa.float64()),
        ("end_offset", pa.float64()),
        ("amount", pa.float64()),
        ("amount_unit", pa.string()),
        ("text", pa.string()),
    ]
)

# One row for each item and fate. `reason` is null for rows that were kept, and `note` says what
# was changed or withheld in kept rows. `table` is "events", "stays" or "diagnoses".
AUDIT: Final = pa.schema(
    [
        ("table", pa.string()),
        ("code", pa.string()),
        ("label", pa.string()),
        ("variable", pa.string()),
        ("kind", pa.string()),
        ("source_unit", pa.string()),
        ("unit", pa.string()),
        ("factor", pa.float64()),
        ("reason", pa.string()),
        ("note", pa.string()),
        ("rows", pa.int64()),
    ]
)

# The results of a variable that were dropped, or kept with no value: the first of each stay, reason
# and day of the stay.
DROPPED: Final = pa.schema(
    [
        ("stay_id", pa.string()),
        ("variable", pa.string()),
        ("reason", pa.string()),
        ("known_offset", pa.float64()),
    ]
)

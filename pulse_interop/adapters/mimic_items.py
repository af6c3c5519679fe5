"""What MIMIC-IV's item ids mean, in its own tables and in its FHIR export alike."""

from functools import cache
from pathlib import Path
from typing import Final

from pulse_interop.schemas.bundled import bundled_rows

PREFIX: Final = "mimic-iv/"
MAPPING: Final = Path(__file__).with_name("mimic_items.csv")

# The `drop` reason for one of `lab_copies`.
LAB_COPY: Final = "charted copy of a lab result"
# The `text` of a ventilation event.
VENTILATION: Final = {"mimic-iv/225792": "invasive", "mimic-iv/225794": "noninvasive"}


@cache
def lab_copies() -> frozenset[str]:
    """Return the codes of the chart items that repeat a result of the laboratory's."""
    rows = bundled_rows(MAPPING.with_name("mimic_lab_copies.csv"))
    return frozenset(row["code"] for row in rows)

"""Stays, their outcomes and their diagnoses. Unknown is null, never false or 0."""

from typing import Final

import pyarrow as pa

# `los`, `observed_until` and every offset are days from ICU admission.
STAYS: Final = pa.schema(
    [
        ("stay_id", pa.string()),
        ("patient_id", pa.string()),
        ("age", pa.float64()),
        ("sex", pa.string()),
        ("los", pa.float64()),
        ("observed_until", pa.float64()),
        ("site", pa.string()),
        ("hospital_stay_id", pa.string()),
        ("admitted_at", pa.timestamp("us")),
        # The minutes by which the site's clock was ahead of UTC at admission. Where this is known,
        # `admitted_at` is in UTC, and otherwise it is as that clock read.
        ("utc_offset", pa.int16()),
        ("died_in_icu", pa.bool_()),
        ("died_in_hospital", pa.bool_()),
        ("death_offset", pa.float64()),
        ("hospital_admission_offset", pa.float64()),
        ("hospital_discharge_offset", pa.float64()),
        # Up to here, a death would have been recorded.
        ("follow_up_offset", pa.float64()),
    ]
)

OUTCOMES: Final = (
    "los",
    "died_in_icu",
    "died_in_hospital",
    "death_offset",
    "hospital_discharge_offset",
    "follow_up_offset",
    # A patient's later ICU stays at this hospital are in the source, and can be placed in time.
    "readmission",
    "diagnoses",
)

# `system` is "icd9" or "icd10", and `code` is in capitals with no dot.
DIAGNOSES: Final = pa.schema(
    [("stay_id", pa.string()), ("system", pa.string()), ("code", pa.string())]
)

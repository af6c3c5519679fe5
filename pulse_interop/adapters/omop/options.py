"""What a site can tell the adapter about its CDM."""

from datetime import date

from pydantic import Field

from pulse_interop.adapters import Meaningful, TabularOptions
from pulse_interop.adapters.omop import concepts


class OmopOptions(TabularOptions):
    vocabulary: str | None = Field(
        None, description="The schema, folder or zip of the vocabulary tables, if it is another"
    )
    icu_concepts: Meaningful[tuple[int, ...]] = Field(
        (), description="Visit concept ids that mean ICU, in place of the standard ones"
    )
    icu_care_sites: Meaningful[tuple[str, ...]] = Field(
        (), description="Ids or names of the care sites that are ICUs"
    )
    cohort_table: str | None = Field(
        None, description="Take the stays from this table: cohort, or results.cohort"
    )
    cohort_id: int | None = Field(None, description="The cohort_definition_id to take")
    transfer_gap: Meaningful[float] = Field(
        0, ge=0, description="Minutes between two ICU visits up to which they are one stay"
    )
    administration_types: Meaningful[tuple[int, ...]] = Field(
        concepts.ADMINISTRATION_TYPES,
        description="Drug type concept ids that mean given; all others are orders",
    )
    follow_up_days: Meaningful[float | None] = Field(
        None, ge=0, description="Days after hospital discharge for which every death is known"
    )
    followed_until: date | None = Field(
        None, description="The date up to which every death is known, in hospital or not"
    )

"""What a site can tell the adapter about its CDM."""

from datetime import date

from pydantic import Field

from pulse_interop.adapters import Meaningful, TabularOptions
from pulse_interop.adapters.contract import VisitOptions
from pulse_interop.adapters.omop import concepts


class OmopOptions(TabularOptions, VisitOptions):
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
    administration_types: Meaningful[tuple[int, ...]] = Field(
        concepts.ADMINISTRATION_TYPES,
        description="Drug type concept ids that mean given; all others are orders",
    )
    followed_until: date | None = Field(
        None, description="The date up to which every death is known, in hospital or not"
    )

    @property
    def has_cohort(self) -> bool:
        return self.cohort_table is not None or self.cohort_id is not None

    @property
    def states_follow_up(self) -> bool:
        return self.follow_up_days is not None or self.followed_until is not None

"""What a user can set."""

from pydantic import Field

from pulse_interop.adapters.contract import Meaningful, Options


class FhirOptions(Options):
    icu_locations: Meaningful[tuple[str, ...]] = Field(
        (), description="Your ICUs: ids, identifiers, names or type codes of Locations"
    )
    icu_types: Meaningful[tuple[str, ...]] = Field(
        (), description="Codes of Encounter.type, class or serviceType that mean an ICU stay"
    )
    all_encounters: Meaningful[bool] = Field(
        False, description="Take every Encounter as an ICU stay"
    )
    transfer_gap: Meaningful[float] = Field(
        0, ge=0, description="Minutes between two times in an ICU up to which they are one stay"
    )
    patients: tuple[str, ...] = Field((), description="Read only these Patient ids")
    encounters: tuple[str, ...] = Field(
        (), description="Read only the ICU stays of these Encounter ids"
    )
    follow_up_days: Meaningful[float | None] = Field(
        None, ge=0, description="Days after hospital discharge within which every death is recorded"
    )
    token_variable: str = Field(
        "FHIR_TOKEN", description="The environment variable that holds a server's bearer token"
    )

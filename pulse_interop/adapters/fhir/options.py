"""What a user can set."""

import os
import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from pulse_interop.adapters.contract import Meaningful, VisitOptions


class FhirOptions(VisitOptions):
    icu_locations: Meaningful[tuple[str, ...]] = Field(
        (), description="Your ICUs: ids, identifiers, names or type codes of Locations"
    )
    icu_types: Meaningful[tuple[str, ...]] = Field(
        (), description="Codes of Encounter.type, class or serviceType that mean an ICU stay"
    )
    all_encounters: Meaningful[bool] = Field(
        False, description="Take every Encounter as an ICU stay"
    )
    starts_in_icu: Meaningful[bool] = Field(
        False, description="An Encounter whose ICU location has no period began in that ICU"
    )
    categories: Meaningful[tuple[str, ...]] = Field(
        (), description="The Observation categories to ask a server for, one search each"
    )
    patients: tuple[str, ...] = Field((), description="Read only these Patient ids")
    encounters: tuple[str, ...] = Field(
        (), description="Read only the ICU stays of these Encounter ids"
    )
    token_variable: str = Field(
        "FHIR_TOKEN", description="The environment variable that holds a server's bearer token"
    )
    client_id: str | None = Field(None, description="The client's id for SMART Backend Services")
    private_key: str | None = Field(
        None, description="The file with that client's private key: PEM, a JWK or a JWK Set"
    )
    key_id: str | None = Field(None, description="The key's kid, if the file does not have it")
    token_url: str | None = Field(
        None, description="The token endpoint, if it is on another host than the server"
    )
    scope: str | None = Field(
        None, description="The scopes to ask for, in place of system/TYPE.read for each type"
    )

    # A dataset records its options, so none may hold a secret.
    @field_validator("private_key", mode="before")
    @classmethod
    def _is_a_file(cls, path: object) -> str | None:
        if path is not None and not os.path.isfile(os.path.expanduser(str(path))):  # noqa: PTH111, PTH113 (Path fails on long text)
            raise ValueError("give the path of a file that holds the key, never the key itself")
        return None if path is None else str(path)

    @field_validator("token_url")
    @classmethod
    def _is_a_plain_url(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[!-~]*)?", url, re.ASCII):
            raise ValueError("give a URL such as https://hospital.example/token, with no password")
        return url

    @model_validator(mode="after")
    def _signs_in_with_both(self) -> Self:
        if bool(self.client_id) != bool(self.private_key):
            raise ValueError("client_id and private_key are given together")
        return self

"""A FHIR server, searched patient by patient."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final

from pulse_interop.adapters.fhir.bundles import Entry
from pulse_interop.adapters.fhir.client import Client, MissingError
from pulse_interop.adapters.fhir.columnar import Events, tabulate
from pulse_interop.adapters.fhir.directory import Directory, addressed_id
from pulse_interop.adapters.fhir.feed import Feed
from pulse_interop.adapters.fhir.layouts import EVENTS
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.schemas.errors import InputError

logger = logging.getLogger(__name__)

# Also the most requests that are under way at once.
_PARTS: Final = 4


class ServerFeed(Feed):
    """Uses only the searches that nearly every server has: `Encounter`, and `Type?patient=`."""

    def __init__(self, base: str, options: FhirOptions) -> None:
        self._client = Client(base, options.token_variable)
        self._options = options
        self._unserved: set[str] = set()

    def directory(self) -> Directory:
        patients = self._options.patients or self._patients_of(self._options.encounters)
        is_choice = self._options.patients or self._options.encounters
        encounters = (
            self.entries("Encounter", patients)
            if is_choice
            else self._client.search("Encounter", {})
        )
        return Directory(encounters, self._client.read, self._client.name)

    def holds(self, kind: str, patients: Sequence[str]) -> bool:
        searches = (self._client.search(kind, {"patient": one}, count=1) for one in patients)
        try:
            return any(list(islice(search, 1)) for search in searches)
        except MissingError:
            if kind == "Observation":
                raise
            logger.warning("%s serves no %s, so none was read.", self._client.name, kind)
            self._unserved.add(kind)
            return False

    def entries(self, kind: str, patients: Sequence[str]) -> Iterator[Entry]:
        for patient in patients if kind not in self._unserved else ():
            for entry in self._client.search(kind, {"patient": patient}):
                if _subject(entry) not in (patient, None):
                    raise InputError(
                        f"{self._client.name} sent another patient's {kind}: it does not support "
                        "searching by patient. Use a bulk export instead."
                    )
                yield entry

    def parts(self, patients: Sequence[str]) -> list[str]:
        return [f"share {share + 1}" for share in range(min(_PARTS, len(patients)))]

    def events(self, part: str, patients: Sequence[str], directory: Directory) -> Iterator[Events]:
        share = patients[self.parts(patients).index(part) :: _PARTS]
        for kind in EVENTS:
            yield from tabulate(self.entries(kind, share), directory)

    def close(self) -> None:
        self._client.close()

    def _patients_of(self, encounters: Sequence[str]) -> list[str]:
        found = (self._client.read("Encounter", name) for name in encounters)
        return sorted({patient for entry in found if entry and (patient := _subject(entry))})


def _subject(entry: Entry) -> str | None:
    subject = entry.resource.get("subject")
    address = subject.get("reference") if isinstance(subject, dict) else None
    return addressed_id("Patient", address) if isinstance(address, str) else None

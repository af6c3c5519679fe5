"""HL7 FHIR: R4, R4B and R5."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, Final

import pyarrow as pa

from pulse_interop.adapters import mimic_items, standard_codes
from pulse_interop.adapters.contract import Adapter
from pulse_interop.adapters.fhir.feed import Feed, MemoryFeed
from pulse_interop.adapters.fhir.files import FileFeed
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.adapters.fhir.records import Extractor
from pulse_interop.adapters.fhir.stays import Census

_KINDS: Final = {
    "Observation": ("chart", "lab", "output"),
    "MedicationAdministration": ("input",),
    "Procedure": ("procedure",),
}


class FhirAdapter(Adapter[FhirOptions]):
    """HL7 FHIR R4, R4B or R5: a Bundle, a folder, NDJSON or a server's base URL."""

    name = "fhir"
    has_fhir_ids = True
    options_type = FhirOptions
    mappings = (mimic_items.MAPPING, standard_codes.MAPPING)

    def __init__(self, location: Any, options: FhirOptions) -> None:
        super().__init__(location, options)
        self._opening = Lock()
        self._opened: tuple[Census, list[str]] | None = None

    def stays(self) -> pa.Table:
        census, self.kinds = self._open()
        held = {
            "los": True,
            "hospital_discharge_offset": True,
            **dict.fromkeys(("died_in_icu", "died_in_hospital"), census.records_deaths),
            "death_offset": census.records_deaths,
            "follow_up_offset": self.options.follow_up_days is not None,
            "readmission": not self.options.encounters,
            "diagnoses": self._diagnoses.num_rows > 0,
        }
        self.outcomes = [outcome for outcome, is_held in held.items() if is_held]
        self.synthetic = census.is_synthetic
        return census.stays()

    def parts(self) -> list[str]:
        census, _ = self._open()
        return self._feed.parts(census.patients)

    def records(self, part: str) -> Iterator[pa.Table]:
        census, _ = self._open()
        extractor = Extractor(census, self.options.lab_delay)
        for events in self._feed.events(part, census.patients, census.directory):
            yield from extractor.records(events)

    def diagnoses(self) -> pa.Table:
        return self._diagnoses

    def fingerprint(self) -> str | None:
        return super().fingerprint() if isinstance(self._feed, FileFeed) else None

    def close(self) -> None:
        if "_feed" in vars(self):
            self._feed.close()

    @cached_property
    def _feed(self) -> Feed:
        given = self.location
        if not isinstance(given, str | Path) or str(given).lstrip().startswith(("{", "[{")):
            return MemoryFeed(given)
        if "://" in str(given):
            from pulse_interop.adapters.fhir.server import ServerFeed

            return ServerFeed(str(given), self.options)
        return FileFeed(Path(given))

    @cached_property
    def _diagnoses(self) -> pa.Table:
        census, _ = self._open()
        held = self._feed.holds("Condition", census.patients)
        return census.diagnoses(self._feed.entries("Condition", census.patients) if held else ())

    def _open(self) -> tuple[Census, list[str]]:
        """Return the stays and the kinds of record. Parts that start together read them once."""
        with self._opening:
            if self._opened is None:
                census = Census(self._feed.directory(), self.options)
                held = (name for name in _KINDS if self._feed.holds(name, census.patients))
                self._opened = census, [kind for name in held for kind in _KINDS[name]]
            return self._opened

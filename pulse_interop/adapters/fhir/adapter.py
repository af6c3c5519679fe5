"""HL7 FHIR: R4, R4B and R5."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, Final

import pyarrow as pa

from pulse_interop.adapters import mimic_items, standard_codes
from pulse_interop.adapters.contract import Adapter
from pulse_interop.adapters.fhir.bundles import Entry
from pulse_interop.adapters.fhir.feed import Feed, MemoryFeed
from pulse_interop.adapters.fhir.files import FileFeed
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.adapters.fhir.records import RecordReader
from pulse_interop.adapters.fhir.specimens import Specimens
from pulse_interop.adapters.fhir.stays import IcuVisits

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
        self._opened: tuple[IcuVisits, list[str]] | None = None
        self._specimens: Specimens | None = None

    def stays(self) -> pa.Table:
        visits, self.kinds = self._open()
        deaths = ("died_in_icu", "died_in_hospital", "death_offset")
        held = {
            "los": True,
            "hospital_discharge_offset": True,
            **dict.fromkeys(deaths, visits.tells_of_deaths),
            "follow_up_offset": self.options.follow_up_days is not None,
            "readmission": not self.options.encounters,
            "diagnoses": self._diagnoses.num_rows > 0,
        }
        self.outcomes = [outcome for outcome, is_held in held.items() if is_held]
        self.synthetic = visits.is_synthetic
        return visits.stays()

    def deaths(self) -> pa.Table:
        visits, _ = self._open()
        return visits.deaths()

    def parts(self) -> list[str]:
        visits, _ = self._open()
        return self._feed.parts(visits.patients)

    def records(self, part: str) -> Iterator[pa.Table]:
        visits, _ = self._open()
        reader = RecordReader(visits, self._read_specimens)
        for events in self._feed.events(part, visits.patients, visits.directory):
            yield from reader.records(events)

    def unread(self) -> list[str]:
        self._open()
        return self._feed.unread()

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

            return ServerFeed(str(given), self.options, self.moment)
        return FileFeed(Path(given))

    @cached_property
    def _diagnoses(self) -> pa.Table:
        visits, _ = self._open()
        return visits.diagnoses(() if self.moment else self._entries("Condition", visits))

    def _read_specimens(self) -> Specimens:
        visits, _ = self._open()
        with self._opening:
            if self._specimens is None:
                self._specimens = Specimens(self._entries("Specimen", visits))
            return self._specimens

    def _entries(self, kind: str, visits: IcuVisits) -> Iterable[Entry]:
        is_held = self._feed.holds(kind, visits.patients)
        return self._feed.entries(kind, visits.patients) if is_held else ()

    def _open(self) -> tuple[IcuVisits, list[str]]:
        """Return the visits and the kinds of record. Parts that start together read them once."""
        with self._opening:
            if self._opened is None:
                visits = IcuVisits(self._feed.directory(), self.options, self.moment)
                held = (name for name in _KINDS if self._feed.holds(name, visits.patients))
                self._opened = visits, [kind for name in held for kind in _KINDS[name]]
            return self._opened

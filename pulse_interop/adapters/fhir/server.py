"""A FHIR server, searched patient by patient."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from itertools import islice
from typing import Final

from pulse_interop.adapters.fhir.bundles import Entry
from pulse_interop.adapters.fhir.client import Client, RefusedError
from pulse_interop.adapters.fhir.columnar import Events, tabulate
from pulse_interop.adapters.fhir.directory import Directory, addressed_id
from pulse_interop.adapters.fhir.feed import Feed, Patients
from pulse_interop.adapters.fhir.layouts import EVENTS
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.adapters.fhir.times import microseconds
from pulse_interop.adapters.fhir.visits import icu_visits
from pulse_interop.schemas.errors import InputError

# Also the most requests that are under way at once.
_PARTS: Final = 4
_REQUIRED: Final = ("Patient", "Encounter", "Observation")
# For a server that demands a category. Every server has the first two.
_CATEGORIES: Final = ("vital-signs", "laboratory", "survey", "exam", "procedure", "therapy")
# The day before a stay counts, and a time with no zone or no clock may be another day off.
_MARGIN: Final = timedelta(days=2)


class ServerFeed(Feed):
    """Searches by patient, and Observations also by date and, if it must, by category."""

    def __init__(self, base: str, options: FhirOptions, moment: datetime | None = None) -> None:
        self._client = Client(base, options)
        self._options, self._moment = options, moment
        self._directory = Directory((), self._read, self._client.name)
        self._categories: Sequence[str | None] = options.categories or [None]
        self._held: dict[str, bool] = {}
        # The status with which the server refused a type or a category.
        self._refused: dict[str, int] = {}

    def directory(self) -> Directory:
        if self._options.patients or self._options.encounters:
            patients = self._options.patients or self._patients_of(self._options.encounters)
            self._add_encounters_of(patients)
            return self._directory
        try:
            if self._moment:
                self._add_encounters_near(self._moment)
            else:
                self._directory.add(self._client.search("Encounter", {}))
        except RefusedError as refusal:
            if refusal.status != HTTPStatus.BAD_REQUEST:
                raise
            raise InputError(
                f"{refusal} Most EHRs do not list all their encounters, so name the patients with "
                "--set patients=ID,ID, or use a bulk export."
            ) from None
        return self._directory

    def holds(self, kind: str, patients: Patients) -> bool:
        if kind not in self._held:
            try:
                self._held[kind] = self._finds_any(kind, patients)
            except RefusedError as refusal:
                self._go_on_after(refusal, kind, patients)
                self._held[kind] = kind not in self._refused and self._finds_any(kind, patients)
        return self._held[kind]

    def entries(self, kind: str, patients: Patients, count: int | None = None) -> Iterator[Entry]:
        surviving = self._directory.surviving_patient
        for patient, span in patients.items():
            for filters in self._searches(kind, patient, span):
                for entry in self._client.search(kind, filters, count):
                    if surviving(_subject(entry) or patient) != surviving(patient):
                        raise InputError(
                            f"{self._client.name} sent another patient's {kind}: it does not "
                            "support searching by patient. Use a bulk export instead."
                        )
                    yield entry

    def unread(self) -> list[str]:
        return [
            f"{self._client.name} {'forbids' if status == HTTPStatus.FORBIDDEN else 'serves no'} "
            f"{what} ({status}), so none was read."
            for what, status in sorted(self._refused.items())
        ]

    def parts(self, patients: Patients) -> list[str]:
        return [f"share {share + 1}" for share in range(min(_PARTS, len(patients)))]

    def events(self, part: str, patients: Patients, directory: Directory) -> Iterator[Events]:
        share = dict(islice(patients.items(), self.parts(patients).index(part), None, _PARTS))
        for kind in EVENTS:
            if self.holds(kind, patients):
                yield from tabulate(self.entries(kind, share), directory)

    def close(self) -> None:
        self._client.close()

    def _add_encounters_of(self, patients: Iterable[str]) -> None:
        surviving = dict.fromkeys(map(self._directory.surviving_patient, patients), (None, None))
        self._directory.add(self.entries("Encounter", surviving))

    def _add_encounters_near(self, moment: datetime) -> None:
        """Add the encounters at that time, and the others of those patients who were in an ICU."""
        time = microseconds(moment)
        dates = [f"ge{_instant(time, -_MARGIN)}", f"le{_instant(time, _MARGIN)}"]
        self._directory.add(self._client.search("Encounter", {"date": dates}))
        # Some servers know a period by its start alone.
        self._directory.add(self._client.search("Encounter", {"status": "in-progress"}))
        subjects = (
            one.encounter.get("subject") for one in icu_visits(self._directory, self._options)
        )
        self._add_encounters_of(sorted(set(filter(None, map(self._directory.patient, subjects)))))

    def _finds_any(self, kind: str, patients: Patients) -> bool:
        return any(islice(self.entries(kind, patients, count=1), 1))

    def _go_on_after(self, refusal: RefusedError, kind: str, patients: Patients) -> None:
        """Do without an optional type, or search Observations by category, or else give up."""
        if kind not in _REQUIRED:
            self._refused[kind] = refusal.status
            return
        if self._options.categories or refusal.status == HTTPStatus.NOT_FOUND:
            raise refusal
        served = []
        for category in _CATEGORIES:
            self._categories = [category]
            try:
                self._finds_any(kind, dict(islice(patients.items(), 1)))
                served.append(category)
            except RefusedError as other:
                if category in _CATEGORIES[:2]:
                    raise
                self._refused[f"Observation of the category {category}"] = other.status
        self._categories = served

    def _searches(
        self, kind: str, patient: str, span: tuple[int | None, int | None]
    ) -> Iterator[Mapping[str, str | list[str]]]:
        # Not every server moves a merged patient's resources to the surviving id.
        for name in self._directory.patient_ids(patient):
            if kind != "Observation":
                # A treatment has no bound: it may have begun long ago, and servers go by its start.
                yield {"patient": name}
                continue
            edges = zip(("ge", "le"), span, (-_MARGIN, _MARGIN), strict=True)
            dates = [f"{sign}{_instant(time, margin)}" for sign, time, margin in edges if time]
            for category in self._categories:
                filters: dict[str, str | list[str]] = {"patient": name, "date": dates}
                yield filters | {"category": category} if category else filters

    def _read(self, kind: str, name: str) -> Entry | None:
        try:
            return self._client.read(kind, name)
        except RefusedError as refusal:
            if kind in _REQUIRED:
                raise
            self._refused[kind] = refusal.status
            return None

    def _patients_of(self, encounters: Sequence[str]) -> list[str]:
        found = (self._client.read("Encounter", name) for name in encounters)
        return sorted({patient for entry in found if entry and (patient := _subject(entry))})


def _instant(time: int, margin: timedelta) -> str:
    since_1970 = timedelta(microseconds=time) + margin
    # An open stay may end on 9999-12-31, after which no date can be written.
    instant = datetime(1970, 1, 1, tzinfo=UTC) + min(since_1970, timedelta(days=365 * 8000))
    return instant.strftime("%Y-%m-%dT%H:%M:%SZ")


def _subject(entry: Entry) -> str | None:
    subject = entry.resource.get("subject")
    address = subject.get("reference") if isinstance(subject, dict) else None
    return addressed_id("Patient", address) if isinstance(address, str) else None

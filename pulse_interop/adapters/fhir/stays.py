"""What a feed says of its ICU visits: whose they are, how they ended, and their diagnoses."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date, datetime
from typing import Final

import orjson
import pyarrow as pa

from pulse_interop.adapters.contract import RAW_DIAGNOSES, RAW_STAYS
from pulse_interop.adapters.fhir import terminology
from pulse_interop.adapters.fhir.bundles import Entry
from pulse_interop.adapters.fhir.directory import Directory
from pulse_interop.adapters.fhir.feed import Patients
from pulse_interop.adapters.fhir.layouts import Element, fitted
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.adapters.fhir.times import first_instant, microseconds, moment
from pulse_interop.adapters.fhir.visits import Visit, encounter_types, icu_visits, whole_visit
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import TIME, WRITTEN_TIME

logger = logging.getLogger(__name__)

# The security label of invented patients.
TEST_DATA: Final = "HTEST"
_UNNAMED: Final = "subject of "
_RULED_OUT: Final = ("refuted", "entered-in-error")
_NO_START: Final = (
    "nothing says when the patient came to the ICU, and the hospital admission may be days "
    "earlier. Give Encounter.location its period or, if such Encounters do begin in the ICU, say "
    "so with --set starts_in_icu=true."
)
_HOSPITAL_COLUMNS: Final = (
    *("hospital_admitted_at", "hospital_discharged_at"),
    *("hospital_stay_is_open", "hospital_destination"),
)
_TYPES: Final = {
    field.name: WRITTEN_TIME if field.type == TIME else field.type for field in RAW_STAYS
}


class IcuVisits:
    """The chosen patients' visits to an ICU, and whose each event is."""

    def __init__(self, directory: Directory, options: FhirOptions, at: datetime | None) -> None:
        """With `at`, only the patients in an ICU near that time are kept, and there may be none."""
        self.directory = directory
        self._options = options
        self._whole_encounters: set[str] = set()
        self._deaths: list[Element] = []
        self._described: set[str] = set()
        self._records_deaths, self.is_synthetic = False, True
        self._hospital_stay_by_encounter: dict[str, str] = {}
        self._hospital_stay_by_condition: dict[str, str] = {}

        visits = icu_visits(directory, options)
        self._rows = list(map(self._row, self._of_chosen_patients(visits, at)))
        if not self._rows:
            why = _why_no_stay(directory, options, found_any=bool(visits))
            # A server was asked only for the encounters at that time, which may all be on wards.
            if at is None or not (visits or directory.is_of_server):
                raise InputError(why)
            if not visits:
                logger.warning(why)
        self.patients = _spans(self._rows)
        self._report_undated()
        if at is None:
            self._report_missing()

    @property
    def tells_of_deaths(self) -> bool:
        """Whether any patient or discharge says who lived or died."""
        ends = ("destination", "hospital_destination")
        return self._records_deaths or any(row.get(end) for row in self._rows for end in ends)

    def stays(self) -> pa.Table:
        """Return a row of RAW_STAYS for each visit."""
        rows = [
            row | {"records_deaths": self._records_deaths and row["patient_id"] in self._described}
            for row in self._rows
        ]
        return _table(rows, {*_HOSPITAL_COLUMNS, "stay_id"}.union(*rows[:1]))

    def deaths(self) -> pa.Table:
        """Return the rows of RAW_DEATHS."""
        return _table(self._deaths, ("patient_id", "died_at"))

    def owner(self, event: Element) -> Element:
        """Return an event's patient, and its stay if the event names one."""
        subject, reference = event.get("subject"), event.get("encounter") or event.get("context")
        patient = self.directory.patient(subject)
        stay = self.directory.id("Encounter", reference)
        stay = stay if stay in self._whole_encounters else None
        if (stay or not patient) and (encounter := self.directory.get("Encounter", reference)):
            admitted = self._patient_of(encounter)
            if not patient and (
                admitted.startswith(_UNNAMED) or not (subject or {}).get("reference")
            ):
                patient = admitted
            # A newborn's results may be filed under the mother's encounter.
            stay = stay if patient == admitted else None
        return {"stay_id": stay, "patient_id": patient}

    def diagnoses(self, conditions: Iterable[Entry]) -> pa.Table:
        """Return the ICD codes of the visits' hospital admissions."""
        rows: list[Element] = []
        # Conditions repeat their encounters and codes, so each of those is read once.
        admissions: dict[bytes, str | None] = {}
        codes: dict[bytes, list[Element]] = {}
        for resource, origin, url in conditions:
            where = orjson.dumps(resource.get("encounter"))
            if where not in admissions:
                name = self.directory.id("Encounter", fitted(resource, origin).get("encounter"))
                admissions[where] = self._hospital_stay_by_encounter.get(name or "")
            names = (str(resource.get("id")), (url or "").removeprefix("urn:uuid:"))
            listed = map(self._hospital_stay_by_condition.get, names)
            if admission := admissions[where] or next(filter(None, listed), None):
                what = orjson.dumps([resource.get("code"), resource.get("verificationStatus")])
                if what not in codes:
                    codes[what] = _icd_codes(fitted(resource, origin))
                rows += ({"hospital_stay_id": admission, **code} for code in codes[what])
        return pa.Table.from_pylist(rows, RAW_DIAGNOSES)

    def _patient_of(self, encounter: Element) -> str:
        for one in self.directory.lineage("Encounter", encounter):
            if patient := self.directory.patient(one.get("subject")):
                return patient
        return f"{_UNNAMED}{encounter['id']}"

    def _is_chosen(self, visit: Visit) -> bool:
        lineage = self.directory.lineage("Encounter", visit.encounter)
        chosen = self._options.encounters
        return not chosen or any(one["id"] in chosen for one in lineage)

    def _of_chosen_patients(self, visits: list[Visit], at: datetime | None) -> list[Visit]:
        """A chosen encounter brings its patient's other visits, which may be parts of its stay."""
        patients = [self._patient_of(visit.encounter) for visit in visits]
        chosen = {
            one
            for one, visit in zip(patients, visits, strict=True)
            if self._is_chosen(visit) and (at is None or visit.is_near(microseconds(at)))
        }
        if self._options.patients:
            chosen &= set(map(self.directory.surviving_patient, self._options.patients))
        return [visit for one, visit in zip(patients, visits, strict=True) if one in chosen]

    def _row(self, visit: Visit) -> Element:
        lineage = self.directory.lineage("Encounter", visit.encounter)
        admission = lineage[-1]
        self._note_admission(lineage)
        if visit.is_whole:
            self._whole_encounters.add(visit.encounter["id"])
        patient = self._patient_of(visit.encounter)
        contained = (one.get("subject", {}).get("contained") for one in lineage)
        records = [*self.directory.patient_records(patient), *filter(None, contained)]
        if patient not in self._described:
            self._note_patient(patient, records)
        born, sex = (
            next((one[name] for one in records if name in one), None)
            for name in ("birthDate", "gender")
        )
        sites = (self.directory.id("Organization", one.get("serviceProvider")) for one in lineage)
        row = {
            "stay_id": visit.encounter["id"],
            "patient_id": patient,
            "hospital_stay_id": admission["id"],
            "site": next(filter(None, sites), None),
            "sex": sex if sex in ("female", "male") else None,
            "age": _age(born, visit.start.local_date()) if born and visit.start else None,
            "admitted_at": visit.start,
            "discharged_at": visit.end,
            "is_open": not visit.is_over,
            "ends_with_record": visit.is_over and visit.end is None,
            "may_merge": not self._options.all_encounters,
            "is_chosen": self._is_chosen(visit),
            "destination": _destination(visit.encounter) if visit.is_whole else None,
        }
        # An ICU encounter that is part of nothing here is a record of the ICU alone.
        if visit.is_whole and len(lineage) == 1:
            return row
        hospital = whole_visit(admission)
        claims = (hospital.start, hospital.end, not hospital.is_over, _destination(admission))
        return row | dict(zip(_HOSPITAL_COLUMNS, claims, strict=True))

    def _note_admission(self, lineage: list[Element]) -> None:
        admission = lineage[-1]["id"]
        for encounter in lineage:
            self._hospital_stay_by_encounter[encounter["id"]] = admission
            for diagnosis in encounter.get("diagnosis", ()):
                conditions = (self.directory.id("Condition", one) for one in diagnosis["condition"])
                for condition in filter(None, conditions):
                    self._hospital_stay_by_condition[condition] = admission

    def _note_patient(self, patient: str, records: list[Element]) -> None:
        labels = (label for one in records for label in one.get("meta", {}).get("security", ()))
        self.is_synthetic &= any(label.get("code") == TEST_DATA for label in labels)
        for record in records:
            self._described.add(patient)
            self._records_deaths |= "deceasedDateTime" in record or "deceasedBoolean" in record
            if "deceasedDateTime" in record or record.get("deceasedBoolean"):
                died_at = moment(record.get("deceasedDateTime"))
                self._deaths.append({"patient_id": patient, "died_at": died_at})

    def _report_undated(self) -> None:
        chosen = [row for row in self._rows if row["is_chosen"]]
        undated = [row["stay_id"] for row in chosen if row["admitted_at"] is None]
        if undated and len(undated) == len(chosen):
            raise InputError(f"The ICU stay of Encounter {undated[0]} has no start: {_NO_START}")
        if undated:
            logger.warning("%d ICU visits are left out: %s", len(undated), _NO_START)

    def _report_missing(self) -> None:
        patients = set(map(self.directory.surviving_patient, self._options.patients))
        found = {*(row["patient_id"] for row in self._rows), *self._hospital_stay_by_encounter}
        if missing := {*patients, *self._options.encounters} - found:
            logger.warning(
                "%d of the chosen patients or encounters have no ICU stay.", len(missing)
            )


def _spans(rows: list[Element]) -> Patients:
    by_patient = defaultdict(list)
    for row in rows:
        if row["admitted_at"]:
            by_patient[row["patient_id"]].append((row["admitted_at"], row["discharged_at"]))
    return {
        patient: (
            min(start.time for start, _ in visits),
            # An end before the start is a placeholder, and the stay is open.
            max(end.time for _, end in visits)
            if all(end and end.time >= start.time for start, end in visits)
            else None,
        )
        for patient, visits in sorted(by_patient.items())
    }


def _table(rows: list[Element], columns: Iterable[str]) -> pa.Table:
    return pa.Table.from_pylist(rows, pa.schema({name: _TYPES[name] for name in sorted(columns)}))


def _icd_codes(condition: Element) -> list[Element]:
    verdicts = terminology.codings(condition.get("verificationStatus"))
    if any(verdict.get("code") in _RULED_OUT for verdict in verdicts):
        return []
    return [
        {"system": system, "code": coding["code"]}
        for coding in terminology.codings(condition.get("code"))
        if "code" in coding and (system := terminology.icd_version(coding))
    ]


def _destination(encounter: Element) -> str | None:
    return terminology.lines([encounter.get("hospitalization", {}).get("dischargeDisposition")])


def _age(birth_date: str, today: date) -> int:
    """Return completed years. A year or month of birth stands for its first day."""
    born = first_instant(birth_date)
    return today.year - born.year - ((today.month, today.day) < (born.month, born.day))


def _why_no_stay(directory: Directory, options: FhirOptions, *, found_any: bool) -> str:
    encounters = sum(1 for _ in directory.every("Encounter"))
    if (options.patients or options.encounters) and (found_any or not encounters):
        return "None of the chosen patients or encounters has an ICU stay. Give their FHIR ids."
    if not encounters:
        return "There is no Encounter, so no ICU stay. Add the Encounter and its Patient."
    types = Counter(
        name
        for encounter in directory.every("Encounter")
        for name in map(terminology.wording, encounter_types(encounter))
    )
    places = Counter(one.get("name") or one["id"] for one in directory.every("Location"))
    places.update(
        place.get("location", {}).get("display")
        for encounter in directory.every("Encounter")
        for place in encounter.get("location", ())
    )
    return (
        f"No ICU stay among {encounters:,} encounters: none is marked as one or was at a Location "
        f"that is.\nTheir types: {_commonest(types)}.\nLocations: {_commonest(places)}.\n"
        "Name your ICUs with --set icu_locations=A,B or --set icu_types=A,B, or take every "
        "encounter with --set all_encounters=true."
    )


def _commonest(names: Counter[str] | Counter[str | None]) -> str:
    return "; ".join(name for name, _ in names.most_common(12) if name) or "none"

"""The ICU stays in a feed, with their outcomes and diagnoses."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Final

import pyarrow as pa

from pulse_interop.adapters.contract import RAW_DIAGNOSES, RAW_STAYS
from pulse_interop.adapters.fhir import terminology
from pulse_interop.adapters.fhir.bundles import Entry
from pulse_interop.adapters.fhir.directory import Directory
from pulse_interop.adapters.fhir.layouts import Element, fitted
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.adapters.fhir.times import DAY, EPOCH, Moment, moment
from pulse_interop.adapters.fhir.visits import IcuFinder, Visit, encounter_types, whole_visit
from pulse_interop.schemas.errors import InputError

logger = logging.getLogger(__name__)

# The security label of invented patients.
TEST_DATA: Final = "HTEST"
_DIED: Final = {
    "exp",
    "expired",
    "died",
    "deceased",
    "dead",
    "snomed/371828006",
    "snomed/419099009",
}
# The American billing codes for a death.
_DIED_BILLED: Final = {"20", "40", "41", "42"}
_UNNAMED: Final = "subject of "
_RULED_OUT: Final = ("refuted", "entered-in-error")
_UNKNOWN: Final = {"unk", "unknown", "ni", "oth"}


class Census:
    """The stays, and whose each event is."""

    def __init__(self, directory: Directory, options: FhirOptions) -> None:
        self.directory = directory
        self._options = options
        self._rows: list[Element] = []
        self._stay_by_encounter: dict[str, str] = {}
        self._hospital_stay_by_encounter: dict[str, str] = {}
        self._hospital_stay_by_condition: dict[str, str] = {}
        self._zones: dict[str, int] = {}
        self.records_deaths = False
        self.is_synthetic = True

        finder, visits = IcuFinder(directory, options), defaultdict(list)
        for encounter in directory.every("Encounter"):
            for visit in finder.visits(encounter):
                visits[self._patient_of(encounter)].append(visit)
        for patient in sorted(visits):
            if patient in options.patients or not options.patients:
                self._add_patient(patient, visits[patient])
        if not self._rows:
            raise InputError(_why_no_stay(directory, options, found_any=bool(visits)))
        self.patients = list(dict.fromkeys(row["patient_id"] for row in self._rows))
        found = {*self.patients, *self._hospital_stay_by_encounter}
        if missing := {*options.patients, *options.encounters} - found:
            logger.warning(
                "%d of the chosen patients or encounters have no ICU stay.", len(missing)
            )

    def stays(self) -> pa.Table:
        """Return the stays as raw rows."""
        table = pa.Table.from_pylist(self._rows, RAW_STAYS)
        return table if self.records_deaths else table.drop_columns("died_in_hospital")

    def owner(self, event: Element) -> Element:
        """Return an event's patient, their time zone, and its stay if the event names one."""
        subject, reference = event.get("subject"), event.get("encounter") or event.get("context")
        patient = self.directory.id("Patient", subject)
        stay = self._stay_by_encounter.get(self.directory.id("Encounter", reference) or "")
        if (stay or not patient) and (encounter := self.directory.get("Encounter", reference)):
            admitted = self._patient_of(encounter)
            if not patient and (
                admitted.startswith(_UNNAMED) or not (subject or {}).get("reference")
            ):
                patient = admitted
            # A newborn's results may be filed under the mother's encounter.
            stay = stay if patient == admitted else None
        return {"stay_id": stay, "patient_id": patient, "zone": self._zones.get(patient or "", 0)}

    def diagnoses(self, conditions: Iterable[Entry]) -> pa.Table:
        """Return the ICD codes of the stays' hospital admissions."""
        rows = []
        for entry in conditions:
            condition = fitted(entry.resource, entry.origin)
            name = self.directory.id("Encounter", condition.get("encounter")) or ""
            names = (condition.get("id", ""), (entry.url or "").removeprefix("urn:uuid:"))
            listed = (self._hospital_stay_by_condition.get(one) for one in names)
            admission = self._hospital_stay_by_encounter.get(name) or next(filter(None, listed), "")
            verdicts = terminology.codings(condition.get("verificationStatus"))
            if admission and not any(one.get("code") in _RULED_OUT for one in verdicts):
                rows += [
                    {"hospital_stay_id": admission, "system": system, "code": coding["code"]}
                    for coding in terminology.codings(condition.get("code"))
                    if "code" in coding and (system := terminology.icd_version(coding))
                ]
        return pa.Table.from_pylist(rows, RAW_DIAGNOSES)

    def _patient_of(self, encounter: Element) -> str:
        for one in self.directory.lineage("Encounter", encounter):
            if patient := self.directory.id("Patient", one.get("subject")):
                return patient
        return f"{_UNNAMED}{encounter['id']}"

    def _add_patient(self, patient: str, visits: list[Visit]) -> None:
        visits.sort(key=_visit_order)
        zones = (visit.start.zone for visit in visits if visit.start)
        self._zones[patient] = zone = next((zone for zone in zones if zone is not None), 0)
        stays = (
            [[visit] for visit in visits]
            if self._options.all_encounters
            else _joined(visits, self._options.transfer_gap * 60e6)
        )
        counts: Counter[str] = Counter()
        for parts in stays:
            encounter = parts[0].encounter
            counts[encounter["id"]] += 1
            # A later stay in one encounter gets a number, after a sign that no FHIR id can hold.
            name = f"{encounter['id']}#{counts[encounter['id']]}".removesuffix("#1")
            lineage = self.directory.lineage("Encounter", encounter)
            related = {one["id"]: one for one in (*lineage, *(part.encounter for part in parts))}
            if self._options.encounters and related.keys().isdisjoint(self._options.encounters):
                continue
            self._rows.append(
                {"stay_id": name, "patient_id": patient} | self._facts(_span(parts), lineage, zone)
            )
            self._stay_by_encounter |= {one.encounter["id"]: name for one in parts if one.is_whole}
            for one in related.values():
                self._hospital_stay_by_encounter[one["id"]] = lineage[-1]["id"]
                for reference in (ref for d in one.get("diagnosis", ()) for ref in d["condition"]):
                    if condition := self.directory.id("Condition", reference):
                        self._hospital_stay_by_condition[condition] = lineage[-1]["id"]

    def _facts(self, stay: Visit, lineage: list[Element], zone: int) -> Element:
        people = (self.directory.get("Patient", one.get("subject")) for one in lineage)
        patient = next(filter(None, people), {})
        providers = (
            self.directory.id("Organization", one.get("serviceProvider")) for one in lineage
        )
        born = moment(patient["birthDate"]) if "birthDate" in patient else None
        admitted = stay.start.earliest(zone) if stay.start else None
        facts = {
            "hospital_stay_id": lineage[-1]["id"],
            "site": next(filter(None, providers), None),
            "sex": patient["gender"] if patient.get("gender") in ("female", "male") else None,
            "age": _age(born, admitted + zone) if born and admitted is not None else None,
            "admitted_at": admitted,
            "discharged_at": stay.end.latest(zone) if stay.end else None,
            "ends_with_record": stay.is_over and stay.end is None,
        }
        # An ICU encounter that is part of nothing here does not say when the patient went home.
        disposition = lineage[-1].get("hospitalization", {}).get("dischargeDisposition")
        is_known = len(lineage) > 1 or not stay.is_whole or bool(disposition)
        hospital = whole_visit(lineage[-1]) if is_known else Visit({}, None, None, is_over=False)
        outcomes = _outcomes(patient, disposition, hospital, stay, zone)
        self.records_deaths |= bool(disposition) or any("deceased" in name for name in patient)
        labels = patient.get("meta", {}).get("security", ())
        self.is_synthetic &= any(label.get("code") == TEST_DATA for label in labels)
        if (days := self._options.follow_up_days) is not None and hospital.end:
            outcomes["followed_until"] = hospital.end.latest(zone) + round(days * DAY)
        return facts | outcomes


def _outcomes(
    patient: Element, disposition: Element | None, hospital: Visit, stay: Visit, zone: int
) -> Element:
    death = moment(patient["deceasedDateTime"]) if "deceasedDateTime" in patient else None
    last = hospital.end or stay.end
    words = terminology.spellings([disposition] if disposition else [])
    billed = any("nubc" in word for word in words) and words & _DIED_BILLED
    died: bool | None
    if words & _DIED or billed:
        died = True
    elif words and not words & _UNKNOWN and hospital.is_over:
        died = False
    elif death and last and death.span <= DAY and death.earliest(zone) <= last.latest(zone):
        died = True
    elif death:
        died = False if hospital.end and death.earliest(zone) > hospital.end.latest(zone) else None
    else:
        # FHIR takes a patient to be alive unless it says otherwise.
        died = (
            False if hospital.is_over and patient and not patient.get("deceasedBoolean") else None
        )
    outcomes = {
        "died_in_hospital": died,
        "hospital_admitted_at": hospital.start.earliest(zone) if hospital.start else None,
        "hospital_discharged_at": hospital.end.latest(zone) if hospital.end else None,
    }
    # The end of the admission times a death more closely than its date does.
    died_at = last.latest(zone) if died and last else None
    if death and death.span <= DAY:
        latest = death.latest(zone)
        died_at = min(max(died_at or latest, death.earliest(zone)), latest)
    return outcomes | {"died_at": died_at}


def _age(born: Moment, now: int) -> int:
    """Return completed years. A year or month of birth stands for its first day."""
    birth, today = (
        EPOCH + timedelta(microseconds=at) for at in (born.start + (born.zone or 0), now)
    )
    return today.year - birth.year - ((today.month, today.day) < (birth.month, birth.day))


def _visit_order(visit: Visit) -> tuple[float, bool, bool, str]:
    # Of two that start together, the encounter made for the ICU names the stay.
    start = visit.start.start if visit.start else float("inf")
    return start, not visit.is_whole, "partOf" not in visit.encounter, visit.encounter["id"]


def _joined(visits: list[Visit], gap: float) -> Iterator[list[Visit]]:
    """Group sorted visits that overlap or follow at once, as when a patient changes beds."""
    parts: list[Visit] = []
    for visit in visits:
        if parts and not _continues(_span(parts), visit, gap):
            yield parts
            parts = []
        parts.append(visit)
    yield parts


def _continues(stay: Visit, visit: Visit, gap: float) -> bool:
    if stay.start is None or visit.start is None:
        return False
    if stay.end is not None:
        return visit.start.start <= stay.end.latest() + gap
    # A visit that was never closed must not swallow the patient's next admission.
    return (
        visit.encounter["id"] == stay.encounter["id"] or visit.start.start - stay.start.start < DAY
    )


def _span(parts: list[Visit]) -> Visit:
    ended = [part for part in parts if part.end is not None]
    last = max(ended, key=lambda part: part.end.latest() if part.end else 0, default=parts[-1])
    last = parts[-1] if parts[-1].end is None else last
    is_whole = all(part.is_whole for part in parts)
    return replace(parts[0], end=last.end, is_over=last.is_over, is_whole=is_whole)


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
    return (
        f"No ICU stay among {encounters:,} encounters: none is marked as one or was at a Location "
        f"that is.\nTheir types: {_commonest(types)}.\nLocations: {_commonest(places)}.\n"
        "Name your ICUs with --set icu_locations=A,B or --set icu_types=A,B, or take every "
        "encounter with --set all_encounters=true."
    )


def _commonest(names: Counter[str] | Counter[str | None]) -> str:
    return "; ".join(name for name, _ in names.most_common(12) if name) or "none"

"""When an encounter's patient was in an ICU."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from pulse_interop.adapters.fhir import terminology
from pulse_interop.adapters.fhir.directory import Directory
from pulse_interop.adapters.fhir.layouts import Element
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.adapters.fhir.times import Moment, moment

_NEVER_HAPPENED: Final = ("planned", "reserved", "cancelled", "entered-in-error")
_UNDER_WAY: Final = ("arrived", "triaged", "in-progress", "onleave", "on-hold")
_OVER: Final = ("finished", "completed", "discharged", "discontinued")
_ICU_NAME: Final = re.compile(r"\b[a-z]{0,3}icu\b|intensive care", re.IGNORECASE)
_NEAR_AN_ICU: Final = re.compile(
    r"step|post|non-?icu|clinic\b|follow|wait|outreach|recovery|pharm|liaison", re.IGNORECASE
)
# In microseconds: a day for the time zone, and another for an end that has only a date.
_MARGIN: Final = 2 * 86_400_000_000
_MIMIC_ICU: Final = "/encounter-icu"


@dataclass(frozen=True)
class Visit:
    """An unbroken time in an ICU, or a whole encounter. `end` is None if unknown or to come."""

    encounter: Element
    start: Moment | None
    end: Moment | None
    is_over: bool
    # Whether the encounter is this time in the ICU and no more.
    is_whole: bool = True

    def is_near(self, time: int) -> bool:
        """Say whether the visit may hold a time in microseconds, whatever its zone."""
        if self.start and self.start.time > time + _MARGIN:
            return False
        is_placeholder = self.start and self.end and self.end.time < self.start.time
        return bool(is_placeholder) or not self.end or self.end.time >= time - _MARGIN


def whole_visit(encounter: Element) -> Visit:
    """Return an encounter from start to end."""
    start, end = _period(encounter)
    # The end of an encounter under way is a plan.
    end = None if encounter.get("status") in _UNDER_WAY else end
    return Visit(encounter, start, end, end is not None or encounter.get("status") in _OVER)


def encounter_types(encounter: Element) -> list[Element]:
    """List the concepts that say what kind of encounter this is."""
    classes = [{"coding": [coding]} for coding in encounter.get("class", ())]
    return [*encounter.get("type", ()), *encounter.get("serviceType", ()), *classes]


def icu_visits(directory: Directory, options: FhirOptions) -> list[Visit]:
    """Return the times in an ICU. A place's name is trusted only in a feed that marks none."""
    for by_name in (False, True):
        finder = _IcuFinder(directory, options, by_name=by_name)
        if found := [visit for one in directory.every("Encounter") for visit in finder.visits(one)]:
            break
    return found


class _IcuFinder:
    """Finds ICU visits the standard way and MIMIC's, or else as the options say."""

    def __init__(self, directory: Directory, options: FhirOptions, *, by_name: bool) -> None:
        self._directory = directory
        self._all = options.all_encounters
        self._starts_in_icu = options.starts_in_icu
        self._by_default = not (options.icu_locations or options.icu_types)
        self._by_name = by_name and self._by_default
        standard = terminology.icu_codes() if self._by_default else ()
        self._locations = {name.casefold() for name in (*standard, *options.icu_locations)}
        self._types = {name.casefold() for name in (*standard, *options.icu_types)}
        if self._by_default:
            # Sites often leave the system out, or give their own.
            self._locations.add("icu")
        self._known: dict[str, bool] = {}

    def visits(self, encounter: Element) -> Iterator[Visit]:
        """Yield an encounter's times in an ICU."""
        if encounter.get("status") in _NEVER_HAPPENED:
            return
        systems = (identifier.get("system", "") for identifier in encounter.get("identifier", ()))
        if self._all or (self._by_default and any(one.endswith(_MIMIC_ICU) for one in systems)):
            yield whole_visit(encounter)
            return
        places = [
            (place, self._is_icu(place.get("location", {})))
            for place in encounter.get("location", ())
            if place.get("status") not in _NEVER_HAPPENED
        ]
        icus = [place for place, is_icu in places if is_icu]
        others = [place for place, is_icu in places if not is_icu]
        has_icu_type = not self._types.isdisjoint(terminology.spellings(encounter_types(encounter)))
        # An admission's one location, if it has no period, is where the patient is now or was last.
        is_admission = encounter.get("class") and "partOf" not in encounter and not has_icu_type
        begins_there = self._starts_in_icu or not is_admission
        for place in icus:
            yield _visit_to(place, others, whole_visit(encounter), begins_there=begins_there)
        if has_icu_type and not icus:
            yield whole_visit(encounter)

    def _is_icu(self, reference: Element) -> bool:
        key = str(reference)
        if key not in self._known:
            names = {self._directory.id("Location", reference) or ""}
            # Oracle Health shows a place as its hospital, unit, room and bed, with commas between.
            shown = [reference.get("display", "")]
            shown += (part.strip() for part in shown[0].split(","))
            places = self._directory.lineage("Location", self._directory.get("Location", reference))
            for location in places:
                shown.append(location.get("name", ""))
                names |= terminology.spellings(location.get("type", ()))
                names |= {one.get("value", "") for one in location.get("identifier", ())}
                names.add(location.get("id", ""))
            is_listed = any(name.casefold() in self._locations for name in (*names, *shown))
            goes_by_name = self._by_name and not any("type" in place for place in places)
            self._known[key] = is_listed or (goes_by_name and _is_icu_name(" ".join(shown)))
        return self._known[key]


def _is_icu_name(name: str) -> bool:
    return bool(_ICU_NAME.search(name)) and not _NEAR_AN_ICU.search(name)


def _visit_to(place: Element, others: list[Element], whole: Visit, *, begins_there: bool) -> Visit:
    start, end = _period(place)
    # A list may name the ward, the room and the bed of one place. Only a peer is another place.
    form = place.get("physicalType")
    peers = [_period(other) for other in others if other.get("physicalType") == form]
    if start is None and begins_there:
        moved_before = any(arrived is None or arrived == whole.start for arrived, _ in peers)
        start = None if moved_before else whole.start
    status = place.get("status")
    if status == "active" and not whole.is_over:
        end = None
    elif end is None and start is not None:
        later = [arrived for arrived, _ in peers if arrived and arrived.time > start.time]
        end = min(later, key=lambda arrived: arrived.time, default=whole.end)
    is_over = end is not None or whole.is_over or status == "completed"
    return Visit(whole.encounter, start, end, is_over, (start, end) == (whole.start, whole.end))


def _period(element: Element) -> tuple[Moment | None, Moment | None]:
    period = element.get("period", {})
    return moment(period.get("start")), moment(period.get("end"))

"""When an encounter's patient was in an ICU."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from pulse_interop.adapters.fhir import terminology
from pulse_interop.adapters.fhir.directory import Directory
from pulse_interop.adapters.fhir.layouts import Element
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.adapters.fhir.times import DAY, Moment, moment

_NEVER_HAPPENED: Final = ("planned", "reserved", "cancelled", "entered-in-error")
_UNDER_WAY: Final = ("arrived", "triaged", "in-progress", "onleave", "on-hold")
_OVER: Final = ("finished", "completed", "discharged", "discontinued")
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


class IcuFinder:
    """Finds ICU visits the standard way and MIMIC's, or else as the options say."""

    def __init__(self, directory: Directory, options: FhirOptions) -> None:
        self._directory = directory
        self._all = options.all_encounters
        self._by_default = not (options.icu_locations or options.icu_types)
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
        if icus:
            yield from (_visit_to(place, others, whole_visit(encounter)) for place in icus)
        elif self._types & terminology.spellings(encounter_types(encounter)):
            yield whole_visit(encounter)

    def _is_icu(self, reference: Element) -> bool:
        key = str(reference)
        if key not in self._known:
            names = {self._directory.id("Location", reference) or ""}
            place = self._directory.get("Location", reference)
            for location in self._directory.lineage("Location", place):
                names |= terminology.spellings(location.get("type", ()))
                names |= {one.get("value", "") for one in location.get("identifier", ())}
                names |= {location.get("id", ""), location.get("name", "")}
            self._known[key] = any(name.casefold() in self._locations for name in names)
        return self._known[key]


def _visit_to(place: Element, others: list[Element], whole: Visit) -> Visit:
    start, end = _period(place)
    # A list may name the ward, the room and the bed of one place. Only a peer is another place.
    form = place.get("physicalType")
    peers = [_period(other) for other in others if other.get("physicalType") == form]
    if start is None:
        moved_before = any(arrived is None or arrived == whole.start for arrived, _ in peers)
        start = None if moved_before else whole.start
    status = place.get("status")
    if status == "active" and not whole.is_over:
        end = None
    elif end is None and start is not None:
        later = [arrived for arrived, _ in peers if arrived and arrived.start > start.start]
        end = min(later, key=lambda arrived: arrived.start, default=whole.end)
    is_over = end is not None or whole.is_over or status == "completed"
    return Visit(whole.encounter, start, end, is_over, (start, end) == (whole.start, whole.end))


def _period(element: Element) -> tuple[Moment | None, Moment | None]:
    period = element.get("period", {})
    return _day_or_time(period.get("start")), _day_or_time(period.get("end"))


def _day_or_time(text: str | None) -> Moment | None:
    # Databases write the year 9999 for an end that has not come.
    found = moment(text) if text and not text.startswith("9999") else None
    return found if found and found.span <= DAY else None

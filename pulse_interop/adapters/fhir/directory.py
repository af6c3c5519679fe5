"""The patients, encounters, locations and medications that references point to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Final
from urllib.parse import parse_qs

import orjson

from pulse_interop.adapters.fhir import terminology
from pulse_interop.adapters.fhir.bundles import Entry, version
from pulse_interop.adapters.fhir.layouts import CONTEXT, Element, fitted
from pulse_interop.schemas.errors import InputError

_UUID: Final = "urn:uuid:"
_ADDRESS: Final = re.compile(
    r"(?:(?P<base>.*?)/)??(?P<kind>[A-Z][A-Za-z]+)/(?P<id>[^/?]+)(?:/_history/[^/]+)?"
)
_LONGEST_REFERENCE: Final = 2_000


class Directory:
    """Resolves relative, absolute, versioned, conditional, logical and contained references."""

    def __init__(
        self,
        entries: Iterable[Entry],
        fetch: Callable[[str, str], Entry | None] | None = None,
        home: str | None = None,
    ) -> None:
        """`fetch` gets what is not among `entries`, by type and id, from the server at `home`."""
        self._home = home
        self._fetch = fetch
        # Kept as JSON, which takes a tenth of the memory of Python's objects.
        self._resources: dict[str, dict[str, bytes]] = {kind: {} for kind in CONTEXT}
        self._versions: dict[tuple[str, str], tuple[int, str]] = {}
        self._by_url: dict[tuple[str, str], str] = {}
        self._bases: dict[tuple[str, str], str] = {}
        # None where two resources share the identifier.
        self._by_identifier: dict[tuple[str, str], str | None] = {}
        # Where two records of one patient were merged: the id that goes on, and the ids it took in.
        self._replaced_by: dict[str, str] = {}
        self._replaces: dict[str, set[str]] = defaultdict(set)
        self.add(entries)

    @property
    def is_of_server(self) -> bool:
        return self._fetch is not None

    def add(self, entries: Iterable[Entry]) -> None:
        """Take in resources. A Patient may link to one that comes later."""
        linked = [resource for resource in map(self._add, entries) if "link" in resource]
        for patient in linked:
            self._note_merges(patient)

    def every(self, kind: str) -> Iterator[Element]:
        """Yield the resources of one type."""
        return map(orjson.loads, filter(None, list(self._resources[kind].values())))

    def id(self, kind: str, reference: Element | None) -> str | None:
        """Return the id that a reference names, if that can be a `kind`. It need not be here."""
        text: str = (reference or {}).get("reference") or ""
        if not text or text.startswith("#") or len(text) > _LONGEST_REFERENCE:
            identifier = (reference or {}).get("identifier") or {}
            return self._identified(kind, _token(identifier)) if identifier.get("value") else None
        if found := self._by_url.get((kind, text)):
            return found
        if text.startswith(_UUID):
            return text.removeprefix(_UUID)
        path, _, query = text.partition("?")
        if query and path.endswith(kind):
            search = {name: values[0] for name, values in parse_qs(query).items()}
            return search.get("_id") or self._identified(kind, search.get("identifier", query))
        address = _ADDRESS.fullmatch(text)
        if address is None or address["kind"] != kind:
            return None
        # The same id on another server is someone else.
        home = self._bases.get((kind, address["id"]), self._home)
        foreign = home and address["base"] and _host(home) != _host(address["base"])
        return None if foreign else address["id"]

    def get(self, kind: str, reference: Element | None) -> Element | None:
        """Return the resource that a reference names, if it can be had."""
        if reference and "contained" in reference:
            contained: Element = reference["contained"]
            return contained
        name = self.id(kind, reference)
        stored = name and self._stored(kind, name)
        return orjson.loads(stored) if stored else None

    def patient(self, reference: Element | None) -> str | None:
        """Return the id of the patient that a reference names, after any merge of records."""
        name = self.id("Patient", reference)
        return name and self.surviving_patient(name)

    def surviving_patient(self, name: str) -> str:
        """Return the id of the Patient that replaced this one, or its own."""
        passed: list[str] = []
        while name not in passed:
            passed.append(name)
            self._stored("Patient", name)
            name = self._replaced_by.get(name, name)
        # Records that replace one another in a ring are one patient too.
        return min(passed[passed.index(name) :])

    def patient_ids(self, name: str) -> list[str]:
        """List a surviving patient's id, then the ids that were merged into it."""
        names = [name]
        for known in names:
            self._stored("Patient", known)
            names += sorted(self._replaces.get(known, set()).difference(names))
        return names

    def patient_records(self, name: str) -> list[Element]:
        """List the Patient resources of those ids."""
        stored = (self._stored("Patient", one) for one in self.patient_ids(name))
        return list(map(orjson.loads, filter(None, stored)))

    def lineage(self, kind: str, resource: Element | None) -> list[Element]:
        """List a location or encounter, then what it is part of, and so on upward."""
        found: list[Element] = []
        while resource is not None and resource not in found and len(found) < 20:
            found.append(resource)
            resource = self.get(kind, resource.get("partOf"))
        return found

    def _stored(self, kind: str, name: str) -> bytes | None:
        if name not in self._resources[kind] and self._fetch:
            self.add(filter(None, [self._fetch(kind, name)]))
            self._resources[kind].setdefault(name, b"")
        return self._resources[kind].get(name)

    def _note_merges(self, patient: Element) -> None:
        for link in patient["link"]:
            other = self.id("Patient", link.get("other"))
            if other and link.get("type") in ("replaces", "replaced-by"):
                is_old = link["type"] == "replaced-by"
                old, new = (patient["id"], other) if is_old else (other, patient["id"])
                self._replaced_by[old] = new
                self._replaces[new].add(old)

    def _identified(self, kind: str, token: str) -> str | None:
        # With no resource to match, equal identifiers still name the same one.
        token = token.removeprefix("|")
        return self._by_identifier.get((kind, token), token)

    def _add(self, entry: Entry) -> Element:
        kind, resource = entry.kind, fitted(entry.resource, entry.origin)
        address = _ADDRESS.fullmatch((entry.url or "")[:_LONGEST_REFERENCE])
        name = resource.get("id") or (address["id"] if address else entry.url)
        if not name:
            raise InputError(f"{entry.origin}: this {kind} has no id, so nothing can refer to it.")
        name = resource["id"] = name.removeprefix(_UUID)
        if entry.url:
            self._by_url[kind, entry.url] = name
        if address and address["base"]:
            self._bases[kind, name] = address["base"]
        for identifier in resource.get("identifier", ()):
            for token in {_token(identifier), identifier.get("value", "")}:
                if self._by_identifier.setdefault((kind, token), name) != name:
                    self._by_identifier[kind, token] = None
        if self._is_newest(entry, resource):
            self._resources[kind][name] = orjson.dumps(resource)
        return resource

    def _is_newest(self, entry: Entry, resource: Element) -> bool:
        key, new = (entry.kind, resource["id"]), version(entry.resource)
        stored = self._resources[entry.kind].get(resource["id"])
        old = self._versions.get(key, (0, ""))
        if new > old:
            self._versions[key] = new
        if not stored or new != old:
            return not stored or new > old
        if _beginning(orjson.loads(stored)) != _beginning(resource):
            raise InputError(
                f"{entry.origin}: two different {entry.kind} resources have one id, and neither "
                "says that it is the later version. Give each an id of its own."
            )
        # Of two copies, the one that says more is the later, whichever was read first.
        written = orjson.dumps(resource)
        return (len(written), written) > (len(stored), stored)


def drug(administration: Element, directory: Directory) -> Element:
    """Return what was given, as one concept with the codes of the product or its ingredients."""
    reference = administration.get("medicationReference") or {}
    medication = directory.get("Medication", reference) or {}
    concepts = [administration.get("medicationCodeableConcept"), medication.get("code")]
    for ingredient in medication.get("ingredient", ()):
        inner = directory.get("Medication", ingredient.get("itemReference")) or {}
        concepts += [ingredient.get("itemCodeableConcept"), inner.get("code")]
    return {
        "coding": [coding for concept in concepts for coding in terminology.codings(concept)],
        "text": next(filter(None, map(terminology.label, concepts)), reference.get("display")),
    }


def addressed_id(kind: str, text: str) -> str | None:
    """Return the id in a relative or absolute reference to a `kind`."""
    address = _ADDRESS.fullmatch(text[:_LONGEST_REFERENCE])
    return address["id"] if address and address["kind"] == kind else None


def _token(identifier: Element) -> str:
    return f"{identifier.get('system') or ''}|{identifier.get('value')}".removeprefix("|")


def _host(base: str) -> str:
    return base.partition("://")[2].casefold()


def _beginning(resource: Element) -> object:
    return resource.get("birthDate"), resource.get("period", {}).get("start")

"""Where resources come from."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Final, TypeAlias

import orjson

from pulse_interop.adapters.fhir.bundles import Entry, parse_json, whole_entries
from pulse_interop.adapters.fhir.columnar import Events, tabulate
from pulse_interop.adapters.fhir.directory import Directory
from pulse_interop.adapters.fhir.layouts import CONTEXT, LAYOUTS
from pulse_interop.schemas.errors import InputError

_ADMINISTRATIVE: Final = ("Organization", "Practitioner", "PractitionerRole", "Provenance")

# The patients with an ICU stay, and when their first began and their last ended, in microseconds
# since 1970. Either is None where it is not known.
Patients: TypeAlias = Mapping[str, tuple[int | None, int | None]]


class Feed(ABC):
    """A feed may give more than the resources of the `patients` that it is asked for."""

    @abstractmethod
    def directory(self) -> Directory:
        """Read the encounters and what they refer to. This is called first, and once."""

    @abstractmethod
    def holds(self, kind: str, patients: Patients) -> bool:
        """Say whether there is any resource of this type."""

    @abstractmethod
    def entries(self, kind: str, patients: Patients) -> Iterator[Entry]:
        """Yield the resources of one type."""

    def parts(self, patients: Patients) -> list[str]:
        """Name the pieces whose events can be read apart."""
        return ["all"]

    @abstractmethod
    def events(self, part: str, patients: Patients, directory: Directory) -> Iterator[Events]:
        """Yield a part's events."""

    @abstractmethod
    def unread(self) -> list[str]:
        """Say what is there but is not read, in a sentence each."""

    def close(self) -> None:  # noqa: B027 (only a server holds anything open)
        """Release connections."""


class MemoryFeed(Feed):
    """A Bundle, a resource or a list of them: as dicts, fhir.resources objects or JSON text."""

    def __init__(self, document: Any) -> None:
        if isinstance(document, str | bytes):
            text = document if isinstance(document, bytes) else document.encode(errors="replace")
        else:
            # A copy through JSON holds only JSON's types, whatever the caller's objects are.
            try:
                text = orjson.dumps(document, _as_json, orjson.OPT_SERIALIZE_NUMPY)
            except orjson.JSONEncodeError as error:
                raise InputError(
                    f"The input cannot be read as FHIR ({error}). Give a Bundle, a list of "
                    "resources, a path or a server's URL."
                ) from None
        self._entries = whole_entries(parse_json(text, "The input"), "The input")

    def directory(self) -> Directory:
        return Directory(self._of(CONTEXT))

    def holds(self, kind: str, patients: Patients) -> bool:
        return any(self._of([kind]))

    def entries(self, kind: str, patients: Patients) -> Iterator[Entry]:
        return self._of([kind])

    def events(self, part: str, patients: Patients, directory: Directory) -> Iterator[Events]:
        return tabulate(self._entries, directory)

    def unread(self) -> list[str]:
        return unread_types(entry.kind for entry in self._entries)

    def _of(self, kinds: Collection[str]) -> Iterator[Entry]:
        return (entry for entry in self._entries if entry.kind in kinds)


def unread_types(kinds: Iterable[str]) -> list[str]:
    """Name the resource types that may hold something of a patient's and are not read."""
    unread = ", ".join(sorted(set(kinds).difference(LAYOUTS, _ADMINISTRATIVE)))
    return [f"Resources of these types were not read: {unread}."] if unread else []


def _as_json(value: Any) -> Any:
    if hasattr(value, "model_dump_json"):
        return orjson.Fragment(value.model_dump_json())
    return float(value)

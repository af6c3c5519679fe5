"""JSON documents, and the resources in them."""

import codecs
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import orjson

from pulse_interop.adapters.fhir.layouts import LAYOUTS, Element
from pulse_interop.schemas.errors import InputError

CORRECTED: Final = ("corrected", "amended")
_SPELLINGS: Final = {name.lower(): name for name in (*LAYOUTS, "Bundle")}


class Entry(NamedTuple):
    """A resource as written, with where it stands, for messages, and its Bundle's name for it."""

    resource: Element
    origin: str
    url: str | None = None

    @property
    def kind(self) -> str:
        return str(self.resource["resourceType"])


def parse_json(text: bytes, origin: str) -> Any:
    """Read one JSON value. It may nest 1,024 deep."""
    try:
        return orjson.loads(text.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        place = f" at line {error.lineno}, column {error.colno}" if error.lineno > 1 else ""
        raise InputError(
            f"{origin} is not JSON in UTF-8: {error.msg}{place}. A .json file holds one resource "
            "or Bundle, and a .ndjson file one on each line."
        ) from None


def is_resource(value: Any) -> bool:
    """Say whether a JSON value is a FHIR resource."""
    return isinstance(value, dict) and isinstance(value.get("resourceType"), str)


def is_type(name: str | None) -> bool:
    """Say whether this can be a resource type. A misspelled one would be skipped unseen."""
    if not name or name.lower() in _SPELLINGS:
        return name in _SPELLINGS.values()
    return name.isascii() and name.isalnum() and name[0].isupper()


def whole_entries(document: Any, origin: str) -> list[Entry]:
    """List the resources in a document that is the whole input."""
    if next_page(document):
        raise InputError(
            f"{origin} is one page of search results, and more follow. Give all the pages, as a "
            "list or a folder, or the server's base URL."
        )
    return entries(document, origin)


def entries(document: Any, origin: str) -> list[Entry]:
    """List the resources in a resource, a Bundle or a list, each in its current version."""
    if is_resource(document) and document["resourceType"] in LAYOUTS:
        return [Entry(document, origin)]
    found = list(_unpack(document, origin, None))
    return _current(found) if len(found) > 1 else found


def _unpack(document: Any, origin: str, url: Any) -> Iterator[Entry]:
    if isinstance(document, list) and not any(isinstance(item, list) for item in document):
        for number, item in enumerate(document, 1):
            yield from _unpack(item, f"{origin}, item {number}", None)
    elif not is_resource(document):
        raise InputError(f"{origin} is not a FHIR resource: it has no resourceType.")
    elif not is_type(kind := document["resourceType"]):
        raise InputError(f"{origin}: {kind[:40]!r} is not how FHIR spells a resourceType.")
    elif kind != "Bundle":
        yield Entry(document, origin, url if isinstance(url, str) else None)
    else:
        listed = document.get("entry") or []
        if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
            raise InputError(f"{origin}: Bundle.entry should be a list of objects.")
        for number, item in enumerate(listed, 1):
            if item.get("resource") is not None:
                place = f"{origin}, entry {number}"
                yield from _unpack(item["resource"], place, item.get("fullUrl"))


def deletions(bundle: Any) -> Iterator[tuple[str, str]]:
    """Yield the type and id of each resource that a transaction deletes."""
    listed = bundle.get("entry") if isinstance(bundle, dict) else None
    for entry in listed if isinstance(listed, list) else ():
        match entry:
            case {"request": {"method": "DELETE", "url": str(url)}}:
                *_, kind, name = f"/{url}".split("/")
                yield kind, name


def next_page(bundle: Any) -> str | None:
    """Return the address of the page that follows a page of search results."""
    links = bundle.get("link") if isinstance(bundle, dict) else None
    for link in links if isinstance(links, list) else ():
        if isinstance(link, dict) and link.get("relation") == "next" and link.get("url"):
            return str(link["url"])
    return None


def version(resource: Element) -> tuple[int, str]:
    """Return a key that orders the versions of one resource."""
    meta = resource.get("meta")
    meta = meta if isinstance(meta, dict) else {}
    number = str(meta.get("versionId"))[:18]
    return int(number) if number.isdecimal() else 0, str(meta.get("lastUpdated", ""))


def _current(found: list[Entry]) -> list[Entry]:
    """Leave out earlier versions, but for those that stood until a correction was issued."""
    by_id = defaultdict(list)
    for number, entry in enumerate(found):
        by_id[entry.kind, str(entry.resource.get("id") or f"#{number}")].append(entry)
    kept = []
    for versions in by_id.values():
        if len(versions) > 1:
            newest = max((entry.resource for entry in versions), key=version)
            if newest.get("status") not in CORRECTED:
                versions = [one for one in versions if version(one.resource) == version(newest)]
        kept += versions
    return kept

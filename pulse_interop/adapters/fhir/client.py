"""Requests to one FHIR server, and to no other."""

import ipaddress
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, Final

import httpx

from pulse_interop.adapters.fhir.bundles import Entry, entries, is_resource, next_page, parse_json
from pulse_interop.adapters.fhir.layouts import fitted
from pulse_interop.schemas.errors import InputError, TransientError

logger = logging.getLogger(__name__)

MAX_PAGES: Final = 100_000
MAX_EMPTY_PAGES: Final = 100
MAX_PAGE_BYTES: Final = 64 << 20
MAX_PAGE_SECONDS: Final = 300
MAX_WAIT_SECONDS: Final = 300
ATTEMPTS: Final = 5
FIRST_WAIT_SECONDS: Final = 0.5
_MAX_REDIRECTS: Final = 5
_PASSING: Final = (408, 429, 502, 503, 504)


class MissingError(InputError):
    """The server has no such resource, or no such type."""


class Client:
    """Reads and searches. Nothing is sent before the first call."""

    def __init__(self, base: str, token_variable: str) -> None:
        self._base = _base_url(base)
        self.name = str(self._base.copy_with(userinfo=b"")).rstrip("/")
        self._token_variable = token_variable
        self._token = os.environ.get(token_variable, "").strip().removeprefix("Bearer ")
        if not re.fullmatch(r"[!-~]*", self._token):
            raise InputError(f"{token_variable} holds characters that no bearer token has.")
        local = _is_loopback(self._base.host)
        if (self._token or self._base.userinfo) and self._base.scheme == "http" and not local:
            raise InputError(f"{self.name} is not encrypted, so it gets no credentials. Use https.")
        # A server that ignored a filter would send other patients' records.
        headers = {"Accept": "application/fhir+json", "Prefer": "handling=strict"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        login = (self._base.username, self._base.password) if self._base.userinfo else None
        self._http = httpx.Client(auth=login, headers=headers, timeout=60, trust_env=not local)

    def read(self, kind: str, name: str) -> Entry | None:
        """Return one resource, or None if the server does not have it."""
        if not re.fullmatch(r"(?!\.+$)[\w.-]+", name, re.ASCII):
            return None
        try:
            resource = self._get(httpx.URL(f"{self.name}/{kind}/{name}"), kind)
        except MissingError:
            return None
        found = entries(resource, f"{self.name}/{kind}")
        return next((entry for entry in found if entry.kind == kind), None)

    def search(self, kind: str, filters: Mapping[str, str], count: int = 1_000) -> Iterator[Entry]:
        """Yield the matches on every page."""
        # An id stays one value, whatever signs it holds.
        values = {name: re.sub(r"([\\,|$])", r"\\\1", value) for name, value in filters.items()}
        url = httpx.URL(f"{self.name}/{kind}", params={**values, "_count": count})
        visited: set[int] = set()
        empty = 0
        while hash(url) not in visited and len(visited) < MAX_PAGES and empty < MAX_EMPTY_PAGES:
            visited.add(hash(url))
            page = self._get(url, kind)
            if page["resourceType"] != "Bundle":
                said = self._issues(page, ("fatal", "error", "warning", "information"))
                raise InputError(f"{self.name} answered a search with no Bundle. {said}".strip())
            found = entries(page, f"{self.name}/{kind}, page {len(visited)}")
            for entry in found:
                if errors := self._issues(entry.resource, ("fatal", "error")):
                    raise InputError(f"{self.name} could not finish a search for {kind}. {errors}")
                if doubts := self._issues(entry.resource, ("warning",)):
                    logger.warning("%s, on a search for %s: %s", self.name, kind, doubts)
            matches = [entry for entry in found if entry.kind == kind]
            yield from matches
            empty = 0 if matches else empty + 1
            if (following := next_page(page)) is None:
                return
            url = self._on_this_server(url, following)
        raise InputError(
            f"{self.name} pages a search for {kind} without end: its pages repeat, or pass the "
            f"limit of {MAX_PAGES:,}, or of {MAX_EMPTY_PAGES} empty ones in a row."
        )

    def close(self) -> None:
        self._http.close()

    def _get(self, url: httpx.URL, kind: str) -> Any:
        for _ in range(_MAX_REDIRECTS + 1):
            response, body = self._patiently(url)
            if not response.has_redirect_location:
                break
            url = self._on_this_server(url, response.headers["Location"])
        if response.is_success:
            resource = parse_json(body, f"The answer of {self.name}")
            if is_resource(resource):
                return resource
            raise InputError(f"{self.name} does not answer in FHIR. Give the server's base URL.")
        message = f"{self.name} answered {response.status_code} when asked for {kind}."
        with suppress(InputError):
            message += f" {self._issues(parse_json(body, ''), ('fatal', 'error'))}".rstrip()
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            advice = "Check the token in" if self._token else "Put a bearer token in"
            raise InputError(f"{message} {advice} the environment variable {self._token_variable}.")
        if response.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise MissingError(f"{message} Is that the server's base URL?")
        passing = response.status_code in _PASSING or response.is_server_error
        raise TransientError(f"{message} Try again later.") if passing else InputError(message)

    def _patiently(self, url: httpx.URL) -> tuple[httpx.Response, bytes]:
        """Ask until the server is no longer busy and the connection holds."""
        for attempt in range(1, ATTEMPTS + 1):
            wait = FIRST_WAIT_SECONDS * 2 ** (attempt - 1)
            try:
                response, body = self._once(url)
            except httpx.RequestError as error:
                if attempt == ATTEMPTS:
                    reason = self._clean(str(error) or type(error).__name__)
                    raise TransientError(
                        f"{self.name} could not be read in {ATTEMPTS} attempts: {reason}"
                    ) from None
            else:
                wait = _retry_after(response.headers.get("Retry-After", ""), wait)
                if response.status_code not in _PASSING or attempt == ATTEMPTS:
                    break
                if wait > MAX_WAIT_SECONDS:
                    raise TransientError(f"{self.name} asks for a pause of {wait:,.0f} seconds.")
            time.sleep(wait)
        return response, body

    def _once(self, url: httpx.URL) -> tuple[httpx.Response, bytes]:
        body, deadline = bytearray(), time.monotonic() + MAX_PAGE_SECONDS
        with self._http.stream("GET", url) as response:
            for piece in response.iter_bytes():
                body += piece
                if len(body) > MAX_PAGE_BYTES or time.monotonic() > deadline:
                    raise InputError(
                        f"{self.name} sent a page that is past the limit of "
                        f"{MAX_PAGE_BYTES >> 20} MB or {MAX_PAGE_SECONDS} seconds."
                    )
        return response, bytes(body)

    def _on_this_server(self, current: httpx.URL, link: str) -> httpx.URL:
        try:
            url = current.join(link)
        except (httpx.InvalidURL, ValueError):
            raise InputError(f"{self.name} sent a link that is not a URL.") from None
        if (url.scheme, url.netloc) != (self._base.scheme, self._base.netloc):
            elsewhere = self._clean(f"{url.scheme}://{url.netloc.decode()}")
            raise InputError(
                f"{self.name} points on to {elsewhere}, which is not the server that you named, so "
                "it was not asked. If that is the server's real address, give that one."
            )
        return url

    def _issues(self, resource: Any, severities: tuple[str, ...]) -> str:
        """Return what an OperationOutcome says."""
        if not is_resource(resource) or resource["resourceType"] != "OperationOutcome":
            return ""
        said = [
            issue.get("diagnostics") or issue.get("details", {}).get("text") or issue.get("code")
            for issue in fitted(resource, self.name).get("issue", ())
            if issue.get("severity") in severities
        ]
        return f'It says: "{self._clean("; ".join(map(str, said)))}"' if said else ""

    def _clean(self, text: str) -> str:
        for secret in filter(None, (self._token, self._base.password)):
            text = text.replace(secret, "***")
        return "".join(sign if sign.isprintable() else " " for sign in text[:500])


def _base_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and not url.query and not url.fragment:
            return url
    # The text is not shown, since it may hold a password.
    raise InputError(
        "Give a FHIR server's base URL, such as https://hospital.example/fhir, with no search in "
        "it. The options `patients` and `encounters` choose what is read."
    )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _retry_after(header: str, default: float) -> float:
    """Read Retry-After, which is a number of seconds or a date."""
    if header.strip().isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return default

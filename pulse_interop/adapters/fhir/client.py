"""Requests to one FHIR server, and to no other."""

import ipaddress
import logging
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from http import HTTPStatus
from typing import Any, Final, NamedTuple

import httpx
import orjson
import tenacity

from pulse_interop.adapters.fhir import credentials
from pulse_interop.adapters.fhir.bundles import Entry, entries, is_resource, next_page, parse_json
from pulse_interop.adapters.fhir.layouts import LAYOUTS, Element, fitted
from pulse_interop.adapters.fhir.options import FhirOptions
from pulse_interop.schemas.errors import InputError, TransientError

logger = logging.getLogger(__name__)

MAX_PAGES: Final = 100_000
MAX_EMPTY_PAGES: Final = 100
MAX_PAGE_BYTES: Final = 64 << 20
MAX_PAGE_SECONDS: Final = 300
MAX_WAIT_SECONDS: Final = 300
ATTEMPTS: Final = 5
FIRST_WAIT_SECONDS: Final = 0.5
# The most that Oracle Health gives.
_PAGE_RESOURCES: Final = 200
_MAX_REDIRECTS: Final = 5
_PASSING: Final = (408, 429, 502, 503, 504)
_REFUSALS: Final = (400, 403, 404, 405, 410, 422, 501)
_READ_SCOPE: Final = " ".join(
    f"system/{kind}.read" for kind in LAYOUTS if kind != "OperationOutcome"
)


class RefusedError(InputError):
    """The server does not have, allow or understand what was asked for."""

    def __init__(self, message: str, status: int = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


class _Answer(NamedTuple):
    response: httpx.Response
    body: bytes


class Client:
    """Reads, searches and writes. Nothing is sent before the first call."""

    def __init__(self, base: str, options: FhirOptions, scope: str = _READ_SCOPE) -> None:
        """`scope` is what a SMART client asks for, unless the options name another."""
        self._base = _base_url(base)
        self.name = str(self._base.copy_with(userinfo=b"")).rstrip("/")
        self._options = options
        self._warned: set[str] = set()
        self._credentials = self._find_credentials(scope)
        if self._credentials.secrets or options.client_id:
            _require_encryption(self._base)
        # A server that ignored a filter would send other patients' records.
        headers = {"Accept": "application/fhir+json", "Prefer": "handling=strict"}
        self._http = httpx.Client(
            headers=headers, timeout=60, trust_env=not _is_loopback(self._base.host)
        )

    def read(self, kind: str, name: str) -> Entry | None:
        """Return one resource, or None if the server does not have it."""
        if not re.fullmatch(r"(?!\.+$)[\w.-]+", name, re.ASCII):
            return None
        try:
            resource = self._get(httpx.URL(f"{self.name}/{kind}/{name}"), kind)
        except RefusedError as refusal:
            if refusal.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                return None
            raise
        found = entries(resource, f"{self.name}/{kind}")
        return next((entry for entry in found if entry.kind == kind), None)

    def search(
        self, kind: str, filters: Mapping[str, str | list[str]], count: int | None = None
    ) -> Iterator[Entry]:
        """Yield the matches on every page. A list repeats its parameter."""
        # An id stays one value, whatever signs it holds.
        values = {
            name: re.sub(r"([\\,|$])", r"\\\1", value) if isinstance(value, str) else value
            for name, value in filters.items()
        }
        url = httpx.URL(
            f"{self.name}/{kind}", params={**values, "_count": count or _PAGE_RESOURCES}
        )
        visited: set[int] = set()
        empty = 0
        while hash(url) not in visited and len(visited) < MAX_PAGES and empty < MAX_EMPTY_PAGES:
            visited.add(hash(url))
            page = self._get(url, kind)
            if len(visited) == 1 and not count:
                page = self._with_all_matches(page, url, kind)
            if page["resourceType"] != "Bundle":
                said = self._issues(page, ("fatal", "error", "warning", "information"))
                raise InputError(f"{self.name} answered a search with no Bundle. {said}".strip())
            found = entries(page, f"{self.name}/{kind}, page {len(visited)}")
            for entry in found:
                if errors := self._issues(entry.resource, ("fatal", "error")):
                    raise InputError(f"{self.name} could not finish a search for {kind}. {errors}")
                # Epic adds the same warning to every page.
                doubts = self._issues(entry.resource, ("warning",))
                if doubts and doubts not in self._warned:
                    self._warned.add(doubts)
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

    def transaction(self, bundle: Element) -> Element:
        """Send a transaction Bundle, and return the server's. A retry may send it twice."""
        headers = {"Content-Type": "application/fhir+json"}
        body, url = orjson.dumps(bundle), httpx.URL(self.name)
        answer = self._send("POST", url, auth=self._credentials, content=body, headers=headers)
        self._require_success(answer, "to a transaction")
        return self._resource(answer)

    def close(self) -> None:
        self._http.close()

    def _with_all_matches(self, first_page: Element, url: httpx.URL, kind: str) -> Element:
        """A server may stop at `_count` with no link to a next page, and tell only by its total."""
        total = first_page.get("total")
        if not isinstance(total, int) or total <= _PAGE_RESOURCES or next_page(first_page):
            return first_page
        if len(entries(first_page, self.name)) >= total:
            return first_page
        page = self._get(url.copy_set_param("_count", total), kind)
        if not next_page(page) and (sent := len(entries(page, self.name))) < total:
            raise InputError(
                f"{self.name} found {total:,} {kind} resources, but sends only {sent:,} and no "
                "link to the rest. Use a bulk export instead."
            )
        return page

    def _find_credentials(self, scope: str) -> credentials.Credentials:
        options = self._options
        if options.client_id and options.private_key:
            key = credentials.read_key(options.private_key, options.key_id)
            return credentials.BackendService(
                options.client_id,
                key,
                options.scope or scope,
                cache(self._token_url),
                self._sign_in,
            )
        if self._base.userinfo:
            return credentials.Password(self._base.username, self._base.password)
        return credentials.from_environment(options.token_variable)

    def _token_url(self) -> str:
        """The signed JWT goes only to this server, or to the address that the user named."""
        if self._options.token_url:
            _require_encryption(httpx.URL(self._options.token_url))
            return self._options.token_url
        url = httpx.URL(f"{self.name}/.well-known/smart-configuration")
        answer = self._send("GET", url, headers={"Accept": "application/json"})
        found = _json_object(answer.body).get("token_endpoint")
        with suppress(InputError):
            if isinstance(found, str):
                return str(self._on_this_server(url, found))
        stated = f"gives out its tokens elsewhere, at {self._clean(str(found))}"
        raise InputError(
            f"{self.name} {stated if found else 'does not say where its tokens are given out'}. "
            "Name the token endpoint with --set token_url=URL."
        )

    def _sign_in(self, url: str, form: dict[str, str]) -> dict[str, Any]:
        # A JWT can be used once, so a failed attempt is repeated with the request that needed it.
        response, body = self._once(
            "POST", httpx.URL(url), data=form, headers={"Accept": "application/json"}
        )
        answer = _json_object(body)
        if response.is_success:
            return answer
        if response.status_code in _PASSING or response.is_server_error:
            raise httpx.RequestError(f"the token endpoint answered {response.status_code}")
        reason = ": ".join(
            str(answer[key]) for key in ("error", "error_description") if key in answer
        )
        raise InputError(
            f"The token endpoint of {self.name} answered {response.status_code} "
            f"({self._clean(reason) or 'no reason'}). Check the options client_id, private_key, "
            "key_id and scope against the client's registration."
        )

    def _get(self, url: httpx.URL, kind: str) -> Element:
        for _ in range(_MAX_REDIRECTS + 1):
            answer = self._send("GET", url, auth=self._credentials)
            if not answer.response.has_redirect_location:
                break
            url = self._on_this_server(url, answer.response.headers["Location"])
        self._require_success(answer, f"when asked for {kind}")
        return self._resource(answer)

    def _resource(self, answer: _Answer) -> Element:
        resource: Element = parse_json(answer.body, f"The answer of {self.name}")
        if not is_resource(resource):
            raise InputError(f"{self.name} does not answer in FHIR. Give the server's base URL.")
        return resource

    def _require_success(self, answer: _Answer, occasion: str) -> None:
        if answer.response.is_success:
            return
        status = answer.response.status_code
        message = f"{self.name} answered {status} {occasion}."
        with suppress(InputError):
            message += f" {self._issues(parse_json(answer.body, ''), ('fatal', 'error'))}".rstrip()
        if status in _PASSING or status == HTTPStatus.INTERNAL_SERVER_ERROR:
            raise TransientError(f"{message} Try again later.")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            message += f" {self._credentials.advice}"
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            message += " Is that the server's base URL?"
        raise RefusedError(message, status) if status in _REFUSALS else InputError(message)

    def _send(self, method: str, url: httpx.URL, **request: Any) -> _Answer:
        """Ask until the server is no longer busy and the connection holds."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(httpx.RequestError)
            | tenacity.retry_if_result(lambda answer: answer.response.status_code in _PASSING),
            wait=self._pause,
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        try:
            return retrying(self._once, method, url, **request)
        except httpx.RequestError as error:
            reason = self._clean(str(error) or type(error).__name__)
            raise TransientError(
                f"{self.name} could not be read in {ATTEMPTS} attempts: {reason}"
            ) from None

    def _pause(self, state: tenacity.RetryCallState) -> float:
        seconds = tenacity.wait_exponential(FIRST_WAIT_SECONDS)(state)
        if state.outcome and not state.outcome.failed:
            headers = state.outcome.result().response.headers
            seconds = _retry_after(headers.get("Retry-After", ""), seconds)
        if seconds > MAX_WAIT_SECONDS:
            raise TransientError(f"{self.name} asks for a pause of {seconds:,.0f} seconds.")
        return seconds

    def _once(self, method: str, url: httpx.URL, **request: Any) -> _Answer:
        body, deadline = bytearray(), time.monotonic() + MAX_PAGE_SECONDS
        with self._http.stream(method, url, **request) as response:
            for piece in response.iter_bytes():
                body += piece
                if len(body) > MAX_PAGE_BYTES or time.monotonic() > deadline:
                    raise InputError(
                        f"{self.name} sent a page that is past the limit of "
                        f"{MAX_PAGE_BYTES >> 20} MB or {MAX_PAGE_SECONDS} seconds."
                    )
        return _Answer(response, bytes(body))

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
        for secret in filter(None, self._credentials.secrets):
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


def _require_encryption(url: httpx.URL) -> None:
    if url.scheme != "https" and not _is_loopback(url.host):
        address = f"{url.scheme}://{url.netloc.decode()}"
        raise InputError(f"{address} is not encrypted, so it gets no credentials. Use https.")


def _json_object(body: bytes) -> dict[str, Any]:
    with suppress(InputError):
        if isinstance(found := parse_json(body, ""), dict):
            return found
    return {}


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

"""How a client proves who it is: a bearer token, a password, or SMART Backend Services."""

import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Generator
from http import HTTPStatus
from pathlib import Path
from typing import Any, Final

import httpx
import orjson
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc import jwk, jwt
from joserfc.errors import JoseError

from pulse_interop.schemas.errors import InputError

_ALGORITHMS: Final = {"RSA": "RS384", "EC": "ES384"}
_ASSERTION_TYPE: Final = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
# SMART allows five minutes. The rest is room for a clock that runs fast.
_ASSERTION_SECONDS: Final = 240
_RENEW_AFTER_SHARE: Final = 0.8
_TOKEN: Final = re.compile(r"[!-~]+")


class Credentials(httpx.Auth):
    """Sends nothing. `secrets` are kept out of every message, and `advice` follows a refusal."""

    def __init__(self, advice: str, *secrets: str) -> None:
        self.advice = advice
        self.secrets = list(secrets)


class Password(Credentials):
    """The user and password in a server's URL."""

    def __init__(self, user: str, password: str) -> None:
        self._basic = httpx.BasicAuth(user, password)
        signed = next(self.auth_flow(httpx.Request("GET", "")))
        encoded = signed.headers["Authorization"].removeprefix("Basic ")
        super().__init__("Check the user and the password in the URL.", encoded, password)

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        return self._basic.auth_flow(request)


class BearerToken(Credentials):
    """A token that the user got elsewhere."""

    def __init__(self, token: str, variable: str) -> None:
        if not _TOKEN.fullmatch(token):
            raise InputError(f"{variable} holds characters that no bearer token has.")
        super().__init__(f"Check the token in the environment variable {variable}.", token)

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers["Authorization"] = f"Bearer {self.secrets[0]}"
        yield request


class BackendService(Credentials):
    """Trades a signed JWT for a token, and again before that expires or when it is refused."""

    def __init__(
        self,
        client_id: str,
        key: jwk.Key,
        scope: str,
        token_url: Callable[[], str],
        post: Callable[[str, dict[str, str]], Any],
    ) -> None:
        """`post` sends a form to the token endpoint, and returns its answer."""
        super().__init__("Check that this client was granted that type, and the option scope.")
        self._client_id, self._key, self._scope = client_id, key, scope
        self._token_url, self._post = token_url, post
        self._renewing = threading.Lock()
        self._token, self._renew_at = "", 0.0

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        token = self._current()
        request.headers["Authorization"] = f"Bearer {token}"
        if (yield request).status_code == HTTPStatus.UNAUTHORIZED:
            request.headers["Authorization"] = f"Bearer {self._current(refused=token)}"
            yield request

    def _current(self, refused: str = "") -> str:
        with self._renewing:
            if self._token == refused or time.monotonic() >= self._renew_at:
                self._renew()
            return self._token

    def _renew(self) -> None:
        url, asked_at = self._token_url(), time.monotonic()
        form = {"grant_type": "client_credentials", "scope": self._scope}
        form |= {"client_assertion_type": _ASSERTION_TYPE, "client_assertion": self._assertion(url)}
        answer = self._post(url, form)
        token = answer.get("access_token") if isinstance(answer, dict) else None
        if not isinstance(token, str) or not _TOKEN.fullmatch(token):
            raise InputError("The token endpoint gave no token. Check the option token_url.")
        self.secrets.append(token)
        seconds = str(answer.get("expires_in"))
        lifetime = int(seconds) if seconds.isdecimal() else _ASSERTION_SECONDS
        self._token, self._renew_at = token, asked_at + _RENEW_AFTER_SHARE * lifetime

    def _assertion(self, audience: str) -> str:
        header = {"alg": _ALGORITHMS[self._key.key_type], "kid": self._key.kid}
        claims = {
            **dict.fromkeys(("iss", "sub"), self._client_id),
            "aud": audience,
            "exp": int(time.time()) + _ASSERTION_SECONDS,
            "jti": str(uuid.uuid4()),
        }
        assertion = jwt.encode(header, claims, self._key, [*_ALGORITHMS.values()])
        self.secrets.append(assertion)
        return assertion


def from_environment(variable: str) -> Credentials:
    """Return the bearer token in an environment variable, or else no credentials."""
    if token := os.environ.get(variable, "").strip().removeprefix("Bearer "):
        return BearerToken(token, variable)
    return Credentials(
        f"Put a bearer token in the environment variable {variable}, or sign in with "
        "--set client_id=ID --set private_key=FILE."
    )


def read_key(path: str, key_id: str | None) -> jwk.Key:
    """Read a private key as PEM, a JWK or a JWK Set. No message shows the path or the content."""
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"The file in private_key cannot be read: {error.strerror}.") from None
    try:
        for key in _keys(content):
            is_usable = key.key_type == "RSA" or key.get("crv") == "P-384"
            if key.is_private and is_usable and key_id in (None, key.kid or key_id):
                named = {**key.as_dict(private=True), "kid": key_id or key.kid or key.thumbprint()}
                return jwk.import_key(named)
    except (JoseError, KeyError, TypeError, ValueError):
        pass
    raise InputError(
        f"The file in private_key holds no private key{' with that key_id' if key_id else ''} for "
        "RS384 or ES384. Give an RSA or P-384 key with no passphrase, as PEM, a JWK or a JWK Set."
    )


def _keys(content: bytes) -> list[jwk.Key]:
    if content.lstrip().startswith(b"{"):
        document = orjson.loads(content)
        return [jwk.import_key(one) for one in document.get("keys", [document])]
    is_rsa = isinstance(load_pem_private_key(content, None), RSAPrivateKey)
    return [jwk.import_key(content, "RSA" if is_rsa else "EC")]

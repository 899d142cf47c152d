"""Who may use the server: holders of a key, and no web page that was not let in."""

import hashlib
import hmac
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenwire.core.errors import ApiError
from tokenwire.server.http.exchange import send_whole
from tokenwire.server.http.failures import error_response
from tokenwire.server.http.router import route_of
from tokenwire.upstream.headers import credentials


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


@dataclass(frozen=True)
class Access:
    keys: Sequence[str] = field(default=(), repr=False)
    origins: Sequence[str] = ()
    open_to_all: bool = False
    """It has no key, and listens beyond loopback on purpose."""


def _digest(key: bytes) -> bytes:
    # Digests have one length, so a comparison does not even tell that of the key.
    return hashlib.sha256(key.strip()).digest()


class Guard:
    def __init__(self, app: ASGIApp, access: Access, public_paths: Collection[str]) -> None:
        self._app = app
        self._access = access
        self._public_paths = public_paths
        self._digests = [_digest(key.encode()) for key in access.keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        error = self._foreign_origin(headers) or (self._bad_key(scope) if self._digests else self._not_local(scope))
        if error is None:
            await self._app(scope, receive, send)
        else:
            challenge = [(b"www-authenticate", b"Bearer")] if error.status == 401 else []
            await send_whole(send, error_response(error, scope, challenge))

    def _foreign_origin(self, headers: Headers) -> ApiError | None:
        host, origin, allowed = headers.get("host", "").lower(), headers.get("origin"), self._access.origins
        if origin is None or "*" in allowed or origin.lower() in (f"http://{host}", f"https://{host}", *allowed):
            return None
        message = f"This server takes no requests from web pages at {origin[:200]!r}. --cors lets one in."
        return ApiError(message, status=403, code="foreign_origin")

    def _bad_key(self, scope: Scope) -> ApiError | None:
        if route_of(scope) in self._public_paths:
            return None
        # Anthropic's clients may send two, of which one is ours.
        given = [_digest(key) for key in credentials(scope["headers"])]
        if sum(hmac.compare_digest(one, other) for one in given for other in self._digests):
            return None
        problem = "The API key is not correct" if given else "This server needs an API key"
        return ApiError(f"{problem}. Send it as 'Authorization: Bearer KEY'.", status=401, code="invalid_api_key")

    def _not_local(self, scope: Scope) -> ApiError | None:
        if self._access.open_to_all:
            return None
        # Another ASGI server may listen more widely than our config says. A Unix socket has no port.
        address, port = scope.get("server") or ("", None)
        if port is not None and _is_address(address) and not is_loopback(address):
            message = "This server has no API key, so it answers on loopback only. Give it one, or set no_auth."
            return ApiError(message, status=403, code="no_api_key")
        # A foreign name for a loopback address is the mark of DNS rebinding.
        if (host := Headers(scope=scope).get("host", "")) and not is_loopback(_host_name(host)):
            message = f"This server has no API key, so it answers as localhost and not as {host[:200]!r}."
            return ApiError(message, status=403, code="foreign_host")
        return None


def guarded(app: ASGIApp, access: Access, public_paths: Collection[str]) -> ASGIApp:
    """An app behind the guard, which answers CORS preflights for the origins that are let in."""
    guard = Guard(app, access, public_paths)
    return _with_cors(guard, access.origins) if access.origins else guard


def _with_cors(guard: ASGIApp, origins: Sequence[str]) -> ASGIApp:
    """Answer preflights outside the guard, because they carry no key. Any other origin is the guard's to refuse."""
    cors = CORSMiddleware(
        guard,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=["*"],
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        allowed = "*" in origins or Headers(scope=scope).get("origin") in origins
        await (cors if allowed else guard)(scope, receive, send)

    return app


def _is_address(host: str) -> bool:
    try:
        return not ip_address(host).is_unspecified
    except ValueError:
        return False


def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""

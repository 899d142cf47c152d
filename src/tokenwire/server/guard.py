"""Keeping web pages away from a server that trusts whoever can reach it."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenwire.core.errors import ApiError
from tokenwire.server.failures import error_response


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"


class Guard:
    """Refuses a foreign `Origin`. On loopback it also refuses a foreign `Host`, the mark of DNS rebinding."""

    def __init__(self, app: ASGIApp, *, bound_to: str) -> None:
        self._app = app
        self._loopback_only = is_loopback(bound_to)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        app = error_response(error, scope) if error else self._app
        await app(scope, receive, send)

    def _refusal(self, headers: Headers) -> ApiError | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            message = f"This server takes no requests from web pages at {origin[:200]!r}."
            return ApiError(message, status=403, code="foreign_origin")
        if self._loopback_only and host and not is_loopback(_host_name(host)):
            message = f"This server listens on loopback, so it answers as localhost and not as {host[:200]!r}."
            return ApiError(message, status=403, code="foreign_host")
        return None


def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""

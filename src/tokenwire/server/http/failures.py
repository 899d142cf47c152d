"""An error as a response, in the envelope of the API that was called."""

import re
from collections.abc import Awaitable, Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenwire.core.errors import ApiError
from tokenwire.core.record import current
from tokenwire.dialects import chunks
from tokenwire.dialects.messages import errors as messages
from tokenwire.server.http.exchange import json_response


def error_code(error: ApiError) -> str:
    """For the log. An upstream's own code might hold anything."""
    plain = isinstance(error.code, str) and re.fullmatch(r"[a-z_]{1,40}", error.code)
    return plain[0] if plain else "server_error" if error.status >= 500 else "invalid_request"


def error_response(error: ApiError, scope: Scope, headers: Mapping[str, str] | None = None) -> Response:
    current().error = error_code(error)
    envelope = messages.error_body if "/v1/messages" in scope["path"] else chunks.error_body
    retry = {"retry-after": str(error.retry_after)} if error.retry_after else {}
    return json_response(envelope(error), error.status, {**(headers or {}), **retry})


def internal_error() -> ApiError:
    return ApiError("The server had an error. Its log has the details.", status=500)


class Enveloped:
    """Answers for an app that raises. Starlette's own handlers would add two coroutines to each token's way out."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        def noting(message: Message) -> Awaitable[None]:
            nonlocal started
            started = True
            return send(message)

        try:
            # With an "app", the router raises for an unknown path. A host application's handlers are not ours.
            await self._app({**scope, "app": self, "starlette.exception_handlers": ({}, {})}, receive, noting)
        except ClientDisconnect:
            pass
        except Exception as error:
            if not started:
                await _response_to(error, scope)(scope, receive, send)
            if started or not isinstance(error, ApiError | HTTPException):
                current().error = "server_error"
                raise


def _response_to(error: Exception, scope: Scope) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {scope['method']} {scope['path'][:200]}. The API's routes start with /v1."
        return error_response(ApiError(message, status=error.status_code, code="unknown_url"), scope, error.headers)
    return error_response(error if isinstance(error, ApiError) else internal_error(), scope)

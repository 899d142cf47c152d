"""An error as a response, in the envelope of the API that was called."""

from collections.abc import Mapping

from starlette.responses import Response
from starlette.types import Scope

from tokenwire.core.errors import ApiError
from tokenwire.dialects import chunks
from tokenwire.dialects.messages import errors as messages
from tokenwire.server.exchange import json_response


def error_response(error: ApiError, scope: Scope, headers: Mapping[str, str] | None = None) -> Response:
    envelope = messages.error_body if "/v1/messages" in scope["path"] else chunks.error_body
    retry = {"retry-after": str(error.retry_after)} if error.retry_after else {}
    return json_response(envelope(error), error.status, {**(headers or {}), **retry})

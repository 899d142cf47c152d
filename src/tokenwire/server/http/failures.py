"""An error as a response, in the envelope of the API that was called."""

from msgspec.json import encode
from starlette.types import Scope

from tokenwire.core.errors import ApiError
from tokenwire.core.record import current
from tokenwire.core.response import JSON_TYPE, Headers, Whole
from tokenwire.dialects import chunks
from tokenwire.dialects.messages import errors as messages


def error_response(error: ApiError, scope: Scope, headers: Headers = ()) -> Whole:
    """Make the response, and note the error for the log."""
    current().fail(error)
    envelope = messages.error_body if "/v1/messages" in scope["path"] else chunks.error_body
    retry = [(b"retry-after", b"%d" % error.retry_after)] if error.retry_after else []
    return Whole(encode(envelope(error)), [JSON_TYPE, *headers, *retry], error.status)


def internal_error() -> ApiError:
    return ApiError("The server had an error. Its log has the details.", status=500)

"""Anthropic's error envelope, and its words for a full context, which clients match on."""

from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.json import Json

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_body(error: ApiError) -> Json:
    kind = _TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    message = _overflow_message(error) if isinstance(error, ContextOverflow) else error.message
    return {"type": "error", "error": {"type": kind, "message": message}}


def _overflow_message(error: ContextOverflow) -> str:
    """Word an overflow as Anthropic does. Claude Code compacts on one wording, and lowers `max_tokens` on the other."""
    limit, prompt, completion = error.limit, error.prompt_tokens, error.completion_tokens
    if 0 < prompt < limit < prompt + completion:
        return (
            f"input length and `max_tokens` exceed context limit: {prompt} + {completion} > {limit}, "
            "decrease input length or `max_tokens` and try again"
        )
    if prompt >= limit > 0:
        return f"prompt is too long: {prompt} tokens > {limit} maximum"
    return "prompt is too long: " + error.message.removeprefix("prompt is too long: ")

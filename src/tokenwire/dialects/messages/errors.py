"""Anthropic's error envelope, and its words for a full context, which clients match on."""

import re

from tokenwire.core.errors import ApiError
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

_LIMIT = re.compile(r"context (?:length|size) (?:is |of |\()(\d{1,12}) tokens")
_PROMPT = re.compile(
    r"(?:resulted in (?:about )?|request \(|input \()(\d{1,12}) tokens"
    r"|\b(\d{1,12}) (?:in the messages|input tokens|of text input|tokens from the input)"
)
_COMPLETION = re.compile(
    r"\b(\d{1,12}) (?:in the completion|in the output|output tokens|tokens for the completion)|too large: (\d{1,12})"
)


def error_body(error: ApiError) -> Json:
    kind = _TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    if error.code == "context_length_exceeded":
        return {"type": "error", "error": {"type": "invalid_request_error", "message": _overflow(error.message)}}
    return {"type": "error", "error": {"type": kind, "message": error.message}}


def _overflow(message: str) -> str:
    """Claude Code compacts its history on one wording, and lowers `max_tokens` on the other."""
    limit, prompt, completion = (_number(pattern, message) for pattern in (_LIMIT, _PROMPT, _COMPLETION))
    if prompt < limit < prompt + completion and prompt:
        return (
            f"input length and `max_tokens` exceed context limit: {prompt} + {completion} > {limit}, "
            "decrease input length or `max_tokens` and try again"
        )
    if prompt >= limit > 0:
        return f"prompt is too long: {prompt} tokens > {limit} maximum"
    return message if message.startswith("prompt is too long") else f"prompt is too long: {message}"


def _number(pattern: re.Pattern[str], message: str) -> int:
    found = pattern.search(message)
    return int("".join(found.groups(""))) if found else 0

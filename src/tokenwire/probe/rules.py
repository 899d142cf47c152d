"""Faults that one stream does not show: they take a connection, a clock or a second request."""

from tokenwire.wire import apis
from tokenwire.wire.rules import ALL, SCHEMA, Rule

# fmt: off
_TABLE = (
    CONTENT_TYPE := Rule("content-type", "warning", "`Content-Type: text/event-stream` on a stream",
        ("EventSource", "gateways that buffer other types"), "Sets the header."),
    CONNECTION_DROPPED := Rule("connection-dropped", "error", "an HTTP body that ends properly", (ALL,), None),
    REQUEST_FAILED := Rule("request-failed", "warning", "an answer to a valid request, or a 4xx that refuses it",
        ("SDKs that retry a 5xx",), None),
    NOT_AN_ANSWER := Rule("not-an-answer", "error", "a whole answer in JSON, when no stream was asked for",
        (ALL,), None),
    USAGE_WRONG := Rule("usage-wrong", "warning", "a total that covers the prompt and completion tokens",
        ("code that reads usage",), None),
    STREAM_DIFFERS := Rule("stream-differs", "warning", "the same text and finish reason, streamed or not",
        ("readers of the answer",), None),
    LOGPROBS_IGNORED := Rule("logprobs-ignored", "warning", "the logprobs that were asked for, or a 400",
        ("code that reads logprobs",), None),
    STOP_IGNORED := Rule("stop-ignored", "warning", "an answer that finishes with `stop` at the stop string",
        ("code that relies on `stop`",), None),
    STOP_LEAKED := Rule("stop-leaked", "warning", "no part of the stop string in the text",
        ("code that relies on `stop`",), None),
    CHARACTER_BROKEN := Rule("character-broken", "warning", "a character that spans tokens, sent whole",
        ("readers of the answer",), None),
    ERROR_STATUS := Rule("error-status", "warning", "a 4xx for an invalid request",
        ("SDKs that retry a 5xx or trust a 200",), None),
    ERROR_ENVELOPE := Rule("error-envelope", "error",
        'a refusal as `{"error": {message, type, param, code}}`, or in Messages `{type, "error": {type, message}}`',
        (SCHEMA, "code that reads an error's fields"), "Sends it in that shape, with the same status."),
    EVENT_CUT := Rule("event-cut", "warning", "whole events in every HTTP chunk",
        ("hand-written parsers",), "Writes whole events."),
    STREAM_BUFFERED := Rule("stream-buffered", "warning", "text that arrives as it is generated",
        ("anything that shows progress",), None),
)
# fmt: on

PROBE_RULES = {rule.name: rule for rule in _TABLE}
ALL_RULES = apis.ALL_RULES | PROBE_RULES

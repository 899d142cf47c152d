"""The faults that Responses and Messages streams have in common."""

from tokenwire.wire.rules import ALL, RuleTable

ANTHROPIC_PYTHON, ANTHROPIC_NODE, CODEX = "anthropic-python", "Anthropic TypeScript", "Codex CLI"
BLOCK_RULES = RuleTable()
_error, _warning = BLOCK_RULES.error, BLOCK_RULES.warning

# fmt: off
EVENT_NAME = _error("event-name", "an `event:` line with the event's `type`, right before its data", "Writes it.",
    ANTHROPIC_PYTHON, ANTHROPIC_NODE, "EventSource")
EVENT_TYPE = _error("event-type-missing", "a `type` in every event", "Takes it from the `event:` line.", ALL)
EVENT_EMPTY = _error("event-empty", "one of the API's events in every `data:` line",
    "Drops the event, which is a keep-alive or a gateway's note.", "openai-python", "openai-node")
EVENT_FIELD = _error("event-field", "the fields, types and values that the API gives each event",
    "Sets or converts the value.", "schema validators", "Vercel AI SDK")
DONE_SENT = _warning("done-sent", "no `[DONE]`", "Drops it.", "clients that parse every event")
CUT_SHORT = _error("cut-short", "the event that ends the answer", None, ALL)
ERROR_EVENT = _error("error-event-shape", "a failure as an `error` event with an `error` object",
    "Sends it in that shape.", "clients that miss the failure")
SECOND_ANSWER = _error("second-answer", "one answer in a stream", None, ALL)
# fmt: on

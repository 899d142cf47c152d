"""The faults of Responses streams."""

from tokenwire.wire.blocks.rules import CODEX
from tokenwire.wire.rules import ALL, NODE, PYTHON, SCHEMA, VERCEL, RuleTable

RESPONSES_RULES = RuleTable()
_error, _warning = RESPONSES_RULES.error, RESPONSES_RULES.warning
_DELTA_READERS = "code that shows the deltas"

# fmt: off

# Events
SEQUENCE = _warning("sequence-number", "a `sequence_number` that counts events from 0", "Renumbers them.",
    SCHEMA, "clients that resume a stream")
EVENT_MISNAMED = _error("event-misnamed", "the API's own name for each event", "Renames it.", NODE, VERCEL, CODEX)
EVENT_UNKNOWN = _warning("event-unknown", "only events that the API defines", None, NODE)
EVENT_REPEATED = _error("event-repeated", "one event that opens, and one that closes, each response, item and part",
    "Drops the repeat.", PYTHON, CODEX)
EVENT_LATE = _error("event-after-done", "nothing more for an item or a part that is done",
    "Sends more text in a new part or item. Keeps more arguments only if the call lacked them.", VERCEL, CODEX)

# The response
CREATED_MISSING = _error("response-not-created", "`response.created` as the first event", "Sends it first.",
    PYTHON, NODE)
RESUMED = _warning("response-resumed", "`response.created` first, unless the stream was resumed", "Sends it first.",
    f"the stream helpers of {PYTHON} and {NODE}")
IN_PROGRESS_MISSING = _warning("response-not-in-progress", "`response.in_progress` before the first item",
    "Adds it.", "code that waits for it")
RESPONSE_ID = _error("response-id", "one non-empty response `id` for the whole stream",
    "Keeps the first, or makes one.", PYTHON, CODEX)
RESPONSE_FIELD = _error("response-field", "`object`, `created_at`, `model`, `status` and `output` in each response",
    "Sets them.", VERCEL, NODE, SCHEMA)
PROGRESS_STALE = _error("response-progress-stale", "the output so far in a later `response.in_progress`",
    "Drops the event, which is a keep-alive.", NODE)
STATUS_WRONG = _error("response-status", "a last event that matches the response's status, and says why if incomplete",
    "Sends the event of the worse outcome. A missing reason becomes `max_output_tokens`.", CODEX, VERCEL)
OUTPUT_DIFFERS = _error("response-output", "a final `output` that repeats the done items", "Puts them there.",
    PYTHON, NODE)
RESPONSE_USAGE = _error("response-usage", "integer input, output and total counts, and a count in each of the details",
    "Converts them. Counts that are incomplete move to `native_usage`.", CODEX, VERCEL)
FAILED_MISSING = _warning("response-not-failed", "`response.failed` after an `error` event", "Adds it.", CODEX)

# Items
ITEM_NOT_ADDED = _error("item-not-added", "`output_item.added` before anything else of an item", "Adds it.",
    PYTHON, NODE, VERCEL)
ITEM_NOT_DONE = _error("item-not-done", "`output_item.done` for each item", "Adds it.", CODEX, VERCEL, PYTHON)
HOSTED_NOT_DONE = _warning("hosted-item-not-done", "`output_item.done` for each tool that the server ran", "Adds it.",
    CODEX)
ITEM_NOT_EMPTY = _warning("item-not-empty", "items and parts that open empty",
    "Sends the text once, as deltas.", "clients that add the deltas to it")
ITEM_ID = _error("item-id", "an id of its own for each item, the same in all its events",
    "Keeps the first, or makes one.", PYTHON, VERCEL)
ITEM_INDEX = _error("item-index", "output, content and summary indexes that count from 0", "Sets them.",
    PYTHON, NODE, VERCEL)
ITEM_FIELD = _error("item-field", "the fields and types that the API gives each item and part",
    "Sets or converts them.", CODEX, VERCEL, SCHEMA)
CALL_HEADER = _error("call-header", "a name and a `call_id` of its own where a call opens, and the same ones after",
    "Waits for them, or makes an id. Keeps the first.", PYTHON, VERCEL, CODEX)
CALL_NAMELESS = _error("call-nameless", "a name for each call", None, ALL)
ARGUMENTS_EMPTY = _error("call-arguments-empty", "`{}` for a call with no arguments", "Sends `{}`.",
    CODEX, "code that parses arguments")
ARGUMENTS_CUMULATIVE = _error("call-arguments-cumulative", "only what is new in each delta of arguments",
    "Sends only what is new.", _DELTA_READERS)
ARGUMENTS_INVALID = _warning("call-arguments-invalid", "arguments that parse, unless the response is incomplete",
    None, "code that parses arguments")

# Parts
PART_NOT_ADDED = _error("part-not-added", "an event that adds each part before its text", "Adds it.", PYTHON, NODE)
PART_NOT_DONE = _warning("part-not-done", "done events for each text and each part", "Adds them.",
    "code that waits for them")
TEXT_NOT_STREAMED = _error("text-not-streamed", "all of a message's text in deltas", "Sends the rest as a delta.",
    VERCEL, _DELTA_READERS)
DELTAS_MISSING = _warning("deltas-missing", "all reasoning and arguments in deltas", "Sends the rest as a delta.",
    _DELTA_READERS)
DONE_EMPTY = _error("done-lacks-text", "the whole text or arguments in each done event", "Takes them from the deltas.",
    CODEX, VERCEL, PYTHON)
TEXT_DIFFERS = _warning("deltas-differ", "deltas that add up to their done events", None, _DELTA_READERS)

# fmt: on

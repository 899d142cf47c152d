"""The faults of a Messages stream."""

from tokenwire.wire.blocks.rules import ANTHROPIC_NODE, ANTHROPIC_PYTHON
from tokenwire.wire.rules import ALL, VERCEL, RuleTable

MESSAGES_RULES = RuleTable()
_error, _warning = MESSAGES_RULES.error, MESSAGES_RULES.warning
_SDKS = (ANTHROPIC_PYTHON, ANTHROPIC_NODE)

# fmt: off

# The message
START_MISSING = _error("message-start-missing", "`message_start` before the other events", "Makes one.", *_SDKS)
START_REPEATED = _error("message-start-repeated", "`message_start` once", "Keeps the first.", ANTHROPIC_NODE)
START_FIELDS = _error("message-start-fields", "`id`, `type`, `role`, `model` and empty `content` in `message_start`",
    "Fills them in, and sends the content as blocks.", *_SDKS, VERCEL)
USAGE_MISSING = _error("message-usage-missing",
    "both token counts in `message_start`, and `output_tokens` in `message_delta`",
    "Uses the last count, or 0 where there is none.", *_SDKS, VERCEL)
PING_EARLY = _warning("ping-before-start", "no event before `message_start`", "Sends a comment instead.",
    "clients that take the first event for the message")

# Blocks
BLOCK_START_MISSING = _error("block-start-missing", "`content_block_start` before a block's deltas",
    "Starts a block, for text or thinking.", *_SDKS, VERCEL)
BLOCK_START_REPEATED = _error("block-start-repeated", "one start for each block", "Keeps the first.", *_SDKS)
BLOCK_LEFT_OPEN = _error("block-left-open", "`content_block_stop` before the next block or the stop reason",
    "Sends the blocks one after another.", ANTHROPIC_NODE, VERCEL)
BLOCK_STOP_STRAY = _error("block-stop-stray", "one `content_block_stop` for each block", "Drops it.", *_SDKS)
BLOCK_INDEX = _error("block-index", "indexes that count blocks from 0", "Renumbers them.", *_SDKS)
BLOCK_NOT_EMPTY = _error("block-not-empty", "text, thinking and tool input that start empty",
    "Sends the content as a delta.", VERCEL, "clients that read only deltas")
DELTA_MISPLACED = _error("block-delta-type", "only a block's own kind of delta", "Moves it to a block of its kind.",
    *_SDKS)
DELTA_LATE = _error("block-delta-late", "no delta after its block's stop",
    "Sends the stop after it, if the block still lacked its input or its signature.", VERCEL,
    "clients that take a block at its stop")
SIGNATURE_EARLY = _warning("signature-early", "`signature_delta` last in a thinking block", None,
    "requests that send the block back")
CALL_ID = _error("tool-use-id", "an id of its own for each call", "Makes one.", *_SDKS, VERCEL)
CALL_UNNAMED = _error("tool-use-unnamed", "tool input only in an open call that has a name", None, ALL)
INPUT_BLANK = _error("tool-input-blank", "tool input that does not start with white space alone, or with `null`",
    "Drops that.", ANTHROPIC_PYTHON)
INPUT_CUMULATIVE = _error("tool-input-cumulative", "only what is new in each piece of tool input",
    "Sends only what is new.", ALL)
INPUT_INVALID = _error("tool-input-invalid", "tool input that joins into an object, unless the stop reason cut it",
    None, ALL)

# The end
STOP_REASON_MISSING = _error("stop-reason-missing", "a `message_delta` with a stop reason before `message_stop`",
    "Adds one.", VERCEL, "agent loops that test the stop reason")
STOP_REASON_FOREIGN = _error("stop-reason-foreign", "the stop reasons of Messages, and not those of chat",
    "Maps it, and keeps the original in `native_stop_reason`.", "agent loops that test the stop reason")
STOP_REASON_BELIED = _error("stop-reason-belied", "`tool_use` after a call, and only then",
    "Makes it `tool_use`, or `end_turn` after text alone.", "agent loops that test the stop reason")
STOP_REASON_HIDES_LIMIT = _error("stop-reason-hides-limit", "`max_tokens` when the request's limit cut a call",
    "Makes it `max_tokens`.", "agent loops that test the stop reason")
STOP_REASON_EARLY = _error("stop-reason-early", "no block after `message_delta`", "Sends the stop reason last.",
    "clients that stop reading at the stop reason")
DELTA_REPEATED = _error("message-delta-repeated", "one `message_delta`", "Merges them into one.", *_SDKS)
STOP_MISSING = _error("message-stop-missing", "`message_stop` at the end", "Adds it.", ANTHROPIC_NODE)

# fmt: on

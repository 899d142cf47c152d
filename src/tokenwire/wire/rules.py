"""Every fault that the reader knows. A rule names a fault, never a vendor.

A fault is an error when it breaks OpenAI's schema or an official SDK, or leaves the stream unterminated.
"""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    severity: Severity
    expected: str
    breaks: tuple[str, ...]
    repair: str | None
    """What repair does about it. None where nothing can be done."""


class RuleTable(dict[str, Rule]):
    """Rules by name. A name is used once across all tables."""

    def error(self, name: str, expected: str, repair: str | None, *breaks: str) -> Rule:
        return self.setdefault(name, Rule(name, "error", expected, breaks, repair))

    def warning(self, name: str, expected: str, repair: str | None, *breaks: str) -> Rule:
        return self.setdefault(name, Rule(name, "warning", expected, breaks, repair))


RULES = RuleTable()
"""The rules of framing, which hold for every API, and those of chat."""
_error, _warning = RULES.error, RULES.warning

DOTNET, GO, JAVA, NODE, PYTHON = "openai-dotnet", "openai-go", "openai-java", "openai-node", "openai-python"
VERCEL, LANGCHAIN, WEBUI = "Vercel AI SDK", "LangChain", "Open WebUI"
ALL, SCHEMA, FIRST_CHOICE = "every client", "schema validators", "code that reads choices[0]"
AGENTS = "agent loops"

# fmt: off

# Framing
UNREADABLE = _error("unreadable", "a stream of chat, legacy completions, Responses or Messages", None, ALL)
NOT_A_STREAM = _error("not-a-stream", "server-sent events", "Sends the JSON as events.", ALL)
EVENT_TOO_LARGE = _error("event-too-large", "a stream within the reader's limits of size, nesting and count", None, ALL)
SSE_NO_BLANK_LINE = _error("sse-no-blank-line", "a blank line after each event", "Adds it.", ALL)
SSE_LINE_ENDING = _warning("sse-line-ending", "lines that end in LF", "Ends lines in LF.", "hand-written parsers")
SSE_NO_SPACE = _warning("sse-no-space", "a space after `data:`", "Adds it.", "hand-written parsers")
SSE_MULTILINE = _warning("sse-multiline-data", "one `data:` line per event", "Joins the lines.",
    "hand-written parsers")
SSE_EVENT_LINE = _warning("sse-event-line", "no `event:` line", "Drops the line.", "EventSource's onmessage",
    "hand-written parsers")
SSE_OTHER_LINE = _warning("sse-other-line", "only `data:` lines and comments", "Drops the line.",
    "hand-written parsers")
SSE_EMPTY_EVENT = _warning("sse-comment-event", "no blank line after a keep-alive comment", "Drops the blank line.",
    f"older {GO}", f"older {PYTHON}")
EVENT_NOT_A_CHUNK = _error("event-not-a-chunk", "a chunk in every event but [DONE]",
    "Drops the event, which is a keep-alive.", DOTNET, PYTHON, NODE)
JSON_INVALID = _error("json-invalid", "an event that parses as JSON", None, ALL)
JSON_NONSTANDARD = _error("json-nonstandard", "UTF-8 JSON with no NaN, Infinity or raw control character",
    "Writes standard JSON.", NODE, GO, DOTNET)

# How the stream ends
DONE_MISSING = _error("done-missing", "`data: [DONE]` at the end", "Adds it.", "clients that wait for [DONE]")
TRUNCATED = _error("truncated", "a finish reason, then [DONE]", None, ALL)
STREAM_FAILED = _error("stream-failed", "a finished answer", None, ALL)
AFTER_END = _error("after-end", "nothing after the event that ends the stream", "Drops it.",
    "clients that read to the end of the body")
ERROR_SHAPE = _error("error-shape", 'a failure as `data: {"error": {message, type, param, code}}`',
    "Sends it in that shape, with nothing after it.", SCHEMA, "clients that miss the failure")

# The chunk
ID_MISSING = _error("id-missing", "a non-empty `id` on every chunk", "Uses the stream's, or makes one.", SCHEMA, GO)
ID_CHANGED = _error("id-changed", "one `id` for the whole stream", "Keeps the first.", GO)
OBJECT_WRONG = _error("object-wrong", "`object` of `chat.completion.chunk` or `text_completion`", "Sets it.",
    SCHEMA, PYTHON)
CREATED_MISSING = _error("created-missing", "an integer `created` on every chunk", "Uses the stream's, or the time.",
    SCHEMA, DOTNET)
MODEL_MISSING = _error("model-missing", "a `model` on every chunk", "Uses the stream's, or the request's.", SCHEMA)
ENVELOPE_CHANGED = _warning("envelope-changed", "one `created` and one `model` for the whole stream",
    "Keeps the first.", "clients that group chunks by them")
FIELD_TYPE = _error("field-type", "the types and values that OpenAI's schema gives its fields",
    "Converts the value, or moves it to `native_<field>`. Drops a null.", SCHEMA, DOTNET)
CHOICES_MISSING = _error("choices-missing", "a `choices` list on every chunk", "Adds an empty one.", SCHEMA, DOTNET)
CHOICES_EMPTY = _warning("choices-empty", "a choice in every chunk before the finish",
    "Moves the chunk's fields to the next one.", FIRST_CHOICE)

# The choice
INDEX_MISSING = _error("index-missing", "an integer `index` in every choice", "Sets it.", SCHEMA, DOTNET, PYTHON)
INDEX_WRONG = _error("index-wrong", "choice indexes that count choices from 0", "Renumbers them.", PYTHON, NODE, GO)
CHOICES_FEWER = _warning("choices-fewer", "as many choices as were asked for", None, "code that relies on `n`")
DELTA_MISSING = _error("delta-missing", "a `delta` in every chat choice, and `text` in every legacy one",
    "Adds one, from `message` or `text` where the answer is there.", SCHEMA, PYTHON)
ROLE_MISSING = _error("role-missing", '`role: "assistant"` in each choice\'s first delta', "Sets it.", NODE, DOTNET)
ROLE_REPEATED = _error("role-repeated", "the role once per choice", "Drops the repeats.", PYTHON)
CONTENT_PARTS = _error("content-parts", "`content` as a string",
    "Joins text parts, and moves thinking to `reasoning_content`.", SCHEMA, DOTNET, GO, PYTHON)
SURROGATE_SPLIT = _error("surrogate-split", "whole characters in every chunk",
    "Joins UTF-16 halves or UTF-8 bytes. A piece on its own becomes U+FFFD.", GO, PYTHON)
LIST_UNINDEXED = _error("list-unindexed", "an `index` in list entries that later deltas add", "Numbers them.", PYTHON)
LOGPROBS_SHAPE = _error("logprobs-shape", "logprobs with every field that the schema requires",
    "Fills in the fields. An unknown logprob is -9999.", SCHEMA, DOTNET)
CHARACTER_AT_A_TIME = _warning("character-at-a-time", "a token in each chunk", None, "code that counts chunks")
MARKER_LEAKED = _warning("marker-leaked", "no end-of-turn marker in the text", None, "readers of the answer")
TEXT_REPEATED = _warning("text-repeated", "only new text in the last delta, not the whole answer again", None,
    "readers of the answer")
MARKUP_IN_TEXT = _warning("markup-in-text",
    "thoughts and calls in their own fields, where `--parse-markup` (`parse_markup`) puts them", None,
    AGENTS, "readers of the answer")
MARKUP_PARSED = _warning("markup-parsed", "thoughts and calls in their own fields",
    "With `--parse-markup`, moves them there from the text.", AGENTS, "readers of the answer")
THINKING_UNOPENED = _warning("thinking-unopened", "no thought in the text that only a `</think>` marks", None,
    "readers of the answer")
ANSWER_EMPTY = _warning("answer-empty", "text, a refusal or a call, unless the answer was cut short", None, AGENTS)

# The finish
FINISH_ABSENT = _error("finish-reason-absent", "`finish_reason: null` until the end", "Adds the null.", SCHEMA)
FINISH_EMPTY = _error("finish-reason-empty", "`finish_reason: null` until the end", "Makes it null.", SCHEMA, DOTNET)
FINISH_UNKNOWN = _error("finish-reason-unknown", "stop, length, tool_calls, content_filter or function_call",
    "Maps it, and keeps the original in `native_finish_reason`.", SCHEMA, DOTNET)
FINISH_MISSING = _error("finish-missing", "a finish reason for each choice before [DONE]", "Adds one.",
    NODE, JAVA, VERCEL)
FINISH_EARLY = _error("finish-early", "nothing more for a choice after its finish", "Sends the finish last.", GO, JAVA)
FINISH_REPEATED = _error("finish-repeated", "one finish per choice", "Sends one.", JAVA, LANGCHAIN, WEBUI)
FINISH_WITH_DELTA = _error("finish-with-delta", "the finish in a chunk of its own, with `delta: {}`",
    "Splits the chunk.", GO)
FINISH_NOT_ALONE = _warning("finish-not-alone", "nothing beside the finish: `delta: {}`, or empty legacy text",
    "Splits the chunk.", "clients that stop reading at the finish")
FINISH_AFTER_CALL = _warning("finish-stop-after-call", "`tool_calls` after a call, unless the tool was named",
    "Makes it `tool_calls`.", "agent loops that test the finish reason")
FINISH_WITHOUT_CALL = _warning("finish-without-call", "`stop` where there is no call", "Makes it `stop`.",
    "agent loops that test the finish reason")
FINISH_HIDES_LENGTH = _warning("finish-hides-length", "`length` where the token limit cut a call or a thought short",
    "Makes it `length`.", AGENTS)

# Tool calls
TOOL_INDEX = _error("tool-index", "tool call indexes that count calls from 0", "Renumbers them.", PYTHON, NODE, SCHEMA)
TOOL_ID_MISSING = _error("tool-id-missing", "an id of its own for each call", "Makes one.", NODE, JAVA, VERCEL)
TOOL_TYPE = _error("tool-type", '`type: "function"` where a call opens', "Sets it.", NODE, PYTHON, DOTNET)
TOOL_HEADER_REPEATED = _error("tool-header-repeated", "a call's id and name once, and never blank or null after",
    "Keeps the first.", PYTHON, GO)
TOOL_NAME_SPLIT = _error("tool-name-split", "the whole name where a call opens", "Joins the pieces.", NODE, VERCEL)
TOOL_NAME_MISSING = _error("tool-name-missing", "a name for each call", None, ALL)
TOOL_ENTRIES = _error("tool-entries", "one tool entry per delta, with no text beside it", "Splits the chunk.", GO)
TOOL_INTERLEAVED = _warning("tool-interleaved", "each call's arguments whole before the next call opens",
    "Sends the calls one after another.", GO, PYTHON)
TOOL_LAYOUT = _warning("tool-layout", 'a call that opens with `arguments: ""`, then only index and arguments',
    "Rewrites the deltas.", "hand-written accumulators")
TOOL_ARGUMENTS_OBJECT = _error("tool-arguments-object", "arguments as a string of JSON", "Encodes them.",
    SCHEMA, DOTNET, VERCEL)
TOOL_ARGUMENTS_EMPTY = _error("tool-arguments-empty", "`{}` for a call with no arguments", "Sends `{}`.",
    NODE, "code that parses arguments")
TOOL_ARGUMENTS_CUMULATIVE = _error("tool-arguments-cumulative", "only what is new in each fragment of arguments",
    "Sends only what is new.", ALL)
TOOL_ARGUMENTS_INVALID = _warning("tool-arguments-invalid", "arguments that parse, unless the finish is `length`",
    None, "code that parses arguments")
TOOL_ARGUMENTS_UNFIT = _warning("tool-arguments-unfit", "arguments that are an object with the tool's required keys",
    None, "code that runs the tool")
TOOL_ID_REUSED = _warning("tool-id-reused", "a call id that the request's history does not hold", "Makes a new one.",
    "agents that match results to calls by id")
TOOL_NAME_ALTERED = _warning("tool-name-altered", "a tool's name as it was offered, with no prefix or markup",
    "Sends the offered name, where only one can be meant.", AGENTS)
TOOL_NOT_OFFERED = _warning("tool-not-offered", "calls only to tools that the request offers", None, AGENTS)
TOOL_CHOICE_IGNORED = _warning("tool-choice-ignored", "the calls that `tool_choice` demands, and no others", None,
    "code that relies on `tool_choice`")
TOOL_CALLS_PARALLEL = _warning("tool-calls-parallel", "one call at most, with `parallel_tool_calls: false`", None,
    "code that runs only the first call")

# Usage
USAGE_REPEATED = _error("usage-repeated", "usage once, after the finish", "Sends the last, once.",
    GO, JAVA, LANGCHAIN, WEBUI)
USAGE_BESIDE_CHOICES = _error("usage-beside-choices", "usage in a last chunk with `choices: []`",
    "Moves it to a chunk of its own.", JAVA)
USAGE_ELSEWHERE = _warning("usage-vendor-field", "token counts in `usage`", "Copies them there.",
    "code that reads usage")
USAGE_SHAPE = _error("usage-shape", "integer prompt, completion and total counts, and no null details",
    "Converts them. Counts that are incomplete move to `native_usage`.", SCHEMA, DOTNET)
USAGE_ZERO = _warning("usage-zero", "real token counts", "Drops the zeros.", "code that reads usage")
USAGE_UNASKED = _warning("usage-unasked", "no usage without `include_usage`", "Drops it.", FIRST_CHOICE)
USAGE_NULL_MISSING = _warning("usage-null-missing", "`usage: null` on the other chunks, with `include_usage`",
    "Adds the null.", 'code that reads chunk["usage"]')
USAGE_MISSING = _warning("usage-missing", "usage, as `include_usage` asked", None, "code that reads usage")

# Answers that are not streamed
ANSWER_SHAPE = _error("answer-shape", "a non-streamed answer with every field that the schema requires",
    "Repairs it by the same rules as a stream.", SCHEMA)

OF_THE_ANSWER = frozenset({
    MARKUP_IN_TEXT, MARKUP_PARSED, THINKING_UNOPENED, ANSWER_EMPTY, FINISH_WITHOUT_CALL, FINISH_HIDES_LENGTH,
    TOOL_ARGUMENTS_UNFIT, TOOL_ID_REUSED, TOOL_NAME_ALTERED, TOOL_NOT_OFFERED, TOOL_CHOICE_IGNORED, TOOL_CALLS_PARALLEL,
})
"""Faults in what an answer says, which are the same whether or not it was streamed."""

# fmt: on

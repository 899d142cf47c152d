"""The grammar of a Responses stream.

A response holds items, an item holds parts, and a part holds text. Each of the three has a state, and an event is
judged by the state of each one that it lies in. The API's many kinds of text all nest alike, so the table has steps,
and `EVENTS` says which step each type of event is.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from tokenwire.core.events import PartKind
from tokenwire.core.json import Json
from tokenwire.wire.blocks.grammar import OTHERWISE, Grammar
from tokenwire.wire.responses import rules


class State(Enum):
    NEW = auto()
    CREATED = auto()
    RUNNING = auto()
    ENDED = auto()
    NO_ITEM = auto()
    ITEM_OPEN = auto()
    ITEM_DONE = auto()
    NO_PART = auto()
    PART_OPEN = auto()
    TEXT_DONE = auto()
    PART_DONE = auto()


CREATED, QUEUED, IN_PROGRESS, END, FAILED = "created", "queued", "in_progress", "end", "failed"
ITEM_ADDED, ITEM_DONE = "item.added", "item.done"
PART_ADDED, DELTA, ANNOTATION, TEXT_DONE, PART_DONE = "part.added", "delta", "annotation", "text.done", "part.done"

# fmt: off
GRAMMAR = Grammar[State]({
    # The response
    State.NEW:       {CREATED: State.CREATED, OTHERWISE: rules.CREATED_MISSING},
    State.CREATED:   {QUEUED: State.CREATED, IN_PROGRESS: State.RUNNING, FAILED: State.ENDED,
                      CREATED: rules.EVENT_REPEATED, OTHERWISE: rules.IN_PROGRESS_MISSING},
    State.RUNNING:   {END: State.ENDED, FAILED: State.ENDED, CREATED: rules.EVENT_REPEATED, OTHERWISE: State.RUNNING},
    # An item
    State.NO_ITEM:   {ITEM_ADDED: State.ITEM_OPEN, OTHERWISE: rules.ITEM_NOT_ADDED},
    State.ITEM_OPEN: {ITEM_DONE: State.ITEM_DONE, ITEM_ADDED: rules.EVENT_REPEATED, END: rules.ITEM_NOT_DONE,
                      OTHERWISE: State.ITEM_OPEN},
    State.ITEM_DONE: {END: State.ITEM_DONE, ANNOTATION: State.ITEM_DONE, PART_ADDED: rules.EVENT_LATE,
                      DELTA: rules.EVENT_LATE, OTHERWISE: rules.EVENT_REPEATED},
    # A part
    State.NO_PART:   {PART_ADDED: State.PART_OPEN, OTHERWISE: rules.PART_NOT_ADDED},
    State.PART_OPEN: {DELTA: State.PART_OPEN, ANNOTATION: State.PART_OPEN, TEXT_DONE: State.TEXT_DONE,
                      PART_ADDED: rules.EVENT_REPEATED, OTHERWISE: rules.PART_NOT_DONE},
    State.TEXT_DONE: {PART_DONE: State.PART_DONE, ANNOTATION: State.TEXT_DONE, TEXT_DONE: rules.EVENT_REPEATED,
                      PART_ADDED: rules.EVENT_LATE, DELTA: rules.EVENT_LATE, OTHERWISE: rules.PART_NOT_DONE},
    State.PART_DONE: {PART_ADDED: rules.EVENT_LATE, DELTA: rules.EVENT_LATE, TEXT_DONE: rules.EVENT_REPEATED,
                      PART_DONE: rules.EVENT_REPEATED, OTHERWISE: State.PART_DONE},
})
# fmt: on


class PartList(NamedTuple):
    """One of an item's lists of parts."""

    field: str
    index_field: str
    events: str
    """The start of the types of the events that add and close a part."""


CONTENT = PartList("content", "content_index", "response.content_part")
SUMMARY = PartList("summary", "summary_index", "response.reasoning_summary_part")


class TextKind(NamedTuple):
    """One kind of text that is streamed, and where it lies."""

    events: str
    """The start of the types of its delta and done events."""
    item: str
    field: str
    says: PartKind
    parts: PartList | None = None
    """None where the item itself holds the text."""
    part: str = ""

    def empty_part(self) -> Json:
        return {"type": self.part, self.field: ""} | ({"annotations": []} if self is OUTPUT_TEXT else {})


OUTPUT_TEXT = TextKind("response.output_text", "message", "text", "text", CONTENT, "output_text")
ARGUMENTS = TextKind("response.function_call_arguments", "function_call", "arguments", "tool_call")
TEXT_KINDS = (
    OUTPUT_TEXT,
    TextKind("response.refusal", "message", "refusal", "refusal", CONTENT, "refusal"),
    TextKind("response.reasoning_text", "reasoning", "text", "reasoning", CONTENT, "reasoning_text"),
    TextKind("response.reasoning_summary_text", "reasoning", "text", "reasoning", SUMMARY, "summary_text"),
    ARGUMENTS,
    TextKind("response.custom_tool_call_input", "custom_tool_call", "input", "tool_call"),
)
CALLS = {kind.item: kind for kind in TEXT_KINDS if not kind.parts}
PARTS = {kind.part: kind for kind in TEXT_KINDS if kind.parts}
PART_LISTS = {"message": (CONTENT,), "reasoning": (SUMMARY, CONTENT)}


class EventType(NamedTuple):
    step: str
    text: TextKind | None = None
    parts: PartList | None = None


EVENTS = {
    "response.created": EventType(CREATED),
    "response.queued": EventType(QUEUED),
    "response.in_progress": EventType(IN_PROGRESS),
    "response.completed": EventType(END),
    "response.incomplete": EventType(END),
    "response.failed": EventType(FAILED),
    "response.output_item.added": EventType(ITEM_ADDED),
    "response.output_item.done": EventType(ITEM_DONE),
    "response.output_text.annotation.added": EventType(ANNOTATION, OUTPUT_TEXT, CONTENT),
    **{f"{parts.events}.added": EventType(PART_ADDED, None, parts) for parts in (CONTENT, SUMMARY)},
    **{f"{parts.events}.done": EventType(PART_DONE, None, parts) for parts in (CONTENT, SUMMARY)},
    **{f"{kind.events}.delta": EventType(DELTA, kind, kind.parts) for kind in TEXT_KINDS},
    **{f"{kind.events}.done": EventType(TEXT_DONE, kind, kind.parts) for kind in TEXT_KINDS},
}
OTHER_EVENTS = re.compile(r"keepalive|response\.(audio|mcp_list_tools|\w+_call(_\w+)?)\.[\w.]+")
"""The API's events that open and close nothing. Most tell of a tool that the server runs."""

OTHER_NAMES = {
    "response.done": "response.completed",
    "response.cancelled": "response.failed",
    "response.error": "response.failed",
    "response.reasoning_part.added": "response.content_part.added",
    "response.reasoning_part.done": "response.content_part.done",
    "response.reasoning.delta": "response.reasoning_text.delta",
    "response.reasoning.done": "response.reasoning_text.done",
    "response.reasoning_summary.delta": "response.reasoning_summary_text.delta",
    "response.reasoning_summary.done": "response.reasoning_summary_text.done",
    "response.content_part.delta": "response.output_text.delta",
    "response.text.delta": "response.output_text.delta",
    "response.text.done": "response.output_text.done",
    "response.output_text_annotation.added": "response.output_text.annotation.added",
}
"""What some servers call the API's events."""

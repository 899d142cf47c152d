"""What describes one way of writing tool calls and reasoning. `families` has a row of it for each.

A turn's calls are written as

    lead NAME after_name ARGUMENTS close [again NAME after_name ARGUMENTS close]... end

In those texts `¶` is a newline that some versions of the family leave out, `№` is a call's number and `§` its id.
"""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Tags:
    """Arguments as `key_open KEY ... value_open VALUE value_close`. A string is raw text, and the rest JSON."""

    key_open: str
    text_attributes: str
    """Between a key and `value_open`, for a string."""
    json_attributes: tuple[str, ...]
    value_open: str
    value_close: str
    close: str
    """What ends the arguments."""
    padded: bool = False
    """A value has a line of its own."""
    escaped_keys: bool = False
    """A key has `&amp;` and `&quot;` for `&` and `"`."""

    @property
    def padding(self) -> str:
        """What stands on each side of a value."""
        return "\n" if self.padded else ""


@dataclass(frozen=True)
class Elements:
    """Arguments as XML elements, `<KEY>VALUE</KEY>`, which nest. Those of a list are named `item`."""

    tag_open: str
    end_tag_open: str
    close: str
    """What ends the arguments."""


@dataclass(frozen=True)
class Literal:
    """Arguments as `KEY assign VALUE, ...` up to `close`, with bare keys."""

    assign: str
    close: str
    quote: str | None = None
    """What stands on both sides of a raw string. None for strings as Python writes them."""


@dataclass(frozen=True)
class ToolPrompt:
    """How a model is told about tools when its template does not tell it."""

    instructions: str = (
        "You can call these tools:\n{tools}\n\nIf no tool fits the question, answer it yourself. "
        "You may make several calls in one reply. When their results come, answer from them. "
        "To call a tool, reply with nothing but:\n{call}"
    )
    """For the system message. `{tools}` is their JSON list, and `{call}` shows the form of a call."""
    after_results: str = ""
    """What follows the last result of a turn's calls."""
    call_margin: float | None = None
    """For a model that calls too readily: by how much, in logits, a call must lead the best start of a text."""
    refusal_margin: float = 0
    """By how much such a call must also lead "No". That word tells of a refusal, where "The" may open any answer."""


@dataclass(frozen=True)
class Family:
    """How one family of models writes its calls and its reasoning."""

    name: str
    signs: tuple[str, ...]
    """A template that has all of these is of this family."""
    opens: tuple[str, ...]
    """Markers that open a call."""
    leads: tuple[str, ...]
    after_name: tuple[str, ...]
    close: str = ""
    again: str | None = None
    """What leads each later call. None where a turn has one call at most."""
    end: str = ""
    arguments: Tags | Elements | Literal | None = None
    """How the arguments are written. None for JSON."""
    name_ends: tuple[str, ...] = ()
    """Markers that end the stretch with the name in it. None for a call that is a JSON object with a name."""
    name_pattern: str = r"^\s*([\w.\-]+)\s*$"
    section: str | None = None
    """A marker before the first call."""
    bare: str | None = None
    """What opens a call at the start of an answer, but may also be the start of prose."""
    noise: tuple[str, ...] = ()
    """Markers that are no part of any text."""
    thinking: tuple[tuple[str, str], ...] = (("<think>", "</think>"),)
    calls_end_thinking: bool = False
    thinking_off: tuple[str, str | int] | None = None
    """The template variable and value that switch thinking off, where `enable_thinking` does not."""
    header: tuple[str, str] | None = None
    """Where every message has a header: how one opens and closes. Thinking may then start at any message."""
    next_message: str = ""
    """Between the end of the thinking and what follows it."""
    answer: tuple[str, str] = ("", "")
    """What stands around the answer's text."""
    answer_before_calls: bool = False
    """Calls come after an answer, which is empty when there is no text."""
    turn_ends: tuple[str, ...] = ()
    call_id: str | None = None
    """The form of id that the template needs, from `{digest}`, `{name}` and `{number}`."""
    tool_prompt: ToolPrompt = ToolPrompt()
    always_enforced: bool = False
    """Arguments are held to their schema, where they can be, even if the request does not demand it."""
    least_width: int = 0
    """Models with a shorter embedding than this share the family's template, and were not trained on its calls."""

    @property
    def call_markers(self) -> tuple[str, ...]:
        """Every marker that shows that calls have begun."""
        return (*self.opens, self.section) if self.section else self.opens

    @property
    def empty_list(self) -> str | None:
        """A list of no calls, where calls are written as a list."""
        opening, bracket, _ = self.leads[0].rpartition("[")
        return opening + bracket + self.end if opening and self.end.lstrip().startswith("]") else None

    @property
    def markup(self) -> tuple[str, ...]:
        """Every fixed text of the format."""
        syntax = astuple(self.arguments) if self.arguments else ()
        texts = (*self.opens, *self.leads, *self.after_name, self.close, self.end, *self.noise, *self.answer, *syntax)
        return tuple(text for text in (*texts, *sum(self.thinking, ())) if isinstance(text, str))

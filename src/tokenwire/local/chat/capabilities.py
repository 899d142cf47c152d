"""What a template can do, found out by rendering small conversations. Its source is never trusted to say."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from tokenwire.core.json import Json
from tokenwire.local.chat.template import ChatTemplate

_USER = {"role": "user", "content": "zqaskqz"}
_ANSWER = {"role": "assistant", "content": "zqanswerqz"}
_SYSTEM = {"role": "system", "content": "zqruleqz"}
_RESULT = {"role": "tool", "tool_call_id": "abc123xyz", "name": "zqtool", "content": "zqresultqz"}
_PARAMETERS = {"type": "object", "properties": {"zqkey": {"type": "string", "description": "k"}}, "required": ["zqkey"]}
_TOOLS = [{"type": "function", "function": {"name": "zqtool", "description": "zqpurposeqz", "parameters": _PARAMETERS}}]


def with_reasoning(turn: Json, reasoning: str) -> Json:
    """The message with its reasoning under every name that templates use."""
    return turn | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), reasoning)


def as_blocks(reasoning: str, text: str | None) -> list[Json]:
    return [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text or ""}]


def as_text_part(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _calling(as_text: bool, content: str | None) -> Json:
    function = {"name": "zqtool", "arguments": '{"zqkey": "zqvalueqz"}' if as_text else {"zqkey": "zqvalueqz"}}
    call = {"id": "abc123xyz", "type": "function", "function": function}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def _between(start: str, end: str, text: str) -> list[str]:
    return re.findall(f"{start}(.*?){end}", text, re.DOTALL)


def _image_placeholder(render: Callable[[list[Json]], str], before: list[Json], turn: Json) -> str:
    """What a template writes for an image between two texts of this message, if it takes such parts."""
    first, second = as_text_part("zqfirstqz") + as_text_part("zqsecondqz")

    def between(*parts: Json) -> str:
        return "".join(_between("zqfirstqz", "zqsecondqz", render([*before, turn | {"content": list(parts)}]))).strip()

    # One that does not know parts may print the list as Python does.
    return "" if between(first, second) else between(first, {"type": "image"}, second)


@dataclass(frozen=True)
class TemplateCapabilities:
    system: bool
    lasting_system: bool
    """It keeps the system message when the user's message is not the last."""
    late_system: bool
    """It keeps a system message that is not first, in its place."""
    tools: bool
    tools_need_question: bool
    """It puts the tools in a user's message, and loses them, or takes any message for one, if none is first."""
    written_call: str
    """A past call as it writes one. Empty unless it writes the calls of every turn, and their results."""
    results: bool
    """It renders a result that follows plain text."""
    arguments_as_text: bool
    null_content: bool
    """It wants null beside a call, and not an empty text."""
    text_before_calls: bool
    """It keeps the text of a message with calls, ahead of them."""
    numbers_each_turn: bool
    """It makes up call ids itself, counting from 0 in every message."""
    needs_reasoning: bool
    """It refuses an answer without the field."""
    reasoning_blocks: bool
    """It takes reasoning only as a part of the content."""
    after_answer: str
    typed_content: bool
    """It takes text only as a list of typed parts."""
    image_placeholder: str
    """What it writes for an image part. Empty if it knows none."""
    image_roles: frozenset[str]
    """The messages in which it does so."""

    @classmethod
    def of(cls, template: ChatTemplate) -> Self:
        typed_content = "zqaskqz" not in template.attempt([_USER]) and "zqaskqz" in template.attempt(
            [_USER | {"content": as_text_part(_USER["content"])}]
        )

        def attempt(messages: list[Json], **variables: Any) -> str:
            if typed_content:
                messages = [turn | {"content": as_text_part(turn["content"])} for turn in messages]
            return template.attempt(messages, **variables)

        needs_reasoning = not attempt([_USER, _ANSWER, _USER]) and bool(
            attempt([_USER, with_reasoning(_ANSWER, ""), _USER])
        )

        def render(messages: list[Json], **variables: Any) -> str:
            if needs_reasoning:
                messages = [with_reasoning(turn, "") | turn for turn in messages]
            return attempt(messages, **variables)

        def rounds(as_text: bool, content: str | None) -> str:
            return render([*[_USER, _calling(as_text, content), _RESULT, _ANSWER] * 2, _USER], tools=_TOOLS)

        def written(as_text: bool, null: bool) -> str:
            text = rounds(as_text, None if null else "")
            # Python's repr, or a string encoded twice, shows that it wanted the other form.
            if "'zqvalueqz'" in text or '\\"zqkey' in text:
                return ""
            calls = _between("zqaskqz", "zqresultqz", text)
            # Some open only the first call of a whole conversation properly.
            openings = {re.sub(r"\d", "", call.partition("zqvalueqz")[0]) for call in calls}
            return calls[0] if len(calls) == 2 and len(openings) == 1 and "zqvalueqz" in calls[0] else ""

        forms = [(as_text, null) for null in (False, True) for as_text in (False, True)]
        as_text, null = next((form for form in forms if written(*form)), forms[0])
        call = written(as_text, null)
        spoken = _between("zqaskqz", "zqvalueqz", rounds(as_text, "zqremarkqz"))
        asked, greeted = render([_USER], tools=_TOOLS), render([_ANSWER, _USER], tools=_TOOLS)
        late = render([_USER, _ANSWER, _SYSTEM, _USER])
        thought = render([_USER, with_reasoning(_calling(as_text, ""), "zqthoughtqz"), _RESULT], tools=_TOOLS)
        blocks = render([_USER, _ANSWER | {"content": as_blocks("zqthoughtqz", "zqanswerqz")}, _USER])
        placeholders = {
            "user": _image_placeholder(render, [], _USER),
            "tool": _image_placeholder(render, [_USER, _calling(as_text, None if null else "")], _RESULT),
        }
        return cls(
            system="zqruleqz" in render([_SYSTEM, _USER]),
            lasting_system="zqruleqz" in render([_SYSTEM, _USER, _ANSWER], add_generation_prompt=False),
            late_system=late.find("zqruleqz") > late.find("zqanswerqz") >= 0,
            tools="zqpurposeqz" in asked,
            tools_need_question=asked.partition("zqaskqz")[0] == greeted.partition("zqanswerqz")[0]
            or "zqpurposeqz" not in render([_SYSTEM], tools=_TOOLS),
            written_call=call,
            results="zqresultqz" in render([_USER, _ANSWER, _RESULT, _ANSWER, _USER], tools=_TOOLS),
            arguments_as_text=as_text,
            null_content=null,
            text_before_calls=bool(spoken) and all("zqremarkqz" in stretch for stretch in spoken),
            numbers_each_turn=rounds(as_text, None if null else "").count("zqtool:0") == 2,
            needs_reasoning=needs_reasoning,
            reasoning_blocks="zqthoughtqz" not in thought and bool(re.search("zqthoughtqz[^'\"]", blocks)),
            after_answer=render([_USER, _ANSWER], add_generation_prompt=False).partition("zqanswerqz")[2].lstrip(),
            typed_content=typed_content,
            image_placeholder=placeholders["user"],
            image_roles=frozenset(role for role, text in placeholders.items() if text and text == placeholders["user"]),
        )

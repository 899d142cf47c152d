"""What a template can do, found out by rendering small conversations. Its source is never trusted to say."""

from dataclasses import dataclass
from typing import Any, Self

from tokenwire.local.chat.template import ChatTemplate, TemplateRefusal

_USER = {"role": "user", "content": "zqaskqz"}
_ANSWER = {"role": "assistant", "content": "zqanswerqz"}
_SYSTEM = {"role": "system", "content": "zqruleqz"}
_PARAMETERS = {"type": "object", "properties": {"zqkey": {"type": "string", "description": "k"}}, "required": ["zqkey"]}
_TOOLS = [{"type": "function", "function": {"name": "zqtool", "description": "zqpurposeqz", "parameters": _PARAMETERS}}]


def _exchange(arguments: Any, content: str | None) -> list[dict[str, Any]]:
    call = {"id": "abc123xyz", "type": "function", "function": {"name": "zqtool", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "abc123xyz", "name": "zqtool", "content": "zqresultqz"}
    return [_USER, {"role": "assistant", "content": content, "tool_calls": [call]}, result]


@dataclass(frozen=True)
class Habits:
    system: bool
    late_system: bool
    """It keeps a system message that is not first, in its place."""
    tools: bool
    calls: bool
    """It renders past calls and their results."""
    arguments_as_text: bool
    null_content: bool
    """It renders a call only when the content beside it is null."""
    after_answer: str

    @classmethod
    def of(cls, template: ChatTemplate) -> Self:
        def render(messages: list[dict[str, Any]], prompt: bool = True, **variables: Any) -> str:
            try:
                return template.render(messages, add_generation_prompt=prompt, **variables)
            except TemplateRefusal:
                return ""

        def keeps_calls(as_text: bool, null: bool) -> bool:
            arguments = '{"zqkey": "zqvalueqz"}' if as_text else {"zqkey": "zqvalueqz"}
            text = render(_exchange(arguments, None if null else ""), tools=_TOOLS)
            # Python's repr, or a string encoded twice, shows that it wanted the other form.
            return "zqvalueqz" in text and "zqresultqz" in text and "'zqvalueqz'" not in text and '\\"zqkey' not in text

        forms = [(as_text, null) for null in (False, True) for as_text in (False, True)]
        form = next((form for form in forms if keeps_calls(*form)), None)
        late = render([_USER, _ANSWER, _SYSTEM, _USER])
        return cls(
            system="zqruleqz" in render([_SYSTEM, _USER]),
            late_system=late.find("zqruleqz") > late.find("zqanswerqz") >= 0,
            tools="zqpurposeqz" in render([_USER], tools=_TOOLS),
            calls=form is not None,
            arguments_as_text=bool(form and form[0]),
            null_content=bool(form and form[1]),
            after_answer=render([_USER, _ANSWER], prompt=False).partition("zqanswerqz")[2].lstrip(),
        )

"""The text that a model wrote before its calls, for templates that drop it or put it after them."""

import re

from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.markup.family import Family

# A lone surrogate, so no request can hold it. It stands around a number, ahead of the first call's name.
_MARK = "\udffd"
_MARKED = re.compile(f"{_MARK}(\\d+){_MARK}")


def remove_call_text(turns: list[Json], family: Family) -> tuple[list[Json], dict[str, str]]:
    """The turns with no text beside their calls, and the texts that `restore_call_text` must restore."""
    kept: list[Json] = []
    texts: dict[str, str] = {}
    for turn in turns:
        checkpoint()
        if not (turn["content"] and "tool_calls" in turn):
            kept.append(turn)
        elif family.bare and not family.header:
            # A call with no marker is one only at the start of a message.
            kept += [{"role": "assistant", "content": turn["content"]}, turn | {"content": ""}]
        else:
            first, *others = turn["tool_calls"]
            function = first["function"] | {"name": f"{_MARK}{len(texts)}{_MARK}{first['function']['name']}"}
            texts[str(len(texts))] = turn["content"]
            kept.append(turn | {"content": "", "tool_calls": [first | {"function": function}, *others]})
    return kept, texts


def restore_call_text(prompt: str, texts: dict[str, str], family: Family) -> str:
    """The prompt with each removed text ahead of its calls."""
    *pieces, rest = _MARKED.split(prompt)
    restored = []
    for before, number in zip(pieces[::2], pieces[1::2], strict=True):
        # A template may repeat the name in the result, and only its first use is the call.
        if (text := texts.pop(number, None)) is not None:
            if family.header:
                text = "commentary".join(family.header) + text + family.thinking[0][1] + family.next_message
            place = _start_of_call(before, family)
            before = before[:place] + text + before[place:]
        restored.append(before)
    return "".join(restored) + rest


def _start_of_call(before: str, family: Family) -> int:
    if leads := [lead for lead in family.leads if before.endswith(lead)]:
        return len(before) - max(map(len, leads))
    return max(0, *(before.rfind(marker) for marker in ([family.section] if family.section else family.opens)))

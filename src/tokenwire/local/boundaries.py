"""Finding the places in a prompt at which a later one is likely to part from it."""

from collections.abc import Collection

from msgspec.structs import replace

from tokenwire.core.request import Conversation

# The end of one turn and the opening of the next are several control tokens, and count as one boundary.
_BOUNDARY_TOKENS = 4
# The opening of the answer is no longer than this, with the empty thought that a template may put there.
_OPENING_TOKENS = 24
_RAW_TAIL = 8


def turn_ends(tokens: list[int], control: Collection[int]) -> list[int]:
    """The lengths at which a turn has just ended."""
    ends, last = [], 0
    for length, token in enumerate(tokens, 1):
        if token in control:
            if length > last + _BOUNDARY_TOKENS:
                ends.append(length)
            last = length
    return ends


def history_end(tokens: list[int], end_of_turn: Collection[int]) -> int:
    """The length of a prompt without the opening of the answer, which a template may write otherwise next time."""
    tail = range(len(tokens), max(len(tokens) - _OPENING_TOKENS, 0), -1)
    return next((length for length in tail if tokens[length - 1] in end_of_turn), max(len(tokens) - _RAW_TAIL, 0))


def before_first_question(text: str, conversation: Conversation) -> str:
    """The start of a prompt that does not depend on the user. Some templates put that inside the user's own turn."""
    start = 0
    for message in conversation.messages:
        said = message.text.strip()
        found = text.find(said, start) if said else -1
        if message.role != "system":
            return text[: found if found >= 0 else start]
        start = found + len(said) if found >= 0 else start
    return text[:start]


def before_tool_loop(conversation: Conversation) -> Conversation | None:
    """The conversation up to the user's last question, if tools have been called since."""
    roles = [message.role for message in conversation.messages]
    asked = max((length for length, role in enumerate(roles, 1) if role == "user"), default=0)
    if not asked or "tool" not in roles[asked:]:
        return None
    return replace(conversation, messages=conversation.messages[:asked], continue_last=False)

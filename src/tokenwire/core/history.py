"""What a local model and an upstream both need done to a conversation's messages."""

from collections import deque
from dataclasses import dataclass, field

from tokenwire.core.log import warn_once
from tokenwire.core.offload import checkpoint
from tokenwire.core.request import Message, TextPart


@dataclass(slots=True)
class Step:
    """A message, with the results of its calls."""

    message: Message
    results: dict[int, list[Message]] = field(default_factory=dict)
    """By the position of the call, in the order in which they came. A call with no result is absent."""


_Calls = dict[str | None, deque[tuple[Step, int]]]


def pair_results(messages: list[Message]) -> list[Step]:
    """Put each tool result with its call. One that answers no call is a step of its own."""
    steps = []
    by_id: _Calls = {}
    by_name: _Calls = {}
    for message in messages:
        checkpoint()
        if message.role == "tool" and (call := _call_of(message, by_id, by_name)):
            caller, position = call
            caller.results.setdefault(position, []).append(message)
            continue
        steps.append(step := Step(message))
        if message.tool_calls:
            new_ids, by_name = _index(step)
            by_id |= new_ids
        elif message.role in ("user", "assistant"):
            by_id, by_name = {}, {}
    return steps


def _index(step: Step) -> tuple[_Calls, _Calls]:
    """A step's calls by id, and by name. The name None has them all."""
    by_id: _Calls = {}
    by_name: _Calls = {}
    for position, call in enumerate(step.message.tool_calls):
        checkpoint()
        for index, key in ((by_id, call.id), (by_name, call.name), (by_name, None)):
            index.setdefault(key, deque()).append((step, position))
    return by_id, by_name


def _call_of(result: Message, by_id: _Calls, by_name: _Calls) -> tuple[Step, int] | None:
    """The first call that fits and has no result yet. Some clients give no ids, and some give every call the same."""
    calls = by_id.get(result.tool_call_id) if result.tool_call_id else by_name.get(result.name)
    # With its id, a result may add to those that a call has.
    kept = 1 if result.tool_call_id else 0
    while calls and len(calls) > kept and calls[0][1] in calls[0][0].results:
        calls.popleft()
    return calls[0] if calls else None


def omitted(kind: str) -> TextPart:
    """The note that a model reads in place of content that it cannot have. The drop is logged."""
    warn_once("Leaving out content of type %a, which the model cannot read", kind)
    return TextPart(f"[{kind[:40]} omitted: the model cannot read it]")

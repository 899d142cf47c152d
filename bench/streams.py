"""An exact stream of text in each API: its opening, an event for each piece, and its ending."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class TextStream(NamedTuple):
    opening: list[bytes]
    deltas: list[bytes]
    ending: list[bytes]

    @property
    def events(self) -> list[bytes]:
        return [*self.opening, *self.deltas, *self.ending]


def _data(value: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % json.dumps(value, separators=(",", ":")).encode()


def _named(kind: str, **fields: Any) -> bytes:
    return b"event: %b\n%b" % (kind.encode(), _data({"type": kind, **fields}))


def event(choices: list[dict[str, Any]], usage: dict[str, int] | None = None) -> bytes:
    head = {"id": "chatcmpl-bench", "object": "chat.completion.chunk", "created": 1, "model": "bench"}
    return _data(head | {"choices": choices, "usage": usage})


def delta(fields: dict[str, Any], finish: str | None = None) -> bytes:
    return event([{"index": 0, "delta": fields, "logprobs": None, "finish_reason": finish}])


def ending(tokens: int, finish: str = "stop") -> list[bytes]:
    usage = {"prompt_tokens": 1, "completion_tokens": tokens, "total_tokens": tokens + 1}
    return [delta({}, finish), event([], usage), b"data: [DONE]\n\n"]


OPENING = delta({"role": "assistant", "content": ""})


def chat(pieces: Sequence[str]) -> TextStream:
    return TextStream([OPENING], [delta({"content": piece}) for piece in pieces], ending(len(pieces)))


def responses(pieces: Sequence[str]) -> TextStream:
    text, count = "".join(pieces), len(pieces)
    begun: dict[str, Any] = {"id": "resp_bench", "object": "response", "created_at": 1, "model": "bench"}
    begun |= {"status": "in_progress", "output": [], "error": None, "incomplete_details": None, "usage": None}
    item = {"id": "msg_bench", "type": "message", "role": "assistant", "status": "in_progress", "content": []}
    part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    done = item | {"status": "completed", "content": [part | {"text": text}]}
    usage = {
        "input_tokens": 1,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": count,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": count + 1,
    }
    steps: list[tuple[str, dict[str, Any]]] = [
        ("created", {"response": begun}),
        ("in_progress", {"response": begun}),
        ("output_item.added", {"output_index": 0, "item": item}),
        ("content_part.added", place | {"part": part}),
        *(("output_text.delta", place | {"delta": piece, "logprobs": []}) for piece in pieces),
        ("output_text.done", place | {"text": text, "logprobs": []}),
        ("content_part.done", place | {"part": part | {"text": text}}),
        ("output_item.done", {"output_index": 0, "item": done}),
        ("completed", {"response": begun | {"status": "completed", "output": [done], "usage": usage}}),
    ]
    events = [_named(f"response.{kind}", sequence_number=at, **fields) for at, (kind, fields) in enumerate(steps)]
    return TextStream(events[:4], events[4:-4], events[-4:])


def messages(pieces: Sequence[str]) -> TextStream:
    message: dict[str, Any] = {"id": "msg_bench", "type": "message", "role": "assistant", "model": "bench"}
    message |= {"content": [], "stop_reason": None, "stop_sequence": None}
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    return TextStream(
        [
            _named("message_start", message=message | {"usage": {"input_tokens": 1, "output_tokens": 0}}),
            _named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        ],
        [_named("content_block_delta", index=0, delta={"type": "text_delta", "text": piece}) for piece in pieces],
        [
            _named("content_block_stop", index=0),
            _named("message_delta", delta=stop, usage={"output_tokens": len(pieces)}),
            _named("message_stop"),
        ],
    )


CHAT, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/messages"
BY_ROUTE: dict[str, Callable[[Sequence[str]], TextStream]] = {CHAT: chat, RESPONSES: responses, MESSAGES: messages}

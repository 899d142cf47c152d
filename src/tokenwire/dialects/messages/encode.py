"""Events as a message, streamed or whole."""

import secrets
from contextlib import suppress
from typing import Any, Literal

import msgspec

from tokenwire import sse
from tokenwire.core import events
from tokenwire.core.answer import Answer, AnswerPart
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.dialects.marks import SIGNATURE
from tokenwire.dialects.messages.errors import error_body

ThinkingDisplay = Literal["shown", "omitted", "none"]

_CUT_SHORT = ("max_tokens", "refusal")


def _event(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\n".encode() + sse.encode_event(msgspec.json.encode({"type": kind, **fields}))


PING = _event("ping")


def _counts(usage: events.Usage) -> Json:
    return {
        "input_tokens": max(usage.prompt_tokens - usage.cached_tokens, 0),
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        "server_tool_use": None,
    }


def _usage(usage: events.Usage) -> Json:
    return {**_counts(usage), "cache_creation": None, "service_tier": "standard", "inference_geo": None}


def _ending(finish: events.ChoiceFinished | None, kinds: set[events.PartKind]) -> Json:
    reason = finish and _stop_reason(finish, kinds)
    return {
        "stop_reason": reason,
        "stop_sequence": finish.stop if finish and reason == "stop_sequence" else None,
        "stop_details": {"type": "refusal", "category": None, "explanation": None} if reason == "refusal" else None,
        "container": None,
    }


def _stop_reason(finish: events.ChoiceFinished, kinds: set[events.PartKind]) -> str:
    if finish.reason == "length":
        return "max_tokens"
    if finish.reason == "content_filter" or "refusal" in kinds:
        return "refusal"
    if "tool_call" in kinds:
        return "tool_use"
    return "end_turn" if finish.stop is None else "stop_sequence"


def _text(text: str) -> Json:
    # Anthropic's schema requires `citations`, and the Vercel AI SDK takes a list there but no null.
    return {"type": "text", "text": text, "citations": []}


def _thinking(text: str, signature: str) -> Json:
    return {"type": "thinking", "thinking": text, "signature": signature}


def _tool_use(call_id: str, name: str, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments, "caller": {"type": "direct"}}


def _input(call: AnswerPart) -> Json | None:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(call.text.strip() or "{}", type=Json | None) or {}
    return None


def _bad_input(call: AnswerPart) -> ApiError:
    return ApiError(f"The model called {call.name[:128]!r} with arguments that are not a JSON object.", status=502)


def _failure(error: ApiError) -> bytes:
    return _event("error", error=error_body(error)["error"])


class MessageEncoder:
    def __init__(self, display: ThinkingDisplay, model: str) -> None:
        self._display = display
        self._head = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "model": model}
        self._part = AnswerPart("text")
        self._kinds: set[events.PartKind] = set()
        self._index = -1
        self._open = False
        self._omitted: list[str] = []
        self._finish: events.ChoiceFinished | None = None
        self._bad_call: AnswerPart | None = None
        self._held: list[bytes] = []
        self._began = False

    def stream(self, batch: list[events.Event]) -> bytes:
        self._began = True
        return b"".join([self._guarded(event) for event in batch])

    def ping(self) -> bytes:
        # No event may come before `message_start`.
        return PING if self._began else sse.KEEP_ALIVE

    def _guarded(self, event: events.Event) -> bytes:
        """The SDKs make a valid input of half a call's JSON. So its block ends only if the stop reason explains it."""
        data = self._encode(event)
        if self._bad_call is None or isinstance(event, events.Failed):
            return data
        self._held.append(data)
        if not isinstance(event, events.Usage):
            return b""
        cut = self._finish and _stop_reason(self._finish, self._kinds) in _CUT_SHORT
        return b"".join(self._held) if cut else _failure(_bad_input(self._bad_call))

    def _encode(self, event: events.Event) -> bytes:
        match event:
            case events.PartDelta():
                return self._add(event.text)
            case events.Started(prompt_tokens):
                usage = _usage(events.Usage(prompt_tokens, 0))
                message = {**self._head, "content": [], **_ending(None, self._kinds), "usage": usage}
                return _event("message_start", message=message)
            case events.PartStarted():
                return self._stop_block() + self._start_part(event)
            case events.PartEnded(signed=signed) if signed and self._display != "none":
                self._part.signed = signed
                return self._start_block(_thinking("", "")) + self._stop_block()
            case events.PartEnded():
                return self._stop_block()
            case events.ChoiceFinished():
                self._finish = event
                return self._stop_block()
            case events.Usage():
                ending = _ending(self._finish, self._kinds)
                last = _event("message_delta", delta=ending, usage=_counts(event), **event.remarks)
                return last + _event("message_stop")
            case events.Failed(error):
                return _failure(error)

    def _start_part(self, part: events.PartStarted) -> bytes:
        self._part = AnswerPart(part.kind, name=part.name)
        self._kinds.add(part.kind)
        if part.kind != "tool_call":
            return b""  # It waits for text: Anthropic refuses an empty block that a client sends back.
        return self._start_block(_tool_use(part.call_id, part.name, {})) + self._delta("input_json", partial_json="")

    def _add(self, text: str) -> bytes:
        if not text:
            return b""
        if self._part.kind == "tool_call":
            if text.isspace() and not self._part.deltas:
                return b""  # The SDKs cannot parse white space alone.
            self._part.deltas.append(text)
            return self._delta("input_json", partial_json=text)
        if self._part.kind != "reasoning":
            return self._start_block(_text("")) + self._delta("text", text=text)
        if self._display == "none":
            return b""
        start = self._start_block(_thinking("", ""))
        if self._display == "omitted":
            self._omitted.append(text)
            return start
        return start + self._delta("thinking", thinking=text)

    def _start_block(self, block: Json) -> bytes:
        if self._open:
            return b""
        self._open, self._index = True, self._index + 1
        start = _event("content_block_start", index=self._index, content_block=block)
        return start if self._index else start + PING

    def _delta(self, kind: str, **fields: str) -> bytes:
        return _event("content_block_delta", index=self._index, delta={"type": f"{kind}_delta", **fields})

    def _stop_block(self) -> bytes:
        if not self._open:
            return b""
        signature = b""
        if self._part.kind == "reasoning":
            signature = self._delta("signature", signature=SIGNATURE.pack("".join(self._omitted), self._part.signed))
        elif self._part.kind == "tool_call" and _input(self._part) is None:
            self._bad_call = self._bad_call or self._part
        self._open, self._omitted = False, []
        return signature + _event("content_block_stop", index=self._index)

    def whole(self, answer: Answer) -> Json:
        choice = answer.choices[0]
        ending = _ending(choice.finish, {part.kind for part in choice.parts})
        cut = ending["stop_reason"] in _CUT_SHORT
        content = [block for part in choice.parts if (block := self._block(part, cut))]
        return {**self._head, "content": content, **ending, "usage": _usage(answer.usage or events.Usage(0, 0))}

    def _block(self, part: AnswerPart, cut: bool) -> Json | None:
        if part.kind == "tool_call":
            if (arguments := _input(part)) is None and not cut:
                raise _bad_input(part)
            return _tool_use(part.call_id, part.name, arguments or {})
        if not ((text := part.text) or part.signed):
            return None
        if part.kind != "reasoning":
            return _text(text)
        if self._display == "none":
            return None
        shown, omitted = ("", text) if self._display == "omitted" else (text, "")
        return _thinking(shown, SIGNATURE.pack(omitted, part.signed))

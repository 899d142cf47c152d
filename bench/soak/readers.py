"""Reading each API's answers as the strictest client would. It uses nothing from tokenwire."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
_EVENT = re.compile(r"(?:event: ([\w.]+)\n)?data: ([^\r\n]+)")
_STOP_REASONS = {"end_turn": "stop", "max_tokens": "length", "tool_use": "tool_calls"}


class Violation(Exception):
    """The server broke a promise."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Violation(complaint)


@dataclass
class Reading:
    text: str = ""
    calls: list[list[str]] = field(default_factory=list)
    """The name and the arguments of each."""
    finish: str | None = None
    tokens: int | None = None
    error: str | None = None


def events(body: bytes) -> list[Any]:
    """Each event's JSON, with None for `[DONE]`. A name must be its event's type."""
    *blocks, rest = re.sub(r"(?m)^: ping\n", "", body.decode()).split("\n\n")
    require(blocks and not rest, f"the stream ends within an event: {rest[-200:]!r}")
    found = []
    for block in blocks:
        if not (match := _EVENT.fullmatch(block)):
            raise Violation(f"this is no event: {block[:200]!r}")
        found.append(event := None if match[2] == "[DONE]" else json.loads(match[2]))
        require(match[1] == (event or {}).get("type"), f"an event has the wrong name: {block[:200]!r}")
    return found


def error_message(envelope: Json, api: str) -> str:
    error = envelope["error"]
    if api == "messages":
        require(envelope["type"] == "error" and error["type"], "an error is not in Anthropic's envelope")
    else:
        require(error.keys() >= {"type", "param", "code"}, "an error is not in OpenAI's envelope")
    require(isinstance(error["message"], str) and error["message"], "an error has no message")
    return str(error["message"])


def chunks(stream: list[Any], api: str) -> Reading:
    *body, last = stream
    reading, chat = Reading(), api == "chat"
    require(len({(each["id"], each["created"], each["model"]) for each in body}) <= 1, "the envelope changes")
    for place, chunk in enumerate(body):
        require(chunk["object"] == ("chat.completion.chunk" if chat else "text_completion"), "a wrong object")
        if not chunk["choices"]:
            require(reading.finish and chunk is body[-1], "usage is not last, after the finish")
            reading.tokens = chunk["usage"]["completion_tokens"]
            continue
        (choice,) = chunk["choices"]
        require(choice["index"] == 0 and not chunk.get("usage"), "a wrong index, or usage beside a choice")
        require(reading.finish is None, "a chunk follows the finish")
        reading.finish = choice["finish_reason"]
        if chat:
            require(choice["delta"].get("role") == (None if place else "assistant"), "the role is not once and first")
            require(reading.finish is None or choice["delta"] == {}, "the finish is not alone")
            _add_delta(reading, choice["delta"])
        else:
            reading.text += choice["text"]
    if last is not None:
        require("error" in last, "the stream ends with neither [DONE] nor an error")
        reading.error = error_message(last, api)
    return reading


def _add_delta(reading: Reading, delta: Json) -> None:
    reading.text += delta.get("content") or ""
    for entry in delta.get("tool_calls", ()):
        function = entry["function"]
        if entry["index"] == len(reading.calls):
            require(entry["id"] and entry["type"] == "function", "a call opens without its id or type")
            reading.calls.append([function["name"], ""])
        else:
            require("id" not in entry and "name" not in function, "a call opens twice")
        reading.calls[entry["index"]][1] += function["arguments"]


def completion(whole: Json, api: str) -> Reading:
    (choice,) = whole["choices"]
    require(whole["object"] == ("chat.completion" if api == "chat" else "text_completion"), "a wrong object")
    message = choice["message"] if api == "chat" else {"content": choice["text"]}
    calls = [[call["function"]["name"], call["function"]["arguments"]] for call in message.get("tool_calls", ())]
    return Reading(message["content"] or "", calls, choice["finish_reason"], whole["usage"]["completion_tokens"])


def response(whole: Json, _api: str) -> Reading:
    items = whole["output"]
    text = "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"])
    calls = [[item["name"], item["arguments"]] for item in items if item["type"] == "function_call"]
    if whole["status"] == "failed":
        return Reading(text, calls, error=whole["error"]["message"])
    finish = {"completed": "tool_calls" if calls else "stop", "incomplete": "length"}[whole["status"]]
    return Reading(text, calls, finish, whole["usage"]["output_tokens"])


_RESPONSE_ITEM = (
    r"output_item\.added (content_part\.added (output_text\.delta )*{}|(function_call_arguments\.delta )*{})"
)
_RESPONSE_ORDER = re.compile(
    r"created in_progress ({}output_item\.done )*(completed|incomplete|({})?error failed) ".format(
        _RESPONSE_ITEM.format(r"output_text\.done content_part\.done ", r"function_call_arguments\.done "),
        _RESPONSE_ITEM.format("", ""),
    )
)


def _require_order(kinds: list[str], order: re.Pattern[str]) -> None:
    distinct = [kind for kind, following in zip(kinds, [*kinds[1:], None], strict=True) if kind != following]
    require(order.fullmatch("".join(f"{kind} " for kind in kinds)), f"events are out of order: {' '.join(distinct)}")


def response_events(stream: list[Any], api: str) -> Reading:
    kinds = [event["type"].removeprefix("response.") for event in stream]
    # A later `in_progress` keeps a silent stream alive.
    _require_order([*kinds[:2], *(kind for kind in kinds[2:] if kind != "in_progress")], _RESPONSE_ORDER)
    require([event["sequence_number"] for event in stream] == list(range(len(stream))), "a wrong sequence number")
    final = stream[-1]["response"]
    require(stream[-1]["type"] == f"response.{final['status']}", "the last event and its response disagree")
    require(final["id"] == stream[0]["response"]["id"], "the response's id changes")
    deltas: list[list[str]] = []
    for event in stream:
        if event["type"] == "response.output_item.added":
            deltas.append([])
        if "output_index" not in event:
            continue
        item = final["output"][len(deltas) - 1]
        belongs = (event["output_index"], event.get("item_id") or event["item"]["id"]) == (len(deltas) - 1, item["id"])
        require(belongs, "an event is not of the open item")
        if "delta" in event:
            deltas[-1].append(event["delta"])
        elif event["type"] == "response.output_item.done":
            require(event["item"] == item, "an item differs from the response's")
        elif event["type"] in ("response.output_text.done", "response.function_call_arguments.done"):
            require(event.get("text", event.get("arguments")) == "".join(deltas[-1]), "deltas differ from their end")
    wholes = [item["content"][0]["text"] if "content" in item else item["arguments"] for item in final["output"]]
    require(list(map("".join, deltas)) == wholes, "the deltas differ from the response")
    return response(final, api)


def message(whole: Json, _api: str) -> Reading:
    blocks = whole["content"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    uses = [block for block in blocks if block["type"] == "tool_use"]
    calls = [[use["name"], json.dumps(use["input"], ensure_ascii=False)] for use in uses]
    return Reading(text, calls, _STOP_REASONS[whole["stop_reason"]], whole["usage"]["output_tokens"])


_BLOCK = r"content_block_start (content_block_delta )*"
# A model that dies before its first token has started no message.
_MESSAGE_ORDER = re.compile(
    rf"error |message_start ({_BLOCK}content_block_stop )*(message_delta message_stop|({_BLOCK})?error) "
)


def message_events(stream: list[Any], api: str) -> Reading:
    _require_order([event["type"] for event in stream if event["type"] != "ping"], _MESSAGE_ORDER)
    reading, blocks = Reading(), []
    for event in stream:
        match event:
            case {"type": "content_block_start", "content_block": block}:
                blocks.append(block["type"])
                reading.calls += [[block["name"], ""]] if block["type"] == "tool_use" else []
            case {"type": "content_block_delta", "delta": delta} if blocks[-1] == "tool_use":
                reading.calls[-1][1] += delta["partial_json"]
            case {"type": "content_block_delta", "delta": delta}:
                reading.text += delta["text"]
            case {"type": "content_block_stop"} if blocks[-1] == "tool_use":
                json.loads(reading.calls[-1][1])  # An SDK would run half a call that is closed.
            case {"type": "message_delta", "delta": delta, "usage": usage}:
                reading.finish, reading.tokens = _STOP_REASONS[delta["stop_reason"]], usage["output_tokens"]
            case {"type": "error"}:
                reading.error = error_message(event, api)
        require(event.get("index", len(blocks) - 1) == len(blocks) - 1, "an event is not of the open block")
    return reading

"""Writing small Messages streams, and judging repaired ones with no code of the reader's."""

import json
from functools import cache

import anthropic
import httpx2

from tests.support.cases import FOLDER

CASES = sorted(path.stem for path in (FOLDER / "messages").glob("*.sse"))
MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
MESSAGE |= {"stop_reason": None, "stop_sequence": None, "usage": {"input_tokens": 3, "output_tokens": 1}}
START = {"type": "message_start", "message": MESSAGE}
PING, STOP = {"type": "ping"}, {"type": "message_stop"}
ERROR = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
TEXT, THINKING = {"type": "text", "text": ""}, {"type": "thinking", "thinking": "", "signature": ""}
_FIELDS = {"text": "text", "thinking": "thinking", "signature": "signature", "input_json": "partial_json"}
_TAKES = {"text_delta": "text", "citations_delta": "text", "thinking_delta": "thinking", "signature_delta": "thinking"}


def tool(id="toolu_1", name="f", **fields):
    return {"type": "tool_use", "id": id, "name": name, "input": {}, **fields}


def start(index, block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, kind, value):
    return {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", _FIELDS[kind]: value}}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def block(index, content, *pieces):
    kind = "input_json" if "input" in content else content["type"]
    return [start(index, content), *(delta(index, kind, piece) for piece in pieces), stop(index)]


def ending(reason="end_turn", tokens=2):
    said = {"stop_reason": reason, "stop_sequence": None}
    return {"type": "message_delta", "delta": said, "usage": {"output_tokens": tokens}}


def stream(*items):
    """Spaced JSON, which shows whether the bytes themselves pass. Bytes are taken as they are."""
    return b"".join(
        item if isinstance(item, bytes) else f"event: {item['type']}\ndata: {json.dumps(item)}\n\n".encode()
        for item in items
    )


def parsed(data):
    return [json.loads(line[5:]) for line in data.split(b"\n") if line.startswith(b"data:")]


def assert_exact(data):
    """The whole grammar, for a stream that is complete or has failed. Returns its events."""
    lines = [line for line in data.split(b"\n") if not line.startswith(b":")]
    events = parsed(data)
    assert lines[0:-1:3] == [b"event: " + event["type"].encode() for event in events]
    assert not any(lines[2::3])
    known = [event for event in events if event["type"].startswith(("message_", "content_block_"))]
    order = [event["type"] for event in known]
    if failed := events[-1]["type"] == "error":
        assert all(isinstance(events[-1]["error"][key], str) for key in ("type", "message"))
        assert not {"message_delta", "message_stop"} & set(order)
    else:
        assert order[-2:] == ["message_delta", "message_stop"] and events[-1] is known[-1]
        assert known[-2]["delta"]["stop_reason"] and type(known[-2]["usage"]["output_tokens"]) is int
    if known:
        assert order[0] == "message_start"
        message = known[0]["message"]
        assert message["id"] and message["model"] and (message["role"], message["content"]) == ("assistant", [])
        assert all(type(message["usage"][key]) is int for key in ("input_tokens", "output_tokens"))
    count, current = 0, None
    for event in known[1 : None if failed else -2]:
        if not event["type"].startswith("content_block_") or event["type"][14:] not in ("start", "delta", "stop"):
            assert event["type"] not in ("message_start", "message_delta", "message_stop")
            continue
        assert event["index"] == count and (current is None) == (event["type"] == "content_block_start")
        if event["type"] == "content_block_start":
            current = event["content_block"]
            assert not current.get({"tool_use": "input", "text": "text", "thinking": "thinking"}.get(current["type"]))
        elif event["type"] == "content_block_delta":
            assert _TAKES.get(event["delta"]["type"], current["type"]) == current["type"]
        else:
            count, current = count + 1, None
    assert failed or current is None
    return events


@cache
def _client():
    served = []
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=served.pop()))
    http = httpx2.Client(transport=transport)
    return served, anthropic.Anthropic(api_key="unused", http_client=http, max_retries=0, open_telemetry=False)


def sdk_stream(data, *, beta=False):
    served, client = _client()
    served.append(data)
    return (client.beta if beta else client).messages.stream(model="m", max_tokens=9, messages=[])


def through_the_sdk(data, *, beta=False):
    with sdk_stream(data, beta=beta) as events:
        return events.get_final_message().to_dict(mode="json", warnings=False)

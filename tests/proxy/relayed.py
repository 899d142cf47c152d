"""Exact Responses and Messages streams, and what the official SDKs' stream helpers make of a stream."""

import json
from pathlib import Path

import anthropic
import openai

from bench.streams import BY_ROUTE

APIS = ("responses", "messages")
CASES = Path(__file__).parents[1] / "wire" / "cases"
SDK_ERRORS = (openai.APIError, anthropic.APIError)


def exact(api, *pieces):
    return BY_ROUTE[f"/{api}"](pieces or ["Four ", "socks."])


def request(api, **fields):
    turns = [{"role": "user", "content": "Hi"}]
    return {
        "model": "m",
        **({"input": turns} if api == "responses" else {"messages": turns, "max_tokens": 99}),
        **fields,
    }


def named(value):
    return f"event: {value['type']}\ndata: {json.dumps(value)}\n\n".encode()


def values(body):
    return [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]


def client_for(api, url, **options):
    if api == "responses":
        return openai.OpenAI(base_url=url, api_key="unused", max_retries=0, **options)
    return anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="unused", max_retries=0, **options)


def with_the_helper(api, client, texts=None):
    """The final answer. `texts` collects the text on the way, which is all there is of a failed one."""
    texts = [] if texts is None else texts
    with getattr(client, api).stream(**request(api)) as stream:
        for event in stream:
            if event.type in ("text", "response.output_text.delta"):
                texts.append(event.text if api == "messages" else event.delta)
        # `get_final_response` refuses an incomplete response, also OpenAI's own.
        return (stream.get_final_message() if api == "messages" else event.response).to_dict(warnings=False)


def summary(answer):
    """A response or a message, in the terms of the cases' files."""
    parts = [_part(each) for each in answer.get("output") or answer.get("content") or []]
    usage = answer.get("usage")
    counts = usage and [usage["input_tokens"], usage["output_tokens"]]
    return {"parts": parts, "end": answer.get("status") or answer["stop_reason"], "usage": counts}


def _part(entry):
    if entry["type"] in ("function_call", "tool_use"):
        arguments = entry["input"] if "input" in entry else json.loads(entry["arguments"])
        return {
            "type": "call",
            "id": entry.get("call_id") or entry["id"],
            "name": entry["name"],
            "arguments": arguments,
        }
    inner = "".join(part["text"] for part in entry.get("content") or entry.get("summary") or [])
    part = {"text": entry.get("text") or entry.get("thinking") or inner}
    if entry["type"] in ("text", "message"):
        return {"type": "text", **part}
    signature = entry.get("signature") or entry.get("encrypted_content")
    return {"type": "reasoning", **part, **({"signature": signature} if signature else {})}

"""Reading a finished stream, with no help from the code under test."""

import json
from dataclasses import dataclass

from bench.errors import BenchError


@dataclass(frozen=True)
class Answer:
    text: str
    finish_reason: str | None
    completion_tokens: int
    prompt_tokens: int
    cached_tokens: int
    calls: list[tuple[str, str]]
    """The name and the arguments of each."""


def parse_stream(stream: bytes) -> Answer:
    events = [line.removeprefix(b"data:").strip() for line in stream.splitlines() if line.startswith(b"data:")]
    if events[-1:] != [b"[DONE]"]:
        raise BenchError(f"the stream ended without [DONE]: {stream[-300:]!r}")

    pieces: list[str] = []
    calls: dict[int, tuple[str, str]] = {}
    finish_reason = usage = None
    for chunk in map(json.loads, events[:-1]):
        if "error" in chunk:
            raise BenchError(f"the stream holds an error: {chunk['error']}")
        usage = chunk.get("usage") or usage
        for choice in chunk["choices"]:
            pieces.append(choice["delta"].get("content") or "")
            for call in choice["delta"].get("tool_calls") or ():
                (name, arguments), piece = calls.get(call["index"], ("", "")), call["function"]
                calls[call["index"]] = name + piece.get("name", ""), arguments + piece.get("arguments", "")
            finish_reason = choice.get("finish_reason") or finish_reason
    if usage is None:
        raise BenchError("the stream reported no usage")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    counts = usage["completion_tokens"], usage["prompt_tokens"], cached
    return Answer("".join(pieces), finish_reason, *counts, list(calls.values()))


def without_pings(stream: bytes) -> list[dict[str, object]]:
    """The events of a response or a message, without the pings that a pause adds and the numbers that those shift."""
    events = (json.loads(line.removeprefix(b"data:")) for line in stream.splitlines() if line.startswith(b"data:"))
    return [event | {"sequence_number": 0} for event in events if event["type"] not in ("ping", "response.in_progress")]

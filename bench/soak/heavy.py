"""Heavy requests that are within the stated limits, in groups of near relatives."""

import asyncio
import io
import json
import re
import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

from aiohttp import ClientSession

from bench.processes import HOST
from bench.soak import bulk
from bench.soak.orders import PATHS
from bench.soak.readers import require
from bench.soak.rig import Rig, Server

Json = dict[str, Any]
MIB = 2**20
_PATHS = PATHS | {"count": "/v1/messages/count_tokens"}
_ABANDON_SECONDS = 1
_LOCK_MILLISECONDS = 4000
_KEPT_BYTES = 2**16
_ERROR_EVENT = re.compile(rb'(?m)^(event: error|data: \{"error")')
_LAST_EVENT = re.compile(rb"(?m)^(data: \[DONE\]|event: (response\.(completed|incomplete)|message_stop))$")


def ask(api: str, model: str, text: str = "Say hello.", **fields: Any) -> Json:
    if api == "responses":
        return {"model": model, "input": text, "store": False, **fields}
    return {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 2, **fields}


class Sender:
    """Sends to one server, and keeps only the ends of an answer, so that this process stays small and quick."""

    def __init__(self, session: ClientSession, rig: Rig, server: Server) -> None:
        self.rig = rig
        self.session = session
        self.root = f"http://{HOST}:{server.port}"
        self.outcomes = Counter[str]()

    async def post(self, api: str, body: bytes, answer: str = "ticks 1") -> bytes:
        """Return the answer's start. `answer` is the upstream's part."""
        headers = {"content-type": "application/json", bulk.HEADER: answer}
        start, end, ends = b"", b"", set[str]()
        async with self.session.post(self.root + _PATHS[api], data=io.BytesIO(body), headers=headers) as response:
            async for piece in response.content.iter_any():
                start, end = start + piece[: _KEPT_BYTES - len(start)], end[-64:] + piece
                ends |= {"error event"} if _ERROR_EVENT.search(end) else set()
                ends |= {"served"} if _LAST_EVENT.search(end) else set()
        if (status := response.status) != 200:
            clear = status < 500 or status == 502
            require(clear and b'"message"' in start, f"the answer is a {status}: {start[:200]!r}")
            error = json.loads(start)["error"]
            self.outcomes[f"{status} {error.get('code') or error['type']}"] += 1
        elif response.content_type == "text/event-stream":
            require(ends, f"a stream has neither its last event nor an error: {end[-200:]!r}")
            self.outcomes[min(ends)] += 1
        else:
            self.outcomes["served"] += 1
        return start

    async def abandon(self, api: str, body: bytes) -> None:
        try:
            await asyncio.wait_for(self.post(api, body), _ABANDON_SECONDS)
        except TimeoutError:
            self.outcomes["abandoned"] += 1

    async def store(self, text: str, previous: str | None = None) -> str:
        """Store a response, and return its id."""
        body = ask("responses", "upstream", text, store=True, previous_response_id=previous)
        start = await self.post("responses", await asyncio.to_thread(_encode, body))
        found = re.search(rb'"id":"(resp_[^"]+)"', start)
        require(found, f"a response was not stored: {start[:200]!r}")
        return found[1].decode()


Action = Callable[[Sender], Awaitable[object]]


@dataclass(frozen=True)
class Scene:
    name: str
    server: Literal["serve", "proxy"]
    action: Action


def _encode(body: Json) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def _sends(times: int, api: str, body: Json | bytes, answer: str = "ticks 1", *, abandoned: bool = False) -> Action:
    data = body if isinstance(body, bytes) else _encode(body)

    def once(sender: Sender) -> Awaitable[object]:
        return sender.abandon(api, data) if abandoned else sender.post(api, data, answer)

    return lambda sender: asyncio.gather(*(once(sender) for _ in range(times)))


def _filled(body: Json, item: Json | list[Any], size: int) -> bytes:
    """The body, with as many copies of `item` in the place of "ITEMS" as make it `size` bytes."""
    frame, copy = _encode(body), json.dumps(item, separators=(",", ":")).encode()
    return frame.replace(b'"ITEMS"', b",".join([copy] * ((size - len(frame)) // (len(copy) + 1))))


def _constrained(schema: Json, **fields: Any) -> Json:
    described = {"name": "answer", "schema": schema}
    return ask("chat", "engine", response_format={"type": "json_schema", "json_schema": described}, **fields)


def _slow_grammars(scaled: Callable[[int], int]) -> list[Scene]:
    text = {"type": "string", "pattern": f"^a{{{scaled(10_000_000)}}}$"}
    schema = {"type": "object", "properties": {"text": text}, "required": ["text"], "additionalProperties": False}
    names = [f"tool_{number}" for number in range(scaled(512))]
    functions = [{"name": name, "parameters": schema, "strict": True} for name in names]
    bodies = {
        "chat": ask("chat", "engine", tools=[{"type": "function", "function": each} for each in functions]),
        "responses": ask("responses", "engine", tools=[{"type": "function", **each} for each in functions]),
        "messages": ask("messages", "engine", tools=[{"name": name, "input_schema": schema} for name in names]),
    }
    return [
        *(
            Scene(f"6 × 512 tools with a long pattern, abandoned: {api}", "serve", _sends(6, api, body, abandoned=True))
            for api, body in bodies.items()
        ),
        Scene("6 × a schema with a long pattern", "serve", _sends(6, "chat", _constrained(schema))),
    ]


def _forced_tokens(scaled: Callable[[int], int]) -> list[Scene]:
    schemas = {
        "400,000 forced items": {"type": "array", "items": {"const": "a"}, "minItems": scaled(400_000)},
        "A million forced items": {"type": "array", "items": {"const": "a"}, "minItems": scaled(1_000_000)},
        "A constant of 1 MiB": {"const": "a " * scaled(MIB // 2)},
    }
    return [
        Scene(f"{name}, `n=16`", "serve", _sends(1, "chat", _constrained(schema, n=16)))
        for name, schema in schemas.items()
    ]


def _large_bodies(scaled: Callable[[int], int]) -> list[Scene]:
    size, tiny = max(scaled(16 * MIB), 1024), {"role": "user", "content": "a"}

    def messages(api: str, model: str, item: Json | list[Any]) -> Action:
        body = ask(api, model) | {"input" if api == "responses" else "messages": ["ITEMS"]}
        return _sends(6, api, _filled(body, item, size))

    async def recalls(sender: Sender) -> None:
        last = None
        for _ in range(4):
            last = await sender.store("word " * (scaled(15 * MIB) // 5), last)
        await _sends(8, "responses", ask("responses", "upstream", previous_response_id=last))(sender)

    return [
        Scene("6 × 16 MiB of empty arrays: engine", "serve", messages("chat", "engine", [])),
        Scene("6 × 16 MiB of empty arrays: relayed", "proxy", messages("chat", "upstream", [])),
        Scene("6 × 16 MiB of tiny messages: engine", "serve", messages("chat", "engine", tiny)),
        Scene("6 × 16 MiB of tiny messages: Messages", "proxy", messages("messages", "upstream", tiny)),
        Scene("6 × 16 MiB of tiny messages: Responses", "proxy", messages("responses", "upstream", tiny)),
        Scene("8 recalls of a stored chain of 60 MiB", "proxy", recalls),
    ]


def _long_prompts(scaled: Callable[[int], int]) -> list[Scene]:
    def scene(name: str, times: int, api: str, size: int) -> Scene:
        return Scene(name, "serve", _sends(times, api, ask(api, "engine", "a1, " * scaled(size // 4))))

    return [
        scene("2 × 4 MB of tokens to count", 2, "count", 3_900_000),
        scene("30 × 480 kB of tokens to count", 30, "count", 480_000),
        scene("8 × a prompt of 480 kB", 8, "chat", 480_000),
    ]


def _from_upstream(name: str, api: str, answer: str, size: int, **fields: Any) -> Scene:
    body = ask(api, "upstream", **{"stream": True, **fields})
    return Scene(name, "proxy", _sends(1, api, body, f"{answer} {size}"))


def _dense_answers(scaled: Callable[[int], int]) -> list[Scene]:
    whole, logprobs = "A whole answer of 4,000 tokens with 20 logprobs each", {"logprobs": True, "top_logprobs": 20}
    return [
        _from_upstream(f"{whole}: streamed", "chat", "logprobs", scaled(4000), **logprobs),
        _from_upstream(f"{whole}: whole", "chat", "logprobs", scaled(4000), **logprobs, stream=False),
        _from_upstream("8 MiB of gzipped newlines: chat", "chat", "newlines", scaled(8 * MIB)),
        _from_upstream("8 MiB of gzipped comments: Messages", "messages", "comments", scaled(8 * MIB)),
        _from_upstream("8 MiB of gzipped chunks: Responses", "responses", "chunks", scaled(8 * MIB)),
    ]


def _long_answers(scaled: Callable[[int], int]) -> list[Scene]:
    size = scaled(300 * MIB)
    return [
        _from_upstream("300 MiB of text: Responses", "responses", "text", size),
        _from_upstream("300 MiB of text: Messages, whole", "messages", "text", size, stream=False),
        _from_upstream("300 MiB of text: chat", "chat", "text", size),
        _from_upstream("300 MiB of a call's arguments: Responses", "responses", "arguments", size),
    ]


def _locked_store(scaled: Callable[[int], int]) -> list[Scene]:
    def locked(*, continued: bool) -> Action:
        async def action(sender: Sender) -> None:
            stored = await sender.store("Say hello.")
            previous = stored if continued else None
            body = _encode(ask("responses", "upstream", store=True, previous_response_id=previous))
            with closing(sqlite3.connect(next(sender.rig.home.rglob("responses.sqlite3")))) as database:
                database.execute("BEGIN EXCLUSIVE")
                waiting = asyncio.gather(*(sender.post("responses", body) for _ in range(scaled(40))))
                await asyncio.sleep(scaled(_LOCK_MILLISECONDS) / 1000)
            await waiting

        return action

    return [
        Scene("40 responses to store, under another's lock", "serve", locked(continued=False)),
        Scene("40 responses to continue, under another's lock", "proxy", locked(continued=True)),
    ]


_GROUPS = {
    "grammars": _slow_grammars,
    "forced": _forced_tokens,
    "bodies": _large_bodies,
    "prompts": _long_prompts,
    "dense": _dense_answers,
    "long": _long_answers,
    "lock": _locked_store,
}
GROUPS = tuple(_GROUPS)


def scenes(group: str, scale: float = 1) -> list[Scene]:
    """Build a group's scenes. `scale` multiplies their sizes, and leaves their names."""
    return _GROUPS[group](lambda size: max(1, round(size * scale)))

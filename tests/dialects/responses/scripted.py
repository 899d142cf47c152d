"""The Responses routes over a backend that plays scripted events, and a strict reader of their streams."""

import asyncio
import json
import re
import socket
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import httpx2
import openai
import uvicorn

from tests.support.app import app_over
from tests.support.shared import HAS_SPEC, SHARED, validate
from tokenwire.core import events

WEATHER = {
    "type": "function",
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
PATCH = {"type": "custom", "name": "apply_patch", "description": "Edit files."}


def _event_schemas():
    definitions = json.loads((SHARED / "spec" / "openai-schemas.json").read_text())["$defs"] if HAS_SPEC else {}
    return {
        schema["properties"]["type"]["enum"][0]: name
        for name, schema in definitions.items()
        if re.fullmatch(r"Response\w+Event", name) and "properties" in schema
    }


_EVENT_SCHEMAS = _event_schemas()


def part(kind, *deltas, name="", call_id="call_1"):
    pieces = [delta if isinstance(delta, events.PartDelta) else events.PartDelta(0, delta) for delta in deltas]
    return [events.PartStarted(0, kind, call_id if name else "", name), *pieces, events.PartEnded(0)]


def answer(*parts, finish="stop"):
    ending = [events.ChoiceFinished(0, finish), events.Usage(7, 5, 3, 2)]
    return [events.Started(7), *(event for each in parts for event in each), *ending]


class Scripted:
    name, created, context_length = "scripted", 0, 4096

    def __init__(self):
        self.script = answer(part("text", "Hel", "lo"))
        self.requests = []
        self.meanwhile = lambda: asyncio.sleep(0)

    @asynccontextmanager
    async def generate(self, request):
        self.requests.append(request)
        yield self._batches()

    async def _batches(self):
        for event in self.script[:-4]:
            yield [event]
        await self.meanwhile()
        yield self.script[-4:]

    async def count_tokens(self, request):
        return len(request.input.messages)


@dataclass
class Served:
    backend: Scripted
    http: httpx2.Client
    client: openai.OpenAI

    def post(self, **fields):
        return self.http.post("/responses", json={"model": "scripted", "input": "Hi", **fields})

    def whole(self, **fields):
        reply = self.post(**fields)
        assert reply.status_code == 200, reply.text
        validate(reply.json(), "Response")
        return reply.json()

    def streamed(self, **fields):
        reply = self.post(stream=True, **fields)
        assert reply.status_code == 200, reply.text
        return exact_events(reply.content)

    def conversation(self, **fields):
        """What the backend is asked."""
        self.whole(**fields)
        return self.backend.requests[-1].input


@contextmanager
def serving(**options):
    backend = Scripted()
    app = app_over(backend, **options)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with (
                httpx2.Client(base_url=url, headers={"authorization": "Bearer first-key"}, timeout=60) as http,
                openai.OpenAI(base_url=url, api_key="first-key", max_retries=0) as client,
            ):
                yield Served(backend, http, client)
        finally:
            server.should_exit = True
            thread.join()


def exact_events(body):
    """The events of a stream, after checking every rule that holds for all of them."""
    *blocks, tail = re.sub(rb"(?m)^: ping\n", b"", body).split(b"\n\n")
    assert tail == b""
    stream = []
    for block in blocks:
        name, data = re.fullmatch(rb"event: (.*)\ndata: (.*)", block).groups()
        stream.append(event := json.loads(data))
        assert (event["type"], event["sequence_number"]) == (name.decode(), len(stream) - 1)
        if HAS_SPEC:
            validate(event, _EVENT_SCHEMAS[event["type"]])
    assert kinds(stream)[:2] == ["created", "in_progress"]
    final = stream[-1]["response"]
    assert stream[-1]["type"] == f"response.{final['status']}"
    assert [event["response"]["id"] for event in stream if "response" in event] == [final["id"]] * 3
    done = [event["item"] for event in stream if event["type"] == "response.output_item.done"]
    assert done == final["output"][: len(done) if final["status"] == "failed" else None]
    for index, item in enumerate(final["output"]):
        own = [event for event in stream if event.get("output_index") == index]
        assert own[0]["type"] == "response.output_item.added"
        assert {event.get("item_id") or event["item"]["id"] for event in own} == {item["id"]}
        assert "".join(event.get("delta", "") for event in own) == text_of(item)
    return stream


def text_of(item):
    (holder,) = item.get("content") or item.get("summary") or [item]
    return next(holder[key] for key in ("text", "refusal", "arguments", "input") if key in holder)


def kinds(stream):
    return [event["type"].removeprefix("response.") for event in stream]


def without_ids(response):
    """What two runs of one request have in common."""
    output = [{**item, "id": None} for item in response["output"]]
    return {**response, "id": None, "created_at": None, "completed_at": None, "output": output}

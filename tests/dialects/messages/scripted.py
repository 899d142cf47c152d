"""The Messages routes over a backend that plays given events, called through Anthropic's SDK."""

import json
from contextlib import asynccontextmanager

import anthropic
from starlette.testclient import TestClient

from tests.support.app import app_over
from tokenwire.core import events

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
USAGE = events.Usage(10, 4, cached_tokens=7, reasoning_tokens=2)


def part(kind, *deltas, call_id="call_1"):
    started = events.PartStarted(0, kind, call_id, "look") if kind == "tool_call" else events.PartStarted(0, kind)
    return [started, *(events.PartDelta(0, text) for text in deltas), events.PartEnded(0)]


def turn(*parts, reason="stop", stop=None, usage=USAGE):
    body = [event for each in parts for event in each]
    return [events.Started(0), *body, events.ChoiceFinished(0, reason, stop), usage]


def sdk(http, base_url="http://testserver"):
    return anthropic.Anthropic(
        base_url=base_url, api_key="unused", http_client=http, max_retries=0, open_telemetry=False
    )


def named_events(body):
    """The data of each event, which must be named for its type."""
    found = []
    for block in body.strip().split("\n\n"):
        name, data = block.split("\n")
        found.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {found[-1]['type']}"
    return found


def without_id(message):
    return message.model_dump(exclude={"id": True, "content": {"__all__": {"parsed_output"}}}, exclude_none=True)


class Scripted:
    name = "m"

    def __init__(self, script):
        self._script = script
        self.http = TestClient(app_over(self))
        self.messages = sdk(self.http).messages

    @asynccontextmanager
    async def generate(self, request):
        async def play():
            for event in self._script:
                yield [event]

        self.request = request
        yield play()

    def body(self, **fields):
        return self.http.post("/v1/messages", json={**ASK, "stream": True, **fields}).text

    def streamed(self, **fields):
        with self.messages.stream(**ASK, **fields) as stream:
            return stream.get_final_message()

    def both_ways(self, **fields):
        whole = self.messages.create(**ASK, **fields)
        assert without_id(self.streamed(**fields)) == without_id(whole)
        return whole

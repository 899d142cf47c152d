"""What the engines are asked to do. Each function takes one round's figures from one server, and checks its answers."""

import asyncio
import json
import random
from itertools import pairwise
from statistics import median, quantiles
from typing import Any

from bench.client import Client, Stream, drive, stream_together
from bench.errors import BenchError
from bench.processes import Server
from bench.servers import OURS

ANSWER_TOKENS = 128
# Broken decoding shows as blank text or one token repeated.
MIN_DISTINCT_WORDS = 10
TOPICS = ("a lighthouse", "a desert", "a violin", "a glacier", "a library", "a comet", "a harbor", "a forest")

# The servers' defaults differ, so every sampler is spelled out.
PLAIN_SAMPLING = {
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,  # llama-server's name for it.
    "seed": 1,
}

_WORDS = "river stone market window garden paper engine winter bridge letter forest table light house field road"
_TEXT, _COUNT = {"type": "string", "maxLength": 16}, {"type": "integer", "minimum": 0, "maximum": 120}
_PERSON = {
    "first_name": _TEXT,
    "last_name": _TEXT,
    "age_in_years": _COUNT,
    "home_city": _TEXT,
    "occupation": _TEXT,
    "marital_status": {"type": "string", "enum": ["single", "married"]},
    "number_of_children": _COUNT,
    "is_retired": {"type": "boolean"},
}
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = {"type": "function", "function": {"name": "get_weather", "description": "Weather now.", "parameters": _CITY}}
_CITIES = ("Paris", "Rome", "Oslo", "Lima", "Cairo", "Delhi", "Tokyo", "Quito", "Perth", "Accra")


def asking(text: str, max_tokens: int, **fields: Any) -> dict[str, Any]:
    messages = [{"role": "user", "content": text}]
    return {"messages": messages, "max_tokens": max_tokens, "temperature": 0, **PLAIN_SAMPLING, **fields}


def cold_text(words: int, seed: str) -> str:
    """About a token a word. No cache has seen it, and every server gets the same in one round."""
    return " ".join(random.Random(seed).choices(_WORDS.split(), k=words))


def _story(topic: str, max_tokens: int, temperature: float = 0) -> dict[str, Any]:
    return asking(f"Write a long story about {topic}.", max_tokens, ignore_eos=True, temperature=temperature)


def tokens_per_second(server: Server, _: int, *, streams: int, temperature: float) -> list[float]:
    seconds, done = stream_together(server, [_story(topic, ANSWER_TOKENS, temperature) for topic in TOPICS[:streams]])
    for answer in (stream.answer for stream in done):
        # Ollama has no `ignore_eos`, so a story may end by itself.
        if answer.completion_tokens != ANSWER_TOKENS and answer.finish_reason != "stop":
            raise BenchError(f"expected {ANSWER_TOKENS} tokens cut by length, got {answer}")
        if len(set(answer.text.split())) < MIN_DISTINCT_WORDS:
            raise BenchError(f"the answer is not prose: {answer.text!r}")
    return [sum(stream.answer.completion_tokens for stream in done) / seconds]


def cold_prompt(server: Server, number: int) -> list[float]:
    _, (stream,) = stream_together(server, [asking(f"{cold_text(1465, f'cold {number}')}\nSum that up.", 2)])
    if stream.answer.prompt_tokens - stream.answer.cached_tokens < 1450:
        raise BenchError(f"the prompt was short or cached: {stream.answer}")
    return [stream.first_token_seconds]


def shared_prompt(server: Server, number: int) -> list[float]:
    shared = cold_text(1560, f"shared {number}")
    requests = [asking(f"{shared}\nWrite about {topic}.", 16, ignore_eos=True) for topic in TOPICS]
    seconds, done = stream_together(server, requests)
    if any(stream.answer.completion_tokens != 16 or stream.answer.prompt_tokens < 1560 for stream in done):
        raise BenchError(f"a prompt or an answer was cut: {[stream.answer for stream in done]}")
    return [seconds]


def json_object(server: Server, _: int) -> list[float]:
    schema = {"type": "object", "properties": _PERSON, "required": list(_PERSON), "additionalProperties": False}
    answer_format = {"type": "json_schema", "json_schema": {"name": "person", "schema": schema}}
    request = asking("As JSON: Ada Byron, 36, a married writer in London, 3 children.", 300)
    seconds, (stream,) = stream_together(server, [request | {"response_format": answer_format}])
    if stream.answer.finish_reason != "stop" or json.loads(stream.answer.text).keys() != _PERSON.keys():
        raise BenchError(f"the object is not valid: {stream.answer}")
    return [seconds * 1000]


def tool_conversation(server: Server, number: int) -> list[float]:
    """The history is scripted, so that every server gets the same."""

    async def converse(client: Client) -> tuple[list[Stream], list[Stream]]:
        others = [Stream() for _ in range(3)]
        running = [asyncio.create_task(client.stream(_story(TOPICS[n], 1900), others[n])) for n in range(3)]
        await asyncio.sleep(1)
        messages: list[Any] = [{"role": "system", "content": f"Conversation {number}. Be brief."}]
        turns = []
        for city in _CITIES:
            call = {"name": "get_weather", "arguments": json.dumps({"city": city})}
            messages += [
                {"role": "user", "content": f"What is the weather in {city}?"},
                {"role": "assistant", "tool_calls": [{"id": city, "type": "function", "function": call}]},
                {"role": "tool", "tool_call_id": city, "content": '{"sky": "sunny", "celsius": 23}'},
            ]
            turns.append(await client.stream(asking("", 12, messages=messages, tools=[_WEATHER])))
            messages.append({"role": "assistant", "content": f"It is sunny in {city}."})
        if any(task.done() for task in running):
            raise BenchError("a running stream ended before the conversation")
        for task in running:
            task.cancel()
        await asyncio.wait(running)
        return turns, others

    turns, others = drive(server, converse)
    for earlier, later in pairwise(turn.answer for turn in turns):
        if server.name == OURS and later.cached_tokens < earlier.prompt_tokens:
            raise BenchError(f"a turn computed old tokens again: {later}")
    gaps = [b - a for stream in others for a, b in pairwise(stream.token_times) if a > turns[0].sent]
    computed = median(turn.answer.prompt_tokens - turn.answer.cached_tokens for turn in turns)
    return [median(turn.first_token_seconds for turn in turns) * 1000, quantiles(gaps, n=100)[-1] * 1000, computed]

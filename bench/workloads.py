"""What the engines are asked to do. Each function takes one round's figures from one server, and checks its answers."""

import asyncio
import json
from itertools import pairwise
from statistics import geometric_mean, median, quantiles
from typing import Any

from bench import prompts
from bench.answers import Answer
from bench.client import Client, Stream, drive, stream_together
from bench.errors import BenchError
from bench.processes import Server
from bench.servers import OURS

_AGENTS = 12
# Broken decoding shows as blank text or one token repeated.
MIN_DISTINCT_WORDS = 10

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

_conversations: dict[Server, list[list[Any]]] = {}
_prompt_tokens: dict[tuple[int, int], int] = {}


def asking(text: str, max_tokens: int, **fields: Any) -> dict[str, Any]:
    messages = [{"role": "user", "content": text}]
    return {"messages": messages, "max_tokens": max_tokens, "temperature": 0, **PLAIN_SAMPLING, **fields}


def _prose(number: int, max_tokens: int, temperature: float = 0) -> dict[str, Any]:
    return asking(prompts.prose(number), max_tokens, ignore_eos=True, temperature=temperature)


def _check_words(answer: Answer) -> None:
    if len(set(answer.text.split())) < MIN_DISTINCT_WORDS:
        raise BenchError(f"the answer has too few words: {answer.text!r}")


def page_in(server: Server) -> None:
    """Have a server touch all its weights before anything is timed."""
    stream_together(server, [asking("Hello!", 2)])


def writing(server: Server, number: int) -> list[float]:
    """Tokens a second for each kind of answer, with the time to read the prompt, and then their geometric mean."""
    rates = []
    for prompt in (prompts.edit, prompts.proofread, prompts.prose, prompts.new_code):
        seconds, (stream,) = stream_together(server, [asking(prompt(number), 160)])
        _check_words(stream.answer)
        rates.append(stream.answer.completion_tokens / seconds)
    return [*rates, geometric_mean(rates)]


def tokens_per_second(server: Server, number: int, *, streams: int, temperature: float, tokens: int) -> list[float]:
    requests = [_prose(number * streams + each, tokens, temperature) for each in range(streams)]
    seconds, done = stream_together(server, requests)
    for answer in (stream.answer for stream in done):
        # Ollama has no `ignore_eos`, so a story may end by itself.
        if answer.completion_tokens != tokens and answer.finish_reason != "stop":
            raise BenchError(f"expected {tokens} tokens cut by length, got {answer}")
        _check_words(answer)
    return [sum(stream.answer.completion_tokens for stream in done) / seconds]


def cold_prompt(server: Server, number: int) -> list[float]:
    _, (stream,) = stream_together(server, [asking(f"{prompts.cold_text(490, f'cold {number}')}\nSum that up.", 2)])
    if stream.answer.prompt_tokens - stream.answer.cached_tokens < 490:
        raise BenchError(f"the prompt was short or cached: {stream.answer}")
    return [stream.first_token_seconds]


def shared_prompt(server: Server, number: int) -> list[float]:
    shared = prompts.cold_text(1560, f"shared {number}")
    requests = [asking(f"{shared}\n{prompts.prose(each)}", 16, ignore_eos=True) for each in range(8)]
    seconds, done = stream_together(server, requests)
    if any(stream.answer.completion_tokens != 16 or stream.answer.prompt_tokens < 1560 for stream in done):
        raise BenchError(f"a prompt or an answer was cut: {[stream.answer for stream in done]}")
    return [seconds]


def json_object(server: Server, number: int) -> list[float]:
    schema = {"type": "object", "properties": _PERSON, "required": list(_PERSON), "additionalProperties": False}
    answer_format = {"type": "json_schema", "json_schema": {"name": "person", "schema": schema}}
    prompt = prompts.person(number)
    seconds, (stream,) = stream_together(server, [asking(prompt, 300, response_format=answer_format)])
    if stream.answer.finish_reason != "stop" or (person := json.loads(stream.answer.text)).keys() != _PERSON.keys():
        raise BenchError(f"the object is not valid: {stream.answer}")
    if f"{person['first_name']} {person['last_name']}," not in prompt:
        raise BenchError(f"the object names somebody else: {stream.answer}")
    return [seconds * 1000]


def agents_in_turn(server: Server, number: int) -> list[float]:
    """Each agent takes one more turn of a scripted conversation. The first call for a server starts them all."""
    waits = []
    for agent, messages in enumerate(_conversations.setdefault(server, [[] for _ in range(_AGENTS)])):
        rules = {"role": "system", "content": f"{agent}. {prompts.cold_text(150, f'agent {agent}')}"}
        messages += [{"role": "assistant", "content": "Done."}] if messages else [rules]
        messages.append({"role": "user", "content": f"Sum up: {prompts.cold_text(24, f'{agent} {number}')}"})
        _, (stream,) = stream_together(server, [asking("", 1, messages=messages)])
        if _prompt_tokens.setdefault((agent, number), stream.answer.prompt_tokens) != stream.answer.prompt_tokens:
            raise BenchError(f"the servers read different prompts: {stream.answer}")
        waits.append(stream.first_token_seconds)
    return [median(waits) * 1000]


def tool_conversation(server: Server, number: int) -> list[float]:
    """The history is scripted, so that every server gets the same."""

    async def converse(client: Client) -> tuple[list[Stream], list[Stream]]:
        others = [Stream() for _ in range(3)]
        running = [asyncio.create_task(client.stream(_prose(3 * number + n, 1900), others[n])) for n in range(3)]
        await asyncio.sleep(1)
        messages: list[Any] = [{"role": "system", "content": f"Conversation {number}. Be brief."}]
        turns = []
        for city in prompts.CITIES:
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

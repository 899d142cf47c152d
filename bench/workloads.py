"""The rows of the table. A row is a name and a function that takes one measurement from one server."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench.answers import Answer
from bench.client import stream_together
from bench.errors import BenchError
from bench.servers import Server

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


@dataclass(frozen=True)
class Workload:
    key: str
    title: str
    unit: str
    measure: Callable[[Server], float]


def tokens_per_second(server: Server, *, streams: int, temperature: float) -> float:
    burst = stream_together(server, [_story_request(topic, temperature) for topic in TOPICS[:streams]])
    for answer in burst.answers:
        _check_story(answer)
    return sum(answer.completion_tokens for answer in burst.answers) / burst.seconds


def _story_request(topic: str, temperature: float) -> dict[str, Any]:
    return {
        "messages": [{"role": "user", "content": f"Write a long story about {topic}."}],
        "max_tokens": ANSWER_TOKENS,
        "ignore_eos": True,
        "temperature": temperature,
        **PLAIN_SAMPLING,
    }


def _check_story(answer: Answer) -> None:
    if (answer.completion_tokens, answer.finish_reason) != (ANSWER_TOKENS, "length"):
        raise BenchError(f"expected {ANSWER_TOKENS} tokens cut by length, got {answer}")
    if len(set(answer.text.split())) < MIN_DISTINCT_WORDS:
        raise BenchError(f"the answer is not prose: {answer.text!r}")


WORKLOADS = (
    Workload("greedy", "One stream, greedy", "tok/s", partial(tokens_per_second, streams=1, temperature=0)),
    Workload("sampled", "One stream, temperature 1", "tok/s", partial(tokens_per_second, streams=1, temperature=1)),
    Workload("eight", "Eight streams, greedy", "tok/s", partial(tokens_per_second, streams=8, temperature=0)),
)

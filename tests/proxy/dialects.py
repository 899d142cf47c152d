"""The two translated APIs through their official SDKs, with what they answer in one shape."""

import json
from dataclasses import dataclass, field

import anthropic
import openai


@dataclass
class Turn:
    text: str
    reasoning: str
    calls: list
    """Each is an id, a name and parsed arguments."""
    cut: bool
    tokens: tuple
    history: list = field(compare=False)
    """This turn and a result for each call, as the next request would hold them."""


class ResponsesCaller:
    route, history, error = "/responses", "input", openai.APIError

    def __init__(self, proxy):
        self.client = proxy.client

    def body(self, **fields):
        return {"model": "m", "input": [{"role": "user", "content": "Hi"}], "store": False, **fields}

    def tool(self, name):
        return {"type": "function", "name": name, "parameters": {"type": "object", "required": ["a"]}}

    def whole(self, **fields):
        return self._turn(self.client.responses.create(**self.body(**fields)))

    def streamed(self, **fields):
        with self.client.responses.stream(**self.body(**fields)) as stream:
            *_, last = stream
        assert last.type in ("response.completed", "response.incomplete")
        return self._turn(last.response)

    def _turn(self, response):
        thoughts = [part.text for item in response.output if item.type == "reasoning" for part in item.content]
        calls = [item for item in response.output if item.type == "function_call"]
        results = [{"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in calls]
        return Turn(
            response.output_text,
            "".join(thoughts),
            [(call.call_id, call.name, json.loads(call.arguments)) for call in calls],
            response.status == "incomplete",
            (response.usage.input_tokens, response.usage.output_tokens),
            [item.to_dict(warnings=False) for item in response.output] + results,
        )


class MessagesCaller:
    route, history, error = "/messages", "messages", anthropic.APIError

    def __init__(self, proxy):
        self.client = anthropic.Anthropic(base_url=proxy.url.removesuffix("/v1"), api_key="unused", max_retries=0)

    def body(self, **fields):
        return {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 100, **fields}

    def tool(self, name):
        return {"name": name, "input_schema": {"type": "object", "required": ["a"]}}

    def whole(self, **fields):
        return self._turn(self.client.messages.create(**self.body(**fields)))

    def streamed(self, **fields):
        with self.client.messages.stream(**self.body(**fields)) as stream:
            return self._turn(stream.get_final_message())

    def _turn(self, message):
        calls = [block for block in message.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
        blocks = [block.to_dict(warnings=False) for block in message.content]
        return Turn(
            "".join(block.text for block in message.content if block.type == "text"),
            "".join(block.thinking for block in message.content if block.type == "thinking"),
            [(call.id, call.name, call.input) for call in calls],
            message.stop_reason in ("max_tokens", "refusal"),
            (message.usage.input_tokens + message.usage.cache_read_input_tokens, message.usage.output_tokens),
            [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}],
        )

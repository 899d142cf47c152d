"""One tool loop with each API's official SDK. A step asks once, and adds the answer and its results to the history."""

import json
from typing import NamedTuple

import anthropic

QUESTION = {"role": "user", "content": "What is the weather in Oslo?"}
NAME = "get_weather"
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Oslo", "Köln"]}},
    "required": ["city"],
    "additionalProperties": False,
}


class Step(NamedTuple):
    text: str
    calls: list
    """Each is a name and parsed arguments."""
    tokens: tuple


def weather(arguments):
    return f"rain in {arguments['city']}"


class ChatLoop:
    """It sends back only the standard fields."""

    def __init__(self, server, model="m"):
        self.history, self.client, self.model = [QUESTION], server.client, model

    def step(self, streamed, choice="auto", limit=2000, thinks=False):
        tools = [{"type": "function", "function": {"name": NAME, "parameters": SCHEMA}}]
        body = {"model": self.model, "messages": self.history, "tools": tools, "tool_choice": choice}
        body |= {"max_tokens": limit} | ({"reasoning_effort": "low"} if thinks else {})
        if streamed:
            with self.client.chat.completions.stream(**body, stream_options={"include_usage": True}) as stream:
                answer = stream.until_done().current_completion_snapshot
        else:
            answer = self.client.chat.completions.create(**body)
        message = answer.choices[0].message
        calls = [(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or ()]
        sent = [{"id": id_, "type": "function", "function": {"name": n, "arguments": a}} for id_, n, a in calls]
        self.history.append({"role": "assistant", "content": message.content, "tool_calls": sent})
        self.history += [
            {"role": "tool", "tool_call_id": id_, "content": weather(json.loads(a))} for id_, _, a in calls
        ]
        tokens = answer.usage.prompt_tokens, answer.usage.completion_tokens
        return Step(message.content or "", [(name, json.loads(arguments)) for _, name, arguments in calls], tokens)


class ResponsesLoop:
    def __init__(self, server, model="m"):
        self.history, self.client, self.model = [QUESTION], server.client, model

    def step(self, streamed, choice="auto", limit=2000, thinks=False):
        tools = [{"type": "function", "name": NAME, "parameters": SCHEMA, "strict": False}]
        body = {"model": self.model, "input": self.history, "tools": tools, "tool_choice": choice, "store": False}
        body |= {"max_output_tokens": limit} | ({"reasoning": {"effort": "low"}} if thinks else {})
        if streamed:
            with self.client.responses.stream(**body) as stream:
                answer = [*stream][-1].response
        else:
            answer = self.client.responses.create(**body)
        calls = [item for item in answer.output if item.type == "function_call"]
        self.history += [item.model_dump(exclude_none=True, warnings=False) for item in answer.output]
        for call in calls:
            output = weather(json.loads(call.arguments))
            self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
        tokens = answer.usage.input_tokens, answer.usage.output_tokens
        return Step(answer.output_text, [(call.name, json.loads(call.arguments)) for call in calls], tokens)


class MessagesLoop:
    def __init__(self, server, model="m"):
        self.history, self.root, self.model = [QUESTION], server.root, model

    def step(self, streamed, choice="auto", limit=2000, thinks=False):
        body = {"model": self.model, "messages": self.history, "tools": [{"name": NAME, "input_schema": SCHEMA}]}
        body |= {"max_tokens": limit, "tool_choice": {"type": "any" if choice == "required" else choice}}
        body |= {"thinking": {"type": "enabled", "budget_tokens": 1024}} if thinks else {}
        with anthropic.Anthropic(base_url=self.root, api_key="unused", max_retries=0) as client:
            if streamed:
                with client.messages.stream(**body) as stream:
                    answer = stream.get_final_message()
            else:
                answer = client.messages.create(**body)
        calls = [block for block in answer.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": weather(call.input)} for call in calls]
        blocks = [block.model_dump(exclude_none=True, warnings=False) for block in answer.content]
        self.history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
        usage = answer.usage
        prompt = usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
        said = "".join(block.text for block in answer.content if block.type == "text")
        return Step(said, [(call.name, call.input) for call in calls], (prompt, usage.output_tokens))


LOOPS = {"chat": ChatLoop, "responses": ResponsesLoop, "messages": MessagesLoop}

"""Writing small streams, and judging repaired ones."""

import json

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

import tokenwire
from tests.support.exact import events, exact_chunks

HEAD = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
ROLE = {"role": "assistant"}
USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}
DONE = "[DONE]"


def chunk(delta=None, finish=None, index=0, **fields):
    return {**HEAD, "choices": [{"index": index, "delta": delta or {}, "finish_reason": finish}], **fields}


def text(content, finish=None, index=0, **fields):
    return chunk({"content": content}, finish, index, **fields)


def legacy(content, finish=None, index=0):
    choice = {"text": content, "index": index, "logprobs": None, "finish_reason": finish}
    return {**HEAD, "object": "text_completion", "choices": [choice]}


def call(arguments, name=None, id=None, index=0, finish=None, **fields):
    function = {"name": name, "arguments": arguments} if name else {"arguments": arguments}
    opening = {"id": id, "type": "function"} if id else {}
    return chunk({"tool_calls": [{"index": index, **opening, "function": function, **fields}]}, finish)


def stream(*items):
    payloads = [item if isinstance(item, str) else json.dumps(item, separators=(",", ":")) for item in items]
    return "".join(f"data: {payload}\n\n" for payload in payloads).encode()


def repaired(data, request=None):
    return b"".join(tokenwire.repair([data], request))


def fired(data, request=None):
    return {finding.rule for finding in tokenwire.check([data], request)}


def message(data, request=None):
    return tokenwire.accumulate([data], request)["choices"][0]["message"]


def calls(data, request=None):
    return [(each["function"]["name"], each["function"]["arguments"]) for each in message(data, request)["tool_calls"]]


def outcome(pieces, request=None):
    try:
        return tokenwire.accumulate(pieces, request), None
    except tokenwire.StreamError as failure:
        return failure.partial, failure.error


def assert_exact(data):
    """Beyond the rules for all streams: the layout of tool calls, and usage last."""
    chunks = exact_chunks(b"\n".join(line for line in data.split(b"\n") if not line.startswith(b":")))
    opened = {}
    for each in chunks:
        assert not (each.get("usage") and each["choices"])
        for choice in each["choices"]:
            if "tool_calls" in choice.get("delta", {}):
                (entry,) = choice["delta"]["tool_calls"]
                if entry["index"] == opened.setdefault(choice["index"], 0):
                    opened[choice["index"]] += 1
                    assert entry["id"] and entry["function"]["name"]
                    assert (entry["type"], entry["function"]["arguments"]) == ("function", "")
                else:
                    assert 0 <= entry["index"] < opened[choice["index"]]
                    assert not {"id", "type"} & entry.keys()
                    assert list(entry["function"]) == ["arguments"]
    return chunks


def assert_failed(data):
    chunks, done = events(b"\n".join(line for line in data.split(b"\n") if not line.startswith(b":")))
    assert not done
    assert {"message", "type", "param", "code"} <= chunks[-1]["error"].keys()
    assert not any(choice["finish_reason"] for each in chunks[:-1] for choice in each["choices"])


def through_the_sdk(chunks):
    state = ChatCompletionStreamState()
    for each in chunks:
        state.handle_chunk(ChatCompletionChunk.construct(**each))
    return state.current_completion_snapshot.model_dump(warnings=False)

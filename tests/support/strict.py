"""Scripted upstreams for the three APIs that refuse what the real ones refuse, in their words.

Each plays a model that reasons, calls the first tool twice, and then repeats the results. `check_*` raise `Refused`.
"""

import json
import re

from anthropic.types.message_count_tokens_params import MessageCountTokensParams
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.responses.input_token_count_params import InputTokenCountParams
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.support.upstream import DONE, Reply, call_chunk, chunk, event, json_reply

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
ARGUMENTS = ('{"city": "Oslo"}', '{"city": "Köln"}')
THINKING = {"type": "thinking", "thinking": "Two cities.", "signature": "c2lnbmVk"}
REDACTED = {"type": "redacted_thinking", "data": "aGlkZGVu"}
REASONING = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Two cities."}],
    "encrypted_content": "gAAAAsecret",
}
MOST_OUTPUT_TOKENS = 64_000


class Refused(Exception):
    pass


def require(holds, message):
    if not holds:
        raise Refused(message)


def refusal(message, status=400):
    return json_reply({"type": "error", "error": {"type": "invalid_request_error", "message": message}}, status)


def named(kind, /, **fields):
    return f"event: {kind}\n".encode() + event({"type": kind, **fields})


def text(words):
    return {"type": "text", "text": words}


def tool_use(call_id, name, arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}


def message_events(*blocks, reason="end_turn", stop=None):
    usage = {"input_tokens": 5, "cache_creation_input_tokens": 2, "cache_read_input_tokens": 3, "output_tokens": 1}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    out = [named("message_start", message=head | {"stop_reason": None, "stop_sequence": None})]
    for index, block in enumerate(blocks):
        start, deltas = block, []
        for field in {"text": ["text"], "thinking": ["thinking", "signature"]}.get(block["type"], ()):
            start = start | {field: ""}
            pieces = [block[field]] if field == "signature" else block[field]
            deltas += [{"type": f"{field}_delta", field: piece} for piece in pieces]
        if block["type"] == "tool_use":
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in json.dumps(block["input"])]
        out.append(named("content_block_start", index=index, content_block=start))
        out += [named("content_block_delta", index=index, delta=delta) for delta in deltas]
        out.append(named("content_block_stop", index=index))
    usage = {"output_tokens": 7, "output_tokens_details": {"thinking_tokens": 4}}
    ending = named("message_delta", delta={"stop_reason": reason, "stop_sequence": stop}, usage=usage)
    return [*out, ending, named("message_stop")]


def said(words, kind="output_text"):
    part = {"type": kind, "refusal": words} if kind == "refusal" else {"type": kind, "text": words, "annotations": []}
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}


def function_call(call_id, name, arguments):
    return {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name, "arguments": arguments}


def _item_steps(item):
    if item["type"] == "function_call":
        yield from (("function_call_arguments.delta", {"delta": piece}) for piece in item["arguments"])
        yield "function_call_arguments.done", {"arguments": item["arguments"]}
    for field, part_events in (("summary", "reasoning_summary_part"), ("content", "content_part")):
        for index, part in enumerate(item.get(field, ())):
            kind = part["type"].replace("summary", "reasoning_summary")
            at, key = {f"{field}_index": index}, "refusal" if kind == "refusal" else "text"
            yield f"{part_events}.added", at | {"part": part | {key: ""}}
            yield from ((f"{kind}.delta", at | {"delta": piece}) for piece in part[key])
            yield f"{kind}.done", at | {key: part[key]}
            yield f"{part_events}.done", at | {"part": part}


def response_events(*items, cut=None):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "in_progress", "output": []}
    steps = [("created", {"response": head}), ("in_progress", {"response": head})]
    for index, item in enumerate(items):
        empty = {name: type(item[name])() for name in ("summary", "content", "arguments") if name in item}
        steps.append(("output_item.added", {"output_index": index, "item": item | empty}))
        steps += [(kind, {"item_id": item["id"], "output_index": index, **more}) for kind, more in _item_steps(item)]
        steps.append(("output_item.done", {"output_index": index, "item": item}))
    usage = {"input_tokens": 10, "output_tokens": 7, "total_tokens": 17}
    usage |= {"input_tokens_details": {"cached_tokens": 3}, "output_tokens_details": {"reasoning_tokens": 4}}
    status = "incomplete" if cut else "completed"
    ending = {"status": status, "output": items, "usage": usage, "incomplete_details": cut and {"reason": cut}}
    steps.append((status, {"response": head | ending}))
    return [named(f"response.{kind}", sequence_number=at, **fields) for at, (kind, fields) in enumerate(steps)]


def _blocks(turn):
    return [text(content)] if isinstance(content := turn["content"], str) else content


def _of_type(blocks, kind):
    return [block for block in blocks if block.get("type") == kind]


def check_messages(body, *, counting=False):
    known = {*MessageCreateParamsStreaming.__annotations__, "temperature", "top_p", "top_k"}
    for name in body:
        holds = name in (MessageCountTokensParams.__annotations__ if counting else known)
        require(holds, f"{name}: Extra inputs are not permitted")
    require(counting or "max_tokens" in body, "max_tokens: Field required")
    require(body.get("max_tokens", 0) <= MOST_OUTPUT_TOKENS, "max_tokens: too large")
    require(0 <= body.get("temperature", 0) <= 1, "temperature: range: 0..1")
    both = {"temperature", "top_p"} <= body.keys()
    require(not both, "`temperature` and `top_p` cannot both be specified for this model. Please use only one.")
    require(all(map(str.strip, body.get("stop_sequences", ()))), "each stop sequence must contain non-whitespace")
    for tool in body.get("tools", ()):
        require(NAME.fullmatch(tool["name"]), "tools.0.custom.name: String should match pattern")
        require(tool["input_schema"].get("type") == "object", "tools.0.custom.input_schema.type: Field required")
        union = tool["input_schema"].keys() & {"anyOf", "oneOf", "allOf"}
        require(not union, "tools.0.custom.input_schema: does not support oneOf, allOf, or anyOf at the top level")
    if schema := body.get("output_config", {}).get("format", {}).get("schema"):
        problem = "output_config.format.schema: For 'object' type, 'additionalProperties' must be set to false"
        require(schema.get("additionalProperties") is False, problem)
        require('"minimum": 1' not in json.dumps(schema), "output_config.format.schema: 'minimum' is not supported")
    _check_turns(body["messages"], body.get("system", []))
    if body.get("thinking", {}).get("type") == "enabled":
        _check_thinking(body)


def _check_turns(turns, system):
    require([turn["role"] for turn in turns] == (["user", "assistant"] * len(turns))[: len(turns)], "roles alternate")
    seen, awaited = set(), []
    for turn in turns:
        require(blocks := _blocks(turn), "messages: all messages must have non-empty content")
        texts = _of_type(blocks + _blocks({"content": system}), "text")
        require(all(block["text"].strip() for block in texts), "text content blocks must contain non-whitespace text")
        results = _of_type(blocks, "tool_result")
        require(results == blocks[: len(results)], "`tool_result` blocks must come first")
        answered = sorted(block["tool_use_id"] for block in results)
        require(answered == sorted(awaited), "`tool_use` ids were found without `tool_result` blocks immediately after")
        awaited = [block["id"] for block in _of_type(blocks, "tool_use")]
        for call in _of_type(blocks, "tool_use"):
            require(NAME.fullmatch(call["id"]) and NAME.fullmatch(call["name"]), "String should match pattern")
            require(call["id"] not in seen, "`tool_use` ids must be unique")
            require(isinstance(call["input"], dict), "tool_use.input: Input should be a valid dictionary")
            seen.add(call["id"])
        thoughts = [block for block in blocks if "thinking" in block["type"]]
        require(all(block in (THINKING, REDACTED) for block in thoughts), "Invalid `signature` in `thinking` block")
        require(blocks[-1] not in thoughts, "The final block in an assistant message cannot be `thinking`.")
    require(not awaited, "`tool_use` ids were found without `tool_result` blocks immediately after")
    prefill = _blocks(turns[-1])[-1]["text"] if turns[-1]["role"] == "assistant" else ""
    require(prefill == prefill.rstrip(), "final assistant content cannot end with trailing whitespace")


def _check_thinking(body):
    turns, budget = body["messages"], body["thinking"]["budget_tokens"]
    require(1024 <= budget < body.get("max_tokens", budget + 1), "`max_tokens` must be greater than the budget")
    require(body.get("temperature", 1) == 1 and "top_k" not in body, "`temperature` may only be set to 1")
    require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "tool_choice forces tool use")
    asked = max(at for at, turn in enumerate(turns) if at % 2 == 0 and not _of_type(_blocks(turn), "tool_result"))
    starts = [_blocks(turn)[0]["type"] for turn in turns[asked + 1 : asked + 2]]
    require(all("thinking" in kind for kind in starts), "Expected `thinking` or `redacted_thinking`")


def check_responses(body, *, counting=False):
    for name in body:
        holds = name in (InputTokenCountParams if counting else ResponseCreateParamsStreaming).__annotations__
        require(holds, f"Unknown parameter: '{name}'.")
    require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': integer below minimum value.")
    require(all(NAME.fullmatch(tool["name"]) for tool in body.get("tools", ())), "Invalid 'tools[0].name'.")
    require(items := body["input"], "One of input or previous_response_id must be provided.")
    if body.get("text", {}).get("format") == {"type": "json_object"}:
        require("json" in json.dumps(items).lower(), "Response input messages must contain the word 'json'.")
    calls = [item["call_id"] for item in _of_type(items, "function_call")]
    outputs = [item["call_id"] for item in _of_type(items, "function_call_output")]
    require(all(0 < len(call) <= 64 for call in calls), "Invalid 'input[1].call_id': string too long.")
    require(sorted(calls) == sorted(outputs) == sorted(set(calls)), "No tool output found for function call.")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            require(item == REASONING, "The encrypted content could not be verified.")
            follows = following.get("type") in ("reasoning", "function_call") or following.get("role") == "assistant"
            require(follows, "Item of type 'reasoning' was provided without its required following item.")
        elif "role" in item and isinstance(item["content"], list):
            prefix = ("output_", "refusal") if item["role"] == "assistant" else "input_"
            require(all(part["type"].startswith(prefix) for part in item["content"]), "Invalid value for 'type'.")


def _messages_model(received):
    require(received.headers["anthropic-version"], "anthropic-version: header is required")
    check_messages(body := received.json)
    if results := _of_type(_blocks(body["messages"][-1]), "tool_result"):
        return message_events(text(" and ".join(result["content"] for result in results)))
    if "tools" not in body:
        return message_events(text("Hello"))
    calls = [tool_use(f"toolu_{at}", body["tools"][0]["name"], each) for at, each in enumerate(ARGUMENTS)]
    return message_events(THINKING, REDACTED, text("Looking."), *calls, reason="tool_use")


def _responses_model(received):
    check_responses(body := received.json)
    if results := _of_type(body["input"], "function_call_output"):
        return response_events(said(" and ".join(result["output"] for result in results)))
    if "tools" not in body:
        return response_events(said("Hello"))
    calls = [function_call(f"call_{at}", body["tools"][0]["name"], each) for at, each in enumerate(ARGUMENTS)]
    return response_events(REASONING, said("Looking."), *calls)


def _chat_model(received):
    body = received.json
    usage = {"prompt_tokens": 10, "completion_tokens": 7, "total_tokens": 17}
    calls = [call["id"] for message in body["messages"] for call in message.get("tool_calls") or ()]
    results = [message for message in body["messages"] if message["role"] == "tool"]
    require(calls == [result["tool_call_id"] for result in results], "Each call needs its tool message.")
    if results:
        chunks = [chunk(" and ".join(result["content"] for result in results)), chunk(finish="stop")]
    else:
        calls = [call_chunk(at, each, name=body["tools"][0]["function"]["name"]) for at, each in enumerate(ARGUMENTS)]
        thought = chunk(delta={"reasoning_content": "Two cities."})
        chunks = [thought, chunk("Looking."), *calls, chunk(finish="tool_calls")]
    return [chunk(role="assistant"), *chunks, chunk(choices=[], usage=usage), DONE]


def strict(api):
    """An upstream that has only this API. It always streams."""
    path, model = {
        "chat": ("/v1/chat/completions", _chat_model),
        "responses": ("/v1/responses", _responses_model),
        "messages": ("/v1/messages", _messages_model),
    }[api]

    def reply(received):
        try:
            return Reply([b"".join(model(received))]) if received.target == path else refusal("Not found", 404)
        except Refused as refused:
            return refusal(str(refused))

    return reply

"""Histories that clients replay, each with the words that the model must still read, in their order."""

import json
from pathlib import Path

from tokenwire.dialects.base import Options
from tokenwire.dialects.chat import parse as chat
from tokenwire.dialects.messages import parse as messages
from tokenwire.dialects.responses import parse as responses

CASES = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).with_name("cases").glob("*.json"))}
CHAT, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/messages"
DIALECTS = {CHAT: chat, RESPONSES: responses, MESSAGES: messages}
PICTURE = "data:image/png;base64,AAAA"
IMAGE = {
    CHAT: {"type": "image_url", "image_url": {"url": PICTURE}},
    RESPONSES: {"type": "input_image", "image_url": PICTURE},
    MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
}
FILE_BY_ID = {
    CHAT: {"type": "image_file", "image_file": {"file_id": "f"}},
    RESPONSES: {"type": "input_image", "file_id": "f"},
    MESSAGES: {"type": "document", "source": {"type": "file", "file_id": "f"}},
}


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def text(words):
    return {"type": "text", "text": words}


def calling(route, *calls):
    """An answer that makes calls, each an id, a name and arguments."""
    if route == RESPONSES:
        return [{"type": "function_call", "call_id": key, "name": name, "arguments": args} for key, name, args in calls]
    if route == MESSAGES:
        blocks = [{"type": "tool_use", "id": key, "name": name, "input": args} for key, name, args in calls]
        return [said("assistant", blocks)]
    listed = [{"id": key, "function": {"name": name, "arguments": args}} for key, name, args in calls]
    return [said("assistant", None, tool_calls=listed)]


def result(route, key, content):
    if route == RESPONSES:
        return {"type": "function_call_output", "call_id": key, "output": content}
    if route == MESSAGES:
        return said("user", [{"type": "tool_result", "tool_use_id": key, "content": content}])
    return said("tool", content, tool_call_id=key)


def body(route, history, model="m", limit=1):
    if route == RESPONSES:
        return {"model": model, "input": history, "max_output_tokens": limit, "store": False}
    return {"model": model, "messages": history, "max_tokens": limit}


def conversation(route, history):
    return DIALECTS[route].parse(body(route, history), Options()).request.input


def _in_every_api(route):
    def call(key="a", name="f", arguments=None):
        return calling(route, (key, name, arguments))

    def out(key="a", content="Kept1"):
        return result(route, key, content)

    answer, both = said("assistant", "Kept2"), "Kept1 Kept2"
    pair = calling(route, ("a", "f", {}), ("b", "g", {}))
    return {
        "orphan result": ([answer, out()], "Kept2 Kept1"),
        "result without an id or a call": ([answer, out(None)], "Kept2 Kept1"),
        "no ids at all": ([*call(None), out(None)], "Kept1"),
        "numbers as ids": ([*call(7), out(7)], "Kept1"),
        "one id for two calls": ([*calling(route, ("a", "f", {}), ("a", "f", {})), out(), out("a", "Kept2")], both),
        "two results for one call": ([*call(), out(), out("a", "Kept2")], both),
        "result after the answer": ([*call(), answer, out()], "Kept2 Kept1"),
        "call without a result": (call(), ""),
        "one of two calls answered": ([*pair, out("b")], "Kept1"),
        "arguments cut short": ([*call(arguments='{"a": "Kept2'), out()], "Kept2 Kept1"),
        "arguments as a list": ([*call(arguments=["Kept2"]), out()], "Kept2 Kept1"),
        "call without a name": ([*call(name=None), out()], "Kept1"),
        "name with markup": ([*call(name="f<|channel|>a b"), out()], "Kept1"),
        "data as a result": ([*call(), out("a", {"type": "fruit", "name": "Kept1"})], "Kept1"),
        "rows as a result": ([*call(), out("a", [{"name": "Kept1"}, 2, "Kept2"])], both),
        "typed rows as a result": ([*call(), out("a", [{"type": "file", "path": "Kept1"}])], "Kept1"),
        "null result": ([*call(), out("a", None)], ""),
        "image in a result": ([*call(), out("a", [text("Kept1"), IMAGE[route], text("Kept2")])], both),
        "old image": ([said("user", [text("Kept1"), IMAGE[route]]), answer], both),
        "image that was refused": ([said("user", [IMAGE[route], text("Kept1")])], "Kept1"),
        "old file id": ([said("user", [text("Kept1"), FILE_BY_ID[route]]), answer], "Kept1 omitted Kept2"),
        "unknown parts": ([said("assistant", [{"type": "new", "text": "Kept1"}, {"type": "newer"}, None])], "Kept1"),
        "unknown roles": ([said("narrator", "Kept1"), said("model", "Kept2"), {"content": "Kept3"}], f"{both} Kept3"),
        "empty messages": ([said("assistant", None), said("user", None), said("assistant", []), said("user", "")], ""),
        "late system turn": ([answer, said("system", "Kept1"), said("developer", None)], "Kept2 Kept1"),
        "two answers in a row": ([said("assistant", "Kept1"), answer], both),
    }


_OF_ONE_API = {
    CHAT: {
        "Anthropic's blocks": ([*calling(MESSAGES, ("a", "f", {})), result(MESSAGES, "a", "Kept1")], "Kept1"),
        "custom call": ([said("assistant", "", tool_calls=[{"custom": {"name": "f", "input": "Kept1"}}])], "Kept1"),
        "calls of the user": ([said("user", "Kept1", tool_calls=[{"function": {"name": "f"}}, None])], "Kept1"),
    },
    RESPONSES: {
        "compaction": ([{"type": "compaction", "encrypted_content": "gAAAAB"}], "omitted"),
        "agent message": (CASES["codex-agent-message"]["body"]["input"], "task: vegetable"),
        "unknown items": ([{"type": "ghost_snapshot"}, {"type": "memo", "text": "Kept1"}, {"type": 3}], "Kept1"),
        "loose reasoning": ([{"type": "reasoning", "summary": "Hm", "content": [{}], "encrypted_content": 1}], ""),
        "bad found tools": ([{"type": "tool_search_output", "tools": [{"name": "a b"}, {}, 1]}], ""),
        "chat's messages": ([*calling(CHAT, ("a", "f", "{}")), result(CHAT, "a", "Kept1")], "Kept1"),
    },
    MESSAGES: {
        "compaction": ([said("assistant", [{"type": "compaction", "content": "Kept1"}])], "Kept1"),
        "server tools": ([said("assistant", [{"type": "server_tool_use"}, {"type": "mcp_tool_result"}])], ""),
        "bad added tools": ([said("system", [{"type": "tool_addition"}], output_config={"effort": "vast"})], ""),
        "chat's messages": ([*calling(CHAT, ("a", "f", "{}")), result(CHAT, "a", "Kept1")], "Kept1"),
    },
}


def replayed(route):
    """By name, a history between two questions, and its words."""
    return {
        name: ([said("user", "Ask1"), *middle, said("user", "Ask2")], ["Ask1", *words.split(), "Ask2"])
        for name, (middle, words) in (_in_every_api(route) | _OF_ONE_API[route]).items()
    }


def in_order(words, prompt):
    return all(word in prompt for word in words) and sorted(words, key=prompt.find) == words

"""A schema that costs too much is refused or stopped, and others are served meanwhile."""

import json
import signal
import socket
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from tests.server.test_structured import PERSON, under
from tests.support.api import CHAT, ask, content, refusal
from tests.support.process import STARTER, eventually, running
from tests.support.schemas import costly


@contextmanager
def sent(server, bodies):
    with ExitStack() as stack:
        for data in (json.dumps(body).encode() for body in bodies):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.http.base_url.port)))
            head = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(data)
            connection.sendall(head + data)
        yield


def builds(server):
    """The forks that are building a grammar."""
    with suppress(psutil.NoSuchProcess):
        return [fork for child in psutil.Process(server.process.pid).children() for fork in child.children()]
    return builds(server)


def test_many_tools_with_an_endless_pattern_are_refused(server):
    parameters = {"type": "object", "properties": {"a": {"type": "string", "pattern": "^a{10000000}$"}}}
    tools = [{"type": "function", "function": {"name": f"t{n}", "parameters": parameters}} for n in range(512)]
    named = {"type": "function", "function": {"name": "t7"}}
    error = refusal(server.http.post(CHAT, json=ask(tools=tools[:8], tool_choice=named)))
    assert (error["param"], error["code"]) == ("tools[7].function.parameters", "invalid_json_schema")
    assert refusal(server.http.post(CHAT, json=ask(tools=tools)))["code"] == "context_length_exceeded"
    assert not builds(server)


@pytest.mark.parametrize("least", [400_000, 1_000_000])
def test_a_huge_forced_array_is_refused(server, least):
    schema = {"type": "array", "items": {"const": "a"}, "minItems": least}
    error = refusal(server.http.post(CHAT, json=under(schema, n=16, max_tokens=2)))
    assert "'minItems'" in error["message"] and error["param"] == "response_format.json_schema.schema"


LONG = {"type": "string", "pattern": "^a{9000}$"}
RECURSIVE = {"type": "object", "properties": {"a": LONG, "b": {"$ref": "#/$defs/it"}}, "required": ["a", "b"]}
INTERSECTED = {"allOf": [{"type": "array", "minItems": 9000}, {"items": LONG}]}


@pytest.mark.parametrize("endless", [RECURSIVE, INTERSECTED])
def test_endless_forced_text_that_shows_only_in_mid_answer_ends_its_request(server, endless):
    items = [{"type": "boolean"}, {"$ref": "#/$defs/it"}]
    schema = {"type": "array", "prefixItems": items, "minItems": 2, "$defs": {"it": endless}}
    error = refusal(server.http.post(CHAT, json=under(schema, n=16)))
    assert error["code"] == "invalid_json_schema" and "too much text in one run" in error["message"]
    assert content(server, ask())


def test_others_are_served_beside_long_builds_which_end_with_their_callers(server):
    with sent(server, [under(costly(seed)) for seed in range(6)]):
        eventually(lambda: builds(server))
        assert content(server, ask(max_tokens=2))
        assert json.loads(content(server, under(PERSON | {"title": "Not yet cached"})))
        assert builds(server)
    eventually(lambda: not builds(server), 5)


def test_sigterm_ends_the_server_in_mid_build():
    with running("serve", STARTER, "--context", 256, "--parallel", 1, "--drain", 0) as server:
        with sent(server, [under(costly(seed)) for seed in range(6)]):
            eventually(lambda: builds(server))
            family = psutil.Process(server.process.pid).children(recursive=True)
            server.process.send_signal(signal.SIGTERM)
            server.process.wait(8)
        assert not psutil.wait_procs(family, 5)[1]
        assert "Traceback" not in server.log

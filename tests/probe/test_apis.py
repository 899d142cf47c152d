"""Probing Responses and Messages, alone or beside chat."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

import pytest

from bench import conformance
from bench.processes import Server
from tests.probe.pretender import Handler, envelope, pretender
from tests.probe.test_live import KEY, checked, could_not_run, found, skipped
from tests.support import cases
from tests.support.process import tokenwire
from tests.wire.responses import streams

pytestmark = pytest.mark.slow


def message_events(whole):
    (block,) = whole["content"]
    text = block["type"] == "text"
    delta = (
        {"type": "text_delta", "text": block["text"]} if text else {"type": "input_json_delta", "partial_json": "{}"}
    )
    ending = {key: whole[key] for key in ("stop_reason", "stop_sequence")}
    return [
        {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None, "stop_sequence": None}},
        {"type": "content_block_start", "index": 0, "content_block": block | ({"text": ""} if text else {})},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": whole["usage"]},
        {"type": "message_stop"},
    ]


class OneApi(Handler):
    """A server of one API, which turns away any request that lacks its own headers."""

    def allowed(self):
        if all(self.headers[name] == value for name, value in self.server.needs.items()):
            return True
        self.answer(401, envelope("Who is there?"))
        return False

    def do_GET(self):
        if self.allowed():
            self.answer(200, {"data": [{"id": "first"}]})

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        request, api = json.loads(raw) if raw.endswith(b"}") else {}, self.server.api
        if not self.allowed():
            return
        if self.path != f"/v1/{api}":
            self.answer(404, b"")
        elif not isinstance(request.get("input" if api == "responses" else "messages"), list):
            self.answer(400, envelope("Bad body") | ({} if self.has("bare errors") else {"type": "error"}))
        else:
            whole, events = getattr(self, f"as_{api}")(request)
            if request.get("stream"):
                self.events(events)
            else:
                self.answer(200, whole)

    def as_responses(self, request):
        assert (request["store"], request["max_output_tokens"] >= 16) == (False, True)
        forced = request.get("tool_choice") == {"type": "function", "name": "get_weather"}
        item = (
            {**streams.call(), "name": request["tools"][0]["name"]} if forced else streams.message("Once upon a time")
        )
        events = streams.answer(item)
        return events[-1]["response"], [each for each in events if not self.has(f"no {each['type']}")]

    def as_messages(self, request):
        text, stop, _ = "Once upon a time there was".partition(request.get("stop_sequences", ["\0"])[0])
        block, reason = {"type": "text", "text": text}, "stop_sequence" if stop else "end_turn"
        if request.get("tool_choice") == {"type": "tool", "name": "get_weather"}:
            block, reason = {"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": {}}, "tool_use"
        whole = {"id": "msg_1", "type": "message", "role": "assistant", "model": "first", "content": [block]}
        whole |= {"stop_reason": reason, "stop_sequence": stop or None}
        whole["usage"] = {"input_tokens": 9, "output_tokens": 4}
        return whole, message_events(whole)

    def events(self, events):
        self.start(200, "text/event-stream", "Transfer-Encoding", "chunked")
        for write in [*(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(write), write))


@contextmanager
def only(api, *quirks, needs=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), OneApi) as server:
        server.api, server.quirks, server.needs = api, quirks, needs or {}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def passed(report):
    return {probe["name"] for probe in report["probes"] if probe["status"] == "passed"}


@pytest.mark.parametrize(
    ("api", "needs", "route"),
    [
        ("responses", {"Authorization": f"Bearer {KEY}"}, ""),
        ("messages", {"x-api-key": KEY, "anthropic-version": "2023-06-01"}, ""),
        ("messages", {"Authorization": f"Bearer {KEY}"}, "/messages"),
    ],
    ids=["responses", "messages", "messages with a bearer token"],
)
def test_a_server_of_one_api_passes(api, needs, route):
    with only(api, needs=needs) as url:
        report = checked(url + route, "--api-key", KEY)
    assert (report["target"], report["model"], found(report)) == (url, "first", {})
    own = "usage" if api == "responses" else "stop"
    assert passed(report) == {f"{api}-{name}" for name in ("shape", "non-stream", "tools", "errors", "writes", own)}


def test_faults_are_found_by_their_apis_probes():
    with only("messages", "bare errors") as url:
        assert found(checked(url)) == {"error-envelope": "messages-errors"}


def test_a_wrong_key_or_an_api_that_was_named_and_is_absent_cannot_run():
    with only("messages", needs={"x-api-key": KEY}) as url:
        assert "HTTP 401" in could_not_run(url, "--api-key", "wrong-key", "--model", "first")
    with pretender() as upstream:
        assert "/responses" in could_not_run(upstream.url + "/responses")
        assert "HTTP 404" in could_not_run(upstream.url, "--api", "messages")


def test_an_api_that_is_absent_or_refuses_is_no_fault():
    with pretender(other_routes=(200, b"<html>Welcome</html>")) as upstream:
        result = tokenwire("check", upstream.url)
    assert (result.returncode, "absent  responses\nabsent  messages" in result.stdout) == (0, True)
    with pretender(other_routes=(500, envelope("Oops"))) as upstream:
        report = checked(upstream.url)
    assert (found(report), "Oops" in skipped(report)["responses"]) == ({}, True)


def test_a_capture_is_read_as_the_api_that_is_named():
    capture = cases.FOLDER / "responses" / "final-output-empty.sse"
    assert [each["rule"] for each in checked(capture, "--api", "responses")["findings"]] == ["response-output"]
    assert checked(capture, "--api", "responses", "--ignore", "response-output")["findings"] == []


def test_markup_in_a_capture_is_parsed_on_request(tmp_path):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    deltas = [({"role": "assistant", "content": "<think>Hm.</think>Yes."}, None), ({}, "stop")]
    chunks = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]
    (capture := tmp_path / "capture.sse").write_text(
        "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    )
    assert [each["repaired"] for each in checked(capture)["findings"]] == [False]
    assert [each["repaired"] for each in checked(capture, "--parse-markup")["findings"]] == [True]
    assert "goes with a capture" in could_not_run("http://127.0.0.1:1/v1", "--parse-markup")


def test_conformance_shows_what_the_proxy_repairs_in_each_api():
    with only("responses", "no response.output_item.done") as url:
        results = conformance.measure("Toy", "1", Server("Toy", url, "first", os.getpid()))
    assert [result.api for result in results] == ["responses"]
    tables = conformance.render(results)
    assert "| Toy | 1 | Responses | 1 | 0 | 0 | 0 |" in tables
    assert "| `item-not-done` | error | repaired |" in tables

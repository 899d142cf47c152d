"""What crosses the proxy, in each direction."""

import gzip
import http.client
import json
import threading

import httpx2
import pytest

from tests.support.api import CHAT, LEGACY, USAGE, ask, refusal
from tests.support.exact import exact_chunks, texts
from tests.support.process import running
from tests.support.upstream import DIE, DONE, HANG, Reply, chunk, event, exact_stream, json_reply

COUNTS = {"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 4}
WITH_USAGE = [chunk("Hi", role="assistant"), chunk(finish="stop"), chunk(choices=[], usage=COUNTS), DONE]


def status_of(proxy, method, target, headers=None):
    """With a client that sends the target and the headers as they are."""
    connection = http.client.HTTPConnection("127.0.0.1", httpx2.URL(proxy.url).port)
    try:
        connection.request(method, target, headers=headers or {})
        return connection.getresponse().status
    finally:
        connection.close()


def test_the_request_and_an_exact_stream_pass_byte_for_byte(proxy, upstream):
    upstream.answer(Reply(exact_stream("Hi"), headers={"X-Request-Id": "r1", "X-RateLimit-Remaining-Tokens": "9"}))
    body = b'{ "stream":true,  "vendor": [1.50, "\\ud83d"] }'
    response = proxy.http.post(CHAT + "?api-version=1", content=body)
    assert (upstream.last.target, upstream.last.body) == ("/v1/chat/completions?api-version=1", body)
    assert response.content == b"".join(exact_stream("Hi"))
    assert (response.headers["x-request-id"], response.headers["x-ratelimit-remaining-tokens"]) == ("r1", "9")
    assert response.headers["x-accel-buffering"] == "no"
    assert len(response.headers.get_list("date")) == len(response.headers.get_list("content-type")) == 1


def test_a_whole_answer_is_repaired_and_the_rules_are_logged(proxy, upstream):
    choice = {"index": 0, "message": {"content": "Hi"}, "finish_reason": "eos\nforged line"}
    upstream.answer(json_reply({"id": "a", "created": 1, "model": "m", "choices": [choice], "vendor": 7}))
    answer = proxy.client.chat.completions.create(**ask())
    assert (answer.object, answer.choices[0].message.role, answer.vendor) == ("chat.completion", "assistant", 7)
    assert "answer-shape x1" in proxy.logged(answer._request_id)
    assert "forged" not in proxy.log


@pytest.mark.parametrize("body", [b"not json", b"[]", b"", b"\xff", b"[" * 100_000], ids=range(5))
def test_a_bad_body_is_the_upstreams_to_refuse(proxy, upstream, body):
    upstream.answer(json_reply({"detail": "No good"}, 422))
    error = refusal(proxy.http.post(CHAT, content=body), 422)
    assert (error["message"], error["type"], upstream.last.body) == ("No good", "invalid_request_error", body)


def test_bodies_have_room_for_images_and_a_limit(proxy, upstream):
    upstream.answer(Reply(exact_stream("Hi")))
    assert proxy.http.post(CHAT, json=ask("x" * 20 * 2**20, stream=True)).status_code == 200
    assert status_of(proxy, "POST", "/v1/chat/completions", {"content-length": str(64 * 2**20 + 1)}) == 413
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("route", [CHAT, LEGACY])
@pytest.mark.parametrize(
    ("status", "body", "message"),
    [(404, b'{"error":"no model"}', "no model"), (503, b"<p>Busy</p>", "Busy"), (429, b"", "status 429")],
)
def test_an_error_keeps_its_status_and_gains_the_envelope(proxy, upstream, route, status, body, message):
    upstream.answer(Reply([body] if body else [], status, "text/html", {"Retry-After": "7"}))
    response = proxy.http.post(route, json=ask(stream=True))
    assert message in refusal(response, status)["message"]
    assert (response.headers["retry-after"], response.headers["content-type"]) == ("7", "application/json")


def test_an_error_in_the_envelope_is_untouched(proxy, upstream):
    reply = json_reply({"error": {"message": "No", "type": "auth", "param": None, "code": "k"}, "vendor": 1}, 401)
    upstream.answer(reply)
    assert proxy.http.post(CHAT, json=ask()).content == reply.body[0]


def test_usage_goes_only_to_who_asked(proxy, upstream):
    upstream.answer(Reply(WITH_USAGE))
    assert b"usage" not in proxy.http.post(CHAT, json=ask(stream=True)).content
    assert exact_chunks(proxy.http.post(CHAT, json=ask(stream=True, **USAGE)).content)[-1]["usage"] == COUNTS


def test_usage_on_finish(upstream):
    with running("proxy", upstream.url, "--usage-on-finish") as proxy:
        upstream.answer(Reply(WITH_USAGE))
        last = exact_chunks(proxy.http.post(CHAT, json=ask(stream=True, vendor=1)).content)[-1]
        assert (last["usage"], last["choices"][0]["finish_reason"]) == (COUNTS, "stop")
        assert upstream.last.json == ask(stream=True, vendor=1, **USAGE)

        upstream.answer(json_reply({"detail": "Extra inputs are not permitted"}, 422), Reply(exact_stream("Hi")))
        body = json.dumps(ask(stream=True), indent=1).encode()
        assert texts(exact_chunks(proxy.http.post(CHAT, content=body).content)) == ["Hi"]
        assert upstream.requests[1].body == body

        proxy.http.post(CHAT, json=ask())
        assert upstream.last.json == ask()


@pytest.mark.parametrize("route", [CHAT, "/other"])
def test_compression_is_undone(proxy, upstream, route):
    plain = b"".join(exact_stream("Hi"))
    upstream.answer(Reply([gzip.compress(plain)], headers={"Content-Encoding": "gzip"}))
    response = proxy.http.post(route, json=ask(stream=True))
    assert (response.content, response.headers.get("content-encoding")) == (plain, None)
    assert upstream.last.headers.get_all("accept-encoding") == ["identity"]


@pytest.mark.parametrize(("method", "status"), [("GET", 200), ("PUT", 418), ("DELETE", 204), ("HEAD", 200)])
@pytest.mark.parametrize("target", ["/models/a%2Fb:c?x=%20&x=a+b", CHAT])
def test_other_routes_and_methods_pass_through(proxy, upstream, method, status, target):
    upstream.answer(Reply([b"as it is"], status, "text/plain"))
    response = proxy.http.request(method, target, content=b"\x00sent")
    assert (upstream.last.method, upstream.last.target, upstream.last.body) == (method, f"/v1{target}", b"\x00sent")
    assert (response.status_code, response.headers["content-type"]) == (status, "text/plain")
    assert response.content == (b"as it is" if method in ("GET", "PUT") else b"")


@pytest.mark.parametrize("route", [CHAT, "/audio/speech"])
def test_nothing_is_buffered(proxy, upstream, route):
    seen = threading.Event()
    opening, text, *rest = exact_stream("Hi")
    upstream.answer(Reply([opening + text, seen, *rest]))
    with proxy.http.stream("POST", route, json=ask(stream=True)) as response:
        lines = response.iter_lines()
        assert any('"Hi"' in line for line in lines)
        seen.set()
        assert "data: [DONE]" in list(lines)


def test_a_passed_body_that_breaks_off_does_not_look_whole(proxy, upstream):
    upstream.answer(Reply([b"half", DIE]))
    with pytest.raises(httpx2.TransportError):
        proxy.http.get("/files/1/content")


@pytest.mark.parametrize("path", ["../x", "a/../../x", "%2e%2E/x", "..%2fx", "%252e%252e/x", "..\\x", "..;/x", ".."])
def test_a_path_cannot_leave_the_base(proxy, upstream, path):
    upstream.answer(Reply())
    assert status_of(proxy, "GET", f"/v1/{path}") == 400
    assert not upstream.requests


def test_routes_outside_the_api_stay_local(proxy, upstream):
    upstream.answer(Reply())
    assert [status_of(proxy, "GET", path) for path in ("/health", "/api/tags", "/%761/models")] == [200, 404, 404]
    assert not upstream.requests
    assert status_of(proxy, "GET", "/v1//localhost/x") == 200
    assert upstream.last.target == "/v1//localhost/x"


def test_headers_of_one_hop_stay_on_it(proxy, upstream):
    upstream.answer(Reply(headers={"Connection": "x-inner", "X-Inner": "1", "Keep-Alive": "timeout=5"}))
    sent = {"connection": "x-hop", "x-hop": "1", "proxy-authorization": "p", "te": "trailers", "x-kept": "1"}
    response = proxy.http.get("/models", headers=sent)
    assert [name for name in sent if name in upstream.last.headers] == ["x-kept"]
    assert upstream.last.headers.get_all("host") == [f"127.0.0.1:{upstream.server_port}"]
    assert not {"x-inner", "keep-alive"} & set(response.headers)


def test_one_callers_cookie_never_reaches_another(upstream):
    upstream.answer(Reply(headers={"Set-Cookie": "session=1; Path=/"}))
    # By name, because cookie jars ignore bare addresses.
    with running("proxy", upstream.url.replace("127.0.0.1", "localhost")) as proxy:
        assert [status_of(proxy, "GET", "/v1/models") for _ in range(2)] == [200, 200]
    assert "cookie" not in upstream.last.headers


@pytest.mark.parametrize("route", [CHAT, "/other"])
def test_a_redirect_is_not_followed(proxy, upstream, route):
    upstream.answer(Reply(status=307, headers={"Location": f"{upstream.url}/moved"}))
    response = proxy.http.post(route, json=ask())
    assert (response.status_code, response.headers["location"]) == (307, f"{upstream.url}/moved")
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"host": "page.example", "origin": "http://page.example"}, 403),
        ({"host": "localhost.page.example"}, 403),
        ({"host": "[broken"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
    ],
)
def test_a_foreign_page_is_refused(proxy, upstream, headers, status):
    upstream.answer(Reply())
    assert status_of(proxy, "GET", "/v1/models", headers) == status
    assert len(upstream.requests) == (status == 200)


def test_only_the_callers_key_is_sent_by_default(proxy, upstream):
    upstream.answer(Reply())
    proxy.http.get("/models")
    proxy.http.get("/models", headers={"authorization": "Bearer mine"})
    assert [request.headers["authorization"] for request in upstream.requests] == [None, "Bearer mine"]


LATE_SYSTEM = [{"role": "user", "content": "Name a fruit."}, {"role": "system", "content": "One word."}]


@pytest.mark.parametrize(("message", "tries"), [("System message must be at the beginning.", 2), ("Out of memory", 1)])
def test_a_history_is_sent_again_only_if_the_refusal_names_it(proxy, upstream, message, tries):
    upstream.answer(json_reply({"error": {"message": message}}, 500), Reply(exact_stream("Hi")))
    response = proxy.http.post(CHAT, json={"model": "m", "messages": LATE_SYSTEM, "vendor": 1})
    assert (response.status_code, len(upstream.requests)) == (200 if tries == 2 else 500, tries)
    if tries == 2:
        sent = upstream.last.json
        assert ({each["role"] for each in sent["messages"]}, sent["vendor"]) == ({"user"}, 1)
        assert "One word." in sent["messages"][-1]["content"]


def test_only_the_start_of_an_endless_refusal_is_read(proxy, upstream):
    upstream.answer(Reply([b"[" + b"[]," * 2**19, HANG], 400, "application/json"))
    response = proxy.http.post(CHAT, json=ask())
    assert (response.status_code, response.json()["error"]["message"][:7]) == (400, "[[],[],")


OVERFLOW = "The input (9000 tokens) is longer than the model's context length (4096 tokens)."


@pytest.mark.parametrize("status", [400, 200])
def test_an_overflow_gains_the_code_that_agents_compact_on(proxy, upstream, status):
    upstream.answer(json_reply({"object": "error", "message": OVERFLOW, "code": 400}, status))
    response = proxy.http.post(CHAT, json=ask())
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["message"]) == (400, "context_length_exceeded", OVERFLOW)


def test_an_overflow_inside_a_stream_gains_the_code_too(proxy, upstream):
    upstream.answer(Reply([event({"error": {"message": OVERFLOW, "type": "BadRequestError", "code": 400}}), DONE]))
    last = proxy.http.post(CHAT, json=ask(stream=True)).text.split("data: ")[-1]
    error = json.loads(last)["error"]
    assert (error["code"], error["message"]) == ("context_length_exceeded", OVERFLOW)

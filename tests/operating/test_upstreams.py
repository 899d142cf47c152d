"""Upstreams in a config: names, keys, defaults and failover."""

import pytest

from tests.support.api import CHAT, ask, refusal, streamed
from tests.support.exact import events, texts
from tests.support.upstream import DIE, HANG, Reply, chunk, event, exact_stream, json_reply, refusing, scripted

GOOD = Reply(exact_stream("Hi"))
MESSAGE = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
ROUTES = {CHAT: MESSAGE, "/messages": MESSAGE, "/responses": {"input": "Hello", "store": False}}
FAILURES = {
    "500": json_reply({"error": "down"}, 500),
    "429": json_reply({"error": "busy"}, 429),
    "401": json_reply({"error": "who?"}, 401),
    "dead before the status": Reply(before=[DIE]),
    "dead after the status": Reply([b": waiting\n\n", 0.05, DIE]),
    "an error for a first event": Reply([event({"error": {"message": "overloaded"}})]),
    "silent": Reply([HANG]),
    "silent after its role": Reply([chunk("", role="assistant"), HANG]),
    "a redirect": Reply(status=307, headers={"Location": "/elsewhere"}),
}


@pytest.fixture(scope="module")
def backup():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module")
def gateway(configured, upstream, backup):
    with refusing() as nowhere:
        text = f"""
            [server]
            cooldown = 0
            [models.gone]
            url = "{nowhere}"
            [models.first]
            url = "{upstream.url}"
            model = "vendor/large"
            api_key_env = "FIRST_KEY"
            timeout = 0.5
            defaults = {{ min_p = 0.1, max_tokens = 7, stop = "END", reasoning_effort = "low" }}
            [models.second]
            url = "{backup.url}"
            [aliases]
            gpt-4 = ["gone", "first", "second"]
        """
        with configured(text, "--api-key", "unused", FIRST_KEY="sk-of-the-first") as server:
            server.http.headers["authorization"] = "Bearer unused"
            yield server


@pytest.mark.parametrize("route", ROUTES)
def test_an_upstream_gets_its_own_name_key_and_defaults(gateway, upstream, route):
    upstream.answer(GOOD)
    assert gateway.http.post(route, json={**ROUTES[route], "model": "first"}).status_code == 200
    sent = upstream.last.json
    assert (sent["model"], sent["min_p"], sent["stop"]) == ("vendor/large", 0.1, ["END"])
    assert (sent["reasoning_effort"], sent["max_tokens"]) == ("low", ROUTES[route].get("max_tokens", 7))
    assert upstream.last.headers["authorization"] == "Bearer sk-of-the-first"


@pytest.mark.parametrize("route", [*ROUTES, "/embeddings"])
def test_the_servers_own_key_never_goes_upstream(gateway, backup, route):
    backup.answer(GOOD)
    headers = {"x-api-key": "unused", "cookie": "session=unused"}
    gateway.http.post(route, json={**ROUTES.get(route, {}), "model": "second"}, headers=headers)
    assert "unused" not in str(backup.last.headers)


def test_vendor_fields_cross_in_both_directions(gateway, upstream):
    upstream.answer(Reply([chunk("Hi", vendor=1), chunk(finish="eos")]))
    chunks = streamed(gateway, ask(model="first", routing={"order": ["x"]}))
    assert (chunks[0]["vendor"], upstream.last.json["routing"]) == (1, {"order": ["x"]})


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("failure", FAILURES)
def test_an_alias_fails_over_before_the_first_byte(gateway, upstream, backup, failure, route, stream):
    upstream.answer(FAILURES[failure])
    backup.answer(GOOD)
    response = gateway.http.post(route, json={**ROUTES[route], "model": "gpt-4", "stream": stream})
    assert (response.status_code, '"Hi"' in response.text) == (200, True)
    assert "min_p" not in backup.last.json
    line = gateway.logged(response.headers["x-request-id"])
    assert "model=second status=200 outcome=ok" in line
    assert 'passed_over="gone, first"' in line
    assert f"first failed with status {failure if failure.isdigit() else 5}" in line


@pytest.mark.parametrize("ending", [DIE, HANG], ids=["dead", "silent"])
def test_embeddings_fail_over_after_the_status(gateway, upstream, backup, ending):
    upstream.answer(Reply([b'{"data":', 0.05, ending], content_type="application/json"))
    backup.answer(json_reply({"data": []}))
    assert gateway.http.post("/embeddings", json={"model": "gpt-4", "input": "Hi"}).json() == {"data": []}


def test_an_upstreams_account_and_redirects_stay_behind_the_gateway(gateway, backup):
    backup.answer(Reply(exact_stream("Hi"), headers={"Set-Cookie": "a=b", "OpenAI-Organization": "o", "X-Other": "1"}))
    headers = gateway.http.post(CHAT, json=ask(model="second")).headers
    assert {"set-cookie", "openai-organization", "x-other"} & set(headers) == {"x-other"}
    backup.answer(Reply(status=307, headers={"Location": "/elsewhere"}))
    assert "redirect" in refusal(gateway.http.post(CHAT, json=ask(model="second")), 502)["message"]


def test_after_the_first_byte_a_failure_is_an_error_event(gateway, upstream, backup):
    upstream.answer(Reply([chunk("Half", role="assistant"), 0.2, DIE]))
    backup.answer(GOOD)
    chunks, done = events(gateway.http.post(CHAT, json=ask(model="gpt-4", stream=True)).content)
    assert (texts(chunks[:-1]), "error" in chunks[-1], done, backup.requests) == (["Half"], True, False, [])


def test_a_bad_request_is_not_tried_again(gateway, upstream, backup):
    upstream.answer(json_reply({"error": "No such field"}, 400))
    backup.answer(GOOD)
    assert refusal(gateway.http.post(CHAT, json=ask(model="gpt-4")))["message"] == "No such field"
    assert not backup.requests


def test_when_all_fail_the_last_answer_stands(gateway, upstream, backup):
    upstream.answer(FAILURES["500"])
    backup.answer(json_reply({"error": "busy"}, 429, headers={"Retry-After": "7"}))
    response = gateway.http.post(CHAT, json=ask(model="gpt-4"))
    assert (refusal(response, 429)["message"], response.headers["retry-after"]) == ("busy", "7")


BESIDE_CHAT = {
    "/v1/rerank": "/v1/rerank",
    "/v2/rerank": "/v1/rerank",
    "/rerank": "/v1/rerank",
    "/apply-template": "/apply-template",
    "/tokenize": "/tokenize",
    "/detokenize": "/detokenize",
}


@pytest.mark.parametrize("path", BESIDE_CHAT)
def test_reranking_and_tokenizing_reach_an_upstream_and_fail_over(gateway, upstream, backup, path):
    upstream.answer(FAILURES["500"])
    backup.answer(json_reply({"vendor": 1}))
    assert gateway.http.post(gateway.root + path, json={"model": "gpt-4", "own": 2}).json() == {"vendor": 1}
    assert upstream.last.target == backup.last.target == BESIDE_CHAT[path]
    assert (upstream.last.json["model"], upstream.last.json["own"]) == ("vendor/large", 2)
    # A default such as this one changes the prompt.
    assert ("reasoning_effort" in upstream.last.json) == (path == "/apply-template")
    wrong_key = {"authorization": "Bearer wrong"}
    assert gateway.http.post(gateway.root + path, json={"model": "second"}, headers=wrong_key).status_code == 401


def test_an_upstream_that_cannot_show_a_prompt_is_named_as_the_cause(gateway, backup):
    backup.answer(Reply([b"404 page not found"], 404, "text/plain"))
    error = refusal(gateway.http.post(gateway.root + "/apply-template", json=ask(model="second")), 404)
    assert "The upstream has no /apply-template" in error["message"]

"""One way in: `serve` and `proxy` have the same routes, and a configured upstream can do what a proxied one can."""

import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.proxy.relayed import exact
from tests.support.api import CHAT, USAGE, ask, refusal
from tests.support.process import eventually, running
from tests.support.upstream import DIE, DONE, PATIENCE, Reply, chunk, exact_stream, json_reply, scripted

GOOD = Reply(exact_stream("Hi"))
MESSAGE = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
ROUTES = {CHAT: MESSAGE, "/messages": MESSAGE, "/responses": {"input": "Hello"}}
MIB = 2**20


@pytest.fixture(scope="module")
def other():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("home") / "responses.sqlite3"


@pytest.fixture(scope="module")
def gateway(configured, upstream, other, store):
    text = f"""
        [models.plain]
        url = "{upstream.url}"
        model = "vendor/plain"
        [models.full]
        url = "{other.url}"
        model = "vendor/full"
        native = ["responses", "messages"]
        api_key_env = "FULL_KEY"
        [models.spare]
        url = "{other.url}"
        [aliases]
        either = ["plain", "spare"]
        mixed = ["plain", "full"]
    """
    with configured(text, "--log-prompts", FULL_KEY="sk-of-the-full-one", TOKENWIRE_HOME=str(store.parent)) as server:
        yield server


def stored_ids(store):
    with closing(sqlite3.connect(store)) as database:
        return {name for (name,) in database.execute("SELECT id FROM responses")}


@pytest.mark.parametrize("model", ["full", "mixed"])
@pytest.mark.parametrize("route", ["/responses", "/messages", "/messages/count_tokens"])
def test_a_native_api_is_relayed_under_the_upstreams_name(gateway, upstream, other, route, model):
    upstream.answer(json_reply({"error": "down"}, 500))
    other.answer(Reply(events := exact(route.split("/")[1]).events))
    body = {**ROUTES.get(route, MESSAGE), "model": model, "vendor": 1, "stream": True}
    assert gateway.http.post(route, json=body).content == b"".join(events)
    assert (other.last.target, other.last.json) == (f"/v1{route}", body | {"model": "vendor/full"})
    assert other.last.headers["x-api-key" if "messages" in route else "authorization"].endswith("sk-of-the-full-one")


def test_a_response_is_looked_for_in_the_store_and_then_at_a_native_upstream(gateway, upstream, other):
    upstream.answer(GOOD)
    other.answer(json_reply({"id": "resp_theirs"}))
    ours = gateway.http.post("/responses", json={"model": "plain", "input": "Hi"}).json()["id"]
    assert (gateway.http.get(f"/responses/{ours}").json()["id"], other.requests) == (ours, [])
    for method, path in ("GET", ""), ("DELETE", ""), ("GET", "/input_items"), ("POST", "/cancel"):
        assert gateway.http.request(method, f"/responses/resp_theirs{path}").json() == {"id": "resp_theirs"}
        assert (other.last.method, other.last.target) == (method, f"/v1/responses/resp_theirs{path}")


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/messages/batches", None),
        ("DELETE", "/messages/batches/b1", None),
        ("POST", "/messages/batches", {"requests": []}),
        ("GET", "/responses/", None),
        ("POST", "/responses/compact", {"model": "typo"}),
        ("POST", "/responses/other", {"model": "typo"}),
    ],
)
def test_a_native_api_does_not_open_the_upstreams_account(gateway, other, method, path, body):
    other.answer(GOOD)
    assert (gateway.http.request(method, path, json=body).status_code in (404, 405), other.requests) == (True, [])


def test_any_post_that_names_an_upstreams_model_passes_through(gateway, upstream):
    upstream.answer(Reply([b"sound"], content_type="audio/mpeg"))
    assert gateway.http.post("/audio/speech?x=1", json={"model": "plain", "input": "Hi"}).content == b"sound"
    assert (upstream.last.target, upstream.last.json["model"]) == ("/v1/audio/speech?x=1", "vendor/plain")

    sound = b'\r\nContent-Disposition: form-data; name="model"\r\n\r\nspare\r\n'
    gateway.http.post("/audio/transcriptions", files={"file": ("a.wav", sound), "model": (None, "plain")})
    assert sound in upstream.last.body
    assert b'name="model"\r\n\r\nvendor/plain\r\n--' in upstream.last.body


@pytest.mark.parametrize(
    ("method", "body"), [("GET", None), ("POST", {"model": "nobody"}), ("DELETE", {"model": "plain"})]
)
def test_an_unknown_route_names_the_routes_and_reaches_no_upstream(gateway, upstream, other, method, body):
    upstream.answer(GOOD), other.answer(GOOD)
    message = refusal(gateway.http.request(method, "/nothing", json=body), 404)["message"]
    assert all(route in message for route in ("POST /v1/chat/completions", "POST /v1/messages", "GET /v1/models"))
    assert upstream.requests == other.requests == []


def test_a_wrong_method_names_the_right_one_and_a_trailing_slash_is_no_mistake(gateway, upstream):
    response = gateway.http.get(CHAT)
    assert (refusal(response, 405)["code"], response.headers["allow"]) == ("unknown_url", "POST")
    upstream.answer(GOOD)
    for route, body in ROUTES.items():
        assert '"Hi"' in gateway.http.post(route + "/", json=body | {"model": "plain"}).text


def test_a_wildcard_upstream_takes_what_no_other_model_does(configured, upstream, other):
    upstream.answer(GOOD), other.answer(GOOD)
    with configured(f'[models.mine]\nurl = "{other.url}"\n[models."*"]\nurl = "{upstream.url}"') as server:
        for name, reached in ("mine", other), ("anything", upstream):
            response = server.http.post("/messages", json=MESSAGE | {"model": name})
            assert reached.last.json["model"] == name
            assert f"model={name} " in server.logged(response.headers["x-request-id"])
        for path in "/files", "/models/anything":
            server.http.get(path)
            assert upstream.last.target == f"/v1{path}"
        assert [model.id for model in server.client.models.list()] == ["mine"]
        # It might be meant for the other model, so it must not go astray.
        assert refusal(server.http.post(CHAT, content=b'{"model": "mine",'))["code"] == "invalid_json"


@pytest.mark.parametrize("stream", [True, False])
def test_a_failed_attempt_stores_no_response(gateway, upstream, other, store, stream):
    other.answer(GOOD)
    gateway.http.post("/responses", json={"model": "spare", "input": "Hi"})
    before = stored_ids(store)
    upstream.answer(Reply([chunk("", role="assistant"), 0.1, DIE]))
    response = gateway.http.post("/responses", json={"model": "either", "input": "Hi", "stream": stream})
    (new,) = stored_ids(store) - before
    assert new in response.text


def test_a_renamed_model_gets_a_large_body_no_larger_than_it_came(gateway, upstream):
    text = "漢" * 3 * MIB
    for route, body in (CHAT, ask(text)), ("/messages", ask(text, max_tokens=1)), ("/responses", {"input": text}):
        upstream.answer(GOOD)
        data = json.dumps(body | {"model": "plain", "store": False}, ensure_ascii=False).encode()
        assert gateway.http.post(route, content=data).status_code == 200
        assert (upstream.last.json["messages"][0]["content"] == text, len(upstream.last.body) < 10 * MIB) == (
            True,
            True,
        )


def test_half_a_character_survives_a_renaming(gateway, upstream):
    upstream.answer(GOOD)
    gateway.http.post(CHAT, content=json.dumps(ask("\\\ud83d", model="plain")))
    assert upstream.last.json["messages"][0]["content"] == "\\\ud83d"


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("route", ROUTES)
def test_cached_tokens_and_the_prompt_are_logged_in_every_api(gateway, upstream, route, stream):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_cache_hit_tokens": 8}
    upstream.answer(Reply([chunk("Hi", role="assistant"), chunk(finish="stop"), chunk(choices=[], usage=usage), DONE]))
    response = gateway.http.post(route, json=ROUTES[route] | {"model": "plain", "stream": stream})
    line = gateway.logged(response.headers["x-request-id"])
    assert "prompt_tokens=9 cached_tokens=8 completion_tokens=1" in line
    assert "Hello" in line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("route", ROUTES)
def test_too_many_values_are_refused_but_not_as_much_punctuation(gateway, upstream, route, encoding):
    upstream.answer(GOOD)
    body = json.dumps(ROUTES[route] | {"model": "plain", "user": '\\"', "extra": [[]] * 600_000})
    response = gateway.http.post(route, content=body.encode(encoding))
    assert (response.status_code, "1,000,000 JSON values" in response.text) == (413, True)
    body = json.dumps(ROUTES[route] | {"model": "plain", "user": '"[],' * 600_000, "store": False})
    assert gateway.http.post(route, content=body.encode(encoding)).status_code == 200


def test_the_proxy_relays_a_body_with_too_many_values_unread(upstream):
    upstream.answer(GOOD)
    body = json.dumps(ask(stream=True, extra=[[]] * 600_000, **USAGE)).encode()
    with running("proxy", upstream.url) as proxy:
        assert proxy.http.post(CHAT, content=body).content == b"".join(GOOD.body)
        assert upstream.last.body == body


def test_large_requests_past_the_memory_budget_get_a_429_and_small_ones_do_not(gateway, upstream, other):
    release = threading.Event()
    upstream.answer(Reply(GOOD.body, before=[release])), other.answer(GOOD)
    large = json.dumps(ask(model="plain", extra=[0] * 950_000)).encode()
    with ThreadPoolExecutor(2) as pool:
        held = [pool.submit(gateway.http.post, CHAT, content=large) for _ in range(2)]
        upstream.wait_for_requests(2)
        refused = gateway.http.post(CHAT, content=large)
        assert (refusal(refused, 429)["code"], refused.headers["retry-after"]) == ("rate_limit_exceeded", "1")
        assert gateway.http.post(CHAT, json=ask("x" * MIB, model="spare")).status_code == 200
        release.set()
        assert [each.result(PATIENCE).status_code for each in held] == [200, 200]
    eventually(lambda: not gateway.metric("open_requests"))
    assert gateway.http.post(CHAT, content=large).status_code == 200


def test_a_locked_store_holds_up_only_the_requests_that_write_to_it(gateway, upstream, store):
    upstream.answer(GOOD)
    first = gateway.http.post("/responses", json={"model": "plain", "input": "Hi"}).json()["id"]
    with closing(sqlite3.connect(store, isolation_level=None)) as lock, ThreadPoolExecutor(12) as pool:
        lock.execute("BEGIN IMMEDIATE")
        body = {"model": "plain", "input": "Hi"}
        waiting = [pool.submit(gateway.http.post, "/responses", json=body) for _ in range(12)]
        upstream.wait_for_requests(13)
        for route, fields in {**ROUTES, "/responses": {"previous_response_id": first, "store": False}}.items():
            assert gateway.http.post(route, json=fields | {"model": "plain", "user": "x" * MIB}).status_code == 200
        assert not any(each.done() for each in waiting)
        lock.execute("COMMIT")
        assert {each.result(PATIENCE).json()["id"] for each in waiting} <= stored_ids(store)

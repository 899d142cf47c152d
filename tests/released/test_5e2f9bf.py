"""What commit 5e2f9bf stored, and a config that it read, opened by today's command. write.py made the files."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.process import running, tokenwire
from tests.support.upstream import Reply, exact_stream, scripted

RELEASED = Path(__file__).with_name("5e2f9bf")
ANSWERS = json.loads((RELEASED / "answers.json").read_text())
THOUGHT = "Zürich, I think. 🤔"
KEYS = {f"{name.upper()}_KEY": f"{name}-key" for name in ("first", "second", "third", "fourth", "upstream")}


def key(name="first"):
    return {"authorization": f"Bearer {name}-key"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A copy of the files, as tokenwire's home."""
    copy = shutil.copytree(RELEASED, tmp_path_factory.mktemp("released") / "copy")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**KEYS, "TOKENWIRE_HOME": str(copy / "home"), "HF_HUB_OFFLINE": "1"}.items():
            patch.setenv(name, value)
        patch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
        yield copy


@pytest.fixture(scope="module")
def upstream():
    with scripted() as started:
        started.answer(Reply(exact_stream("Hello")))
        yield started


@pytest.fixture(scope="module")
def proxy(folder, upstream):
    with running("proxy", upstream.url) as started:
        yield started


def sent_upstream(server, upstream, path, **body):
    answer = server.http.post(path, json={"model": "m", **body}, headers=key())
    assert answer.status_code == 200, answer.text
    return upstream.last.json


def test_stored_responses_come_back_whole_and_to_their_owner_only(proxy):
    def get(name, owner):
        return proxy.http.get(f"/responses/{ANSWERS[name]['id']}", headers=key(owner))

    for name, owner in (("first", "first"), ("last", "first"), ("other", "second")):
        assert get(name, owner).json() == ANSWERS[name]
    assert (get("deleted", "first").status_code, get("other", "first").status_code) == (404, 404)
    items = proxy.http.get(f"/responses/{ANSWERS['last']['id']}/input_items?order=asc", headers=key())
    assert items.json() == ANSWERS["items"]


def test_a_stored_chain_goes_on_through_its_deleted_link(proxy, upstream):
    sent = sent_upstream(proxy, upstream, "/responses", input="Bye.", previous_response_id=ANSWERS["last"]["id"])
    question, calling, *rest = sent["messages"]
    text, image = question["content"]
    assert (text["text"], image["image_url"]["url"]) == ("How warm is it here?", "data:image/png;base64,iVBORw0KGgo=")
    assert calling["reasoning_content"] == THOUGHT
    assert [(call["id"], json.loads(call["function"]["arguments"])) for call in calling["tool_calls"]] == [
        ("call_0", {"city": "Zürich"}),
        ("call_1", {"input": "Asked."}),
    ]
    said = ["23 degrees", "Noted.", "It is 23 degrees.", "Thanks.", "You are welcome.", "Bye."]
    assert [message["content"] for message in rest] == said


def test_a_stored_item_can_be_referred_to(proxy, upstream):
    reference = {"type": "item_reference", "id": ANSWERS["last"]["output"][0]["id"]}
    sent = sent_upstream(proxy, upstream, "/responses", input=[reference, {"role": "user", "content": "Bye."}])
    assert [message["content"] for message in sent["messages"]] == ["You are welcome.", "Bye."]


def test_encrypted_content_gives_its_reasoning_back(proxy, upstream):
    reasoning, call, _ = ANSWERS["first"]["output"]
    opaque = {"type": "reasoning", "summary": [], "encrypted_content": reasoning["encrypted_content"]}
    result = {"type": "function_call_output", "call_id": "call_0", "output": "23"}
    sent = sent_upstream(proxy, upstream, "/responses", input=[{"role": "user", "content": "?"}, opaque, call, result])
    assert sent["messages"][1]["reasoning_content"] == THOUGHT


def test_a_signature_gives_its_omitted_thinking_back(proxy, upstream):
    blocks = ANSWERS["message"]["content"]
    assert blocks[0]["thinking"] == ""
    messages = [
        {"role": "user", "content": "?"},
        {"role": "assistant", "content": blocks},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_0", "content": "23"}]},
    ]
    sent = sent_upstream(proxy, upstream, "/messages", max_tokens=9, messages=messages)
    assert sent["messages"][1]["reasoning_content"] == THOUGHT


def test_stored_models_are_listed_and_removed(folder):
    def listed():
        return [line.split()[:2] for line in tokenwire("models").stdout.splitlines()[1:]]

    assert listed() == [["acme/split:Q2_K", "Q2_K"], ["acme/tiny", "Q8_0"]]
    assert tokenwire("rm", "acme/split:Q2_K").returncode == 0
    assert listed() == [["acme/tiny", "Q8_0"]]


def test_a_config_with_every_key_serves_its_models(folder, upstream):
    config = folder / "tokenwire.toml"
    config.write_text(config.read_text().replace('"UPSTREAM"', json.dumps(upstream.url)))
    messages = [{"role": "user", "content": "hello"}]
    with running("serve", "--config", config) as server:
        assert server.http.get("/models").status_code == 401
        for name in ("first", "second", "third", "fourth"):
            listing = server.http.get("/models", headers={**key(name), "origin": "https://example.com"})
            assert (listing.status_code, listing.headers["access-control-allow-origin"]) == (200, "https://example.com")
        names = {"short", "inline", "local", "qwen2.5", "quoted/name:1", "one", "gpt-4.1", "gpt-4.1-mini"}
        assert {model["id"] for model in listing.json()["data"]} == names

        local = server.http.post("/chat/completions", json={"model": "local", "messages": messages}, headers=key())
        assert local.json()["usage"]["completion_tokens"] == 3
        assert "hello" in server.logged(local.headers["x-request-id"])
        stored = {"model": "short", "prompt": "hello", "max_tokens": 1}
        assert server.http.post("/completions", json=stored, headers=key()).status_code == 200

        sent = sent_upstream(server, upstream, "/chat/completions", model="gpt-4.1-mini", messages=messages)
        sampling = {"temperature": 0.5, "top_p": 0.9, "top_k": 40, "min_p": 0.05, "seed": 7, "stop": ["one", "two"]}
        penalties = {"presence_penalty": 0.25, "frequency_penalty": -0.25, "repetition_penalty": 1.1}
        others = {"model": "vendor/qwen", "max_tokens": 64, "reasoning_effort": "low"}
        assert (sampling | penalties | others).items() <= sent.items()
        assert upstream.last.headers["authorization"] == "Bearer upstream-key"
        assert server.http.get(f"/responses/{ANSWERS['last']['id']}", headers=key()).json() == ANSWERS["last"]


@pytest.mark.parametrize(
    ("encoding", "settings"),
    [
        ("utf-8", 'cors = "*"\napi_key_env = "FIRST_KEY"\nmemory = 2147483648\nidle = 0\ndrain = "5 sec"'),
        ("utf-8-sig", 'no_auth = true\nmemory = "800MB"\nidle = "15m"\ndrain = "30"'),
        ("utf-16", 'memory = "2G"\nidle = 1.5\nreasoning_field = "reasoning_content"'),
    ],
    ids=["utf-8", "utf-8-sig", "utf-16"],
)
def test_the_other_spellings_of_a_config(folder, upstream, encoding, settings):
    config = folder / "other.toml"
    config.write_text(f'version = 1\n[server]\n{settings}\n[models."é"]\nurl = "{upstream.url}"', encoding=encoding)
    with running("serve", "--config", config) as server:
        assert [model["id"] for model in server.http.get("/models", headers=key()).json()["data"]] == ["é"]

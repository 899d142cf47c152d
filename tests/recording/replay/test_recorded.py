"""Round trips: what a real proxy or a real model recorded, behind `tokenwire.replay`."""

import json
import shutil
import time
from contextlib import contextmanager

import anthropic
import httpx2
import openai
import pytest

import tokenwire
from tests.recording.recorded import CHAT, bearer, recording
from tests.support import cases
from tests.support.process import STARTER, running
from tests.support.upstream import DIE, HANG, Reply, canned, chunk, exact_stream, json_reply, scripted

FAULTY = cases.load("tool-index-missing")[0]
WHOLE = tokenwire.accumulate(FAULTY)
START = chunk("Hal", role="assistant")
MESSAGES = {**CHAT, "max_tokens": 8}
RESPONSES = {"model": "m", "input": "Hello", "stream": True}


def saying(text, **fields):
    return {**CHAT, "messages": [{"role": "user", "content": text}], **fields}


@pytest.fixture(scope="module")
def upstream():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    """It relays chat and Messages, and translates Responses."""
    with recording(tmp_path_factory.mktemp("recordings"), "proxy", upstream.url, "--native", "messages") as started:
        yield started


@pytest.fixture
def record(upstream, proxy):
    def folder_of(reply, *request, **options):
        upstream.answer(reply)
        return proxy.ask(*request, **options)[1].folder

    return folder_of


@contextmanager
def replaying(paths, **options):
    with tokenwire.replay(paths, **options) as url, httpx2.Client(base_url=url, timeout=60) as http:
        yield http


def chat(http, body=CHAT):
    return http.post("/chat/completions", json=body)


def until_cut(http):
    received = b""
    with pytest.raises(httpx2.RemoteProtocolError), http.stream("POST", "/chat/completions", json=CHAT) as response:
        for piece in response.iter_raw():
            received += piece
    return received


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        ("/chat/completions", CHAT, canned(FAULTY, cut=7)),
        ("/chat/completions", saying("Hello", stream=False), json_reply(WHOLE)),
        ("/chat/completions", CHAT, json_reply({"error": "Slow down."}, 429, headers={"retry-after": "7"})),
        ("/chat/completions", CHAT, Reply([b"<h1>Bad Gateway\xff"], 502, "text/html")),
        ("/chat/completions", CHAT, Reply([], 503, "text/plain")),
        ("/chat/completions", CHAT, Reply([START])),
        ("/messages", MESSAGES, canned(cases.load("messages/start-without-usage")[0])),
        ("/audio/speech", {"model": "m", "input": "Hello"}, Reply([bytes(range(256))], content_type="audio/wav")),
    ],
    ids=["stream", "whole", "429", "html", "empty", "ends early", "messages", "binary"],
)
@pytest.mark.parametrize("split", [False, True])
def test_a_request_gets_what_the_upstream_sent(record, path, body, reply, split):
    with replaying(record(reply, body, path), split=split) as http:
        got = http.post(path, content=json.dumps(body, sort_keys=True, indent=2))
    assert (got.status_code, got.content) == (reply.status, b"".join(reply.body))
    assert {"content-type": reply.content_type, **reply.headers}.items() <= got.headers.items()


def test_a_proxy_in_front_sends_its_client_the_same_again(upstream, proxy):
    refusal = json_reply({"error": {"message": "System message must be at the beginning."}}, 400)
    late_system = {**CHAT, "messages": [*CHAT["messages"], {"role": "system", "content": "Be brief."}]}
    upstream.answer(refusal, canned(FAULTY))
    first, recorded = proxy.ask(late_system)
    assert len(recorded.exchange.attempts) == 2
    with tokenwire.replay(recorded.folder) as url, running("proxy", url) as front:
        assert chat(front.http, late_system).content == first.content != FAULTY


def test_a_translated_exchange_answers_in_both_of_its_apis(upstream, proxy):
    upstream.answer(canned(FAULTY))
    first, recorded = proxy.ask(RESPONSES, "/responses")
    with replaying(recorded.folder) as http:
        assert http.post("/responses", json=RESPONSES).content == first.content
        assert chat(http, upstream.last.json).content == FAULTY


def test_a_recording_s_client_file_stands_for_the_repaired_answer(record):
    folder = record(canned(FAULTY))
    with replaying(folder / "client.sse") as repaired, replaying(folder.iterdir(), in_order=True) as original:
        assert chat(repaired).content == (folder / "client.sse").read_bytes() != FAULTY
        assert [chat(original).content == FAULTY for _ in range(2)] == [True, False]


@pytest.mark.parametrize("split", [False, True])
def test_a_cut_stream_is_cut_at_the_same_byte(record, split):
    with replaying(record(Reply([START, b"data: {", DIE])), split=split) as http:
        assert until_cut(http) == START + b"data: {"


def test_a_stream_that_its_client_left_does_not_pass_for_whole(upstream, proxy):
    upstream.answer(Reply([START, HANG]))
    with proxy.server.http.stream("POST", "/chat/completions", json=CHAT) as response:
        next(response.iter_raw())
    with replaying(proxy.find(response.headers["x-request-id"]).folder) as http:
        assert until_cut(http) == START


def test_a_stream_that_was_left_after_its_last_event_is_whole(record):
    with replaying(record(Reply([FAULTY, HANG]))) as http:
        assert chat(http).content == FAULTY


def test_an_upstream_that_never_answered_gives_a_502(record):
    with replaying(record(Reply(before=[DIE]))) as http:
        got = chat(http)
    assert (got.status_code, "gave no answer when this was recorded" in got.text) == (502, True)


def test_an_sdk_s_retry_gets_the_second_answer_to_its_request(record):
    busy = record(json_reply({"error": "Busy."}, 503, headers={"retry-after-ms": "1"}))
    with (
        tokenwire.replay([busy, record(Reply(exact_stream("Other")), saying("?")), record(canned(FAULTY))]) as url,
        openai.OpenAI(base_url=url, api_key="any", max_retries=1) as client,
    ):
        for _ in range(2):
            response = client.chat.completions.with_raw_response.create(**CHAT)
            assert (response.retries_taken, response.http_response.read()) == (1, FAULTY)


def test_a_refusal_and_its_reworded_retry(upstream, proxy):
    refusal = json_reply({"error": {"message": "Unrecognized request argument supplied: stream_options"}}, 400)
    upstream.answer(refusal, Reply(exact_stream("Hi")))
    answer, recorded = proxy.ask(asked := {**RESPONSES, "model": "picky"}, "/responses")
    requests = [json.loads(recorded.read(each.request.body)) for each in recorded.exchange.attempts]
    with replaying(recorded.folder) as http:
        assert [chat(http, each).status_code for each in requests] == [400, 200]
        assert http.post("/responses", json=asked).content == answer.content
    with replaying(recorded.folder, in_order=True) as http:
        assert chat(http).content == b"".join(exact_stream("Hi"))
        assert "there were 1" in chat(http).text


def test_an_unknown_request_is_shown_how_it_differs_from_the_nearest(record, caplog):
    folders = [record(canned(FAULTY), saying(text)) for text in ("Another thing.", "It is 09:15 now.", "A third.")]
    with replaying(folders) as http:
        got = chat(http, saying("It is 10:31 now.", seed=1))
    assert got.status_code == 404
    assert got.json()["error"]["message"].splitlines()[:3] == [
        f"This request was not recorded. The nearest is in {folders[1].name}, and differs so:",
        '  messages[0].content is "It is 10:31 now.", and was "It is 09:15 now."',
        "  seed is 1, and was absent",
    ]
    assert "messages[0].content" in caplog.text
    assert "10:31" not in caplog.text


def test_in_order_takes_any_request_and_runs_out(record):
    streams = [exact_stream(text) for text in ("One", "Two")]
    with replaying([record(Reply(each), saying(str(each))) for each in streams], in_order=True) as http:
        assert [chat(http, {}).content for _ in streams] == list(map(b"".join, streams))
        assert "has been given: there were 2" in chat(http).json()["error"]["message"]


def test_in_order_gives_a_recorded_stream_whole_to_a_request_for_none(record):
    with replaying(record(canned(FAULTY)), in_order=True) as http:
        assert chat(http, saying("Hello", stream=False)).json() == WHOLE


def test_paced_keeps_a_silence(record):
    first, *rest = exact_stream("Hi")
    folder = record(Reply([first, 0.3, *rest], before=[0.2]))
    with replaying(folder, paced=True) as http:
        started = time.monotonic()
        with http.stream("POST", "/chat/completions", json=CHAT) as response:
            assert time.monotonic() - started >= 0.2
            assert response.read() == b"".join([first, *rest])
        assert time.monotonic() - started >= 0.5


def test_a_request_matches_under_another_key(upstream, proxy, record):
    key, other = "sk-recorded-0123456789", "sk-another"
    posted = record(canned(FAULTY), saying(f"My key is {key}."), headers=bearer(key))
    upstream.answer(json_reply({"data": ["file"]}))
    listed = proxy.find(proxy.server.http.get(f"/files?limit=2&key={key}").headers["x-request-id"]).folder
    with replaying([posted, listed]) as http:
        assert chat(http, saying(f"My key is {other}.")).content == FAULTY
        assert http.get(f"/files?key={other}&limit=2").json() == {"data": ["file"]}
        assert 'limit is "3", and was "2"' in http.get("/files?limit=3").json()["error"]["message"]


@pytest.mark.parametrize("name", ["exchange.json", "request.json", "upstream.sse"])
def test_a_file_that_a_power_cut_emptied_costs_only_its_own_recording(record, tmp_path, caplog, name):
    for text in ("whole", "damaged"):
        shutil.copytree(record(Reply(exact_stream(text))), tmp_path / text)
    (tmp_path / "damaged" / name).write_bytes(b"")
    with replaying(tmp_path) as http:
        assert [chat(http).content for _ in range(2)] == [b"".join(exact_stream("whole"))] * 2
    assert f"{name} has lost its content" in caplog.text
    with pytest.raises(ValueError, match="has lost its content"), tokenwire.replay(tmp_path / "damaged"):
        pass


def test_a_body_of_another_size_is_played_and_named(record, tmp_path, caplog):
    (shutil.copytree(record(canned(FAULTY)), tmp_path / "edited") / "upstream.sse").write_bytes(START)
    with replaying(tmp_path) as http:
        assert chat(http).content == START
    assert f"upstream.sse has {len(START)} bytes, and had {len(FAULTY):,}" in caplog.text


def test_a_file_that_is_gone_is_named(record, tmp_path):
    folder = shutil.copytree(record(canned(FAULTY)), tmp_path / "copy")
    with replaying(folder) as http:
        (folder / "upstream.sse").unlink()
        assert chat(http).status_code == 410
    with pytest.raises(ValueError, match=r"upstream\.sse is missing"), tokenwire.replay(folder):
        pass


def test_a_local_model_s_answers_come_again_in_every_api(model_path, tmp_path):
    def answers(url):
        hello = {"model": STARTER, "messages": CHAT["messages"], "max_tokens": 4}
        with (
            openai.OpenAI(base_url=url, api_key="any") as client,
            anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="any") as claude,
        ):
            for stream in True, False:
                for api, request in [
                    (client.chat.completions, hello),
                    (client.responses, {"model": STARTER, "input": "Hello", "max_output_tokens": 16}),
                    (claude.messages, hello),
                ]:
                    with api.with_streaming_response.create(**request, stream=stream) as response:
                        yield response.headers["content-type"], response.read()

    with recording(tmp_path, "serve", STARTER, "--context", 256, "--parallel", 1) as recorder:
        first = list(answers(recorder.server.url))
    with tokenwire.replay(tmp_path) as url:
        assert list(answers(url)) == first

"""Bare captures, as people save them, behind `tokenwire.replay`."""

import json
from contextlib import suppress

import anthropic
import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenwire
from tests.support import cases
from tests.support.process import running
from tests.support.shared import SHARED, needs_shared
from tests.support.upstream import exact_stream
from tokenwire.core.errors import SetupError
from tokenwire.recording.replay.loading import load
from tokenwire.wire.framing.framer import Framer

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
STREAM = b"".join(exact_stream("Zoë")).replace(b"\\u00eb", "ë".encode())
WHOLE = json.dumps(tokenwire.accumulate(STREAM), indent=1).encode()
MESSAGE = (cases.FOLDER / "messages/start-without-usage.sse").read_bytes()
RESPONSE = (cases.FOLDER / "responses/item-id-changes.sse").read_bytes()


def saved(folder, name, data):
    (path := folder / name).parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path


def played(path):
    """The status, type and body that a capture is answered with."""
    answer = load([path]).tracks[0].answer()
    return answer.status, dict(answer.headers)[b"content-type"].decode(), b"".join(data for _, data in answer.reads)


def values(stream):
    return [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data: {")]


def test_each_faulty_case_goes_out_byte_for_byte_in_the_order_of_its_folder():
    with tokenwire.replay(cases.FOLDER) as url, httpx2.Client(base_url=url) as http:
        got = [http.post("/responses", json={"stream": True}).content for _ in range(4)]
    names = ["call-id-differs-at-end", "call-never-done", "calls-overlap", "completed-after-failed"]
    assert got == [cases.load(f"responses/{name}")[0] for name in names]
    for path in cases.FOLDER.rglob("*.sse"):
        assert played(path)[2] == path.read_bytes(), path


@needs_shared
def test_each_provider_s_capture_is_unchanged_and_on_its_own_route():
    rows = [line.split("\t") for line in (SHARED / "recordings/index.tsv").read_text().splitlines()[1:]]
    for name, _, endpoint, *_ in rows:
        path = SHARED / "recordings" / name
        assert played(path)[2] == path.read_bytes(), name
        assert any(route.endswith(endpoint.partition("?")[0].rpartition("/")[2]) for route in load([path]).routes), name


@needs_shared
def test_a_proxy_in_front_repairs_a_provider_s_capture_for_every_message():
    with running("replay", SHARED / "recordings/mistral/parallel.sse") as replay, running("proxy", replay.url) as proxy:
        assert [model.id for model in proxy.client.models.list()] == ["ministral-3b-2512"]
        for _ in range(2):
            with proxy.client.chat.completions.stream(**HELLO) as stream:
                calls = stream.get_final_completion().choices[0].message.tool_calls
            assert [(call.type, call.id) for call in calls] == [("function", "IIvsEe43s"), ("function", "clNYCxibI")]
        raw = replay.http.post("/chat/completions", json={**HELLO, "stream": True})
        assert "tool-type" in [finding.rule for finding in tokenwire.check(raw.content)]


def test_the_sdks_of_all_three_apis_take_one_url(tmp_path):
    paths = [saved(tmp_path, f"{place}.sse", data) for place, data in enumerate([MESSAGE, RESPONSE, STREAM])]
    with (
        tokenwire.replay(map(str, paths)) as url,
        openai.OpenAI(base_url=url, api_key="any") as client,
        anthropic.Anthropic(base_url=url, api_key="any") as claude,
    ):
        chunks = client.chat.completions.create(**HELLO, stream=True)
        assert [chunk.choices[0].delta.content for chunk in chunks] == ["", "Zoë", None]
        events = client.responses.create(model="m", input="Hello", stream=True)
        assert [event.type for event in events] == [value["type"] for value in values(RESPONSE)]
        events = claude.messages.create(**HELLO, max_tokens=9, stream=True)
        assert [event.type for event in events] == [value["type"] for value in values(MESSAGE)]
        assert "m" in [model.id for model in claude.models.list()]
        assert client.models.retrieve("org/any").id == "org/any"
        with pytest.raises(openai.NotFoundError, match="There are answers for: POST /v1/messages, POST /v1/resp"):
            client.embeddings.create(model="m", input="Hello")


@pytest.mark.parametrize("in_order", [False, True])
def test_captures_come_in_natural_order_and_start_over(tmp_path, in_order):
    for turn in (10, 2, 1):
        saved(tmp_path, f"turn-{turn}.sse", b"".join(exact_stream(str(turn))))
    with tokenwire.replay(tmp_path, in_order=in_order) as url, httpx2.Client(base_url=url) as http:
        bodies = [http.post("/chat/completions", json={"stream": True}).content for _ in range(4)]
    assert [values(body)[1]["choices"][0]["delta"]["content"] for body in bodies] == ["1", "2", "10", "1"]


def test_a_request_gets_the_kind_that_it_asks_for_if_there_is_one(tmp_path, caplog):
    stream, whole = saved(tmp_path, "a.sse", STREAM), saved(tmp_path, "b.json", WHOLE)
    with tokenwire.replay(tmp_path) as url, httpx2.Client(base_url=url) as http:
        got = [http.post("/chat/completions", json={"stream": each}).content for each in (False, False, True)]
    assert (got, caplog.text) == ([whole.read_bytes()] * 2 + [STREAM], "")
    with tokenwire.replay(stream) as url:
        assert httpx2.post(f"{url}/chat/completions", json=HELLO).content == STREAM


def test_an_sdk_gets_the_kind_that_it_can_read(tmp_path, caplog):
    paths = [saved(tmp_path, f"{place}.sse", data) for place, data in enumerate([MESSAGE, RESPONSE, STREAM])]
    with (
        tokenwire.replay(paths) as url,
        openai.OpenAI(base_url=url, api_key="any") as client,
        anthropic.Anthropic(base_url=url, api_key="any") as claude,
    ):
        assert client.chat.completions.create(**HELLO).choices[0].message.content == "Zoë"
        assert client.responses.create(model="m", input="Hello").status == "completed"
        assert claude.messages.create(**HELLO, max_tokens=9).to_dict() == tokenwire.accumulate(MESSAGE)
    assert "The stream is sent as a whole answer." in caplog.text
    with tokenwire.replay(saved(tmp_path, "a.json", WHOLE)) as url, openai.OpenAI(base_url=url, api_key="a") as client:
        chunks = client.chat.completions.create(**HELLO, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices) == "Zoë"


def test_a_failed_stream_is_no_whole_answer(tmp_path):
    with (
        tokenwire.replay(saved(tmp_path, "a.sse", exact_stream("Hi")[0])) as url,
        openai.OpenAI(base_url=url, api_key="any") as client,
        pytest.raises(openai.UnprocessableEntityError, match="ask for it with stream=true"),
    ):
        client.chat.completions.create(**HELLO)


def test_a_folder_s_other_files_are_left_out(tmp_path):
    for name, data in {"a.sse": STREAM, "a.json": WHOLE, "b.json": json.dumps(HELLO).encode(), ".c.sse": b""}.items():
        saved(tmp_path, name, data)
    saved(tmp_path, "deeper/d.json", WHOLE)
    (tmp_path / "loop").symlink_to(tmp_path)
    playlist = load([tmp_path])
    assert list(dict.fromkeys(track.source.name for track in playlist.tracks)) == ["a.sse", "d.json"]
    (note,) = playlist.notes
    assert "b.json is not a capture: This seems to be a request" in note


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.decode().encode("utf-8-sig"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200 \r\nContent-Length: 3\r\n\r\n" + data,
    ],
)
@pytest.mark.parametrize(("data", "kind"), [(STREAM, "text/event-stream"), (WHOLE, "application/json")])
def test_what_saving_added_is_undone(tmp_path, save, data, kind):
    assert played(saved(tmp_path, "capture", save(data))) == (200, kind, data)


def test_spaces_on_blank_lines_and_a_prompt_after_json_are_dropped(tmp_path):
    assert played(saved(tmp_path, "a", STREAM.replace(b"\n", b" \t\n")))[2] == STREAM
    assert json.loads(played(saved(tmp_path, "b", WHOLE + b"\nme@box:~$ "))[2]) == json.loads(WHOLE)


@pytest.mark.parametrize("stream", [STREAM, MESSAGE, RESPONSE])
@pytest.mark.parametrize("save", [json.dumps, lambda events: "\n".join(map(json.dumps, events))])
def test_events_that_were_saved_as_json_become_a_stream_again(tmp_path, stream, save):
    _, kind, body = played(saved(tmp_path, "events.json", save(values(stream)).encode()))
    assert (kind, values(body)) == ("text/event-stream", values(stream))
    assert [each.rule for each in tokenwire.check(body, live=True)] == [each.rule for each in tokenwire.check(stream)]


def test_loading_parses_only_the_start_of_a_long_stream(tmp_path, monkeypatch):
    fed, feed = [], Framer.feed
    monkeypatch.setattr(Framer, "feed", lambda framer, data: (fed.append(len(data)), feed(framer, data)))
    long = b"".join(exact_stream(*["Zoë"] * 10_000))
    assert played(saved(tmp_path, "a.sse", long))[2] == long
    assert 0 < sum(fed) < len(long) / 10


def test_a_lost_last_blank_line_is_named(tmp_path):
    (note,) = load([saved(tmp_path, "a.sse", MESSAGE[:-1])]).notes
    assert "does not end with a blank line" in note


def test_a_head_gives_the_status_and_only_the_safe_headers(tmp_path):
    head = ["HTTP/1.1 429 Slow down", "Retry-After: 7", "Set-Cookie: id=1", "Location: /there", "Bad name: 1"]
    head += ["Content-Encoding: gzip", "Access-Control-Allow-Origin: *", "Content-Type: text/html", "", "<p>Later"]
    with tokenwire.replay(saved(tmp_path, "a.http", "\r\n".join(head).encode())) as url:
        response = httpx2.post(f"{url}/responses", json={})
    assert (response.status_code, response.text, response.headers["retry-after"]) == (429, "<p>Later", "7")
    assert set(response.headers) == {"retry-after", "content-type", "date", "transfer-encoding", "x-request-id"}


@pytest.mark.parametrize(("code", "status"), [(503, 503), ("invalid_api_key", 400)])
def test_an_error_that_was_saved_without_a_head_is_still_an_error(tmp_path, code, status):
    error = json.dumps({"error": {"message": "No.", "code": code}}).encode()
    assert played(saved(tmp_path, "error.json", error)) == (status, "application/json", error)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "it is empty"),
        (b"<html>", "an HTML or XML page"),
        (json.dumps(HELLO).encode(), "a request, and not its answer"),
        (STREAM.decode().encode("cp1252"), "ANSI code page"),
        (b"\x1f\x8b\x08\x00\x00", "gzip"),
    ],
)
def test_what_is_no_capture_is_refused_by_name(tmp_path, data, reason):
    saved(tmp_path, "a.sse", data)
    with pytest.raises(ValueError, match=f"a.sse is not a capture: .*{reason}"), tokenwire.replay(tmp_path):
        pass


FRAGMENTS = [b"HTTP/1.1 500\n", b"a: b\n", b"\n", b"\r\n", b"data: ", b"event: error\n", b"[", b"\xff", b"\0", b"{}"]


@given(parts=st.lists(st.sampled_from([*FRAGMENTS, b'{"choices":[]}', b'{"type":"message_stop"}', b'{"error":1}'])))
def test_any_file_is_played_or_refused(tmp_path_factory, parts):
    with suppress(SetupError):
        assert 200 <= played(saved(tmp_path_factory.getbasetemp(), "any", b"".join(parts)))[0] < 600

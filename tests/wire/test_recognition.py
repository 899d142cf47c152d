"""What holds across the APIs: telling them apart, other kinds of input, keep-alives, and what follows the end."""

import gzip
import json
import zlib

import pytest

import tokenwire
from tests.wire import streams as chat
from tests.wire.messages import events as messages
from tests.wire.streams import fired, outcome, repaired
from tokenwire.wire.repair import Repairer


def _responses():
    response = {"id": "resp_1", "object": "response", "status": "completed", "model": "m", "created_at": 1}
    part = {"type": "output_text", "text": "Hi", "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    return repaired(json.dumps({**response, "output": [item]}).encode())


STREAMS = {
    "chat": chat.stream(chat.chunk(chat.ROLE), chat.text("Hi"), chat.chunk(finish="stop"), chat.DONE),
    "responses": _responses(),
    "messages": messages.stream(
        messages.START, *messages.block(0, messages.TEXT, "Hi"), messages.ending(), messages.STOP
    ),
}
each_api = pytest.mark.parametrize("api", STREAMS)


def api_of(answer):
    return "chat" if "choices" in answer else "responses" if "output" in answer else "messages"


@each_api
def test_the_api_is_told_however_the_stream_starts_or_ends(api):
    data = STREAMS[api]
    starts = (b"", b": hi\n\n", b'event: ping\ndata: {"type":"ping"}\n\n', b'data: {"type":"news"}\n\n')
    lines = b"\n".join(line[6:] for line in data.split(b"\n") if line.startswith(b"data: {"))
    whole = json.dumps(tokenwire.accumulate(data), indent=1).encode()
    for each in (*(start + data for start in starts), lines, whole, data.split(b"\n\n", 1)[1]):
        answer = tokenwire.accumulate(each)
        assert api_of(answer) == api and '"Hi"' in json.dumps(answer)
    for cut in (data[:80], data[data.index(b"data:") :][:50], data[:-200]):
        answer, error = outcome(cut)
        assert (api_of(answer), error["code"]) == (api, "stream_truncated")


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat", {"error": {"message": "Busy."}}),
        ("messages", messages.ERROR),
        ("responses", {**messages.ERROR, "sequence_number": 0}),
        ("responses", {"type": "error", "code": None, "message": "Busy.", "param": None}),
    ],
)
def test_an_error_alone_tells_the_api_and_is_an_error_in_any(api, event):
    for data in (json.dumps(event).encode(), chat.stream(event), b"event: error\n" + chat.stream(event)):
        answer, error = outcome(data)
        assert (api_of(answer), error["message"]) == (api, "Busy.")
        for named in STREAMS:
            with pytest.raises(tokenwire.StreamError, match="Busy") as failure:
                tokenwire.accumulate(data, api=named)
            assert api_of(failure.value.partial) == named


@each_api
def test_naming_the_api(api):
    assert tokenwire.check(STREAMS[api], api=api) == []
    for other in STREAMS.keys() - {api}:
        (finding,) = tokenwire.check(STREAMS[other], api=api)
        assert finding.rule == "unreadable" and f"a stream of {other}" in finding.actual.lower()
    with pytest.raises(ValueError, match="one of chat, "):
        tokenwire.accumulate(STREAMS[api], api="gemini")


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_the_request_may_be_emptied_before_the_first_event(api, named):
    repairer = Repairer(request := {"model": "asked", "messages": []}, api=api if named else None)
    request.clear()
    assert b'"asked"' in repairer.feed(STREAMS[api].replace(b'"model"', b'"other"'))


GEMINI = {"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]}
_LENGTHS = (100).to_bytes(4) + (40).to_bytes(4)
FOREIGN = [
    ("Gemini", chat.stream(GEMINI, GEMINI).replace(b"\n", b"\r\n")),
    ("Gemini", json.dumps([GEMINI] * 300, indent=2).encode()),
    ("Gemini", chat.stream(GEMINI, {"error": {"message": "Busy."}})),
    ("Ollama", b'{"model":"m","message":{"role":"assistant","content":"Hi"},"done":false}\n' * 2),
    ("Cohere", b'event: message-start\ndata: {"type":"message-start","id":"1"}\n\ndata: [DONE]\n\n'),
    ("Bedrock", b'{"messageStart":{"role":"assistant"}}\n{"contentBlockDelta":{"delta":{"text":"Hi"}}}\n'),
    ("Bedrock", _LENGTHS + zlib.crc32(_LENGTHS).to_bytes(4) + b"\x0b:event-type\x07\x00\x05chunk"),
    ("MCP", b'event: message\ndata: {"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"No."}}\n\n'),
    ("MCP", b"event: endpoint\ndata: /messages?session_id=1\n\n"),
    ("Vercel", chat.stream({"type": "start"}, {"type": "text-delta", "delta": "Hi"}, chat.DONE)),
    ("HTML", b"<!DOCTYPE html>\n<html><body>Bad gateway</body></html>\n"),
    ("HTML", b"<html><style>\nbody\n{ color: red }\n</style></html>\n"),
    ("gzip", gzip.compress(STREAMS["chat"])),
    ("a request", b'{"model":"m","messages":[]}'),
    ("other JSON", chat.stream(*[{"price": 3}] * 300)),
]


@pytest.mark.parametrize(("kind", "data"), FOREIGN, ids=[each[0] for each in FOREIGN])
def test_another_kind_of_input_gets_one_message(kind, data):
    (finding,) = tokenwire.check(data)
    assert finding.rule == "unreadable" and kind in finding.actual
    assert kind in outcome(data)[1]["message"]
    assert kind.encode() in b"".join(tokenwire.repair(data))


def test_the_accumulator_names_another_kind_too():
    accumulator = tokenwire.Accumulator()
    with pytest.raises(tokenwire.StreamError, match="Gemini"):
        accumulator.add(GEMINI)
        accumulator.result()


WRAPPED = [
    b"", b": ping", b":", b": OPENROUTER PROCESSING", b': ping {"at": 1}', b"event: ping", b"data: : ping", b"PING",
    b'data: {"type": "ping"}', b"keep-alive", b"[heartbeat]", b"ping - 2026-01-01 10:00:00", b"retry: 3000", b"{}",
    b'{"message": "ping"}', b'{"event": "heartbeat", "ts": 1}', b'{"ping": true}', b'": ping"',
]  # fmt: skip


@each_api
@pytest.mark.parametrize("wrapped", WRAPPED)
def test_a_keep_alive_is_no_failure(api, wrapped):
    keep_alive = b"data: " + wrapped + b"\n\n"
    data = keep_alive + STREAMS[api].replace(b"\n\n", b"\n\n" + keep_alive)
    assert repaired(data) == STREAMS[api]
    assert fired(data) == {"event-not-a-chunk" if api == "chat" else "event-empty"}


@each_api
def test_what_follows_the_end_is_a_finding(api):
    data = STREAMS[api]
    error = {"error": {"message": "Busy."}}
    for tail in (data, chat.stream(error), json.dumps(error).encode(), b"upstream connect error\n"):
        findings = {finding.rule: finding.event for finding in tokenwire.check(data + tail)}
        assert findings["after-end"] == data.count(b"data: ") + 1
    assert repaired(data + data) == data


@each_api
@pytest.mark.parametrize("prompt", ["me@host:~$ ", "[me@host ~]$ \n", "PS C:\\Users\\Zoë> ", "{~} % exit\n", "%\n"])
def test_a_shell_s_prompt_is_not(api, prompt):
    saved = STREAMS[api] + prompt.encode("cp1252")
    assert (tokenwire.check(saved), b"".join(tokenwire.repair(saved))) == ([], STREAMS[api])


def test_only_check_reads_past_done_and_not_for_ever():
    def pieces(read):
        yield STREAMS["chat"]
        while True:
            read.append(None)
            yield b": ping\n"

    read = []
    assert b"".join(tokenwire.repair(pieces(read))) == STREAMS["chat"] and tokenwire.accumulate(pieces(read))
    assert not read
    assert tokenwire.check(pieces(read)) == [] and read


@pytest.mark.parametrize(
    ("asked", "field"), [({}, "choices"), ({"max_tokens": 9, "n": 1}, "choices"), ({"max_tokens": 9}, "content")]
)
def test_a_lone_error_is_read_as_chat_if_the_request_can_only_be_chat_s(asked, field):
    with pytest.raises(tokenwire.StreamError) as failure:
        tokenwire.accumulate(b'data: {"type":"error","error":{"message":"Busy."}}\n\n', {"messages": [], **asked})
    assert field in failure.value.partial

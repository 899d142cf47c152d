"""`--record`, from the installed command."""

import gzip
import json
import os
import stat
import threading
from base64 import b64encode
from itertools import product

import httpx2
import pytest
from click.testing import CliRunner

from bench.streams import BY_ROUTE
from tests.recording.recorded import CHAT, bearer, files, recording
from tests.support.process import STARTER, eventually, running, tokenwire
from tests.support.upstream import (
    DIE,
    DONE,
    HANG,
    Reply,
    call_chunk,
    chunk,
    event,
    exact_stream,
    json_reply,
    refusing,
    scripted,
)
from tokenwire import accumulate
from tokenwire.cli.main import main
from tokenwire.recording.reading import list_recordings

EXACT = exact_stream("Hel", "lo")
# Its call has no index, and it ends as if there were no call.
FAULTY = [
    chunk("", role="assistant"),
    call_chunk(None, "{}", name="look"),
    chunk(finish="stop"),
    DONE,
]


@pytest.fixture(scope="module", autouse=True)
def _own_environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
        yield


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return os.environ | {"TOKENWIRE_HOME": str(tmp_path_factory.mktemp("home"))}


@pytest.fixture(scope="module")
def upstream():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory, home):
    with recording(tmp_path_factory.mktemp("record") / "new", "proxy", upstream.url, env=home) as started:
        yield started


def test_an_exchange_keeps_each_body_in_a_plain_file_that_only_its_owner_reads(proxy, upstream):
    upstream.answer(Reply(FAULTY))
    answer, recorded = proxy.ask()
    saved, exchange = files(recorded), recorded.exchange
    assert json.loads(saved.pop("exchange.json"))["version"] == 1
    assert saved == {"request.json": upstream.last.body, "upstream.sse": b"".join(FAULTY), "client.sse": answer.content}
    assert (exchange.model, exchange.outcome, exchange.fault) == ("m", "ok", True)
    assert (exchange.response.status, exchange.response.ending) == (200, "complete")
    assert proxy.server.logged(exchange.id)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in recorded.folder.iterdir()}
    assert (modes, {stat.S_IMODE(path.stat().st_mode) for path in (proxy.folder, recorded.folder)}) == (
        {0o600},
        {0o700},
    )


def test_the_findings_are_those_that_check_makes_of_the_folder(proxy, upstream):
    upstream.answer(Reply(FAULTY))
    answer, recorded = proxy.ask()
    report = json.loads(tokenwire("check", recorded.folder, "--format", "json").stdout)
    found = {(each.rule, each.event) for each in recorded.exchange.upstream.findings}
    assert len(found) >= 2
    assert found == {(each["rule"], each["event"]) for each in report["findings"]}
    assert tokenwire("repair", recorded.folder).stdout == answer.text
    folded = json.loads(tokenwire("accumulate", recorded.folder / "upstream.sse").stdout)
    assert folded["choices"][0]["finish_reason"] == "tool_calls"
    assert "Give a file, or the folder of one recorded exchange" in tokenwire("check", proxy.folder).stderr


@pytest.mark.parametrize(
    ("sent", "rule"),
    [
        (b"".join(EXACT).replace(b"\n", b"\r"), "sse-line-ending"),
        (b"".join(each[6:-1] for each in EXACT[:-1]), "not-a-stream"),
        (b"".join(EXACT).replace(b"Hel", b"H\xffl"), "json-nonstandard"),
    ],
)
def test_a_folder_s_faults_are_the_server_s_and_no_editor_s(proxy, upstream, sent, rule):
    upstream.answer(Reply([sent]))
    _, recorded = proxy.ask()
    report = json.loads(tokenwire("check", recorded.folder, "--format", "json").stdout)
    found = {each["rule"] for each in report["findings"]}
    assert rule in found
    assert found == {each.rule for each in recorded.exchange.upstream.findings}


def test_a_folder_is_checked_in_the_api_that_was_asked(proxy, upstream):
    upstream.answer(Reply([b'event: message_start\ndata: {"type":"message_start","message":{}}\n\n']))
    _, recorded = proxy.ask()
    (finding,) = recorded.exchange.upstream.findings
    assert finding.actual in tokenwire("check", recorded.folder).stderr


def test_a_folder_is_checked_against_its_own_request(proxy, upstream):
    upstream.answer(Reply(EXACT))
    _, recorded = proxy.ask(CHAT | {"stream_options": {"include_usage": True}})
    assert "usage-missing" in tokenwire("check", recorded.folder).stdout
    assert "usage-missing" not in tokenwire("check", recorded.folder / "upstream.sse").stdout


def test_each_read_keeps_its_time_and_its_size(proxy, upstream):
    seen = threading.Event()
    upstream.answer(Reply([b"".join(EXACT[:2]), seen, 0.05, b"".join(EXACT[2:])]))
    with proxy.server.http.stream("POST", "/chat/completions", json=CHAT) as answer:
        for _ in answer.iter_raw():
            seen.set()
    recorded = proxy.find(answer.headers["x-request-id"])
    (early, first), (late, second) = recorded.reads(recorded.exchange.upstream.response.body)
    assert (first, second) == (b"".join(EXACT[:2]), b"".join(EXACT[2:]))
    assert 0 < early <= late - 0.04
    assert not recorded.exchange.fault


def test_a_translated_exchange_keeps_both_requests_and_both_answers(proxy, upstream):
    upstream.answer(Reply(FAULTY))
    answer, recorded = proxy.ask(CHAT | {"max_tokens": 9}, "/messages")
    saved, attempt = files(recorded), recorded.exchange.upstream
    assert (recorded.exchange.request.path, attempt.request.path) == ("/v1/messages", "/v1/chat/completions")
    assert (saved["upstream-request.json"], saved["upstream.sse"]) == (upstream.last.body, b"".join(FAULTY))
    assert saved["client.sse"] == answer.content
    assert any(each.repaired for each in attempt.findings)


def test_a_compressed_answer_is_kept_as_text(proxy, upstream):
    upstream.answer(Reply([gzip.compress(b"".join(EXACT))], headers={"Content-Encoding": "gzip"}))
    _, recorded = proxy.ask()
    assert files(recorded)["upstream.sse"] == b"".join(EXACT)
    assert "content-encoding" not in recorded.exchange.upstream.response.headers


@pytest.mark.parametrize(
    ("path", "reply", "name", "fault"),
    [
        ("/embeddings", json_reply({"data": []}), "upstream.json", False),
        ("/audio/speech", Reply([b"\xff\xfb\x00"], content_type="audio/mpeg"), "upstream.bin", False),
        ("/chat/completions", json_reply({"choices": [{"message": {"content": "Hi"}}]}), "upstream.json", True),
        ("/chat/completions", Reply([b"<h1>Busy</h1>"], 503, "text/html"), "upstream.txt", True),
    ],
)
def test_answers_that_are_no_streams(proxy, upstream, path, reply, name, fault):
    upstream.answer(reply)
    answer, recorded = proxy.ask(CHAT | {"stream": False}, path)
    assert files(recorded)[name] == reply.body[0]
    assert recorded.read(recorded.exchange.response.body) == answer.content
    assert (recorded.exchange.upstream.response.status, recorded.exchange.fault) == (reply.status, fault)


def test_a_cut_stream_says_who_cut_it(proxy, upstream):
    upstream.answer(Reply([*EXACT[:2], DIE]))
    _, recorded = proxy.ask()
    exchange = recorded.exchange
    assert files(recorded)["upstream.sse"] == b"".join(EXACT[:2])
    assert (exchange.upstream.response.ending, exchange.response.ending, exchange.outcome) == (
        "cut",
        "complete",
        "error",
    )

    upstream.answer(Reply([*EXACT[:2], HANG]))
    with proxy.server.http.stream("POST", "/chat/completions", json=CHAT) as answer:
        next(answer.iter_raw())
    exchange = proxy.find(answer.headers["x-request-id"]).exchange
    assert (exchange.upstream.response.ending, exchange.response.ending) == ("abandoned", "abandoned")
    assert (exchange.outcome, exchange.fault) == ("disconnected", False)


def test_a_client_that_leaves_before_any_answer(proxy, upstream):
    upstream.answer(Reply(before=[HANG]))
    with pytest.raises(httpx2.ReadTimeout):
        proxy.server.http.post("/chat/completions", json=CHAT, headers={"x-request-id": "early"}, timeout=0.5)
    recorded = proxy.find("early")
    assert (recorded.exchange.response, recorded.exchange.outcome) == (None, "disconnected")
    assert "holds no answer" in tokenwire("accumulate", recorded.folder).stderr


def test_an_answer_that_outlives_its_connection_is_recorded_to_its_end(proxy, upstream):
    left = threading.Event()
    upstream.answer(Reply([*EXACT[:2], left, *EXACT[2:]]))
    headers = dict.fromkeys(["tokenwire-stream-key", "x-request-id"], "one-name-for-both")
    with proxy.server.http.stream("POST", "/chat/completions", json=CHAT, headers=headers) as answer:
        next(answer.iter_raw())
    left.set()
    assert files(proxy.find("one-name-for-both"))["upstream.sse"] == b"".join(EXACT)
    rest, resumed = proxy.ask(headers={"tokenwire-stream-key": "one-name-for-both", "tokenwire-stream-after": "2"})
    assert (files(resumed)["client.sse"], resumed.exchange.attempts) == (rest.content, [])
    assert resumed.exchange.request.headers["tokenwire-stream-after"] == "2"


def test_a_background_response_keeps_its_upstreams_whole_answer(proxy, upstream):
    queued = threading.Event()
    upstream.answer(Reply([*EXACT[:2], queued, *EXACT[2:]]))
    answer = proxy.server.http.post("/responses", json={"model": "m", "input": "Hi", "background": True})
    queued.set()
    saved = files(proxy.find(answer.headers["x-request-id"]))
    assert (saved["client.json"], saved["upstream.sse"]) == (answer.content, b"".join(EXACT))


def test_ids_may_repeat_or_look_like_paths(proxy, upstream):
    ids = ["..", "Same", "same", "same", "a:b"]
    upstream.answer(Reply(EXACT))
    for request_id in ids:
        proxy.server.http.post("/chat/completions", json=CHAT, headers={"x-request-id": request_id})
    proxy.ask()

    def found():
        return [each.exchange.id for each in list_recordings(proxy.folder) if each.exchange.id in ids]

    assert eventually(lambda: len(found()) == len(ids) and found()) == ids
    assert [path.name for path in proxy.folder.parent.iterdir()] == ["new"]


@pytest.mark.parametrize(("key", "status"), [("sk-caller/0123456789", 401), ("hunter2", 401), ("hunter2", 200)])
def test_a_callers_secrets_stay_out(proxy, upstream, key, status):
    error = {"error": {"message": f"Incorrect key: {key}."}}
    body = json.dumps(error).replace("/", "\\/").encode() if status == 401 else event(error)
    upstream.answer(Reply([body[:38], 0.02, body[38:]], status, headers={"Set-Cookie": "s=from-the-upstream"}))
    headers = bearer(key) | {"cookie": "id=in-a-cookie", "x-custom": "in-a-header"}
    _, recorded = proxy.ask(CHAT | {"api_key": "in-the-body"}, "/chat/completions?key=in-the-query&beta=true", headers)
    saved = b"".join(files(recorded).values())
    for secret in key[-7:], "from-the-upstream", "in-a-cookie", "in-a-header", "in-the-body", "in-the-query":
        assert secret.encode() not in saved
    assert recorded.exchange.request.query == "key=redacted&beta=true"
    masked = recorded.exchange.upstream.response.body
    assert (masked.redacted, masked.size) == (True, len(body))


def test_the_secrets_of_an_image_s_url_stay_out(proxy, upstream):
    url = "https://me:%s@images.invalid/a.png?author=shakespeare&X-Amz-Signature=%s&response-type=image-of-a-cat.png"
    password, signature = "pass-of-the-bucket", "0123456789abcdef%2F0123"
    upstream.answer(json_reply({"error": {"message": f"Cannot fetch {url % (password, signature)}"}}, 400))
    part = {"type": "image_url", "image_url": {"url": url % (password, signature)}}
    _, recorded = proxy.ask(CHAT | {"messages": [{"role": "user", "content": [part]}]})
    saved = files(recorded)
    for name in ("request.json", "upstream.json", "client.json"):
        assert url % ("*" * len(password), "*" * len(signature)) in saved[name].decode()


def test_a_token_that_is_sent_as_a_user_s_name_stays_out(proxy, upstream):
    token = b"token-0123456789abcdef"
    upstream.answer(json_reply({"error": {"message": f"No such user: {token.decode()}"}}, 401))
    _, recorded = proxy.ask(headers={"authorization": f"Basic {b64encode(token + b':x').decode()}"})
    assert b"user: " + b"*" * len(token) in files(recorded)["upstream.json"]
    assert token not in b"".join(files(recorded).values())


def test_a_placeholder_key_does_not_garble_an_answer(proxy, upstream):
    upstream.answer(Reply(stream := exact_stream("Ask ollama anything")))
    for key in "ollama", "anything":
        assert files(proxy.ask(headers=bearer(key))[1])["upstream.sse"] == b"".join(stream)


def test_failover_keeps_every_attempt_and_no_secret_of_an_upstream(upstream, tmp_path, home):
    with refusing() as nowhere:
        login = upstream.url.replace("//", "//user:url-password@") + "?sig=url-signature"
        (config := tmp_path / "tokenwire.toml").write_text(
            f'[server]\nrecord = "traffic"\nrecord_only = "faults"\nrecord_limit = "5MB"\n'
            f'[models.down]\nurl = "{nowhere}"\n[models.busy]\nurl = "{login}"\n'
            f'[models.up]\nurl = "{upstream.url}"\napi_key_env = "UP"\n[aliases]\nm = ["down", "busy", "up"]\n'
        )
        refusal = {"error": {"message": "Not url-password, url-signature or upstream-key"}}
        upstream.answer(Reply(EXACT), json_reply(refusal, 503), Reply(EXACT))
        with running(
            "serve", "--config", config, "--api-key", "server-key", env=home | {"UP": "upstream-key"}
        ) as server:
            assert f"Recording exchanges with a fault, prompts included, in {tmp_path}/traffic" in server.banner()
            assert server.http.post("/chat/completions", json=CHAT).status_code == 401
            asked = CHAT | {"user": "server-key"}
            for model in "up", "m":
                server.http.post("/chat/completions", json=asked | {"model": model}, headers=bearer("server-key"))
    (recorded,) = list_recordings(tmp_path / "traffic")
    down, busy, up = recorded.exchange.attempts
    assert (down.response, busy.response.status, up) == (None, 503, recorded.exchange.upstream)
    assert down.error.startswith("Cannot reach the upstream")
    assert (busy.response.body.file, recorded.read(up.response.body)) == ("upstream-2.json", b"".join(EXACT))
    saved = b"".join(files(recorded).values())
    assert b"Not ************, ************* or ************" in saved
    for secret in b"url-password", b"url-signature", b"upstream-key", b"server-key":
        assert secret not in saved


def test_a_token_in_the_upstreams_path_stays_out(tmp_path, home):
    with refusing() as nowhere:
        url = nowhere.replace("/v1", "/gateway/0123456789abcdef0123/v1")
        with recording(tmp_path, "proxy", url, env=home) as proxy:
            answer, recorded = proxy.ask()
    assert (answer.status_code, recorded.exchange.upstream.request.path) == (502, "/v1/chat/completions")
    assert b"0123456789abcdef" not in b"".join(files(recorded).values())


@pytest.mark.parametrize("spoken", BY_ROUTE)
def test_every_api_is_recorded_from_every_upstream(upstream, tmp_path, home, spoken):
    sent = BY_ROUTE[spoken](["Hel", "lo"]).events
    with_usage = CHAT | {"stream_options": {"include_usage": True}}
    bodies = {"/chat/completions": with_usage, "/messages": CHAT | {"max_tokens": 9}, "/responses": {"input": "Hi"}}
    speaks = spoken.split("/")[1]
    with recording(tmp_path, "proxy", upstream.url, "--speaks", speaks, env=home) as proxy:
        for path, streamed in product(bodies, (True, False)):
            # A relayed request that is not streamed gets a whole answer. Translation always asks for a stream.
            whole = path == spoken and not streamed
            upstream.answer(reply := json_reply(accumulate(b"".join(sent))) if whole else Reply(sent))
            answer, recorded = proxy.ask(bodies[path] | {"model": "m", "stream": streamed}, path)
            exchange, attempt = recorded.exchange, recorded.exchange.upstream
            assert (answer.status_code, exchange.outcome, exchange.fault) == (200, "ok", False)
            assert (attempt.request.path, recorded.read(attempt.request.body)) == ("/v1" + spoken, upstream.last.body)
            assert recorded.read(attempt.response.body) == b"".join(reply.body)
            assert recorded.read(exchange.response.body) == answer.content
            assert "Hello" in CliRunner().invoke(main, ["accumulate", str(recorded.folder)]).stdout


def test_a_request_that_is_sent_again_keeps_the_refusal(proxy, upstream):
    refusal = json_reply({"error": {"message": "Unrecognized request argument supplied: stream_options"}}, 400)
    upstream.answer(refusal, Reply(EXACT))
    answer, recorded = proxy.ask({"model": "picky", "input": "Hi", "stream": True}, "/responses")
    saved = files(recorded)
    assert (answer.status_code, recorded.exchange.fault) == (200, True)
    assert (saved["upstream-1.json"], saved["upstream.sse"]) == (refusal.body[0], b"".join(EXACT))
    assert [b"stream_options" in saved[name] for name in ("upstream-1-request.json", "upstream-request.json")] == [
        True,
        False,
    ]


def test_a_request_that_never_reaches_an_upstream_is_kept_as_it_came(proxy):
    answer = proxy.server.http.post("/messages", content=b'{"model": \xff', headers={"x-request-id": "broken"})
    recorded = proxy.find("broken")
    assert (answer.status_code, recorded.exchange.fault, recorded.exchange.attempts) == (400, True, [])
    assert files(recorded)["request.json"] == b'{"model": \xff'


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--record-only", "faults"], "--record-only needs a folder to record to"),
        (["--record", __file__], "it is not a folder"),
        (["--record", "unused", "--record-limit", "5"], "--record-limit: '5' is no size of 1 MiB or more"),
    ],
)
def test_a_mistake_in_the_flags_is_named(upstream, flags, message):
    result = tokenwire("proxy", upstream.url, "--port", 0, *flags)
    assert (result.returncode, message in result.stderr) == (1, True)


@pytest.mark.usefixtures("model_path")
def test_a_local_model_keeps_its_rendered_prompt(tmp_path):
    with recording(tmp_path, "serve", STARTER, "--context", 256, "--parallel", 1, "--threads", 1) as local:
        asked = CHAT | {"model": STARTER, "max_tokens": 3}
        answer, recorded = local.ask(asked)
        rendered = local.server.http.post(local.server.root + "/apply-template", json=asked).json()["prompt"]
        assert files(recorded)["prompt.txt"].decode() == rendered
        assert (files(recorded)["client.sse"], recorded.exchange.upstream) == (answer.content, None)
        assert tokenwire("check", recorded.folder).returncode == 0
        answer, recorded = local.ask({"model": STARTER, "input": "Far too long. " * 100}, "/responses")
        assert (answer.status_code, recorded.exchange.fault) == (400, True)
        assert files(recorded)["prompt.txt"].count(b"Far too long.") == 100

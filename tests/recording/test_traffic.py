"""The routes behind the page's Traffic tab."""

import hashlib
import os

import pytest

from tests.recording.recorded import CHAT, Recorder, bearer, files, recording
from tests.support.process import running
from tests.support.upstream import HANG, Reply, chunk, exact_stream, scripted

EXACT = exact_stream("Hi")
FAULTY = [chunk("Hi"), chunk(finish="eos")]


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
    with scripted() as started:
        started.answer(Reply(EXACT))
        yield started


def names(listing):
    return [each["name"] for each in listing.json()["exchanges"]]


def test_a_key_sees_only_its_own_even_after_a_restart(upstream, tmp_path):
    command = tmp_path / "traffic", "proxy", upstream.url, "--api-key", "ann", "--api-key", "bob"
    with recording(*command) as proxy:
        upstream.answer(Reply(EXACT), Reply(FAULTY))
        _, exact = proxy.ask(headers=bearer("ann") | {"x-api-key": "a second credential"})
        _, faulty = proxy.ask(headers=bearer("ann"))
        _, bobs = proxy.ask(headers=bearer("bob"))
    assert hashlib.sha256(b"ann").hexdigest()[:16] not in files(exact)["exchange.json"].decode()
    first, second = exact.folder.name, faulty.folder.name
    with recording(*command) as proxy:
        assert proxy.traffic().status_code == proxy.traffic(f"/{first}").status_code == 401
        assert names(listing := proxy.traffic(key="ann")) == [second, first]
        assert (listing.json()["others"], listing.json()["exchanges"][0]["fault"]) == (0, True)
        assert names(proxy.traffic(key="bob")) == [bobs.folder.name]
        assert names(proxy.traffic(key="ann", faults=1)) == [second]
        assert (names(page := proxy.traffic(key="ann", limit=1)), page.json()["more"]) == ([second], True)
        assert names(proxy.traffic(key="ann", before=second)) == [first]
        assert proxy.traffic(key="ann", limit="all").status_code == 400

        manifest = proxy.traffic(f"/{second}", "ann").json()
        file = manifest["attempts"][manifest["upstream"]]["response"]["body"]["file"]
        assert proxy.traffic(f"/{second}/{file}", "ann").content == b"".join(FAULTY)
        (faulty.folder / "notes.txt").write_text("no body")
        for path, key in (
            (second, "bob"),
            (f"{second}/{file}", "bob"),
            (f"{second}/notes.txt", "ann"),
            ("%2E%2E", "ann"),
        ):
            assert proxy.traffic(f"/{path}", key).json()["error"]["code"] == "exchange_not_found"


def test_a_forwarded_key_is_private_and_a_placeholder_is_not(upstream, tmp_path):
    with recording(tmp_path / "traffic", "proxy", upstream.url) as proxy:
        _, forwarded = proxy.ask(headers=bearer("ann"))
        assert (names(listing := proxy.traffic()), listing.json()["others"]) == ([], 1)
        assert names(proxy.traffic(key="ann")) == [forwarded.folder.name]
    own_key = os.environ | {"TOKENWIRE_UPSTREAM_KEY": "the-proxys-own"}
    with recording(tmp_path / "traffic", "proxy", upstream.url, env=own_key) as proxy:
        _, placeholder = proxy.ask(headers=bearer("unused"))
        assert (names(proxy.traffic()), names(proxy.traffic(key="bob"))) == ([placeholder.folder.name], [])


def test_the_page_gets_the_upstreams_bytes_without_recording(upstream, tmp_path):
    with running("proxy", upstream.url, "--api-key", "ann", "--api-key", "bob") as server:
        proxy = Recorder(server, tmp_path)
        assert proxy.traffic(key="ann").json()["recording"] is False
        upstream.answer(Reply(FAULTY), Reply([*EXACT[:2], HANG]))
        server.http.post("/chat/completions", json=CHAT, headers=bearer("ann") | {"X-Tokenwire-Capture": "token-01"})
        assert "x-tokenwire-capture" not in upstream.last.headers
        assert proxy.traffic("/own-token-01", "ann").json()["attempts"][0]["findings"]
        assert proxy.traffic("/own-token-01/upstream.sse", "ann").content == b"".join(FAULTY)
        assert proxy.traffic("/own-token-01", "bob").status_code == 404

        headers = bearer("ann") | {"X-Tokenwire-Capture": "token-02"}
        with server.http.stream("POST", "/chat/completions", json=CHAT, headers=headers) as answer:
            next(answer.iter_raw())
        assert proxy.traffic("/own-token-02", "ann").json()["outcome"] == "disconnected"
    assert not (tmp_path / "home").exists()

"""HTTP_PROXY and its kin. A scripted server plays the forward proxy."""

import os

import pytest

from tests.support.api import refusal
from tests.support.process import running, tokenwire
from tests.support.upstream import Reply, json_reply, scripted
from tokenwire.core.errors import SetupError
from tokenwire.upstream.address import parse_address

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def _no_inherited_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")  # For the tests' own client.


def not_loopback(upstream, scheme="http"):
    """Still this machine, so a request that missed the forward proxy goes nowhere else."""
    return f"{scheme}://0.0.0.0:{upstream.server_port}/v1"


@pytest.mark.parametrize(
    ("url", "proxied"),
    [("https://a.example", True), ("http://a.example", False), ("https://b.example", False), ("https://[::1]", False)],
)
def test_which_upstreams_are_proxied(monkeypatch, url, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "gateway.example:3128")
    monkeypatch.setenv("NO_PROXY", "b.example")
    assert str(parse_address(url).proxy) == ("http://gateway.example:3128" if proxied else "None")


def test_a_socks_proxy_is_refused_and_not_bypassed(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://gateway.example")
    with pytest.raises(SetupError, match="HTTPS_PROXY"):
        parse_address("https://a.example")


def test_both_commands_go_through_it(monkeypatch, upstream):
    with scripted() as forward:
        forward.answer(json_reply({"data": []}))
        monkeypatch.setenv("HTTP_PROXY", forward.url.removesuffix("/v1"))
        with running("proxy", not_loopback(upstream)) as proxy:
            assert proxy.http.get("/models").json() == {"data": []}
        assert "lists no model" in tokenwire("check", not_loopback(upstream)).stderr
        assert [request.target for request in forward.requests] == [not_loopback(upstream) + "/models"] * 2


def test_a_refused_tunnel_names_the_cause_and_no_secret(monkeypatch, upstream):
    with scripted() as forward:
        handler = forward.RequestHandlerClass
        monkeypatch.setattr(handler, "do_CONNECT", handler.respond, raising=False)
        forward.answer(Reply(status=407))
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{forward.server_port}")
        monkeypatch.setenv("TOKENWIRE_UPSTREAM_KEY", KEY)
        with running("proxy", not_loopback(upstream, "https")) as proxy:
            messages = [refusal(proxy.http.get("/models"), 502)["message"]]
        messages.append(tokenwire("check", not_loopback(upstream, "https")).stderr)
    assert all("HTTP 407" in message and "hunter2" not in message for message in messages)
    assert [KEY in str(request.headers) for request in forward.requests] == [False, False]
    assert all("Proxy-Authorization" in request.headers for request in forward.requests)

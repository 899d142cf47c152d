"""Keys, origins and hosts."""

import os

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from tests.support.api import CHAT, ask, refusal
from tests.support.process import running, tokenwire
from tests.support.upstream import Reply, exact_stream
from tokenwire import create_app

KEY, APP = "sk-of-the-team", "https://app.example"


@pytest.fixture(scope="module", params=["serve", "proxy"])
def keyed(request, configured, upstream):
    upstream.answer(Reply(exact_stream("Hi")))
    text = f'[server]\napi_key_env = ["TEAM_KEY"]\n[models.m]\nurl = "{upstream.url}"'
    with (
        configured(text, "--cors", APP + "/", TEAM_KEY=KEY, TOKENWIRE_API_KEY="second")
        if request.param == "serve"
        else running("proxy", upstream.url, "--api-key", KEY, "--api-key", "second", "--cors", APP)
    ) as server:
        yield server
        assert KEY not in server.log


def post(server, **headers):
    return server.http.post(CHAT, json=ask(model="m"), headers={k.replace("_", "-"): v for k, v in headers.items()})


@pytest.mark.parametrize("path", ["/v1/models", "/v1/responses/x", "/metrics", "/inspect", "/nowhere", "/health/x"])
def test_every_route_needs_the_key(keyed, path):
    response = keyed.http.get(f"{keyed.root}{path}?key={KEY}")
    assert (refusal(response, 401)["code"], response.headers["www-authenticate"]) == ("invalid_api_key", "Bearer")


def test_health_needs_none(keyed):
    assert keyed.http.get(keyed.root + "/health").status_code == 200


@pytest.mark.parametrize("wrong", [KEY[:-1], KEY + "x", KEY.upper(), "é".encode()])
def test_a_wrong_key_is_refused(keyed, wrong):
    refusal(post(keyed, x_api_key=wrong), 401)


@pytest.mark.parametrize(
    "headers",
    [{"authorization": f"bearer  {KEY}"}, {"api_key": "second"}, {"x_api_key": KEY, "authorization": "Bearer other"}],
)
def test_a_key_counts_in_each_clients_header_and_stays_here(keyed, upstream, headers):
    assert post(keyed, host="llm.example", **headers).status_code == 200
    assert not {"authorization", "api-key", "x-api-key"} & set(map(str.lower, upstream.last.headers))


def test_anthropics_clients_get_their_own_envelope(keyed):
    assert keyed.http.post("/messages", json={}).json()["error"]["type"] == "authentication_error"


def test_only_a_listed_origin_gets_in(keyed):
    preflight = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    allowed = keyed.http.options(CHAT, headers={"origin": APP, **preflight})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, APP)
    for key, status in ((KEY, 200), ("wrong", 401)):
        response = post(keyed, origin=APP, x_api_key=key)
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, APP)
    for origin in ("https://app.example.evil.test", "null"):
        refusal(keyed.http.options(CHAT, headers={"origin": origin, **preflight}), 403)
        assert refusal(post(keyed, origin=origin, x_api_key=KEY), 403)["code"] == "foreign_origin"


@pytest.mark.parametrize("command", [("serve", "owner/repo"), ("proxy", "http://127.0.0.1:1")])
def test_a_wide_address_needs_a_key_or_consent(command):
    result = tokenwire(*command, "--host", "0.0.0.0", env=os.environ | {"TOKENWIRE_API_KEY": ""})
    assert (result.returncode, "--no-auth" in result.stderr) == (1, True)
    assert "--api-key is empty" in tokenwire(*command, "--api-key", "").stderr


def test_with_consent_any_host_name_works(upstream):
    with running("proxy", upstream.url, "--host", "0.0.0.0", "--no-auth") as proxy:
        assert httpx2.get(proxy.root + "/health", headers={"host": "llm.example"}).status_code == 200


def test_the_factorys_app_is_guarded_wherever_it_is_mounted(tmp_path, upstream, monkeypatch):
    (tmp_path / "c.toml").write_text(f'[models.m]\nurl = "{upstream.url}"')
    monkeypatch.setenv("TOKENWIRE_CONFIG", str(tmp_path / "c.toml"))
    with TestClient(create_app(), "http://192.0.2.1") as wide:
        assert refusal(wide.get("/v1/models", headers={"host": "localhost"}), 403)["code"] == "no_api_key"
    monkeypatch.setenv("TOKENWIRE_API_KEY", KEY)
    upstream.answer(Reply(exact_stream("Hi")))
    inner = create_app()
    with TestClient(Starlette(routes=[Mount("/llm", inner)]), "http://192.0.2.1") as host:
        assert [host.get(path).status_code for path in ("/llm/health", "/llm/v1/models")] == [200, 401]
        answer = host.post("/llm/v1/chat/completions", json=ask(model="m"), headers={"api-key": KEY})
        assert answer.json()["choices"][0]["message"]["content"] == "Hi"
        host.portal.call(inner.lifespan.close)

"""The builder's arguments, the front and the choice of a replica, none of which needs a cluster."""

import asyncio
import json
import re
import sys
from functools import partial
from types import SimpleNamespace

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.testclient import TestClient

import tokenwire
from tests.resuming.calls import AFTER, BODIES, CHAT, new_key
from tests.support.api import refusal
from tests.support.upstream import Reply, exact_stream
from tokenwire.config.schema import Config, LocalModel, UpstreamModel
from tokenwire.core.errors import SetupError
from tokenwire.factory.build import build_hosted
from tokenwire.local.engine import machine
from tokenwire.ray import affinity as ray_affinity
from tokenwire.ray.affinity import MAX_LEAD, Affinity, read_prompt
from tokenwire.ray.front import Front
from tokenwire.ray.replica import Replica, within


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "tokenwire.toml").write_text('server.drain = "2m"\nmodels.m.source = "owner/repo"')
    return path


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"replica": "2"}, "no argument 'replica'. Did you mean 'replicas'?"),
        ({"num_gpus": "1"}, "Did you mean 'gpus'?"),
        ({"replicas": "0"}, ">= 1 - at `$.replicas`"),
        ({"replicas": "two"}, "`$.replicas`"),
        ({"gpus": "nan"}, "`$.gpus`"),
        ({"config": "absent.toml"}, "absent.toml: No such file"),
    ],
)
def test_a_wrong_argument_is_named(config, arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        tokenwire.ray_app({"config": config} | arguments)


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match=re.escape("pip install '.[ray]'")):
        tokenwire.ray_app({})
    assert "ray_app" not in tokenwire.__all__


@pytest.mark.parametrize(
    ("threads", "arguments", "cpus"),
    [("", {"replicas": "2"}, 6), ("", {"replicas": 20}, 1), ("", {"cpus": "3"}, 3), ("models.m.threads = 5", {}, 5)],
)
def test_a_replica_reserves_its_share_of_the_cores(config, monkeypatch, threads, arguments, cpus):
    monkeypatch.setattr(machine, "usable_cores", lambda: 12)
    config.write_text(f"{config.read_text()}\n{threads}")
    (inner,) = tokenwire.ray_app({"config": config, "gpus": "0.5"} | arguments)._bound_deployment.init_args
    replica = inner._bound_deployment
    assert replica.ray_actor_options == {"num_cpus": cpus, "num_gpus": 0.5}
    assert replica._deployment_config.graceful_shutdown_timeout_s == 120


def test_models_keep_to_what_ray_gave_unless_the_config_says_otherwise():
    config = Config(models={"a": LocalModel(source="a"), "b": LocalModel(source="b", threads=7, gpu_layers=9)})
    assert [(each.threads, each.gpu_layers) for each in within(config, 3, 0).models.values()] == [(3, 0), (7, 9)]
    assert [(each.threads, each.gpu_layers) for each in within(config, 0, 1).models.values()] == [(1, None), (7, 9)]


def test_a_node_that_lacks_the_deployers_key_does_not_start():
    with pytest.raises(SetupError, match="TOKENWIRE_API_KEY is set where the app was deployed"):
        asyncio.run(Replica.__init__(SimpleNamespace(), Config(), needs_key=True))


class Answer:
    """What Ray makes of a call to a replica, in this process."""

    def __init__(self, replica, *arguments):
        self.batches = Replica.answer(replica, *arguments)

    def __aiter__(self):
        return self.batches

    def cancel(self):
        pass


def front_over(remote):
    return Front(SimpleNamespace(options=lambda **_: SimpleNamespace(remote=remote))).__serve_build_asgi_app__()


def test_without_a_key_the_front_serves_loopback_only():
    """In one process, because the test cluster listens on no other interface."""
    replica = SimpleNamespace(_service=build_hosted(Config(models={"m": UpstreamModel(url="http://127.0.0.1:1")})))
    app = front_over(partial(Answer, replica))
    with TestClient(app, "http://192.0.2.1") as wide, TestClient(app, "http://127.0.0.1") as local:
        assert refusal(wide.get("/v1/models", headers={"host": "localhost"}), 403)["code"] == "no_api_key"
        assert refusal(local.get("/v1/models", headers={"host": "llm.example"}), 403)["code"] == "foreign_host"
        assert local.get("/v1/models").status_code == 200


def test_a_front_that_knows_no_holder_asks_each_replica(upstream):
    config = Config(models={"m": UpstreamModel(url=upstream.url)})
    replicas, alive = {name: SimpleNamespace(_service=build_hosted(config)) for name in "abc"}, ["c"]

    def remote(ticket, *arguments):
        return Answer(replicas[ticket.affinity.rank(ticket, alive)[0]], None, *arguments)

    async def through_a_new_front(method, route, headers, **options):
        app = front_over(remote)
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1/v1") as http:
            return await http.request(method, route, headers=headers, **options)

    async def run():
        upstream.answer(Reply(exact_stream("One")))
        for holder in replicas:
            alive[:], key = [holder], new_key()
            whole = await through_a_new_front("POST", CHAT, key, json=BODIES[CHAT])
            alive[:], again = replicas, partial(through_a_new_front, "POST", CHAT, key | {AFTER: "0"})
            assert (await again(json=BODIES[CHAT])).content == whole.content
            assert (await again(json={})).status_code == 409
            assert (await through_a_new_front("DELETE", "/streams", key)).status_code == 200
            assert (await again(json=BODIES[CHAT])).status_code == 404
            await replicas[holder]._service.lifespan.close()
        assert len(upstream.requests) == 3

    asyncio.run(run())


def prefixes(*said, **fields):
    messages = [{"role": "user", "content": text} for text in said]
    return read_prompt(json.dumps({"messages": messages, "model": "m", **fields}).encode())[0]


def send(affinity, prompt, replicas="ab", pinned=None):
    ticket = affinity.open(prompt, pinned)
    affinity.rank(ticket, replicas)
    affinity.accepted(ticket)
    return ticket


@given(st.binary() | st.dictionaries(st.sampled_from(["messages", "previous_response_id"]), st.integers() | st.text()))
def test_any_body_can_be_routed(body):
    found, previous = read_prompt(body if isinstance(body, bytes) else json.dumps(body).encode())
    assert found == sorted(found)
    assert isinstance(previous, str | None)


@given(st.lists(st.text(min_size=64), min_size=1, max_size=4), st.text())
def test_a_turn_keeps_the_prefixes_of_the_one_before(said, more):
    before = prefixes(*said)[:-1]  # The last may end on the closing bracket.
    assert prefixes(*said, more, seed=1)[: len(before)] == before
    assert not set(prefixes(*said, model="other")) & set(before)


def test_the_largest_and_the_deepest_bodies_cost_little():
    assert 100 < len(prefixes("x" * 16 * 2**20)) < 400
    assert read_prompt(b'{"messages":' + b"[" * 10**6) == ([], None)


def test_a_stream_key_is_pinned_before_anything_is_answered():
    affinity = Affinity()
    affinity.rank(affinity.open([], stream=b"key"), "b")
    assert {affinity.rank(affinity.open([], stream=b"key"), "abc")[0] for _ in range(9)} == {"b"}


def test_a_short_shared_prompt_only_breaks_ties():
    affinity, system = Affinity(), "Be brief. " * 20
    affinity.close(first := send(affinity, prefixes(system, "a")))
    second, third = (send(affinity, prefixes(system, text)).replica for text in "bc")
    assert first.replica == second != third


def test_a_long_prefix_holds_its_requests_until_its_replica_is_well_ahead():
    affinity = Affinity()
    *held, spilled = (send(affinity, prefixes("Long. " * 9000, str(n))).replica for n in range(MAX_LEAD + 2))
    assert len(set(held)) == 1
    assert spilled not in held


def test_unrelated_prompts_use_every_idle_replica():
    affinity, used = Affinity(), set()
    for number in range(100):
        affinity.close(ticket := send(affinity, prefixes(f"{number} " * 50), "abc"))
        used.add(ticket.replica)
    assert used == set("abc")


def test_a_stored_response_outweighs_any_load_while_its_replica_lives():
    affinity = Affinity()
    affinity.stored(send(affinity, [], "a"), "resp_1")
    assert {send(affinity, [], pinned=affinity.holder("resp_1")).replica for _ in range(9)} == {"a"}
    assert send(affinity, [], "bc", affinity.holder("resp_1")).replica in "bc"
    assert affinity.replicas == ["b", "c"]


def test_it_forgets_the_oldest(monkeypatch):
    monkeypatch.setattr(ray_affinity, "MAX_RESPONSES", 2)
    affinity = Affinity()
    for name in "xyz":
        affinity.stored(send(affinity, [], "a"), name)
    assert [affinity.holder(name) for name in "xyz"] == [None, "a", "a"]

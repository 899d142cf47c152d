"""Two replicas on a real local Ray, each with the starter model. The tests that replace replicas come last."""

import http.client as plain_http
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import httpx2
import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import tokenwire
from bench.soak.cutting import CuttingRelay, seeded_cuts
from tests.deploy.cluster import local_ray
from tests.deploy.streams import RELAYED, Reading, check_disconnect_cancels, check_lock_step, held
from tests.support.api import CHAT, ask, content, refusal, streamed, whole
from tests.support.exact import events, exact_chunks, texts
from tests.support.process import STARTER, eventually
from tests.support.upstream import HANG, PATIENCE, Reply, exact_stream
from tokenwire.server.http.guard import is_loopback

KEY = "sk-of-the-cluster"
ENDLESS = {"stream": True, "max_tokens": 900, "ignore_eos": True}


@pytest.fixture(scope="module")
def ray(upstream, model_path):
    with local_ray(TOKENWIRE_API_KEY=KEY) as cluster:
        (cluster.folder / "tokenwire.toml").write_text(f"""
            [models."{STARTER}"]
            source = "{model_path}"
            context = 1024
            parallel = 2
            queue = 0
            preload = true
            [models.relayed]
            url = "{upstream.url}"
        """)
        cluster.serve("start", "--http-port", cluster.port)
        cluster.serve("run", "--non-blocking", "tokenwire:ray_app", "config=tokenwire.toml", "replicas=2", "cpus=1")
        root = f"http://127.0.0.1:{cluster.port}"
        with (
            httpx2.Client(base_url=root + "/v1", headers={"authorization": f"Bearer {KEY}"}, timeout=60) as http,
            openai.OpenAI(base_url=root + "/v1", api_key=KEY, max_retries=0) as client,
        ):
            served = SimpleNamespace(cluster=cluster, root=root, http=http, client=client)
            eventually(lambda: len(metric(served, "open_requests")) == 2)
            yield served
        for log in cluster.logs("*").values():
            assert KEY not in log
        for log in cluster.logs("replica_*").values():
            assert "Traceback" not in log


@pytest.fixture(autouse=True)
def idle(ray):
    """What an earlier test left open would sway the routing."""
    eventually(lambda: not any(metric(ray, "open_requests").values()))


def metric(ray, name):
    """By replica."""
    answer, totals = ray.http.get(ray.root + "/metrics"), Counter()
    for family in text_string_to_metric_families(answer.text) if answer.status_code == 200 else ():
        for sample in family.samples:
            if sample.name == f"tokenwire_{name}":
                totals[sample.labels["replica"]] += sample.value
    return totals


def logged(ray, request_id):
    """The replica that answered, and its one line."""

    def lines():
        logs = ray.cluster.logs("replica_*_replica_*").items()
        return [
            (name.rpartition("_")[2], line) for name, log in logs for line in log.splitlines() if request_id in line
        ]

    (found,) = eventually(lines)
    return found


def test_ray_listens_on_loopback_only(ray):
    sockets = []
    for process in ray.cluster.processes():
        with suppress(psutil.NoSuchProcess):  # Ray's idle workers come and go.
            sockets += process.net_connections("tcp")
    addresses = {each.laddr.ip for each in sockets} | {each.raddr.ip for each in sockets if each.raddr}
    assert addresses
    assert all(map(is_loopback, addresses)), addresses


def test_each_replica_has_preloaded_its_model(ray):
    assert list(metric(ray, "model_loads_total").values()) == [1, 1]


def test_a_stream_is_exact_and_equals_the_whole_answer(ray):
    body = ask(max_tokens=4)
    pieces = texts(streamed(ray, body))
    assert len(pieces) == 4
    assert "".join(pieces) == content(ray, body)


def test_a_stream_is_not_buffered(ray, upstream):
    check_lock_step(ray.http, upstream)


def test_a_request_has_one_id_and_one_log_line(ray):
    answer = ray.http.post(CHAT, json=ask(max_tokens=1))
    (request_id,) = answer.headers.get_list("x-request-id")
    assert f"id={request_id} client=127.0.0.1 method=POST path=/v1/chat/completions" in logged(ray, request_id)[1]


def test_a_cut_stream_finds_its_replica_and_is_generated_once(ray, upstream):
    upstream.answer(Reply(exact_stream(*"abcdefgh")))
    with (
        CuttingRelay(ray.cluster.port, seeded_cuts("ray", longest=1200)) as relay,
        tokenwire.http_client(resume=True, base_url=relay.url, headers=ray.http.headers) as http,
    ):
        for _ in range(10):
            assert "".join(texts(exact_chunks(http.post(CHAT, json=RELAYED).content))) == "abcdefgh"
    assert relay.cuts_made >= len(upstream.requests) == 10


def test_background_responses_are_polled_streamed_and_cancelled_where_they_run(ray, upstream):
    upstream.answer(Reply([*exact_stream("One")[:2], HANG]))
    responses = ray.client.responses
    for response in [responses.create(model="relayed", input=f"{n} " * 50, background=True) for n in range(6)]:
        with responses.retrieve(response.id, stream=True, starting_after=1) as stream:
            assert next(event.delta for event in stream if event.type == "response.output_text.delta") == "One"
        assert responses.retrieve(response.id).output_text == "One"
        assert responses.cancel(response.id).status == "cancelled"
    assert all(received.abandoned.wait(PATIENCE) for received in upstream.requests)


def test_the_guard_holds(ray):
    for path in ("/v1/models", "/metrics"):
        assert refusal(httpx2.get(ray.root + path), 401)["code"] == "invalid_api_key"
    assert httpx2.get(ray.root + "/health").status_code == 200
    assert refusal(ray.http.get("/models", headers={"origin": "https://other.example"}), 403)
    assert ray.http.get("/models", headers={"origin": ray.root}).status_code == 200


def test_bad_bodies_get_their_errors(ray):
    assert refusal(ray.http.post(CHAT, content=b'{"messages": ['))
    assert refusal(ray.http.post(CHAT, content=b" " * (16 * 2**20 + 1)), 413)["code"] == "request_too_large"


def test_a_disconnect_cancels_an_upstream(ray, upstream):
    assert "outcome=disconnected" in logged(ray, check_disconnect_cancels(ray.http, upstream))[1]


def test_a_disconnect_cancels_before_the_first_byte(ray, upstream):
    upstream.answer(Reply(before=[HANG]))
    with closing(plain_http.HTTPConnection("127.0.0.1", ray.cluster.port)) as client:
        client.request("POST", "/v1" + CHAT, json.dumps(ask(model="relayed")), {"api-key": KEY})
        upstream.wait_for_requests(1)
    assert upstream.last.abandoned.wait(PATIENCE)


def test_every_slot_fills_before_a_429_and_a_disconnect_frees_it(ray):
    streams = [Reading(ray.http, ask("Count.", **ENDLESS)) for _ in range(4)]
    assert refusal(ray.http.post(CHAT, json=ask("Count.")), 429)["code"] == "rate_limit_exceeded"
    for stream in streams:
        stream.response.close()
    for stream in streams:
        assert "outcome=disconnected" in logged(ray, stream.id)[1]
    eventually(lambda: list(metric(ray, "running_requests").values()) == [0, 0])


def test_conversations_find_their_caches(ray):
    """Each turn would have an even chance of missing if the replica were drawn by lot."""
    talks = [
        [{"role": "system", "content": f"{topic} are all that you talk about. " * 2}] for topic in ("Owls", "Oaks")
    ]
    before = [0, 0]
    for turn in range(6):
        for index, messages in enumerate(talks):
            messages.append({"role": "user", "content": f"Fact {turn}?"})
            answer = ray.client.chat.completions.create(model=STARTER, messages=messages, max_tokens=2, temperature=0)
            assert answer.usage.prompt_tokens_details.cached_tokens >= before[index]
            before[index] = answer.usage.prompt_tokens
            messages.append({"role": "assistant", "content": answer.choices[0].message.content})


def test_questions_about_one_document_share_its_cache(ray):
    document = "The ferry leaves at nine, and comes back at five. " * 8
    usages = [whole(ray, ask(f"{document}Question {number}?", max_tokens=1))["usage"] for number in range(10)]
    assert usages[0]["prompt_tokens_details"]["cached_tokens"] < 40
    for usage in usages[1:]:
        assert usage["prompt_tokens_details"]["cached_tokens"] >= usage["prompt_tokens"] - 10


def test_a_burst_with_one_system_prompt_uses_both_replicas(ray, upstream):
    """It is also past the five requests a replica at which Ray would begin to hold them back."""
    system, gate = {"role": "system", "content": "Obey. " * 4000}, threading.Event()
    bodies = [RELAYED | {"messages": [system, {"role": "user", "content": str(number)}]} for number in range(16)]
    upstream.answer(Reply(exact_stream("warm")), held(gate))
    streamed(ray, bodies[0])
    with ThreadPoolExecutor(16) as pool:
        streams = list(pool.map(lambda body: Reading(ray.http, body), bodies))
    shares = metric(ray, "open_requests").values()
    gate.set()
    assert (sum(shares), len(shares)) == (16, 2)
    assert min(shares) >= 7
    assert [texts(exact_chunks(stream.rest())) for stream in streams] == [["one", "two"]] * 16


def test_a_chain_of_responses_stays_on_its_replica(ray):
    previous, prompt_tokens, replicas = None, 0, set()
    for turn in range(6):
        options = {"model": STARTER, "input": f"Say {turn}.", "max_output_tokens": 2, "temperature": 0}
        raw = ray.client.responses.with_raw_response.create(**options, previous_response_id=previous, stream=turn > 2)
        response = list(raw.parse())[-1].response if turn > 2 else raw.parse()
        assert response.usage.input_tokens_details.cached_tokens >= prompt_tokens
        previous, prompt_tokens = response.id, response.usage.input_tokens
        for answer in (raw, ray.http.get(f"/responses/{previous}")):
            replicas.add(logged(ray, answer.headers["x-request-id"])[0])
    assert len(replicas) == 1


def replica_behind(ray, received):
    """The process that an upstream's request came from."""
    (found,) = (
        process
        for process in ray.cluster.processes("ServeReplica:default:replica")
        if any(each.laddr.port == received.client_port for each in process.net_connections("tcp"))
    )
    return found


def test_a_killed_replica_loses_only_its_own_streams(ray, upstream):
    upstream.answer(Reply(exact_stream("Noted.")))
    stored = ray.client.responses.create(model="relayed", input="Remember me.")
    # Continuing it leads to the replica that stored it, which is the one to kill.
    gate, waiting = threading.Event(), {"model": "relayed", "input": "Again.", "previous_response_id": stored.id}
    upstream.answer(Reply(before=[HANG]), held(gate))
    with ThreadPoolExecutor(1) as pool:
        unanswered = pool.submit(ray.http.post, "/responses", json=waiting)
        victim = replica_behind(ray, upstream.last)
        (engine,) = victim.children()
        streams = [(Reading(ray.http), replica_behind(ray, upstream.last) == victim) for _ in range(5)]
        assert {lost for _, lost in streams} == {True, False}
        following = Reading(ray.http, waiting | {"stream": True}, "/responses")
        following.until(b'"one"')
        victim.kill()
        assert refusal(unanswered.result(), 503)["code"] == "replica_lost"
    assert [finding.rule for finding in tokenwire.check(following.rest())] == ["stream-failed"]
    gate.set()
    for stream, lost in streams:
        if lost:
            (*chunks, last), done = events(stream.rest())
            assert (last["error"]["code"], done) == ("replica_lost", False)
            assert not any(each["choices"][0]["finish_reason"] for each in chunks)
        else:
            assert texts(exact_chunks(stream.rest())) == ["one", "two"]
    eventually(lambda: not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE)

    # The other replica reads the same store, and serves alone until Ray has replaced this one.
    assert ray.client.responses.retrieve(stored.id).output_text == "Noted."
    assert ray.client.responses.create(**waiting).output_text == "onetwo"
    assert [message["content"] for message in upstream.last.json["messages"]] == ["Remember me.", "Noted.", "Again."]
    eventually(lambda: list(metric(ray, "model_loads_total").values()) == [1, 1], patience=120)


class Patient(threading.Event):
    """A gate that may stay shut while Ray starts processes."""

    def wait(self, timeout=None):
        return super().wait(200)


def test_a_serve_config_replaces_the_replicas_and_the_old_ones_drain(ray, upstream):
    upstream.answer(held(gate := Patient()))
    streams = [Reading(ray.http) for _ in range(2)]
    old = ray.cluster.processes("ServeReplica") + ray.cluster.processes("tokenwire.local.engine")
    (ray.cluster.folder / "next.toml").write_text(f'[models.next]\nurl = "{upstream.url}"')
    arguments = {"config": str(ray.cluster.folder / "next.toml"), "replicas": 1}
    application = {"name": "default", "route_prefix": "/llm", "import_path": "tokenwire:ray_app", "args": arguments}
    document = {"http_options": {"host": "127.0.0.1", "port": ray.cluster.port}, "applications": [application]}
    (ray.cluster.folder / "serve.yaml").write_text(json.dumps(document))
    ray.cluster.serve("run", "--non-blocking", "serve.yaml")

    def waiting():
        return [log for log in ray.cluster.logs("replica_*_replica_*").values() if ": 1 ongoing requests" in log]

    eventually(waiting, patience=120)
    gate.set()
    assert [texts(exact_chunks(stream.rest())) for stream in streams] == [["one", "two"]] * 2
    eventually(lambda: not set(old) & set(ray.cluster.processes()), patience=120)
    with httpx2.Client(base_url=ray.root + "/llm/v1", headers=ray.http.headers, timeout=60) as http:
        assert texts(streamed(SimpleNamespace(http=http), ask(model="next"))) == ["one", "two"]

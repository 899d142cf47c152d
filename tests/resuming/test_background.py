"""Background responses over a translated upstream, through the official SDK."""

import threading
from itertools import islice

import openai
import pytest

import tokenwire
from bench.soak.cutting import CuttingRelay, seeded_cuts
from tests.resuming.calls import code_of, in_process, new_key, post
from tests.support.process import eventually, running
from tests.support.shared import validate
from tests.support.upstream import DIE, HANG, PATIENCE, Reply, call_chunk, exact_stream, json_reply
from tokenwire.server import kept

WORDS = exact_stream("One", " two", " three")
ASK = {"model": "m", "input": "Hi", "background": True}


@pytest.fixture(autouse=True)
def _with_the_sdks_key(proxy):
    proxy.http.headers["authorization"] = f"Bearer {proxy.client.api_key}"


def held(gate):
    return Reply([*WORDS[:2], gate, *WORDS[2:]])


def polled(server, response_id, status):
    return eventually(lambda: (found := server.client.responses.retrieve(response_id)).status == status and found)


def begun(server):
    """The id of a response that has its first word."""
    response = server.client.responses.create(**ASK)
    assert (response.status, response.background, response.output) == ("queued", True, [])
    eventually(lambda: server.client.responses.retrieve(response.id).output_text == "One")
    return response.id


def test_polling_follows_a_response_to_its_end_and_a_later_one_continues_it(proxy, upstream):
    upstream.answer(held(gate := threading.Event()))
    response_id = begun(proxy)
    validate(progress := proxy.http.get(f"/responses/{response_id}").json(), "Response")
    assert progress["status"] == "in_progress"
    assert len(proxy.client.responses.input_items.list(response_id).data) == 1
    follow_up = {"model": "m", "input": "More", "previous_response_id": response_id}
    assert code_of(proxy.http.post("/responses", json=follow_up)) == (400, "previous_response_in_progress")
    gate.set()
    assert polled(proxy, response_id, "completed").output_text == "One two three"
    assert proxy.client.responses.cancel(response_id).status == "completed"
    proxy.client.responses.create(**follow_up)
    assert [message["content"] for message in upstream.last.json["messages"]] == ["Hi", "One two three", "More"]


def test_a_stream_is_taken_up_again_after_any_number(proxy, upstream):
    upstream.answer(held(gate := threading.Event()))
    responses = proxy.client.responses
    with responses.create(**ASK, stream=True) as stream:
        first = list(islice(stream, 4))
    assert [(event.type, event.response.status) for event in first[:3]] == [
        ("response.created", "queued"),
        ("response.queued", "queued"),
        ("response.in_progress", "in_progress"),
    ]
    response_id = first[0].response.id
    with responses.retrieve(response_id, stream=True, starting_after=3) as stream:
        gate.set()
        whole = first + list(stream)
    assert [event.sequence_number for event in whole] == list(range(len(whole)))
    for number in range(len(whole) + 1):
        assert list(responses.retrieve(response_id, stream=True, starting_after=number)) == whole[number + 1 :]
    with responses.stream(response_id=response_id, starting_after=5) as stream:
        assert stream.get_final_response().output_text == "One two three"
    assert tokenwire.check([proxy.http.get(f"/responses/{response_id}?stream=true").content]) == []
    assert code_of(proxy.http.get(f"/responses/{response_id}?stream=true&starting_after=x")) == (400, "invalid_value")


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (held(HANG), "One"),
        (Reply(before=[HANG]), ""),
        (Reply([WORDS[0], WORDS[1] + call_chunk(0, name="f") + call_chunk(0, '{"a":'), HANG]), "One"),
    ],
    ids=["writing", "queued", "calling"],
)
def test_cancelling_stops_the_model_and_ends_the_stream(proxy, upstream, reply, text):
    upstream.answer(reply)
    response_id = begun(proxy) if text else proxy.client.responses.create(**ASK).id
    with proxy.client.responses.retrieve(response_id, stream=True) as stream:
        cancelled = proxy.client.responses.cancel(response_id)
        *_, last = stream
    assert (cancelled.status, cancelled.output_text) == ("cancelled", text)
    assert (last.type, last.response) == ("response.incomplete", cancelled)
    assert upstream.last.abandoned.wait(PATIENCE)
    assert proxy.client.responses.cancel(response_id) == proxy.client.responses.retrieve(response_id) == cancelled
    body = proxy.http.get(f"/responses/{response_id}?stream=true").content
    assert (tokenwire.check([body]), b"".join(tokenwire.repair([body]))) == ([], body)
    with pytest.raises(tokenwire.StreamError, match="was cancelled") as failure:
        tokenwire.accumulate([body])
    assert failure.value.partial == proxy.http.get(f"/responses/{response_id}").json()
    upstream.answer(Reply(WORDS))
    assert proxy.client.responses.create(model="m", input="More", previous_response_id=response_id).output_text


def test_deleting_stops_the_model_and_leaves_nothing(proxy, upstream):
    upstream.answer(held(HANG))
    proxy.client.responses.delete(response_id := begun(proxy))
    assert upstream.last.abandoned.wait(PATIENCE)
    assert {proxy.http.get(f"/responses/{response_id}?stream={flag}").status_code for flag in ("true", "false")} == {
        404
    }


def test_an_early_refusal_is_an_error_and_a_late_one_fails_the_response(proxy, upstream, monkeypatch):
    refusal = {"error": {"message": "No such model"}}
    upstream.answer(json_reply(refusal, 404, before=[gate := threading.Event()]))
    response_id = proxy.client.responses.create(**ASK).id
    gate.set()
    assert "No such model" in polled(proxy, response_id, "failed").error.message
    monkeypatch.setattr("tokenwire.server.background.ADMISSION_SECONDS", PATIENCE)
    with in_process(upstream) as http:
        assert http.post("/responses", json=ASK).status_code == 404


def test_an_upstream_that_dies_fails_the_response(proxy, upstream):
    upstream.answer(Reply([*WORDS[:2], gate := threading.Event(), DIE]))
    response_id = begun(proxy)
    gate.set()
    assert polled(proxy, response_id, "failed").output_text == "One"


def test_an_alias_passes_over_a_refusal_and_continues_a_broken_answer(upstream, tmp_path):
    models = "".join(f'models.{name} = {{ url = "{upstream.url}", prefill = true }}\n' for name in "abc")
    (config := tmp_path / "tokenwire.toml").write_text(
        models + 'aliases.m = { models = ["a", "b", "c"], continuation = true }'
    )
    broken = Reply([*WORDS[:2], gate := threading.Event(), DIE])
    upstream.answer(Reply(status=503), broken, Reply(exact_stream(" two")))
    with running("serve", "--config", config) as server:
        response_id = begun(server)
        gate.set()
        assert polled(server, response_id, "completed").output_text == "One two"
    assert [received.json["model"] for received in upstream.requests] == ["a", "b", "c"]


def test_it_is_private_and_only_for_background_responses(proxy, upstream):
    upstream.answer(held(HANG), Reply(WORDS))
    path = f"/responses/{begun(proxy)}"
    for method, route in [("GET", ""), ("GET", "?stream=true"), ("POST", "/cancel"), ("DELETE", "")]:
        assert proxy.http.request(method, path + route, headers={"authorization": "Bearer other"}).status_code == 404
    assert proxy.http.post(f"{path}/cancel").json()["status"] == "cancelled"
    plain = proxy.client.responses.create(model="m", input="Hi")
    with pytest.raises(openai.BadRequestError, match="Only a background response can be cancelled"):
        proxy.client.responses.cancel(plain.id)


def test_a_repeated_request_with_a_key_starts_one_response(proxy, upstream):
    upstream.answer(Reply(WORDS))
    key = new_key()
    first, second = (post(proxy.http, key, route="/responses", background=True, stream=False).json() for _ in range(2))
    assert first == second
    assert len(upstream.requests) == 1


def test_a_proxy_in_front_of_another_resumes_by_itself_and_relays_the_cancellation(proxy, upstream):
    upstream.answer(held(HANG))
    with (
        running("proxy", f"{proxy.url}/responses") as front,
        CuttingRelay(front.http.base_url.port, seeded_cuts(2, longest=2500)) as relay,
        openai.OpenAI(base_url=relay.url, api_key="k", http_client=tokenwire.http_client(resume=True)) as client,
    ):
        with client.responses.create(**ASK, stream=True) as stream:
            first = list(islice(stream, 6))
        responses = front.client.with_options(api_key="k").responses
        response_id = first[0].response.id
        assert responses.retrieve(response_id).status == "in_progress"
        with client.responses.retrieve(response_id, stream=True, starting_after=5) as stream:
            cancelled = responses.cancel(response_id)
            whole = first + list(stream)
    assert relay.made
    assert [event.sequence_number for event in whole] == list(range(7))
    assert (whole[-1].response, cancelled.output_text, len(upstream.requests)) == (cancelled, "One", 1)


def test_a_response_past_its_budget_can_still_be_polled(upstream, monkeypatch):
    monkeypatch.setattr(kept, "STREAM_BYTES", 20_000)
    upstream.answer(Reply(exact_stream(*["x" * 200] * 2000)))
    with in_process(upstream) as http:
        path = f"/responses/{http.post('/responses', json=ASK).json()['id']}"
        eventually(lambda: http.get(path).json()["status"] == "completed")
        assert len(http.get(path).json()["output"][0]["content"][0]["text"]) == 400_000
        assert code_of(http.get(path + "?stream=true")) == (410, "stream_events_dropped")


def test_another_process_sees_it_run_and_after_a_kill_or_a_stop_sees_it_failed(proxy, upstream, home):
    upstream.answer(held(HANG))
    for stop, cause in [("kill", "server stopped"), ("terminate", "shutting down")]:
        with running("proxy", upstream.url, "--drain", 0) as doomed:
            response_id = begun(doomed)
            assert proxy.client.responses.retrieve(response_id).status == "in_progress"
            with pytest.raises(openai.ConflictError):
                proxy.client.responses.cancel(response_id)
            getattr(doomed.process, stop)()
            doomed.process.wait()
        failed = proxy.client.responses.retrieve(response_id)
        assert failed.status == "failed"
        assert cause in failed.error.message
        with pytest.raises(openai.APIStatusError, match="This response is failed"):
            proxy.client.responses.retrieve(response_id, stream=True)
    assert list((home / "running").iterdir()) == []

"""A killed worker costs its requests a pause. Each answer is held against the same request's without a crash."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import anthropic
import psutil
import pytest

from tests.support import tiny_projectors
from tests.support.api import CHAT, USAGE, ask, complete, content, refusal, route, streamed, whole
from tests.support.exact import events, exact_chunks, finish, texts
from tests.support.pictures import data_url, noise
from tests.support.process import STARTER, eventually, running
from tests.support.tools import WEATHER

FAULTY = Path(__file__).parents[1] / "support" / "faulty"
KINDS = ["dense", "window", "hybrid"]
# Batches of other sizes round differently.
ROUNDING = 0.05
PENALIZED = {"temperature": 0.8, "top_k": 3, "seed": 5, "frequency_penalty": 0.5, "repetition_penalty": 1.2}
POISON = ask(seed=13, ignore_eos=True)
ENDLESS = ask(model="dense", ignore_eos=True, max_tokens=None, stream=True)


class Crashing:
    """A server whose workers stop at a chosen token, to be killed there."""

    def __init__(self, server, stop_at):
        self.server, self._stop_at = server, stop_at

    def stopped_worker(self):
        def look():
            return [each for each in self.server.workers if each.status() == psutil.STATUS_STOPPED]

        return eventually(look)[0]

    def run(self, request, *cuts, before_kill=lambda: None):
        """What `request` gives if its worker is killed after so many tokens, once for each number."""
        with ThreadPoolExecutor(1) as pool:
            self._stop_before(cuts)
            answer = pool.submit(request)
            for done in range(1, len(cuts) + 1):
                eventually(lambda: answer.done() or not self._stop_at.exists(), patience=120)
                assert not answer.done(), answer.result()
                worker = self.stopped_worker()
                self._stop_before(cuts[done:])
                before_kill()
                worker.kill()
            return answer.result()

    def _stop_before(self, cuts):
        if cuts:
            self._stop_at.with_suffix(".new").write_text(str(cuts[0]))
            self._stop_at.with_suffix(".new").rename(self._stop_at)


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    @contextmanager
    def start(model, *flags):
        stop_at = tmp_path_factory.mktemp("crash") / "stop"
        path = os.pathsep.join(filter(None, [str(FAULTY), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "STOP_AT": str(stop_at)}
        with running("serve", model, "--context", 1024, "--threads", 1, *flags, env=environment) as server:
            yield Crashing(server, stop_at)
            assert "Traceback" not in server.log

    return start


@pytest.fixture(scope="module")
def starter(serve, model_path):
    with serve(STARTER, "--parallel", 3) as started:
        yield started


def digest(chunks):
    """Each choice's deltas and the usage, and apart from them the logprobs, which are only nearly equal."""
    said, logprobs = {}, {}
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        delta, index, scores = choice.get("delta", {}), choice["index"], choice.get("logprobs") or {}
        functions = [entry["function"] for entry in delta.get("tool_calls", ())]
        pieces = [choice.get("text"), delta.get("content"), delta.get("reasoning_content"), choice["finish_reason"]]
        pieces += [piece for function in functions for piece in function.values()]
        said[index] = said.get(index, "") + "".join(filter(None, pieces))
        found = scores.get("token_logprobs") or [entry["logprob"] for entry in scores.get("content") or ()]
        logprobs.setdefault(index, []).extend(found)
    usage = {name: chunks[-1]["usage"][name] for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
    return said, usage, [logprob for index in sorted(logprobs) for logprob in logprobs[index]]


def assert_unharmed(crashing, body, cut, rounding=ROUNDING):
    server, body = crashing.server, body | USAGE
    expected, recovered = streamed(server, body), server.metric("recovered_requests_total")
    chunks = crashing.run(lambda: streamed(server, body), cut)
    assert digest(chunks)[:2] == digest(expected)[:2]
    assert digest(chunks)[2] == pytest.approx(digest(expected)[2], abs=rounding)
    # What the new worker finds in its cache is no hit for the client, and takes none away.
    usage = chunks[-1]["usage"]
    assert 0 <= usage["prompt_tokens_details"]["cached_tokens"] < usage["prompt_tokens"]
    assert server.metric("recovered_requests_total") == recovered + 1
    return chunks


@pytest.mark.parametrize("kind", KINDS)
def test_choices_go_on_with_their_seeds_penalties_logprobs_and_images(serve, tiny_models, kind, tmp_path):
    projector = tiny_projectors.build(tmp_path / "mmproj.gguf", "gemma3" if kind == "window" else "qwen3vl_merger")
    # It is longer than the sliding window.
    shown = [{"type": "image_url", "image_url": {"url": data_url(noise(0))}}, {"type": "text", "text": "Look. " * 90}]
    with serve(tiny_models[kind], "--mmproj", projector, "--parallel", 2, "--no-speculation") as crashing:
        # The third choice waits for a slot until the others have finished.
        body = ask(shown, model=kind, n=3, max_tokens=10, ignore_eos=True, logprobs=True, **PENALIZED)
        chunks = assert_unharmed(crashing, body, cut=6)
        assert len({"".join(texts(chunks, index)) for index in range(3)}) == 3
        assert "recovered=1" in eventually(lambda: "recovered=" in crashing.server.log and crashing.server.log)


def test_a_stop_string_matches_across_the_seam(starter):
    chunks = assert_unharmed(starter, complete("1, 2, 3, 4,", stop=", 7, 8", max_tokens=30), cut=8)
    assert ("".join(texts(chunks)), finish(chunks)) == (" 5, 6", "stop")


def test_a_character_is_cut_between_its_bytes(starter):
    chunks = assert_unharmed(starter, complete("🦉" * 12, max_tokens=12, ignore_eos=True), cut=4)
    assert set("".join(texts(chunks))) == {"🦉"}


def test_a_choice_that_has_finished_stays_so(starter):
    chunks = assert_unharmed(starter, complete(["1, 2, 3, 4,", "11, 12, 13,"], stop=" 6", max_tokens=12), cut=8)
    assert ["".join(texts(chunks, index)) for index in range(2)] == [" 5,", " 14, 15, 16,"]


def test_a_crash_after_the_last_token_adds_none(starter):
    body = ask("Say hello.", max_tokens=100)
    assert finish(assert_unharmed(starter, body, whole(starter.server, body)["usage"]["completion_tokens"])) == "stop"


@pytest.mark.parametrize("cut", [0, 3])
def test_an_echoed_prompt_comes_once(starter, cut):
    chunks = assert_unharmed(starter, complete("1, 2, 3, 4,", echo=True, max_tokens=6), cut)
    assert "".join(texts(chunks)) == "1, 2, 3, 4, 5, 6,"


def test_drafts_go_on_from_a_prediction(starter):
    prediction = {"type": "content", "content": ", ".join(map(str, range(10, 30)))}
    body = ask("Count from 10.", prediction=prediction, max_tokens=40, ignore_eos=True)
    body["messages"][:0] = [
        {"role": "user", "content": "Count from 72."},
        {"role": "assistant", "content": "72, 73, 74, 75, 76, 77, 78,"},
    ]
    details = assert_unharmed(starter, body, cut=9)[-1]["usage"]["completion_tokens_details"]
    assert details == whole(starter.server, body)["usage"]["completion_tokens_details"]
    assert details["accepted_prediction_tokens"] > 30


def test_a_call_is_finished_under_its_grammar(starter):
    body = ask("What is the weather in Paris?", tools=[WEATHER], tool_choice="required", max_tokens=80)
    tokens = whole(starter.server, body)["usage"]["completion_tokens"]
    assert finish(assert_unharmed(starter, body, cut=tokens // 2)) == "tool_calls"


def test_the_sdks_see_one_message_and_one_response(starter):
    server, question = starter.server, "What is the capital of France?"
    expected = content(server, ask(question))

    def message():
        with (
            anthropic.Anthropic(base_url=server.root, api_key="unused", max_retries=0) as client,
            client.messages.stream(
                model=STARTER, messages=ask(question)["messages"], max_tokens=24, extra_body={"temperature": 0}
            ) as stream,
        ):
            return stream.get_final_text()

    def response():
        return server.client.responses.create(model=STARTER, input=question, temperature=0, max_output_tokens=24)

    assert starter.run(message, 3) == starter.run(response, 3).output_text == expected


def test_a_request_that_was_running_in_two_crashes_gets_the_error_and_may_try_again(starter):
    server, body = starter.server, complete("5, 6, 7, 8,", max_tokens=12, stream=True)
    chunks, done = events(starter.run(lambda: server.http.post(route(body), json=body), 3, 6).content)
    assert (chunks[-1]["error"]["code"], done) == ("engine_crashed", False)
    before = "".join(texts(chunks[:-1]))
    after = "".join(texts(starter.run(lambda: streamed(server, body), 3)))
    assert before and after.startswith(before) and after == " 9, 10, 11, "[: len(after)]


def test_a_request_that_only_waited_is_not_blamed(serve, tiny_models):
    with serve(tiny_models["dense"], "--parallel", 1) as crashing, ThreadPoolExecutor(1) as pool:
        server, body, queued = crashing.server, ask(model="dense", ignore_eos=True, max_tokens=10), []

        def join_the_queue():
            if not queued:
                queued.append(pool.submit(whole, server, body | {"max_tokens": 3}))
                eventually(lambda: server.metric("queued_requests"))

        failed = crashing.run(lambda: server.http.post(CHAT, json=body), 4, 7, before_kill=join_the_queue)
        assert refusal(failed, 500)["code"] == "engine_crashed"
        assert queued[0].result()["usage"]["completion_tokens"] == 3


def test_a_request_that_always_crashes_spares_its_neighbours_and_is_then_refused(serve, tiny_models):
    with serve(tiny_models["dense"], "--parallel", 3, "--context", 65536, "--no-speculation") as crashing:
        server, poison = crashing.server, POISON | {"model": "dense"}
        with server.http.stream("POST", CHAT, json=ENDLESS) as neighbour, ThreadPoolExecutor(1) as pool:
            lines, seen = neighbour.iter_lines(), []
            next(lines)
            reading = pool.submit(next, (line for line in lines if "error" in line[:16] or len(seen) == 3))
            seen += [server.http.post(CHAT, json=poison) for _ in range(2)]
            refused = server.http.post(CHAT, json=poison)
            assert whole(server, poison | {"seed": 14})
            seen.append(refused)
            assert "error" not in reading.result()[:16]
        assert [refusal(each, 500)["code"] for each in seen[:2]] == ["engine_crashed"] * 2
        assert "keeps crashing" in refusal(refused, 503)["message"]
        assert 0 < int(refused.headers["retry-after"]) <= 60
        assert server.metric("model_loads_total") == 5


@pytest.mark.parametrize("change", ["removed", "replaced"])
def test_no_other_weights_finish_an_answer(serve, tiny_models, tmp_path, change):
    path = shutil.copy(tiny_models["dense"], tmp_path / "model.gguf")

    def alter():
        path.unlink()
        if change == "replaced":
            shutil.copy(tiny_models["window"], path)

    with serve(path) as crashing:
        body = ask(model="model", ignore_eos=True, stream=True)
        response = crashing.run(lambda: crashing.server.http.post(CHAT, json=body), 4, before_kill=alter)
        chunks, done = events(response.content)
        assert (chunks[-1]["error"]["code"], done) == ("model_unavailable", False)
        assert texts(chunks[:-1])


@contextmanager
def pause(server):
    """The lines of an endless stream whose worker is dead, and the next worker, which is held while it loads."""
    with server.http.stream("POST", CHAT, json=ENDLESS) as response:
        next(lines := response.iter_lines())
        (dead := server.worker).kill()
        (loading,) = eventually(
            lambda: [each for each in server.workers if each != dead and "tokenwire.local.engine" in each.cmdline()]
        )
        loading.suspend()
        yield lines, loading


def test_a_client_that_leaves_during_the_pause_frees_its_place(serve, tiny_models):
    with serve(tiny_models["dense"], "--parallel", 1, "--context", 65536) as crashing:
        server = crashing.server
        with pause(server) as (lines, loading):
            lines.close()
        eventually(lambda: not server.metric("open_requests"))
        loading.resume()
        assert finish(exact_chunks(server.http.post(CHAT, json=ENDLESS | {"max_tokens": 2}).content)) == "length"


def test_a_stream_outlives_a_worker_that_is_killed_while_it_loads(serve, tiny_models):
    with serve(tiny_models["dense"], "--parallel", 1, "--context", 65536) as crashing:
        server = crashing.server
        with pause(server) as (_, loading):
            loading.kill()
            eventually(lambda: server.metric("recovered_requests_total") or not server.metric("open_requests"))
            assert (server.metric("recovered_requests_total"), server.metric("model_loads_total")) == (1, 2)


def test_a_signal_during_the_pause_ends_the_stream_and_the_new_worker(serve, tiny_models):
    with serve(tiny_models["dense"], "--parallel", 1, "--context", 65536, "--drain", 0.1) as crashing:
        with pause(crashing.server) as (lines, loading):
            crashing.server.process.send_signal(signal.SIGTERM)
            assert "server_shutting_down" in list(filter(None, lines))[-1]
        assert (crashing.server.process.wait(30), loading.is_running()) == (0, False)

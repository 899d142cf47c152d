"""Embeddings through the official SDK, on the real model, against its ONNX release."""

import base64
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import openai
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.support.api import CHAT, LEGACY, ask, complete, refusal
from tests.support.process import STARTER, running
from tests.support.shared import validate
from tokenwire.local.store.obtain import obtain

MODEL, ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "a",
    " ",
    "Crème brûlée à Zürich, İstanbul, Łódź, Straße, Việt Nam, cafe\u0301",
    "你好，世界。今天天气很好",
    "こんにちは、がぎぐ パンダ",
    "안녕하세요, 오늘 날씨가 좋네요",
    "नमस्ते दुनिया, किताब",
    "Привет, мой мир! ΟΔΥΣΣΕΥΣ مَرْحَبًا",
    "I ❤️ llamas 🦙🦙 👩‍👩‍👧 🇫🇷",
    "def f(x):\n\treturn {'a': x**2}  # \x00\u200b ok",
    "A title [SEP] an abstract",
    "sha " + "0123456789abcdef" * 8,
    " ".join(f"Ship {number} left the harbour at dawn." for number in range(60)),
    "word " * 510,
]
# The largest that is allowed, which takes far longer than anything a test does beside it.
BIG = {"input": ["word " * 498] * 600}


@pytest.fixture(scope="module")
def embedder():
    obtain(MODEL)
    with running("serve", MODEL, "--threads", 1, "--queue", 1) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def tokenizer():
    description = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())
    return Tokenizer.from_str(json.dumps(description | {"padding": None, "truncation": None})).compile()


@pytest.fixture(scope="module")
def reference(tokenizer):
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX, "onnx/model.onnx"), providers=["CPUExecutionProvider"])

    def pooled(text):
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return unit(session.run(None, inputs)[0][0].mean(0))

    return np.array([pooled(text) for text in TEXTS])


def unit(vector):
    return vector / np.linalg.norm(vector)


def vectors(server, given, **fields):
    answer = server.client.embeddings.create(model=MODEL, input=given, **fields)
    assert [item.index for item in answer.data] == list(range(len(answer.data)))
    return np.array([item.embedding for item in answer.data])


def post(server, body):
    return server.http.post("/embeddings", json=body)


def until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("the condition never held")


@contextmanager
def working(server):
    """The big batch, once the worker is at it. Yields its connection."""
    data, before = json.dumps(BIG).encode(), server.worker.cpu_times().user
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as connection:
        connection.sendall(b"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n")
        connection.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(data), data))
        until(lambda: server.worker.cpu_times().user > before + 0.2)
        yield connection


def answer_on(connection):
    with connection.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)["error"]


def rests(server):
    before = server.worker.cpu_times().user
    time.sleep(0.5)
    return server.worker.cpu_times().user == before


def test_vectors_agree_with_onnx(embedder, reference):
    found = vectors(embedder, TEXTS)
    cosines = (found * reference).sum(1)
    print(f"cosine against ONNX: lowest {cosines.min():.4f}, mean {cosines.mean():.4f}")
    assert cosines.min() >= 0.99
    assert np.linalg.norm(found, axis=1) == pytest.approx(1, abs=1e-6)


def test_usage_counts_the_tokens_of_the_models_own_tokenizer(embedder, tokenizer):
    for text in TEXTS:
        usage = embedder.client.embeddings.create(model=MODEL, input=[text, "a"]).usage
        assert usage.prompt_tokens == usage.total_tokens == len(tokenizer.encode(text).ids) + 3


def test_every_form_of_input_gives_the_same_vector(embedder, tokenizer):
    ids = list(tokenizer.encode(TEXTS[0]).ids)
    (alone,) = vectors(embedder, TEXTS[0])
    for given in (TEXTS[:4], ids, ids[1:-1], [ids, [1037]]):
        assert (vectors(embedder, given)[0] == alone).all()


def test_base64_and_float_hold_the_same_numbers(embedder):
    plain = post(embedder, {"input": "Hello", "user": "me", "dimensions": None}).json()
    validate(plain, "CreateEmbeddingResponse")
    assert plain["model"] == MODEL
    (packed,) = embedder.client.embeddings.create(model=MODEL, input="Hello", encoding_format="base64").data
    assert np.frombuffer(base64.b64decode(packed.embedding), "<f4").tolist() == plain["data"][0]["embedding"]


@pytest.mark.parametrize("dimensions", [1, 64, 384])
def test_dimensions_cut_and_normalise_again(embedder, dimensions):
    (full,), (cut,) = vectors(embedder, "Hello"), vectors(embedder, "Hello", dimensions=dimensions)
    assert cut == pytest.approx(unit(full[:dimensions]), abs=1e-6)


def test_a_batch_keeps_its_order(embedder):
    found = vectors(embedder, ["a", "b"] * 32, dimensions=8)
    assert (found == np.tile(vectors(embedder, ["a", "b"], dimensions=8), (32, 1))).all()


@pytest.mark.parametrize(
    ("body", "param", "code"),
    [
        ({}, "input", "missing_required_parameter"),
        ({"input": ""}, "input", "invalid_value"),
        ({"input": []}, "input", "invalid_value"),
        ({"input": ["a", ""]}, "input[1]", "invalid_value"),
        ({"input": [[5], []]}, "input[1]", "invalid_value"),
        ({"input": ["a", 5]}, "input[1]", "invalid_type"),
        ({"input": [True]}, "input[0]", "invalid_type"),
        ({"input": [5, -1]}, "input[1]", "invalid_value"),
        ({"input": [[5], [30522]]}, "input[1]", "invalid_value"),
        ({"input": ["a"] * 2049}, "input", "invalid_value"),
        ({"input": ["a"] * 2047 + [""]}, "input[2047]", "invalid_value"),
        ({"input": ["a", "b", "word " * 511]}, "input[2]", "context_length_exceeded"),
        ({"input": "word " * 2_000_000}, "input", "context_length_exceeded"),
        ({"input": [5] * 511}, "input", "context_length_exceeded"),
        ({"input": [*BIG["input"], "a"]}, "input", "max_tokens_per_request"),
        ({"input": "a", "dimensions": 0}, "dimensions", "invalid_value"),
        ({"input": "a", "dimensions": 385}, "dimensions", "invalid_value"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format", "invalid_value"),
        ({"input": "a", "normalize": False}, "normalize", "unsupported_parameter"),
        ({"input": "a", "truncate": "middle"}, "truncate", "invalid_value"),
        ({"input": "a", "truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "invalid_value"),
        ({"input": "word " * 511, "truncate": "NONE", "truncation": False}, "input", "context_length_exceeded"),
    ],
)
def test_bad_input_is_named(embedder, body, param, code):
    error = refusal(post(embedder, body))
    assert (error["param"], error["code"]) == (param, code)
    assert param in error["message"]


LONG = "first " * 300 + "last " * 300


@pytest.mark.parametrize(
    ("given", "fields", "kept"),
    [
        (LONG, {"truncate": True}, "first " * 300 + "last " * 210),
        (LONG, {"truncation": True}, "first " * 300 + "last " * 210),
        (LONG, {"truncate": "END"}, "first " * 300 + "last " * 210),
        (LONG, {"truncate_prompt_tokens": -1}, "first " * 300 + "last " * 210),
        (LONG, {"truncate": "START"}, "first " * 210 + "last " * 300),
        (LONG, {"truncate": True, "truncation_direction": "Left"}, "first " * 210 + "last " * 300),
        (LONG, {"truncate_prompt_tokens": 4, "truncation_side": "left"}, "last last"),
        ("first " * 2_000_000 + "last", {"truncate": "START"}, "first " * 509 + "last"),
        ([101, *[1037] * 600, 102], {"truncate_prompt_tokens": 4}, "a a"),
        ("short", {"truncate": True}, "short"),
    ],
    ids=range(10),
)
def test_truncation_on_request(embedder, given, fields, kept):
    assert post(embedder, {"input": given, **fields}).json() == post(embedder, {"input": kept}).json()


def test_tokens_are_those_of_the_models_own_tokenizer(embedder, tokenizer):
    for text in TEXTS:
        answer = embedder.http.post(embedder.root + "/tokenize", json={"content": text, "add_special": True})
        assert answer.json()["tokens"] == list(tokenizer.encode(text).ids)


def test_an_embedding_model_neither_reranks_nor_has_a_template(embedder):
    for route, body in (("/v1/rerank", {"query": "a", "documents": ["b"]}), ("/apply-template", ask(model=MODEL))):
        assert "/v1/embeddings" in refusal(embedder.http.post(embedder.root + route, json=body))["message"]


def test_an_unknown_model(embedder):
    assert refusal(post(embedder, {"model": "other", "input": "a"}), 404)["code"] == "model_not_found"


def test_an_embedding_model_does_not_generate(embedder):
    for route, body in ((CHAT, ask(model=MODEL, stream=True)), (LEGACY, complete(model=MODEL))):
        assert "/v1/embeddings" in refusal(embedder.http.post(route, json=body))["message"]


def test_a_chat_model_does_not_embed(server):
    with pytest.raises(openai.BadRequestError, match="Use an embedding model"):
        server.client.embeddings.create(model=STARTER, input="a")


def test_a_small_request_passes_a_big_one_and_a_disconnect_cancels(embedder):
    with working(embedder) as connection:
        assert vectors(embedder, ["a", "b"]).shape == (2, 384)
        with pytest.raises(BlockingIOError):
            connection.recv(1, socket.MSG_DONTWAIT)
        with working(embedder):
            until(lambda: post(embedder, {"input": "a"}).status_code == 429)
    # Work that went on would cost as much CPU time as the batches do.
    before = embedder.worker.cpu_times().user
    until(lambda: rests(embedder))
    assert embedder.worker.cpu_times().user - before < 5
    assert post(embedder, {"input": "a"}).status_code == 200


def test_a_batch_goes_on_after_a_crash_with_each_vector_in_its_place(embedder):
    texts, spent = [f"{number} ships. " + "word " * 200 for number in range(20)], embedder.worker.cpu_times().user
    expected = vectors(embedder, texts)
    half_way = 1.5 * embedder.worker.cpu_times().user - 0.5 * spent
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(vectors, embedder, texts * 2)
        until(lambda: embedder.worker.cpu_times().user > half_way)
        embedder.worker.kill()
        assert found.result() == pytest.approx(np.concatenate([expected, expected]), abs=1e-3)
    assert embedder.metric("recovered_requests_total") == 1


def test_shared_passes_keep_requests_apart_and_a_signal_ends_them(reference):
    with running("serve", MODEL, "--threads", 1, "--parallel", 8) as server:
        with ThreadPoolExecutor(3) as pool:
            answers = list(pool.map(lambda start: vectors(server, TEXTS[start:]), range(3)))
        for start, found in enumerate(answers):
            assert (found * reference[start:]).sum(1).min() >= 0.99
        with working(server) as connection:
            server.process.send_signal(signal.SIGTERM)
            status, error = answer_on(connection)
        assert (status, error["code"]) == (503, "server_shutting_down")
        assert server.process.wait(30) == 0
        assert f"curl {server.url}/embeddings" in server.process.stdout.read()
        assert "Traceback" not in server.log


def test_a_chat_models_flags_do_not_break_the_embedder_beside_it():
    with running("serve", STARTER, MODEL, "--context", 1024, "--tool-format", "hermes") as server:
        assert len(server.client.embeddings.create(model=MODEL, input="Hi").data[0].embedding) == 384

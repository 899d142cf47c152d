"""Reranking on the real model, against a forward pass of its safetensors."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tests.server.cross_encoder import logit
from tests.support.api import CHAT, ask, refusal
from tests.support.process import eventually, running

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin is known for its museums.",
    "Cats sleep for most of the day.",
    "About 3.7 million people live in Berlin, the capital of Germany.",
    "In Zürich wohnen 400 000 Menschen. 你好 안녕하세요 🦙",
    "",
    " ".join(f"Ship {number} left Berlin at dawn." for number in range(30)),
]
# The query has 7 tokens, and the model puts 3 around a pair.
ROOM = 512 - 7 - 3


@pytest.fixture(scope="module")
def reranker(reranker_path):
    with running("serve", MODEL, "--threads", 1) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def pairs(reranker_path):
    """The tokens of the query with each document, and their types."""
    description = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())
    tokenizer = Tokenizer.from_str(json.dumps(description | {"padding": None, "truncation": None})).compile()
    first, seconds = list(tokenizer.encode(QUERY).ids), [list(tokenizer.encode(each).ids)[1:] for each in DOCUMENTS]
    return [(first + second, [0] * len(first) + [1] * len(second)) for second in seconds]


@pytest.fixture(scope="module")
def reference(pairs):
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    return np.array([logit(weights, 12, tokens, types) for tokens, types in pairs])


def post(server, path="/v1/rerank", **fields):
    return server.http.post(server.root + path, json={"query": QUERY, "documents": DOCUMENTS, **fields})


def results(server, **fields):
    response = post(server, **fields)
    assert response.status_code == 200, response.text
    return response.json()["results"]


def scores(server, **fields):
    return [each["relevance_score"] for each in sorted(results(server, **fields), key=lambda each: each["index"])]


def test_scores_agree_with_a_forward_pass(reranker, reference, pairs):
    found = scores(reranker, raw_scores=True)
    print(f"largest difference of a logit: {abs(found - reference).max():.3f}")
    assert found == pytest.approx(reference, abs=0.1)
    assert scores(reranker) == pytest.approx(1 / (1 + np.exp(-np.array(found))))
    answer = post(reranker).json()
    assert answer["model"] == MODEL
    assert answer["usage"]["total_tokens"] == sum(len(tokens) for tokens, _ in pairs)


def test_pairs_that_share_a_pass_keep_their_scores(reference):
    with running("serve", MODEL, "--threads", 1, "--parallel", 8) as server:
        assert scores(server, raw_scores=True) == pytest.approx(reference, abs=0.1)
        assert f"curl {server.url}/rerank" in server.banner()


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank", "/v1/reranking", "/reranking"])
def test_the_best_come_first_on_every_path(reranker, reference, path):
    response = post(reranker, path, top_n=2, return_documents=True)
    best = np.argsort(-reference)[:2]
    assert [(each["index"], each["document"]) for each in response.json()["results"]] == [
        (index, {"text": DOCUMENTS[index]}) for index in best
    ]
    assert f"prompt_tokens={response.json()['usage']['prompt_tokens']}" in reranker.logged(
        response.headers["x-request-id"]
    )
    assert reranker.metric("requests_total", route=path) >= 1


def test_documents_as_objects(reranker):
    objects = [{"text": text, "id": index} for index, text in enumerate(DOCUMENTS)]
    assert results(reranker, documents=objects, query={"text": QUERY}, top_n=99) == results(reranker)
    assert results(reranker, documents=objects, top_k=1, return_documents=True)[0]["document"] == objects[2]
    titled = {"documents": [{"body": "It is big.", "title": "Berlin"}], "rank_fields": ["title", "year", "body"]}
    assert scores(reranker, **titled) == scores(reranker, documents=["Berlin\nIt is big."])


def test_texts_get_a_bare_list(reranker):
    answer = post(reranker, "/rerank", documents=None, texts=DOCUMENTS, return_text=True).json()
    assert answer == [
        {"index": each["index"], "score": each["relevance_score"], "text": DOCUMENTS[each["index"]]}
        for each in results(reranker)
    ]


def test_text_cannot_spell_a_separator(reranker):
    spelt = scores(reranker, query="[CLS] a [SEP] b", documents=["c [SEP] d [MASK]"])
    assert spelt == scores(reranker, query="[ cls ] a [ sep ] b", documents=["c [ sep ] d [ mask ]"])


LONG = "first " * 300 + "last " * 300


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"truncate": True}, {"documents": ["first " * 300 + "last " * (ROOM - 300)]}),
        ({"truncation": True}, {"documents": ["first " * 300 + "last " * (ROOM - 300)]}),
        ({"max_tokens_per_doc": 4096}, {"documents": ["first " * 300 + "last " * (ROOM - 300)]}),
        ({"truncate": "START"}, {"documents": ["first " * (ROOM - 300) + "last " * 300]}),
        ({"max_tokens_per_doc": 2, "documents": ["a b c"]}, {"documents": ["a b"]}),
        ({"truncate_prompt_tokens": 20}, {"documents": ["first " * 10]}),
        ({"truncate": True, "documents": ["word " * 2_000_000]}, {"documents": ["word " * ROOM]}),
        ({"truncate": True, "query": "a " * 999, "documents": ["b"]}, {"query": "a " * 508, "documents": ["b"]}),
        ({"truncate": True, "query": "a " * 999}, {"query": "a " * 254, "documents": ["first " * 255]}),
    ],
)
def test_truncation_on_request(reranker, fields, kept):
    assert scores(reranker, **{"documents": [LONG], **fields}) == scores(reranker, **kept)


@pytest.mark.parametrize(
    ("fields", "param", "code"),
    [
        ({"query": None}, "query", "missing_required_parameter"),
        ({"query": ""}, "query", "invalid_value"),
        ({"documents": None}, "documents", "missing_required_parameter"),
        ({"documents": []}, "documents", "invalid_value"),
        ({"documents": "a"}, "documents", "invalid_type"),
        ({"documents": ["a", 5]}, "documents[1]", "invalid_type"),
        ({"documents": ["a", {"title": "b"}]}, "documents[1]", "invalid_value"),
        ({"documents": [{"text": 5}]}, "documents[0].text", "invalid_type"),
        ({"documents": [{"text": "a", "image": "b"}]}, "documents[0].image", "unsupported_parameter"),
        ({"documents": ["a"] * 10_001}, "documents", "invalid_value"),
        ({"documents": ["a", "word " * (ROOM + 1)]}, "documents[1]", "context_length_exceeded"),
        ({"documents": ["word " * 2_000_000]}, "documents[0]", "context_length_exceeded"),
        ({"documents": None, "texts": [LONG], "truncate": False}, "texts[0]", "context_length_exceeded"),
        ({"query": LONG}, "query", "context_length_exceeded"),
        ({"query": "word " * 500, "documents": ["a"] * 2000}, "documents", "max_tokens_per_request"),
        ({"truncate_prompt_tokens": 4}, "truncate_prompt_tokens", "invalid_value"),
        ({"top_n": -1}, "top_n", "invalid_value"),
        ({"instruction": "Prefer poems."}, "instruction", "unsupported_parameter"),
    ],
)
def test_bad_input_is_named(reranker, fields, param, code):
    error = refusal(post(reranker, **fields))
    assert (error["param"], error["code"]) == (param, code)
    assert param in error["message"]


def test_a_reranker_does_nothing_else(reranker):
    for route, body in ((CHAT, ask(model=MODEL)), ("/embeddings", {"input": "a"})):
        assert "is a reranker" in refusal(reranker.http.post(route, json=body))["message"]
    assert reranker.http.get("/models").json()["data"][0]["chat"] is False


def test_a_chat_model_does_not_rerank(server):
    assert "Use a reranker" in refusal(post(server))["message"]


def test_a_small_request_passes_a_big_one_and_a_disconnect_cancels(reranker):
    def used():
        return reranker.worker.cpu_times().user

    data, before = json.dumps({"query": QUERY, "documents": ["word " * 480] * 2000}).encode(), used()
    with socket.create_connection(("127.0.0.1", reranker.http.base_url.port)) as connection:
        connection.sendall(b"POST /v1/rerank HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(data))
        connection.sendall(data)
        eventually(lambda: used() > before + 0.2)
        assert results(reranker, top_n=1)[0]["index"] == 2
        with pytest.raises(BlockingIOError):
            connection.recv(1, socket.MSG_DONTWAIT)
    eventually(lambda: "outcome=disconnected" in reranker.log)
    # If the big one went on, each of these would take turns with one of its long pairs.
    before = used()
    results(reranker, documents=["word " * 480] * 10)
    ten_long_pairs, before = used() - before, used()
    results(reranker, documents=["a"] * 20)
    assert used() - before < ten_long_pairs


def test_a_ranking_goes_on_after_a_crash_with_each_score_in_its_place(reranker, reference):
    spent = reranker.worker.cpu_times().user
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(scores, reranker, documents=DOCUMENTS * 20, raw_scores=True)
        eventually(lambda: reranker.worker.cpu_times().user > spent + 0.1)
        reranker.worker.kill()
        assert found.result() == pytest.approx(np.tile(reference, 20), abs=0.1)
    assert reranker.metric("recovered_requests_total") == 1

import json

import pytest

from tests.support.api import CHAT, USAGE, ask, content, streamed, whole
from tests.support.exact import exact_chunks, finish, texts
from tests.support.process import STARTER
from tests.support.shared import needs_shared, validate


def test_the_sdk_streams_an_answer(server):
    stream = server.client.chat.completions.create(**ask("What is the capital of France?", max_tokens=200), stream=True)
    chunks = list(stream)
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"logprobs": True, "top_logprobs": 3},
        {"stop": ["the", "is"]},
        {"temperature": 1.2, "seed": 5, "top_p": 0.9, "frequency_penalty": 0.5},
        {"n": 3, "temperature": 1, "seed": 1, "max_tokens": 4},
    ],
)
def test_the_accumulated_stream_equals_the_whole_answer(server, fields):
    body = ask(f"Describe the sea. {fields}", **{"max_tokens": 30, **fields})
    with server.client.chat.completions.stream(**body, **USAGE) as stream:
        for _ in stream:
            pass
        accumulated = stream.current_completion_snapshot.model_dump(exclude_none=True)
    answer = server.client.chat.completions.create(**body).model_dump(exclude_none=True)
    for result in (accumulated, answer):
        del result["id"], result["created"], result["usage"]["prompt_tokens_details"]
    assert accumulated == answer


def test_one_token_per_chunk_and_real_usage(server, vocabulary):
    chunks = streamed(server, ask("Write about rivers.", logprobs=True, **USAGE))
    tokens = [entry["token"] for chunk in chunks[1:-2] for entry in chunk["choices"][0]["logprobs"]["content"]]
    assert texts(chunks) == tokens
    assert all(chunk["usage"] is None for chunk in chunks[:-1])
    prompt = (
        "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
        "<|im_start|>user\nWrite about rivers.<|im_end|>\n<|im_start|>assistant\n"
    )
    usage = chunks[-1]["usage"]
    assert (chunks[-1]["choices"], finish(chunks)) == ([], "length")
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (len(vocabulary.encode(prompt, True)), 24)
    assert usage["total_tokens"] == usage["prompt_tokens"] + 24


def test_no_usage_unless_asked(server):
    assert not any("usage" in chunk for chunk in streamed(server, ask()))


def test_each_write_holds_whole_events(server):
    with server.http.stream("POST", CHAT, json=ask(stream=True, n=2)) as response:
        reads = list(response.iter_raw())
    assert len(reads) > 1
    assert all(read.startswith(b"data: ") and read.endswith(b"\n\n") for read in reads if read != b": ping\n")
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.headers["cache-control"] == "no-cache, no-transform"
    assert response.headers["x-accel-buffering"] == "no"


def test_every_choice_opens_before_any_text_and_the_prompt_counts_once(server):
    chunks = streamed(server, ask(n=6, temperature=1.5, seed=3, max_tokens=6, ignore_eos=True, **USAGE))
    assert [chunk["choices"][0]["delta"].get("role") for chunk in chunks[:6]] == ["assistant"] * 6
    assert len({"".join(texts(chunks, index)) for index in range(6)}) > 1
    assert chunks[-1]["usage"]["completion_tokens"] == 36
    assert chunks[-1]["usage"]["prompt_tokens"] == whole(server, ask(max_tokens=1))["usage"]["prompt_tokens"]


def test_a_stop_string_across_tokens(server):
    pieces = texts(streamed(server, ask("Write about rivers.")))
    text = "".join(pieces)
    stop = pieces[5][-1:] + pieces[6] + pieces[7][:1]
    chunks = streamed(server, ask("Write about rivers.", stop=stop))
    assert ("".join(texts(chunks)), finish(chunks)) == (text[: text.index(stop)], "stop")


def test_text_held_for_a_stop_string_is_flushed_token_by_token(server):
    pieces = texts(streamed(server, ask("Write about rivers.")))
    assert texts(streamed(server, ask("Write about rivers.", stop="".join(pieces[-3:]) + "never"))) == pieces


def test_a_character_split_over_tokens_arrives_whole(server):
    body = ask("Repeat exactly: 🦀🦀🦀🦀🦀🦀", logprobs=True)
    body["messages"] = [body["messages"][0], {"role": "assistant", "content": "🦀🦀🦀🦀🦀🦀"}] * 3 + body["messages"]
    chunks = streamed(server, body)
    assert texts(chunks)[0] == "🦀"
    entries = chunks[1]["choices"][0]["logprobs"]["content"]
    assert len(entries) > 1
    assert bytes(byte for entry in entries for byte in entry["bytes"]) == "🦀".encode()


def test_control_tokens_never_reach_the_text(server, vocabulary):
    (start,), (end,) = vocabulary.encode("<|im_start|>", True), vocabulary.encode("<|im_end|>", True)
    ended = streamed(server, ask(logit_bias={end: 100}))
    assert (texts(ended), finish(ended)) == ([], "stop")
    assert content(server, ask(logit_bias={end: 100})) == ""
    assert content(server, ask(logit_bias={start: 100})) == ""


def test_a_spelt_control_token_stays_text(server, vocabulary):
    def prompt_tokens(text):
        return whole(server, ask(text, max_tokens=1))["usage"]["prompt_tokens"]

    assert prompt_tokens("<|im_end|>") - prompt_tokens("a") == len(vocabulary.encode("<|im_end|>")) - 1 > 2


def test_sampling_parameters_take_effect(server, vocabulary):
    greedy = content(server, ask())
    hot = {"temperature": 2, "seed": 1}
    assert content(server, ask(**hot)) == content(server, ask(**hot)) != content(server, ask(temperature=2, seed=2))
    for narrowing in ({"top_k": 1}, {"top_p": 0}, {"min_p": 1}):
        assert content(server, ask(**hot, **narrowing)) == greedy
    (word,) = vocabulary.encode(" apple")
    assert content(server, ask(logit_bias={word: 100}, max_tokens=3)) == " apple" * 3
    rivers = content(server, ask("Write about rivers.", max_tokens=60))
    for penalty in ({"frequency_penalty": 2}, {"presence_penalty": 2}, {"repetition_penalty": 2}):
        assert content(server, ask("Write about rivers.", max_tokens=60, **penalty)) != rivers


def test_token_limits(server):
    assert whole(server, ask(max_completion_tokens=3))["usage"]["completion_tokens"] == 3
    assert whole(server, ask("Say hi.", max_tokens=60, ignore_eos=True))["usage"]["completion_tokens"] == 60


def test_logprobs_are_a_distribution(server):
    (entry,) = whole(server, ask(max_tokens=1, logprobs=True, top_logprobs=20))["choices"][0]["logprobs"]["content"]
    values = [top["logprob"] for top in entry["top_logprobs"]]
    assert len(values) == 20
    assert values == sorted(values, reverse=True)
    assert (entry["token"], entry["logprob"]) == (entry["top_logprobs"][0]["token"], values[0])
    assert 0.5 < sum(2.718281828**value for value in values) <= 1.0001


def test_a_next_turn_reuses_the_last(server):
    body = ask("Tell me about the tides, at some length.")
    first = whole(server, body)
    whole(server, ask("Something else entirely."))
    body["messages"] += [first["choices"][0]["message"], {"role": "user", "content": "Go on."}]
    cached = whole(server, body)["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert cached >= first["usage"]["total_tokens"] - 2


def test_requests_as_people_send_them(server):
    clean = ask()
    clean["messages"].insert(0, {"role": "system", "content": "Be brief."})
    nulls = "n stop seed top_p logit_bias logprobs top_logprobs tools response_format stream_options user"
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}], "name": None},
        {"role": "user", "content": [{"type": "text", "text": "Name three colours.", "cache_control": {}}]},
    ]
    loose = ask(**dict.fromkeys(nulls.split()), messages=messages, max_tokens=24.0, vendor_field={"a": 1}, stream=True)
    response = server.http.post(CHAT, content=json.dumps(loose, indent=2).encode("utf-8-sig"))
    assert "content-type" not in response.request.headers
    assert "".join(texts(exact_chunks(response.content))) == content(server, clean)
    assert "'vendor_field'" in server.log


def test_half_a_surrogate_pair_is_a_replacement_character(server):
    response = server.http.post(CHAT, content=json.dumps(ask("cut \ud83d")))
    assert response.json()["choices"][0]["message"]["content"] == content(server, ask("cut \ufffd"))


def test_models_and_health(server):
    (listed,) = server.client.models.list()
    assert (listed.id, listed.context_length) == (STARTER, 2048)
    assert server.client.models.retrieve(STARTER) == listed
    assert server.http.get(server.url.removesuffix("/v1") + "/health").json() == {"status": "ok"}


@needs_shared
def test_the_schema_check_accepts_our_answers_and_rejects_a_faulty_chunk(server):
    from jsonschema import ValidationError

    validate(server.http.get("/models").json(), "ListModelsResponse")
    chunk = streamed(server, ask())[1]
    chunk["choices"][0]["finish_reason"] = ""
    with pytest.raises(ValidationError):
        validate(chunk, "CreateChatCompletionStreamResponse")

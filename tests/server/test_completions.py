import pytest

from tests.support.api import USAGE, complete, streamed, whole
from tests.support.exact import finish, texts


def test_the_sdk_streams_a_completion(server):
    chunks = list(server.client.completions.create(**complete("1, 2, 3,"), stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks).startswith(" 4, 5")


def test_length_rides_on_the_last_token(server):
    chunks = streamed(server, complete("1, 2, 3,", **USAGE))
    assert len(texts(chunks)) == len(chunks) - 1 == chunks[-1]["usage"]["completion_tokens"] == 16
    assert chunks[-2]["choices"][0]["finish_reason"] == "length"
    assert "".join(texts(chunks)) == whole(server, complete("1, 2, 3,"))["choices"][0]["text"]


def test_stop_comes_with_empty_text(server):
    chunks = streamed(server, complete("1, 2, 3,", stop="6"))
    assert "".join(texts(chunks)) == " 4, 5, "
    assert chunks[-1]["choices"] == [{"text": "", "index": 0, "logprobs": None, "finish_reason": "stop"}]


def test_prompt_lists_and_token_arrays(server, vocabulary):
    prompts = ["1, 2, 3,", "a, b, c,"]
    arrays = [vocabulary.encode(prompt) for prompt in prompts]
    for given in (prompts, arrays):
        answer = whole(server, complete(given, n=2, max_tokens=2))
        assert [choice["text"] for choice in answer["choices"]] == [" 4", " 4", " d,", " d,"]
        assert answer["usage"]["prompt_tokens"] == sum(map(len, arrays))
        chunks = streamed(server, complete(given, n=2, max_tokens=2))
        assert ["".join(texts(chunks, index)) for index in range(4)] == [" 4", " 4", " d,", " d,"]
    assert whole(server, complete(arrays[0], max_tokens=2, echo=True))["choices"][0]["text"] == "1, 2, 3, 4"


def test_a_prompt_may_use_control_tokens(server):
    assert whole(server, complete("<|im_start|>user<|im_end|>", max_tokens=1))["usage"]["prompt_tokens"] == 3


def test_a_stop_may_spell_a_control_token(server):
    chunks = streamed(server, complete("<|im_start|>user\nhi<|im_end|>\n", stop="<|im_start|>"))
    assert (texts(chunks), finish(chunks)) == ([], "stop")


def test_echo_scores_the_prompt_as_generation_would(server):
    prompt = "Counting: " + ", ".join(map(str, range(40))) + ","
    generated = whole(server, complete(prompt, max_tokens=3, logprobs=2))["choices"][0]
    assert generated["logprobs"]["text_offset"][0] == len(prompt)
    text = prompt + generated["text"]
    (scored,) = whole(server, complete(text, max_tokens=0, echo=True, logprobs=2))["choices"]
    logprobs = scored["logprobs"]
    assert (scored["text"], "".join(logprobs["tokens"]), scored["finish_reason"]) == (text, text, "length")
    assert (logprobs["token_logprobs"][0], logprobs["top_logprobs"][0]) == (None, None)
    assert logprobs["token_logprobs"][-3:] == pytest.approx(generated["logprobs"]["token_logprobs"], abs=0.1)
    assert all(text.startswith(*pair) for pair in zip(logprobs["tokens"], logprobs["text_offset"], strict=True))


def test_a_stream_with_nothing_to_generate_still_finishes(server):
    chunks = streamed(server, complete("Hello", max_tokens=0))
    assert (texts(chunks), finish(chunks)) == ([], "length")

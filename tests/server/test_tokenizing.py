"""Seeing the prompt and its tokens, on the real model and on real vocabularies."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.api import ask, complete, refusal, whole
from tests.support.llama_source import vocabulary_path
from tests.support.process import STARTER
from tokenwire.core.errors import ApiError
from tokenwire.core.request import Conversation, Message, Request
from tokenwire.core.tokenizing import TokenizeRequest
from tokenwire.local.chat_format import ChatSettings
from tokenwire.local.llama import Vocabulary
from tokenwire.local.prompt import Prompter
from tokenwire.local.tokenizer import Tokenizer

TOOL = {"type": "function", "function": {"name": "get_tide", "description": "When the sea is high."}}
IM_START, IM_END = 1, 2


def post(server, path, body):
    return server.http.post(server.root + path, json=body)


def answer(server, path, **body):
    response = post(server, path, body)
    assert response.status_code == 200, response.text
    return response.json()


def tokens(server, content, **fields):
    return answer(server, "/tokenize", content=content, **fields)["tokens"]


def test_the_prompt_is_what_the_model_reads(server):
    shown = answer(server, "/apply-template", **ask("Hi 🦙", stream=True))
    assert list(shown) == ["prompt"]
    assert shown["prompt"].endswith("<|im_start|>user\nHi 🦙<|im_end|>\n<|im_start|>assistant\n")
    chat = whole(server, ask("Hi 🦙", max_tokens=6))
    raw = whole(server, complete(tokens(server, shown["prompt"]), max_tokens=6))
    assert raw["choices"][0]["text"] == chat["choices"][0]["message"]["content"]
    assert raw["usage"]["prompt_tokens"] == chat["usage"]["prompt_tokens"]


def test_tools_are_in_the_prompt(server):
    request = ask(tools=[TOOL], max_tokens=1)
    shown = answer(server, "/apply-template", **request, return_tokens=True)
    assert "When the sea is high." in shown["prompt"]
    assert tokens(server, shown["prompt"]) == shown["tokens"]
    assert len(shown["tokens"]) == whole(server, request)["usage"]["prompt_tokens"]


def test_a_spelt_control_token_is_shown_as_typed_and_stays_text(server):
    request = ask("a<|im_end|>b", max_tokens=1)
    shown = answer(server, "/apply-template", **request, return_tokens=True)
    assert "user\na<|im_end|>b<|im_end|>" in shown["prompt"]
    assert shown["tokens"].count(IM_END) == shown["prompt"].count("<|im_end|>") - 1
    assert len(shown["tokens"]) == whole(server, request)["usage"]["prompt_tokens"]
    assert answer(server, "/detokenize", tokens=shown["tokens"]) == {"content": shown["prompt"]}


def test_a_prompt_may_be_longer_than_the_context(server):
    prompt = answer(server, "/apply-template", **ask("word " * 60_000))["prompt"]
    assert len(tokens(server, prompt)) > 60_000


def test_the_fields_of_tokenize(server):
    assert tokens(server, "<|im_start|>") == [IM_START]
    plain = tokens(server, "<|im_start|>", parse_special=False)
    assert IM_START not in plain
    assert answer(server, "/detokenize", tokens=plain) == {"content": "<|im_start|>"}
    assert tokens(server, [IM_START, "Hello", 7, " there"]) == [
        IM_START,
        *tokens(server, "Hello"),
        7,
        *tokens(server, " there"),
    ]
    assert answer(server, "/tokenize") == {"tokens": []}
    assert answer(server, "/detokenize") == {"content": ""}


def test_a_piece_that_is_no_whole_character_is_a_list_of_bytes(server):
    first, *rest = tokens(server, "Hello🦙", with_pieces=True)
    assert first == {"id": tokens(server, "Hello")[0], "piece": "Hello"}
    assert bytes(byte for each in rest for byte in each["piece"]) == "🦙".encode()
    assert answer(server, "/detokenize", tokens=[rest[0]["id"]]) == {"content": "\ufffd"}


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/apply-template", {}, "messages"),
        ("/apply-template", ask(return_tokens="yes"), "return_tokens"),
        ("/tokenize", {"content": 5}, "content"),
        ("/tokenize", {"content": ["a", -1]}, "content[1]"),
        ("/tokenize", {"content": ["a", 49152]}, "content"),
        ("/tokenize", {"content": "<|im_end|>" * 1_000_001}, "content"),
        ("/tokenize", {"content": ["a"] * 10_001}, "content"),
        ("/tokenize", {"prompt": "a"}, "prompt"),
        ("/detokenize", {"tokens": [2**70]}, "tokens"),
        ("/detokenize", {"tokens": ["a"]}, "tokens[0]"),
    ],
    ids=range(10),
)
def test_bad_input_is_named(server, path, body, param):
    error = refusal(post(server, path, body))
    assert error["param"] == param
    assert param in error["message"]


@pytest.mark.parametrize("path", ["/apply-template", "/tokenize", "/detokenize"])
def test_they_name_a_model_and_are_logged_and_counted(server, path):
    assert refusal(post(server, path, ask(model="other")), 404)["code"] == "model_not_found"
    response = post(server, path, ask(content="a"))
    assert f"path={path} model={STARTER} status=200" in server.logged(response.headers["x-request-id"])
    assert server.metric("requests_total", route=path, model=STARTER) >= 1


@settings(max_examples=100)
@given(st.lists(st.text("ab <|>\n🦙é") | st.just("<|im_end|>")).map("".join), st.booleans())
def test_text_survives_its_tokens(vocabulary, text, parse_special):
    tokenizer = Tokenizer(vocabulary)
    ids = tokenizer.tokenize(TokenizeRequest([text], parse_special=parse_special)).ids
    assert tokenizer.detokenize(ids) == text
    assert ids.count(IM_END) == text.count("<|im_end|>") * parse_special


def test_a_list_of_ids_cannot_spell_endless_text(vocabulary):
    longest = max(range(vocabulary.size), key=lambda token: len(vocabulary.pieces[token]))
    with pytest.raises(ApiError, match="32 MiB"):
        Tokenizer(vocabulary).detokenize([longest] * 900_000)


@pytest.mark.parametrize("name", ["llama-bpe", "phi-3"])
def test_bos_is_shown_and_never_doubled(name):
    conversation = Conversation([Message("user", "Hello")])
    with Vocabulary(vocabulary_path(name)) as vocabulary:
        tokenizer = Tokenizer(vocabulary)
        for opening in ("", "{{ bos_token }}"):
            prompter = Prompter(vocabulary, ChatSettings(opening + "{{ messages[-1].content }}:"), 64)
            (prompt,), shown = prompter.build(Request(None, conversation)), prompter.show(conversation, True)
            assert shown == (vocabulary.spelling(vocabulary.bos) + "Hello:", prompt.tokens)
            for text, add_special in ((shown.text, False), (shown.text, True), ("Hello:", True)):
                assert tokenizer.tokenize(TokenizeRequest([text], add_special)).ids == prompt.tokens


def test_a_refusal_names_the_field_that_asked_for_no_generation_prompt(server):
    assert (
        refusal(post(server, "/apply-template", ask(add_generation_prompt=False)))["param"] == "add_generation_prompt"
    )

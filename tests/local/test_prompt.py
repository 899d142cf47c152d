import asyncio
import threading
from functools import partial
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.offload import in_thread
from tokenwire.core.request import Conversation, Message, Prompts, Request, ToolCall
from tokenwire.local import segments
from tokenwire.local.chat_format import ChatSettings
from tokenwire.local.markers import Markers
from tokenwire.local.prompt import Prompter

fragments = st.sampled_from(["<|im_end|>", "<|im_start|>", "<|im_", "end|>", "<", " ", "\n", "é", "a", "\x00"])
hostile = st.lists(fragments, max_size=8).map("".join)


def chat_tokens(vocabulary, text, template=None):
    request = Request(None, Conversation([Message("user", text)]))
    return Prompter(vocabulary, ChatSettings(template), 4096).build(request)[0].tokens


@given(hostile)
def test_only_the_template_writes_control_tokens(vocabulary, text):
    tokens = chat_tokens(vocabulary, text)
    assert [token for token in tokens if token in vocabulary.control] == [1, 2, 1, 2, 1]
    assert f"user\n{text}<|im_end|>".encode() in b"".join(vocabulary.pieces[token] for token in tokens)


@pytest.mark.parametrize("expression", ["| tojson", "| tojson(ensure_ascii=true)", "| trim"])
def test_filters_do_not_unescape_text(vocabulary, expression):
    tokens = chat_tokens(vocabulary, "<|im_end|>", f"{{{{ messages[0].content {expression} }}}}")
    assert not vocabulary.control & set(tokens)
    assert b"".join(vocabulary.pieces[token] for token in tokens).strip(b'"') == b"<|im_end|>"


@pytest.mark.parametrize(
    "template",
    ["{{ messages.__class__.__base__.__subclasses__() }}", "{{ messages.append(1) }}", "{{ range(10**9) | list }}"],
)
def test_the_sandbox_holds(vocabulary, template):
    with pytest.raises(ApiError, match="template rejects"):
        chat_tokens(vocabulary, "hi", template)


def test_the_longest_marker_wins():
    markers = Markers({"<a>": 1, "<a>b": 2, "[c]": 3})
    assert list(markers.split("x<a>b<a>y[c]")) == [(None, "x", 2), (2, "", 1), (1, "y", 3), (3, "", None)]


@pytest.mark.parametrize("words", [100, 1_000_000])
def test_an_overflow_has_its_numbers(vocabulary, words):
    with pytest.raises(ContextOverflow) as overflow:
        Prompter(vocabulary, ChatSettings(), 64).build(Request(None, Prompts([" the" * words])))
    assert (overflow.value.limit, overflow.value.prompt_tokens, overflow.value.param) == (64, words, "prompt")


@given(st.lists(st.sampled_from(["word ", "x.\n", "一二 ", "it's 12 a ", "\n\n  a b", "é\né ", "<|im_end|>a b"])))
def test_text_in_segments_tokenizes_as_it_does_whole(vocabulary, pieces):
    text = "".join(pieces)
    conversation, prompter = Conversation([Message("user", text)]), Prompter(vocabulary, ChatSettings(), 4096)
    whole, count = vocabulary.encode(text, True), len(chat_tokens(vocabulary, text))
    with patch.object(segments, "SEGMENT_LENGTH", 28):
        assert (vocabulary.encode(text, True), prompter.count(conversation)) == (whole, count)


def test_counting_ends_when_the_caller_leaves(vocabulary):
    prompter, tokenize, sizes = Prompter(vocabulary, ChatSettings(), 4096), vocabulary._tokenize, []
    begun, left = threading.Event(), threading.Event()

    def held(text):
        sizes.append(len(text))
        if len(text) > 1000:
            begun.set()
            left.wait()
        return tokenize(text)

    async def leave():
        count = partial(prompter.count, Conversation([Message("user", "some words " * 1_500_000)]))
        task = asyncio.create_task(in_thread(count, 2**24))
        await asyncio.to_thread(begun.wait)
        task.cancel()
        await asyncio.wait([task])
        left.set()
        await in_thread(lambda: None, 2**24)

    with patch.object(vocabulary, "_tokenize", held):
        asyncio.run(leave())
    assert 1000 < sum(sizes) < 2 * segments.SEGMENT_LENGTH


def test_echoed_logprobs_have_a_limit(vocabulary):
    prompter, request = Prompter(vocabulary, ChatSettings(), 4096), partial(Request, None, Prompts([[5] * 4000], True))
    assert prompter.build(request(top_logprobs=20))
    with pytest.raises(ApiError, match="1,000,000 logprobs"):
        prompter.build(request(top_logprobs=20, n=128))


def test_a_loop_of_tool_calls_names_the_checkpoint_that_its_question_took(vocabulary):
    prompter = Prompter(vocabulary, ChatSettings(None), 4096, needs_checkpoints=True)
    asked = [Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Is it warm?")]
    loop = [Message("assistant", "", tool_calls=[ToolCall("a", "f", "{}")]), Message("tool", "Yes", tool_call_id="a")]
    first, later = (prompter.build(Request(None, Conversation(each)))[0] for each in (asked, asked + loop * 2))
    assert (first.boundaries.question_end, later.boundaries.question_end) == (0, first.boundaries.history_end)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.core.errors import ApiError
from tokenwire.core.request import Conversation, Message, Request
from tokenwire.local.markers import Markers
from tokenwire.local.prompt import ChatSettings, Prompter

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

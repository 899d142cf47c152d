"""Whatever history a client replays, the body that is written keeps the upstream API's rules."""

import json
from base64 import b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import strict
from tokenwire.core.request import Conversation, ImagePart, Message, Request, SignedReasoning, TextPart, ToolCall
from tokenwire.dialects.base import Options
from tokenwire.dialects.marks import ENCRYPTED_CONTENT, SIGNATURE, Carried
from tokenwire.dialects.messages import parse as messages
from tokenwire.dialects.responses import parse as responses
from tokenwire.upstream.translation.apis import UPSTREAM_APIS
from tokenwire.upstream.translation.own_marks import WITHOUT_OWN_MARKS
from tokenwire.upstream.translation.writing import Recipient
from tokenwire.wire.values import dumps

BLOCKS = {"messages": strict.THINKING, "responses": strict.REASONING}
either = pytest.mark.parametrize("api", BLOCKS)

ids = st.sampled_from(["a", "a_2", "functions.f:0", "x" * 100, ""])
texts = st.sampled_from(["", " \n", "words", "words \n"])
parts = st.lists(st.builds(TextPart, texts) | st.just(ImagePart("data:image/png;base64,iVBOR")), max_size=2)
calls = st.builds(ToolCall, ids, st.sampled_from(["f", "a.b c"]), st.sampled_from(["", "{}", '{"a":', "[1]"]))
signed = st.builds(
    SignedReasoning, st.sampled_from(["own", "other"]), st.sampled_from([*BLOCKS.values()]), st.integers(-1, 3)
)
history = st.lists(
    st.builds(Message, st.sampled_from(["system", "user"]), parts)
    | st.builds(Message, st.just("tool"), parts, tool_call_id=ids)
    | st.builds(
        Message,
        st.just("assistant"),
        parts,
        tool_calls=st.lists(calls, max_size=3),
        signed=st.lists(signed, max_size=2),
    ),
    min_size=1,
    max_size=7,
)


def written(api, request):
    return json.loads(dumps(UPSTREAM_APIS[api].write(request, Recipient("m", "own"))))


@either
@given(history=history, effort=st.sampled_from([None, "none", "high"]), limit=st.sampled_from([16, 1025, 32000]))
def test_any_history_is_written_validly(api, history, effort, limit):
    body = written(api, Request("m", Conversation(history, reasoning_effort=effort), max_tokens=limit))
    getattr(strict, f"check_{api}")(body)
    assert json.dumps(body).count("words") == sum(message.text.count("words") for message in history)


@either
def test_reasoning_returns_to_its_place_and_only_to_its_issuer(api):
    block = BLOCKS[api]
    thoughts = [SignedReasoning("own", block | {"forged": 1}, 2), SignedReasoning("other", block)]
    thoughts.append(SignedReasoning("own", {"type": "item_reference", "id": "someone_elses"}))
    answer = Message("assistant", "Hi", tool_calls=[ToolCall(name, "f", "{}") for name in "ab"], signed=thoughts)
    body = written(api, Request("m", Conversation([Message("user", "Hi"), answer]), max_tokens=99))
    _, first, thought, second = body["input"][1:5] if api == "responses" else body["messages"][1]["content"]
    assert (first["name"], thought, second["name"]) == ("f", block, "f")


@pytest.mark.parametrize("api", UPSTREAM_APIS)
def test_a_released_mark_is_read_and_never_sent_on(api):
    signature, encrypted = b64encode(b"tokenwire:1:Hmm").decode(), "tokenwire1." + b64encode(b"Hmm").decode()
    hi, thinking = {"role": "user", "content": "Hi"}, {"type": "thinking", "thinking": "", "signature": signature}
    turns = [hi, {"role": "assistant", "content": [thinking, strict.text("Yes")]}, hi]
    items = [hi, {"type": "reasoning", "encrypted_content": encrypted}, {"role": "assistant", "content": "Yes"}, hi]
    for parsed in (
        messages.parse({"messages": turns, "max_tokens": 99}, Options()),
        responses.parse({"model": "m", "input": items, "max_output_tokens": 99}, Options()),
    ):
        assert parsed.request.input.messages[1].reasoning == "Hmm"
        body = json.dumps(written(api, parsed.request))
        assert not any(mark in body for mark in (signature, encrypted, '"signature"', '"encrypted_content"'))


@pytest.mark.parametrize("mark", [SIGNATURE, ENCRYPTED_CONTENT])
@given(text=st.text(), signed=st.none() | signed, cut=st.integers(1, 40))
def test_a_mark_carries_its_content_and_a_damaged_one_raises_nothing(mark, text, signed, cut):
    assert mark.unpack(packed := mark.pack(text, signed)) == Carried(text, signed)
    assert (mark.unpack(packed[:-cut]) or Carried("")).signed is None


def test_only_this_servers_marks_leave_a_relayed_history():
    own = {"type": "thinking", "thinking": "Hmm", "signature": SIGNATURE.pack("", None)}
    turns = [{"role": "assistant", "content": blocks} for blocks in ([own, strict.THINKING], [own], "Hi")]
    items = [strict.REASONING | {"encrypted_content": ENCRYPTED_CONTENT.pack("Hmm", None)}, strict.REASONING, None]
    body = WITHOUT_OWN_MARKS.apply({"messages": turns, "input": items})
    assert [turn["content"] for turn in body["messages"]] == [[strict.THINKING], "Hi"]
    assert body["input"] == items[1:]


@pytest.mark.parametrize(
    ("content", "carried"),
    [
        (
            b'{"text":"Hm","signed":{"issuer":"a","block":{"type":"thinking"},"position":1}}',
            Carried("Hm", SignedReasoning("a", {"type": "thinking"}, 1)),
        ),
        (b'{"text":"Hm","signed":{"issuer":"a","block":"thinking","position":1}}', None),
        (b"\xff", None),
    ],
)
def test_the_second_version_of_a_mark_is_as_documented(content, carried):
    assert SIGNATURE.unpack(b64encode(b"tokenwire:2:" + content).decode()) == carried
    assert ENCRYPTED_CONTENT.unpack("tokenwire2." + b64encode(content).decode()) == carried
    assert ENCRYPTED_CONTENT.unpack("tokenwire3." + b64encode(content).decode()) is None

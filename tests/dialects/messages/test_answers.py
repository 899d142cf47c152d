import json
from itertools import groupby

import anthropic
import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dialects.messages.scripted import ASK, Scripted, named_events, part, sdk, turn
from tests.support.shared import SHARED, needs_shared
from tests.support.strategies import cut_up
from tokenwire.core import events
from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.dialects.base import Options
from tokenwire.dialects.messages.errors import error_body
from tokenwire.dialects.messages.parse import parse


def outline(found):
    steps = [(e["type"], e.get("index"), (e.get("content_block") or e.get("delta") or {}).get("type")) for e in found]
    return [step for step, _ in groupby(steps)]


@needs_shared
@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("text", turn(part("text", "a"))),
        ("length", turn(part("text", "a"), reason="length")),
        ("thinking", turn(part("reasoning", "a", "b"), part("text", "c", "d"))),
        ("tools", turn(part("tool_call", "{}"), reason="tool_calls")),
    ],
)
def test_the_sequence_is_that_of_a_real_stream(name, script):
    real = named_events((SHARED / "recordings" / "anthropic-messages" / f"{name}.sse").read_text())
    ours = named_events(Scripted(script).body())
    assert outline(ours) == outline(real)
    assert ours[0]["message"].keys() >= real[0]["message"].keys()
    assert ours[0]["message"]["usage"].keys() >= real[0]["message"]["usage"].keys()
    assert ours[1]["content_block"].keys() >= real[1]["content_block"].keys()
    assert ours[-2]["delta"].items() >= real[-2]["delta"].items()


_texts = st.text(max_size=8)
_parts = st.one_of(
    st.tuples(st.sampled_from(["text", "reasoning"]), _texts.flatmap(cut_up)),
    st.tuples(st.just("tool_call"), st.dictionaries(_texts, _texts, max_size=2).map(json.dumps).flatmap(cut_up)),
)


@settings(max_examples=30)
@given(st.lists(_parts, max_size=4))
def test_any_parts_arrive_as_blocks_both_ways(parts):
    message = Scripted(turn(*(part(kind, *deltas) for kind, deltas in parts))).both_ways()
    fields = {"text": "text", "thinking": "thinking", "tool_use": "input"}
    expected = [json.loads("".join(deltas)) if kind == "tool_call" else "".join(deltas) for kind, deltas in parts]
    assert [getattr(block, fields[block.type]) for block in message.content] == [v for v in expected if v != ""]


@pytest.mark.parametrize(
    ("script", "reason", "sequence"),
    [
        (turn(), "end_turn", None),
        (turn(part("text", "a"), stop="END"), "stop_sequence", "END"),
        (turn(part("text", "a"), reason="content_filter"), "refusal", None),
        (turn(part("refusal", "No.")), "refusal", None),
        (turn(part("tool_call"), stop="END"), "tool_use", None),
        (turn(part("tool_call", '{"path": "/ho'), reason="length"), "max_tokens", None),
    ],
)
def test_stop_reasons(script, reason, sequence):
    message = Scripted(script).both_ways()
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)


@pytest.mark.parametrize(("usage", "counts"), [(events.Usage(10, 4, 7), (3, 7, 4)), (events.Usage(0, 0), (0, 0, 0))])
def test_input_tokens_exclude_cache_reads(usage, counts):
    found = Scripted(turn(usage=usage)).both_ways().usage
    assert (found.input_tokens, found.cache_read_input_tokens, found.output_tokens) == counts


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]", "nonsense"])
def test_broken_arguments_never_pass_for_an_empty_input(arguments):
    with pytest.raises(anthropic.InternalServerError, match="not a JSON object"):
        Scripted(turn(part("tool_call", arguments), reason="tool_calls")).messages.create(**ASK)


def test_omitted_thinking_returns_to_the_model_in_its_signature():
    server = Scripted(turn(part("reasoning", "Hm, ", "é"), part("text", "Yes")))
    message = server.both_ways(thinking={"type": "adaptive", "display": "omitted"})
    assert message.content[0].thinking == ""
    history = [*ASK["messages"], {"role": "assistant", "content": message.content}, *ASK["messages"]]
    server.messages.create(**ASK | {"messages": history})
    assert server.request.input.messages[1].reasoning == "Hm, é"


def test_disabled_thinking_stays_out_though_the_model_thinks():
    message = Scripted(turn(part("reasoning", "Hm"), part("text", "Yes"))).both_ways(thinking={"type": "disabled"})
    assert [block.type for block in message.content] == ["text"]


def test_a_failure_ends_the_stream_with_an_error_event():
    server = Scripted([events.Started(1), *part("text", "a")[:-1], events.Failed(ApiError("Gone.", status=503))])
    assert named_events(server.body())[-1] == {
        "type": "error",
        "error": {"type": "overloaded_error", "message": "Gone."},
    }
    with pytest.raises(anthropic.APIStatusError, match="Gone"):
        server.streamed()


def test_the_sdk_takes_a_ping_before_the_message_starts():
    body = parse(ASK, Options()).encoder("m").ping() + Scripted(turn(part("text", "a"))).body().encode()
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=body)))
    with sdk(http).messages.stream(**ASK) as stream:
        assert stream.get_final_text() == "a"


@pytest.mark.parametrize(
    ("limit", "prompt", "completion", "worded"),
    [
        (100, 120, 0, "prompt is too long: 120 tokens > 100 maximum"),
        (100, 120, 10, "prompt is too long: 120 tokens > 100 maximum"),
        (0, 0, 0, "prompt is too long: Too much."),
        (100, 0, 200, "prompt is too long: Too much."),
        (
            100,
            40,
            90,
            "input length and `max_tokens` exceed context limit: 40 + 90 > 100, "
            "decrease input length or `max_tokens` and try again",
        ),
    ],
)
def test_an_overflow_is_in_anthropics_words(limit, prompt, completion, worded):
    overflow = ContextOverflow("Too much.", limit=limit, prompt_tokens=prompt, completion_tokens=completion)
    assert error_body(overflow)["error"] == {"type": "invalid_request_error", "message": worded}

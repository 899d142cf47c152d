import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

import tokenwire
from tests.support import cases
from tests.support.strategies import cut_up, json_values
from tests.wire.streams import (
    DONE,
    HEAD,
    ROLE,
    USAGE,
    assert_exact,
    call,
    chunk,
    fired,
    legacy,
    outcome,
    repaired,
    stream,
    text,
)
from tokenwire.wire.chat.answer import repair_answer

samples = st.sampled_from([cases.load(name)[0] for name in cases.NAMES])
requests = st.sampled_from([None, {"messages": []}, {"n": 2, "stream_options": {"include_usage": True}}])
words = st.text('a1 é🐢\u2028\n"', min_size=1, max_size=4)


@st.composite
def exact_choice(draw, index):
    entries = [chunk(ROLE), *map(text, draw(st.lists(words, max_size=3)))]
    made = draw(
        st.lists(st.recursive(st.just({}), lambda inner: st.fixed_dictionaries({"a": inner | words})), max_size=2)
    )
    for position, arguments in enumerate(made):
        entries.append(call("", "f", f"call_{position}", position))
        entries += [call(piece, index=position) for piece in draw(cut_up(json.dumps(arguments)))]
    entries.append(chunk(finish="tool_calls" if made else draw(st.sampled_from(["stop", "length"]))))
    for entry in entries:
        entry["choices"][0]["index"] = index
    return entries


@st.composite
def exact_streams(draw):
    choices = [draw(exact_choice(index)) for index in range(draw(st.integers(1, 3)))]
    chunks = [entries.pop(0) for entries in choices]
    while open_choices := [entries for entries in choices if entries]:
        chunks.append(open_choices[draw(st.integers(0, len(open_choices) - 1))].pop(0))
    if usage := draw(st.booleans()):
        chunks = [*({**each, "usage": None} for each in chunks), {**HEAD, "choices": [], "usage": USAGE}]
    # Spaced JSON shows that the bytes themselves pass, not an encoding of them.
    data = b": ping\n" * draw(st.integers(0, 1)) + stream(
        *(json.dumps(each, ensure_ascii=False) for each in chunks), DONE
    )
    return data, draw(st.sampled_from([None, {"n": len(choices), "stream_options": {"include_usage": usage}}]))


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


LOGPROBS = {"content": [{"token": "a", "logprob": -1, "bytes": [97], "top_logprobs": []}], "refusal": None}
RICH = [
    [
        chunk({**ROLE, "reasoning": "r", "refusal": None, "reasoning_details": [{"index": 0, "text": "r"}]}),
        {**HEAD, "choices": [{"index": 0, "delta": {"content": "a"}, "logprobs": LOGPROBS, "finish_reason": None}]},
        chunk({"audio": {"data": "YQ=="}, "function_call": {"name": "f", "arguments": "{}"}}, system_fingerprint="x"),
        call("", "f", "c1"),
        call('{"a":'),
        call("1}"),
        call("{}", "g", "c2", 1),
        chunk(finish="tool_calls"),
        {**HEAD, "choices": [], "usage": {**USAGE, "prompt_tokens_details": {"cached_tokens": 0}}},
    ],
    [chunk(ROLE), chunk(ROLE, index=1), text("a"), chunk(finish="stop"), text("b", index=1), text("c", "length", 1)],
    [legacy("a"), legacy("b", "length"), {**HEAD, "object": "text_completion", "choices": [], "usage": USAGE}],
]
FIELDS = (
    "error choices usage delta message text content tool_calls function custom index id type name moderation"
    " service_tier system_fingerprint"
)


@st.composite
def damaged_chunks(draw):
    chunks = copy.deepcopy(draw(st.sampled_from(RICH)))
    for _ in range(draw(st.integers(1, 4))):
        spots = list(places(chunks))
        holder, key = spots[draw(st.integers(0, len(spots) - 1))]
        action = draw(st.sampled_from(["replace", "replace", "delete", "add", "move"]))
        if action == "delete":
            del holder[key]
        elif action == "move":
            chunks.insert(
                draw(st.integers(0, len(chunks))), copy.deepcopy(chunks[draw(st.integers(0, len(chunks) - 1))])
            )
        elif action == "add" and isinstance(holder, dict):
            holder[draw(st.sampled_from(FIELDS.split()))] = draw(json_values)
        else:
            holder[key] = draw(json_values)
        chunks = chunks or [{}]
    return chunks


@given(st.data(), samples, requests)
def test_any_cutting_gives_one_result(data, sample, request):
    sample = sample[: data.draw(st.none() | st.integers(0, len(sample)))]
    pieces = data.draw(cut_up(sample))
    assert b"".join(tokenwire.repair(pieces, request)) == repaired(sample, request)
    assert outcome(pieces, request) == outcome([sample], request)
    assert tokenwire.check(pieces, request) == tokenwire.check([sample], request)


@settings(max_examples=300)
@given(exact_streams())
def test_an_exact_stream_passes_byte_for_byte(example):
    data, request = example
    assert (repaired(data, request), fired(data, request)) == (data, set())


@given(st.data(), exact_streams())
def test_a_stream_cut_before_its_last_finish_is_a_failure(data, example):
    whole, request = example
    last_finish = max(whole.rfind(b'"finish_reason": "' + reason) for reason in (b"stop", b"length", b"tool"))
    assert outcome([whole[: data.draw(st.integers(0, last_finish))]], request)[1]


@settings(max_examples=1500)
@given(damaged_chunks(), requests, st.booleans())
def test_any_json_in_any_field_gives_an_exact_stream_or_an_error(chunks, request, done):
    data = stream(*map(json.dumps, chunks), *[DONE] * done)
    exact = repaired(data, request)
    assert repaired(exact, request) == exact
    assert len(exact) < 200 * len(data) + 1000
    answer, error = outcome([data], request)
    json.dumps(answer, ensure_ascii=False, allow_nan=False)
    assert bool(error) != exact.endswith(b"[DONE]\n\n")
    assert [finding.rule for finding in tokenwire.check([exact], request) if finding.repaired] in (
        [],
        ["finish-early"],
    )
    accumulator = tokenwire.Accumulator(request)
    try:
        for each in chunks:
            if isinstance(each, dict):
                [getattr(update, "parsed", None) for update in accumulator.add(each)]
                repair_answer(json.dumps(each).encode(), request)
        accumulator.result()
    except tokenwire.StreamError as failure:
        assert failure.error["message"]


@given(
    st.lists(st.sampled_from([b"data:", b" ", b"\n", b"\r", b"{", b"}", b"[", b'"', b"\\", b"\xff", b"error:", b":"]))
)
def test_noise_is_an_error_event(pieces):
    assert b'"error"' in b"".join(tokenwire.repair(pieces))


@given(st.lists(words, min_size=1, max_size=6))
def test_text_that_looks_cumulative_is_left_alone(pieces):
    growing = ["".join(pieces[:end]) for end in range(1, len(pieces) + 1)]
    chunks = assert_exact(repaired(stream(*map(text, growing), DONE)))
    assert [each["choices"][0]["delta"]["content"] for each in chunks[:-1]] == growing

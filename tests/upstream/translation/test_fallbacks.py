"""Which change an upstream's refusal asks for, and what the changes to a history do."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwire.upstream.translation.failures import error_text, read_error
from tokenwire.upstream.translation.fallbacks import HISTORY_FALLBACKS, Negotiation
from tokenwire.upstream.translation.history import alternating_turns, late_system_as_user, notes_for_past_media

FIELDS = ["max_tokens", "chat_template_kwargs", "parallel_tool_calls", "continue_final_message", "reasoning_content"]
BODY = dict.fromkeys(FIELDS, 9000) | {
    "messages": [{"role": "assistant", "content": "Hi", "reasoning_content": "Hm."}],
    "stream_options": {"include_usage": True},
}
IMAGE = {"type": "image_url", "image_url": {"url": "data:"}}


def after(*refusals, field="", body=BODY):
    negotiation = Negotiation(body)
    for refusal in refusals:
        error = read_error(json.dumps(refusal).replace("FIELD", field).encode(), 400)
        negotiation.fall_back(400, error_text(error))
    return negotiation


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize(
    "refusal",
    [
        "Unsupported parameter: 'FIELD' is not supported with this model. Use 'max_completion_tokens' instead.",
        "Unrecognized request arguments supplied: top_k, FIELD",
        "Unknown parameter: 'messages[1].FIELD'.",
        "'messages.1' : for 'role:assistant' the following must be satisfied[(property 'FIELD' is unsupported)]",
        'Invalid JSON payload received. Unknown name "FIELD": Cannot find field.',
        "unknown field `FIELD`, expected one of `model`, `max_tokens`, `parallel_tool_calls`",
        "Additional properties are not allowed ('FIELD' was unexpected)",
        "Extra inputs are not permitted, field: 'messages[2].FIELD', value: 'It is at most 3'",
        "m does not support parameters: ['top_k', 'FIELD'], for model=m",
        "Argument not supported on this model: FIELD",
        "create() got an unexpected keyword argument 'FIELD'",
        "extraneous key [FIELD] is not permitted",
        "The FIELD parameter is no longer supported.",
        "[{'type': 'extra_forbidden', 'loc': ('body', 'FIELD'), 'msg': 'Extra inputs are not permitted', 'input': 9}]",
        {"detail": [{"type": "extra_forbidden", "loc": ["body", "FIELD"], "input": "max_tokens is unsupported"}]},
        {"error": {"message": "No.", "param": "FIELD", "code": "unknown_parameter"}},
    ],
)
def test_a_refusal_of_a_field_gives_up_that_field_alone(field, refusal):
    negotiation = after(refusal, field=field)
    (fallback,) = negotiation.learned
    assert negotiation.applied == [fallback]
    assert field.removesuffix("_content") in fallback.name


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize(
    "refusal",
    [
        "FIELD must be at most 4096, got 9000 instead",
        "Unsupported value: 'FIELD' does not support 9000 with this model.",
        "Unsupported value: 'FIELD' is not supported at 9000",
        "Invalid parameter: FIELD should be in [1, 8192]",
        "FIELD is too large: 9000. This model supports at most 4096 completion tokens.",
        "FIELD above 4096 is not supported",
        "FIELD is not allowed to exceed 4096",
        "This model does not support FIELD > 4096",
        "This model does not support FIELD=9000",
        "Unexpected value for FIELD: 9000",
        "Requests with FIELD > 4096 must have stream=true instead",
        "Unsupported parameter: 'top_k'. Only temperature and FIELD can be set.",
        {"error": {"message": "FIELD must be less than 4096", "param": "FIELD", "code": "unsupported_parameter"}},
    ],
)
def test_a_complaint_of_a_value_changes_nothing(field, refusal):
    negotiation = after(refusal, field=field)
    assert (negotiation.applied, negotiation.body) == ([], BODY)


def test_a_change_that_did_not_end_its_refusal_is_not_learned():
    negotiation = after("Unknown parameter: parallel_tool_calls", "Unknown parameters: max_tokens, parallel_tool_calls")
    assert len(negotiation.applied) == 2
    assert [fallback.name for fallback in negotiation.learned] == ["sends max_tokens as max_completion_tokens"]


def test_a_guess_is_never_learned():
    negotiation = after("Bad request")
    assert ("stream_options" in negotiation.body, negotiation.learned) == (False, [])


def turns(*pairs):
    return {"messages": [{"role": role, "content": content} for role, content in pairs]}


def test_a_late_system_message_joins_the_user_messages_beside_it():
    kept = ("system", "A"), ("user", "B"), ("user", "C"), ("assistant", "D")
    body = turns(*kept, ("developer", "E"), ("user", [IMAGE]), ("assistant", "F"), ("system", "G"))
    joined = [{"type": "text", "text": "E"}, IMAGE]
    assert late_system_as_user(body) == turns(*kept, ("user", joined), ("assistant", "F"), ("user", "G"))


@pytest.mark.parametrize(
    "refusal",
    [
        "Conversation roles must alternate user/assistant/user/assistant/...",
        "After the (optional) system message(s), user and assistant roles should be alternating.",
        "Please ensure that multiturn requests alternate between user and model.",
        "deepseek-reasoner does not support successive user or assistant messages (messages[1] and messages[2])",
        "The first message (except the system message) of deepseek-reasoner must be a user message",
        "A conversation must start with a user message.",
        "Unexpected role 'user' after role 'tool'",
    ],
)
def test_turns_are_made_to_alternate_where_a_refusal_asks_for_it(refusal):
    body = turns(("system", "A"), ("assistant", "B"), ("user", "C"), ("user", "D"), ("assistant", "E"))
    body["messages"] += [{"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}]
    body["messages"] += turns(("tool", "F"), ("tool", "G"), ("user", "H"))["messages"]
    start = ("system", "A"), ("user", "(empty)"), ("assistant", "B"), ("user", "C\n\nD"), ("assistant", "E")
    expected = turns(*start, ("tool", "F"), ("tool", "G"), ("assistant", "(empty)"), ("user", "H"))
    expected["messages"][4]["tool_calls"] = [{"id": "1"}]
    negotiation = Negotiation(body)
    assert negotiation.fall_back(400, refusal)
    assert negotiation.body == expected


def test_a_results_image_still_gets_its_note_after_turns_were_made_to_alternate():
    body = notes_for_past_media(alternating_turns(turns(("tool", "A"), ("user", [IMAGE]))))
    assert body["messages"][-1]["content"] == "[image omitted: the model cannot read it]"


def test_only_the_question_being_asked_keeps_its_image():
    note = "[image omitted: the model cannot read it]"
    assert notes_for_past_media(turns(("user", [IMAGE]), ("user", [IMAGE]))) == turns(("user", note), ("user", [IMAGE]))
    assert notes_for_past_media(turns(("tool", [IMAGE]), ("user", [IMAGE]))) == turns(("tool", note), ("user", note))


JUNK = st.sampled_from([None, 1, "text", [], {}, [1], [IMAGE], [{"type": []}], [{"type": "text", "text": 1}]])
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"]) | JUNK, "content": JUNK}
)


@pytest.mark.parametrize("fallback", HISTORY_FALLBACKS, ids=lambda fallback: fallback.apply.__name__)
@given(st.lists(MESSAGES, max_size=5) | JUNK)
def test_a_history_fallback_is_pure_and_needs_one_pass(fallback, messages):
    body = {"messages": copy.deepcopy(messages)}
    changed = fallback.apply(body)
    assert body == {"messages": messages}
    assert fallback.apply(changed) == changed

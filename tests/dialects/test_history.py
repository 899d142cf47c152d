"""The reader of messages that the three APIs share."""

import asyncio
import threading
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dialects.histories import CHAT, DIALECTS, body, calling, conversation, result, said
from tokenwire.core.errors import ApiError
from tokenwire.core.offload import in_thread
from tokenwire.core.request import Request
from tokenwire.dialects.base import Options
from tokenwire.upstream.translation.chat_request import chat_body
from tokenwire.upstream.translation.writing import Recipient

_KEYS = """role content type text id call_id name arguments input output function tool_calls tool_call_id tool_use_id
source data url image_url file thinking signature summary encrypted_content tools tool namespace output_config effort"""
_WORDS = """user assistant system tool message text image document image_url input_image input_file file base64 content
thinking reasoning tool_use tool_result function_call function_call_output custom_tool_call compaction tool_addition
tool_search_output a"""


def _objects(values):
    return st.dictionaries(st.sampled_from(_KEYS.split()), values, max_size=3)


_WORD = st.sampled_from(_WORDS.split())
_VALUES = st.recursive(
    st.none() | st.integers(0, 1) | _WORD, lambda inner: st.lists(inner, max_size=2) | _objects(inner), max_leaves=4
)
_BLOCKS = st.builds(lambda kind, rest: rest | {"type": kind}, _WORD, _objects(_VALUES))
_MESSAGES = st.builds(
    lambda role, blocks, rest: said(role, blocks) | rest, _WORD, st.lists(_BLOCKS, max_size=2), _objects(_VALUES)
)


@pytest.mark.parametrize("route", DIALECTS)
@settings(max_examples=200)
@given(history=st.lists(_MESSAGES | _BLOCKS, max_size=3))
def test_nothing_before_the_question_is_refused(route, history):
    # An id with no type or role refers to a stored item, and may well be a 404.
    history = [message for message in history if message.get("type") or message.get("role")]
    read = conversation(route, [*history, said("user", "Ask")])
    assert chat_body(Request("m", read), Recipient("m", reasoning_field="reasoning"))["messages"][-1]["role"] == "user"
    assert read.messages[-1].text.endswith("Ask")


@pytest.mark.parametrize("route", DIALECTS)
@settings(max_examples=100)
@given(message=_MESSAGES | _BLOCKS)
def test_any_last_message_is_read_or_refused(route, message):
    with suppress(ApiError):
        assert conversation(route, [message]).messages


def test_results_without_ids_go_to_the_calls_of_their_name():
    history = [
        *calling(CHAT, ("a", "f", {}), ("b", "g", {})),
        *(result(CHAT, None, name) | {"name": name} for name in "gf"),
    ]
    _, *results = chat_body(Request("m", conversation(CHAT, history)), Recipient("m", reasoning_field="reasoning"))[
        "messages"
    ]
    assert [(message["tool_call_id"], message["content"]) for message in results] == [("b", "g"), ("a", "f")]


def test_a_vendors_fields_on_calls_and_messages_are_written_out():
    signature, details = {"google": {"thought_signature": "c2ln"}}, [{"type": "reasoning.encrypted"}]
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}, "extra_content": signature}
    answer = said("assistant", None, tool_calls=[call], reasoning_details=details)
    assert (
        chat_body(Request("m", conversation(CHAT, [answer])), Recipient("m", reasoning_field="reasoning"))["messages"][
            0
        ]
        == answer
    )


@pytest.mark.parametrize("route", DIALECTS)
def test_parsing_stops_when_its_caller_has_left(route):
    began, left, stopped = threading.Event(), threading.Event(), threading.Event()

    def parse():
        began.set()
        left.wait()
        try:
            DIALECTS[route].parse(body(route, [said("user", "Hi")]), Options())
        except asyncio.CancelledError:
            stopped.set()

    async def leave():
        task = asyncio.create_task(in_thread(parse, 0))
        await asyncio.to_thread(began.wait)
        task.cancel()
        await asyncio.wait([task])
        left.set()

    asyncio.run(leave())
    assert stopped.wait(60)

"""What goes into the conversation, and what the controls do to a draft or to a running answer."""

import json
import threading

import pytest
from playwright.sync_api import expect

from tests.page.actions import (
    answered,
    asked,
    button,
    call,
    draft,
    go_to,
    last_asked,
    saying,
    send,
    stream,
    user,
)
from tests.support.upstream import HANG, Reply, chunk, json_reply

ROLE = chunk("", role="assistant")
CALL = Reply(stream(*call(0, "get_weather", '{"city":"Paris"}'), finish="tool_calls"))
LINES = [chunk(f"Line {number}\n\n") for number in range(60)]


def double_click(page, name):
    """As a person does: the page is drawn again between the clicks."""
    button(page, name).hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        page.evaluate("new Promise((resolve) => requestAnimationFrame(resolve))")


def test_a_call_that_is_passed_over_is_left_out_and_says_so(chat, upstream):
    with chat(CALL, saying("Hi")) as page:
        send(page, "One")
        page.get_by_label("Result of get_weather").fill("Sunny")
        send(page, "Two")
        answered(page, 2)
        assert last_asked(upstream).json["messages"] == [user("One\n\nTwo")]
        for _ in range(2):
            expect(page.locator(".call").get_by_text("left out of the conversation")).to_be_visible()
            expect(page.get_by_label("Result of get_weather")).to_be_hidden()
            page.reload()


def test_a_double_click_is_one_send_or_one_stop(chat, upstream):
    go_on = threading.Event()
    with chat(Reply([ROLE, chunk("Half"), go_on, chunk(" more"), HANG])) as page:
        draft(page).fill("One")
        double_click(page, "Send")
        go_on.set()
        expect(page.locator(".content")).to_have_text("Half more")
        expect(page.locator("#wire-state")).to_contain_text("Streaming")

        draft(page).fill("Two")
        double_click(page, "Stop")
        expect(answered(page)).to_contain_text("Stopped by you")
        expect(draft(page)).to_have_value("Two")
        assert last_asked(upstream).abandoned.wait(30)
        assert len(asked(upstream)) == 1


def test_clicks_that_go_on_after_send_do_stop_it(chat):
    # The times are given, so the machine's load does not matter.
    clicks = """() => [0, 300, 600].map((time, index) => {
        const click = new MouseEvent("click", { detail: index + 1, cancelable: true });
        Object.defineProperty(click, "timeStamp", { value: time });
        document.querySelector("#send:not([hidden]), #stop:not([hidden])").dispatchEvent(click);
    })"""
    with chat(Reply(before=[HANG]), refusals=[404]) as page:
        draft(page).fill("One")
        page.evaluate(clicks)
        expect(button(page, "Send")).to_be_visible()
        expect(draft(page)).to_have_value("One")


def test_enter_twice_is_one_send_and_a_message_can_follow_a_stop(chat, upstream):
    with chat(Reply([ROLE, chunk("Half"), HANG]), saying("Hi")) as page:
        send(page, "One")
        page.keyboard.press("Enter")
        expect(page.locator(".content")).to_have_text("Half")
        draft(page).fill("Two")
        page.keyboard.press("Enter")
        expect(draft(page)).to_have_value("Two")
        page.keyboard.press("Escape")
        send(page, "Two")
        answered(page, 2)
        half = {"role": "assistant", "content": "Half"}
        assert [each.json["messages"] for each in asked(upstream)] == [[user("One")], [user("One"), half, user("Two")]]


@pytest.mark.parametrize("example", ["Ask a question", "Try a tool call"])
def test_an_example_leaves_the_draft(chat, upstream, example):
    with chat(saying("Hi")) as page:
        draft(page).fill("My draft")
        button(page, example).click()
        answered(page)
        expect(draft(page)).to_have_value("My draft")
        assert "My draft" not in str(last_asked(upstream).json)


def test_tools_are_in_sight_for_as_long_as_they_are_sent(chat, upstream):
    with chat(CALL, saying("Hi")) as page:
        tools = page.locator("#composer").get_by_text("get_weather")
        button(page, "Try a tool call").click()
        answered(page)
        button(page, "New chat").click()
        send(page, "One")
        answered(page)
        expect(tools).to_be_in_viewport()
        assert "tools" in last_asked(upstream).json

        button(page, "Remove the tools").click()
        expect(tools).to_be_hidden()
        send(page, "Two")
        answered(page, 2)
        assert "tools" not in last_asked(upstream).json


def test_a_result_frees_the_model_from_a_required_call_and_a_repeat_gets_a_hint(chat, upstream):
    with chat(CALL) as page:
        button(page, "Settings").click()
        button(page, "Add an example tool").click()
        page.get_by_label("Tool choice").select_option("required")
        send(page, "One")
        expect(answered(page)).not_to_contain_text("The same call again")
        page.get_by_label("Result of get_weather").fill("Sunny")
        button(page, "Send result").click()
        expect(answered(page, 2)).to_contain_text("The same call again. For an answer, set the tool choice to “none”")
        assert [request.json.get("tool_choice") for request in asked(upstream)] == ["required", None]


@pytest.mark.parametrize(
    ("listed", "ending"),
    [
        ({"context_length": 17}, "This conversation is full."),
        ({"meta": {"n_ctx": 17}}, "This conversation is full."),
        ({"max_model_len": 4096}, "Cut off at the token limit"),
        ({}, "This conversation is full, or the server limits answers."),
    ],
)
def test_a_full_context_is_told_from_a_token_limit(chat, listed, ending):
    with chat(Reply(stream(chunk("Hi"), finish="length")), models=[{"id": "m", **listed}]) as page:
        send(page, "One")
        expect(answered(page).locator("footer")).to_contain_text(ending)


def test_a_refusal_for_length_blames_the_conversation_unless_there_is_none(chat):
    words = "request (600 tokens) exceeds the available context size (512 tokens), try increasing it"
    refusal = json_reply({"error": {"code": 400, "message": words, "type": "exceed_context_size_error"}}, 400)
    with chat(refusal, saying("Hi"), refusal, refusals=[400]) as page:
        send(page, "Long")
        expect(page.get_by_role("alert")).to_contain_text(words)
        send(page, "One")
        answered(page)
        send(page, "Two")
        expect(page.get_by_role("alert")).to_have_text("This conversation is full. Start a new chat to go on.")
        expect(draft(page)).to_have_value("Two")


def test_there_is_a_way_back_to_a_running_answer_which_is_still_followed(chat):
    first, second = threading.Event(), threading.Event()
    running = Reply([ROLE, *LINES, first, *LINES, chunk("Middle\n\n"), second, *LINES, chunk("End"), HANG])
    with chat(saying("Hi"), running) as page:
        send(page, "One")
        answered(page)
        send(page, "Two")
        expect(page.locator("#wire-state")).to_have_text("Streaming · 61 events")
        button(page, "5 events").click()
        expect(page.locator("#wire-state")).to_have_text("Complete · 5 events")
        page.get_by_role("button", name="An answer is still running").click()
        first.set()
        for place in ("#events", "#turns"):
            expect(page.locator(place).get_by_text("Middle").first).to_be_in_viewport()

        go_to(page, "Capture")
        expect(page.get_by_role("link", name="Chat")).to_have_class("marked")
        second.set()
        expect(page.locator("#turns")).to_contain_text("End")
        go_to(page, "Chat")
        for place in ("#events", "#turns"):
            expect(page.locator(place).get_by_text("End").first).to_be_in_viewport()


def test_only_chat_models_are_offered(chat):
    models = [
        {"id": "vectors", "chat": False},
        "text-embedding-3-small",
        "whisper-1",
        {"id": "nomic-embed-text.gguf", "architecture": {"output_modalities": ["text"]}},
        {"id": "ocr", "capabilities": {"completion_chat": False}},
        {"id": "embedded-expert", "chat": True},
        "watts-7b",
    ]
    with chat(models=models) as page:
        expect(page.locator("#model option")).to_have_text(["embedded-expert", "watts-7b", "Another…"])


def test_the_event_detail_is_resized_by_pointer_or_keys_and_stays_so(chat):
    with chat() as page:
        handle, detail = page.get_by_role("separator"), page.locator("#event-detail")
        height, box = detail.bounding_box()["height"], handle.bounding_box()
        x, y = round(box["x"] + 50), round(box["y"] + box["height"] / 2)
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x, y - 100)
        page.mouse.up()
        expect(detail).to_have_css("height", f"{height + 100:g}px")
        handle.press("ArrowDown")
        page.reload()
        expect(detail).to_have_css("height", f"{height + 78:g}px")


def test_only_the_button_sends_an_empty_result_and_long_numbers_stay_whole(chat, upstream):
    long = 2**64 - 1
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"maximum": long}}}]
    with chat(Reply(stream(*call(0, "f", "{}"), *call(1, "g", "{}"), finish="tool_calls")), saying("Hi")) as page:
        button(page, "Settings").click()
        page.get_by_label("Tools", exact=True).fill(json.dumps(tools))
        send(page, "One")
        page.get_by_label("Result of g").fill(str(long))
        for _ in range(2):
            page.keyboard.press("Enter")
            expect(page.get_by_label("Result of f")).to_be_focused()
        page.reload()
        expect(page.locator("#model")).to_have_value("m")
        button(page, "Send results").click()
        answered(page, 2)
        assert [request.json["tools"] for request in asked(upstream)] == [tools, tools]
        assert [each["content"] for each in last_asked(upstream).json["messages"][2:]] == ["", str(long)]

import json
import re
import threading

import pytest
from playwright.sync_api import expect

import tokenwire
from tests.page.actions import (
    IN_FIREFOX,
    MARKUP,
    PHONE,
    answered,
    asked,
    assert_fits,
    assert_no_markup,
    button,
    call,
    last_asked,
    saved,
    script,
    send,
    stream,
    thought,
    user,
)
from tests.support.process import running
from tests.support.upstream import DIE, HANG, Reply, call_chunk, chunk, json_reply

ROLE = chunk("", role="assistant")


def test_reasoning_and_calls_show_and_their_results_go_back(chat, upstream):
    calls = [*call(0, "get_weather", '{"city":', '"Paris"}'), *call(1, "get_weather", '{"city":"Oslo"}')]
    first = Reply(stream(thought("Two"), thought(" cities."), *calls, finish="tool_calls"))
    with chat(first, Reply(stream(chunk("Mild, and cold.")))) as page:
        button(page, "Try a tool call").click()
        turn = answered(page)
        assert last_asked(upstream).json["tools"][0]["function"]["name"] == "get_weather"
        assert last_asked(upstream).json["tool_choice"] == "required"
        expect(turn.locator(".thinking .prose")).to_have_text("Two cities.")
        expect(turn.locator(".arguments")).to_have_text(['{"city":"Paris"}', '{"city":"Oslo"}'])

        # The keyboard alone: the first result has the focus, and Enter moves on and then sends.
        page.keyboard.type("18\n2\n")
        expect(answered(page, 2).locator(".content")).to_have_text("Mild, and cold.")
        assert "tool_choice" not in last_asked(upstream).json
        _, said, *results = last_asked(upstream).json["messages"]
        assert said["reasoning_content"] == "Two cities."
        assert [each["function"]["arguments"] for each in said["tool_calls"]] == ['{"city":"Paris"}', '{"city":"Oslo"}']
        assert results == [
            {"role": "tool", "tool_call_id": "call_0", "content": "18"},
            {"role": "tool", "tool_call_id": "call_1", "content": "2"},
        ]


def test_a_call_without_a_result_is_not_sent_back(chat, upstream):
    with chat(Reply(stream(chunk("Wait."), *call(0, "f", "{}"), finish="tool_calls"))) as page:
        send(page, "One")
        answered(page)
        send(page, "Two")
        answered(page, 2)
        assert last_asked(upstream).json["messages"] == [
            user("One"),
            {"role": "assistant", "content": "Wait."},
            user("Two"),
        ]


def test_settings_reach_the_request_and_a_new_chat_forgets(chat, upstream):
    with chat(Reply(stream(chunk("Hi"), finish="length")), models=("a", "b")) as page:
        page.get_by_label("Model", exact=True).select_option("b")
        button(page, "Settings").click()
        page.get_by_label("System prompt").fill("Be brief.")
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("Max tokens").fill("5")
        send(page, "One")
        expect(answered(page)).to_contain_text("Cut off at the token limit")
        button(page, "New chat").click()
        page.keyboard.type("Two")
        page.keyboard.press("Shift+Enter")
        page.keyboard.type("lines\n")
        answered(page)
        assert last_asked(upstream).json == {
            "model": "b",
            "messages": [{"role": "system", "content": "Be brief."}, user("Two\nlines")],
            "temperature": 0,
            "max_tokens": 5,
            "stream": True,
            "stream_options": {"include_usage": True},
        }


def test_a_mistake_in_the_settings_sends_nothing_and_loses_nothing(chat, upstream):
    with chat(Reply(stream())) as page:
        for label, text, complaint in [("Tools", "[{", "not valid JSON"), ("Max tokens", "0", "Max tokens: ")]:
            page.get_by_role("button", name="Settings", expanded=False).click()
            page.get_by_label(label, exact=True).fill(text)
            page.get_by_role("button", name="Settings").click()
            send(page, "Hello")
            expect(page.get_by_role("alert")).to_contain_text(complaint)
            expect(page.get_by_label(label, exact=True)).to_be_focused()
            expect(page.get_by_label("Message")).to_have_value("Hello")
            page.keyboard.press("Control+A")
            page.keyboard.press("Delete")
            page.get_by_role("button", name="Settings").click()
        assert asked(upstream) == []


def test_a_refused_message_returns_to_the_field(chat, upstream):
    refusal = json_reply({"error": {"message": f"Too long {MARKUP}"}}, 400)
    with chat(refusal, Reply(stream(chunk("Hi"))), refusals=[400]) as page:
        send(page, "Hello")
        expect(page.get_by_role("alert")).to_have_text(f"400: Too long {MARKUP}")
        assert_no_markup(page)
        page.keyboard.press("Enter")
        answered(page)
        assert last_asked(upstream).json["messages"] == [user("Hello")]


def test_a_stream_that_dies_keeps_its_text_and_is_a_finding(chat):
    seen = threading.Event()
    with chat(Reply([ROLE, chunk("Half"), seen, DIE])) as page:
        send(page, "Hello")
        expect(page.locator(".content")).to_have_text("Half")
        seen.set()
        expect(answered(page).locator(".problem")).to_contain_text("before its finish")
        expect(page.locator("#wire-state")).to_contain_text("Failed")
        expect(page.locator("#wire .finding summary b")).to_have_text(["truncated", "stream-failed"])
        button(page, "Event 3").last.click()
        expect(page.locator("#event-detail")).to_contain_text('data: {"error"')


def test_a_server_that_dies_loses_no_text(visit, upstream):
    script(upstream, Reply([ROLE, chunk("Half"), HANG]))
    with (
        running("proxy", upstream.url, "--resume-grace", 1) as doomed,
        visit(doomed.root, refusals=["net::ERR"]) as page,
    ):
        expect(page.locator("#model")).to_have_value("m")
        send(page, "One")
        expect(page.locator(".content")).to_have_text("Half")
        doomed.process.kill()
        expect(answered(page).locator(".problem")).to_have_text("The connection was lost before the answer ended.")
        expect(page.locator("#wire-findings")).to_contain_text("Not checked.")
        expect(page.locator(".content")).to_have_text("Half")


def test_stopping_inside_a_call_is_nobodys_fault(chat, upstream):
    with chat(Reply([ROLE, call_chunk(0, name="f"), call_chunk(0, '{"a":'), HANG])) as page:
        send(page, "Hello")
        expect(page.locator(".arguments")).to_have_text('{"a":')
        page.keyboard.press("Escape")
        expect(answered(page)).to_contain_text("Stopped by you")
        expect(page.locator("#wire-findings")).to_have_text("No findings up to where you stopped it.")
        assert page.locator(".problem:visible, .call textarea").count() == 0
        assert last_asked(upstream).abandoned.wait(30)


@pytest.mark.parametrize(("control", "left"), [("Stop", "Hello"), ("New chat", "")])
def test_leaving_before_the_first_byte_cancels(chat, upstream, control, left):
    with chat(Reply(before=[HANG])) as page:
        send(page, "Hello")
        request = last_asked(upstream)
        button(page, control).click()
        expect(button(page, "Send")).to_be_visible()
        expect(page.get_by_label("Message")).to_have_value(left)
        assert page.locator(".turn, .problem:visible").count() == 0
        assert request.abandoned.wait(30)


def test_the_wire_shows_each_event_as_it_arrives(chat):
    seen = threading.Event()
    steps = stream(thought("Hm"), chunk("Hé"), seen, chunk("llo"))
    with chat(Reply(steps), Reply(stream(chunk("Other")))) as page:
        send(page, "Hello")
        kinds = ["request", "response", "role", "reasoning", "text"]
        rows = page.locator("#events .kind:not(.comment)")
        expect(rows).to_have_text(kinds)
        seen.set()
        expect(rows).to_have_text([*kinds, "text", "finish", "usage", "done"])
        expect(page.locator("#wire-findings")).to_have_text("No findings. The stream is exact.")
        expect(page.locator("#usage")).to_have_text("12 / 5")

        received = saved(page, "Save stream")
        assert tokenwire.accumulate(received)["choices"][0]["message"]["content"] == "Héllo"
        assert page.locator("#timeline path.text").get_attribute("d").startswith("M")
        page.locator("#timeline svg").click(position={"x": 1, "y": 20})
        expect(page.locator("#event-detail")).to_contain_text('"reasoning_content":"Hm"')
        page.get_by_role("listbox", name="Events").press("Home")
        expect(page.locator("#event-detail")).to_contain_text('"content": "Hello"')

        send(page, "Again")
        answered(page, 2)
        expect(page.locator("#wire-state")).to_have_text("Complete · 5 events")
        button(page, "7 events").click()
        expect(page.locator("#wire-state")).to_have_text("Complete · 7 events")


def test_a_long_stream_keeps_the_page_small(chat):
    words = [f"word{number}" + ("\n" if number % 50 == 0 and number < 6000 else " ") for number in range(12_000)]
    with chat(Reply([b"".join(stream(*map(chunk, words)))])) as page:
        send(page, "Hello")
        answered(page).locator(".content").select_text()
        assert page.evaluate("getSelection().toString()").strip() == "".join(words).strip()
        expect(page.locator("#wire-findings")).to_contain_text("No findings")
        expect(page.locator("#events .kind.done")).to_be_in_viewport()
        assert page.locator("*").count() < 1000
        page.get_by_role("listbox", name="Events").press("Home")
        expect(page.locator("#events .kind.request")).to_be_in_viewport()


@pytest.mark.parametrize(
    "scheme",
    ["light", pytest.param("dark", marks=pytest.mark.skipif(IN_FIREFOX, reason="Playwright cannot darken it."))],
)
def test_output_stays_text_and_fits_a_narrow_view(chat, scheme):
    long = MARKUP + "w" * 300
    arguments = json.dumps({"a": long})
    reply = Reply(stream(thought(long), chunk(long), *call(0, long, arguments), finish="tool_calls"))
    with chat(reply, models=(long,), viewport=PHONE, color_scheme=scheme) as page:
        assert_fits(page)
        button(page, "Settings").click()
        send(page, long)
        answered(page)
        expect(page.locator(".prose")).to_have_text([long, long, long.replace("`", "")])
        expect(page.locator(".assistant h3, .call b")).to_have_text([long] * 2)
        expect(page.locator(".arguments")).to_have_text(arguments)
        page.locator("#events .kind.text").click()
        expect(page.locator("#event-detail")).to_contain_text("<script>")
        assert_no_markup(page)
        assert_fits(page)
        paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", paper)[0]) < 128) == (scheme == "dark")


def test_a_model_can_be_typed_where_none_are_listed(visit, upstream, proxy):
    upstream.answer(Reply(status=404), Reply(stream(chunk("Hi"))))
    with visit(proxy.root, refusals=[404]) as page:
        expect(page.locator("#models-note")).to_contain_text("could not be listed")
        send(page, "Hello")
        expect(page.get_by_role("alert")).to_have_text("Name a model first.")
        page.keyboard.type("typed")
        button(page, "Send").click()
        answered(page)
        assert last_asked(upstream).json["model"] == "typed"

"""What the browser keeps."""

import pytest
from playwright.sync_api import expect

from tests.page.actions import answered, button, call, draft, last_asked, saying, send, stream, thought, user
from tests.support.upstream import HANG, Reply, chunk


def test_the_conversation_settings_and_draft_survive(chat, upstream):
    calling = Reply(
        stream(thought("Hm"), *call(0, "get_weather", '{"city":18446744073709551615}'), finish="tool_calls")
    )
    with chat(saying("**Hi**"), calling, saying("Done"), models=("a", "b")) as page:
        page.get_by_label("Model", exact=True).select_option("b")
        button(page, "Settings").click()
        page.get_by_label("System prompt").fill("Be brief.")
        page.get_by_label("Temperature").fill("0.5")
        button(page, "Add an example tool").click()
        send(page, "One")
        answered(page)
        send(page, "Two")
        page.get_by_label("Result of get_weather").fill("Sunny")
        draft(page).fill("Three")
        expect(page.locator("#wire-findings")).to_contain_text("No findings")
        before = last_asked(upstream).json

        page.reload()
        expect(page.locator(".content strong")).to_have_text("Hi")
        expect(draft(page)).to_have_value("Three")
        expect(page.locator("#model")).to_have_value("b")
        button(page, "5 events").click()
        expect(page.locator("#wire-state")).to_have_text("Complete · 5 events")
        button(page, "Send result").click()
        answered(page, 3)
        after = last_asked(upstream).json
        *earlier, said, result = after["messages"]
        assert after | {"messages": earlier} == before
        assert said["reasoning_content"] == "Hm"
        assert said["tool_calls"][0]["function"]["arguments"] == '{"city":18446744073709551615}'
        assert result == {"role": "tool", "tool_call_id": "call_0", "content": "Sunny"}

        button(page, "New chat").click()
        page.reload()
        expect(button(page, "Ask a question")).to_be_visible()
        assert "Sunny" not in page.evaluate("JSON.stringify(localStorage)")


def test_a_running_answer_is_cancelled_and_keeps_its_text(chat, upstream):
    with chat(Reply([chunk("Half", role="assistant"), HANG]), saying("Hi"), refusals=["net::ERR"]) as page:
        send(page, "One")
        expect(page.locator(".content")).to_have_text("Half")
        page.reload()
        expect(answered(page)).to_contain_text("Stopped when the page closed")
        assert last_asked(upstream).abandoned.wait(30)
        send(page, "Two")
        answered(page, 2)
        half = {"role": "assistant", "content": "Half"}
        assert last_asked(upstream).json["messages"] == [user("One"), half, user("Two")]


@pytest.mark.parametrize(
    ("stored", "note"),
    [("{", "could not be read"), ('{"version":1,"value":[null]}', "could not be read"), ('{"version":2}', "A newer")],
)
def test_what_cannot_be_restored_is_said_and_the_chat_works(chat, stored, note):
    with chat(saying("Hi")) as page:
        page.evaluate("text => localStorage.setItem('tokenwire conversation /', text)", stored)
        page.reload()
        expect(page.locator("#store-note")).to_contain_text(note)
        expect(page.locator("#model")).to_have_value("m")
        send(page, "One")
        expect(answered(page).locator(".content")).to_have_text("Hi")


def test_a_full_store_is_said_and_the_chat_works(chat):
    fill = """() => {
        for (let size = 2 ** 22, name = 0; size >= 1; name++) {
            try { localStorage.setItem(name, "x".repeat(size)); } catch { size /= 2; }
        }
    }"""
    with chat(saying("Hi")) as page:
        page.evaluate(fill)
        send(page, "One")
        expect(answered(page).locator(".content")).to_have_text("Hi")
        expect(page.locator("#store-note")).to_contain_text("storage is full")

"""The Traffic tab, and the upstream's faults in the page's own chat."""

import pytest
from playwright.sync_api import expect

import tokenwire
from tests.page.actions import (
    MARKUP,
    PHONE,
    answered,
    assert_fits,
    assert_no_markup,
    button,
    go_to,
    saved,
    saying,
    script,
    send,
)
from tests.recording.recorded import CHAT, bearer, recording
from tests.support.process import running
from tests.support.shared import SHARED, needs_shared
from tests.support.upstream import Reply, chunk, exact_stream, json_reply

FAULTY = Reply([chunk("Hé", role="assistant"), chunk(MARKUP, role="assistant"), chunk(finish="stop")])


def rows(page):
    return page.locator(".exchange", has_text="POST")


def test_without_recording_the_tab_says_how_to_turn_it_on(chat):
    with chat() as page:
        go_to(page, "Traffic")
        expect(page.get_by_text("--record DIR")).to_be_visible()


@pytest.mark.parametrize("size", [PHONE, {"width": 1280, "height": 720}], ids=["phone", "desktop"])
def test_exchanges_are_listed_as_they_happen_and_open_in_the_inspector(visit, upstream, tmp_path, size):
    script(upstream, Reply(exact_stream("Hi")), FAULTY, json_reply({"error": {"message": "Slow down"}}, 429))
    with (
        recording(tmp_path, "proxy", upstream.url) as recorder,
        visit(recorder.server.root, "#traffic", viewport=size) as page,
    ):
        expect(page.locator("#traffic-state")).to_have_text("Recording")
        recorder.ask()
        expect(rows(page)).to_have_count(1)
        answer, _ = recorder.ask(CHAT | {"model": MARKUP})
        recorder.ask()
        expect(rows(page)).to_contain_text(["failed", "2 errors", "200"])
        page.get_by_label("Faults only").check()
        expect(page.locator(".exchange")).to_contain_text(["failed", "2 errors"])
        expect(page.locator(".exchange")).to_have_count(2)

        rows(page).last.click()
        expect(page.locator("#exchange-facts")).to_contain_text(answer.headers["x-request-id"])
        expect(page.locator("#exchange-facts")).to_be_in_viewport()
        expect(page.locator("#exchange-findings summary b")).to_have_text(["role-repeated", "done-missing"])
        expect(page.locator("#inspector thead th")).to_have_text(["#", "The upstream sent", "The client got"])
        expect(page.locator("#inspector del")).to_have_text(['"role":"assistant",'])
        expect(page.locator("#inspector ins")).to_have_text(["data: [DONE]"])
        page.locator("#exchange-parts summary").first.click()
        expect(page.locator("#exchange-parts pre")).to_contain_text('"content": "Hello"')
        *_, theirs, ours = page.locator("#exchange-parts .actions button").all_text_contents()
        assert (saved(page, theirs), saved(page, ours)) == (b"".join(FAULTY.body), answer.content)
        assert_no_markup(page)
        assert_fits(page)

        rows(page).first.click()
        expect(page.locator("#inspector td").first).to_contain_text("Slow down")


def test_older_exchanges_are_a_page_away(visit, upstream, tmp_path):
    script(upstream, saying("Hi"))
    with recording(tmp_path, "proxy", upstream.url) as recorder:
        for number in range(101):
            recorder.ask(CHAT | {"model": f"model-{number}"})
        with visit(recorder.server.root, "#traffic") as page:
            button(page, "Older").click()
            expect(rows(page).last).to_contain_text("model-0")
            button(page, "Newer").click()
            expect(rows(page).first).to_contain_text("model-100")


def test_a_key_sees_only_its_own(visit, upstream, tmp_path):
    script(upstream, saying("Hi"))
    keys = ["the-first-key", "the-second-key"]
    with recording(tmp_path, "proxy", upstream.url, "--api-key", keys[0], "--api-key", keys[1]) as recorder:
        for number, key in enumerate(keys):
            recorder.ask(CHAT | {"model": f"model-{number}"}, headers=bearer(key))
        with visit(recorder.server.root, "#traffic", refusals=[401]) as page:
            for number, key in enumerate(keys):
                page.get_by_label("Key", exact=True).fill(key)
                button(page, "Use key").click()
                expect(rows(page)).to_contain_text([f"model-{number}"])
                expect(rows(page)).to_have_count(1)
                expect(page.locator("#exchange")).to_be_hidden()
                rows(page).click()
                expect(page.locator("#exchange-facts")).to_contain_text(f"model-{number}")
                button(page, "API key").click()
            page.keyboard.press("Enter")
            expect(page.get_by_role("dialog")).to_contain_text("This server needs an API key.")
            expect(rows(page)).to_have_count(0)


def test_a_proxy_without_a_key_offers_to_take_the_agents(visit, upstream, tmp_path):
    script(upstream, FAULTY)
    with recording(tmp_path, "proxy", upstream.url) as recorder:
        recorder.ask(headers=bearer("the-agents-key"))
        with visit(recorder.server.root, "#traffic") as page:
            page.get_by_label("Faults only").check()  # The page's own request for the models is no fault.
            expect(page.locator("#traffic-empty")).to_contain_text("No faults without a key.")
            page.get_by_label("Faults only").uncheck()
            expect(page.get_by_text("Some traffic was sent with another API key.")).to_be_visible()
            expect(rows(page)).to_have_count(0)
            button(page, "Enter your client's key").click()
            page.keyboard.type("the-agents-key\n")
            rows(page).click()
            expect(page.locator("#exchange-facts")).to_contain_text("POST /v1/chat/completions")


@needs_shared
@pytest.mark.parametrize("records", [False, True])
def test_the_chat_shows_the_upstreams_faults(visit, tmp_path, records):
    flags = ["--record", tmp_path] * records
    with (
        tokenwire.replay([SHARED / "recordings" / "mistral" / "parallel.sse"]) as url,
        running("proxy", url, *flags) as proxy,
        visit(proxy.root) as page,
    ):
        expect(page.locator("#model option").first).to_be_attached()
        send(page, "Hello")
        expect(answered(page).locator(".call")).to_have_count(2)
        findings = page.locator("#wire-findings")
        expect(findings).to_contain_text("From the upstream: 4 errors")
        expect(findings.locator(".severity.error")).to_have_count(4)
        expect(findings.locator("summary:has(.error)").get_by_text("repaired", exact=True)).to_have_count(4)

        button(page, "Compare").click()
        expect(page.locator("#inspector td.del").nth(1)).to_contain_text("Canada")
        expect(page.locator("#inspector td.ins").nth(1)).to_contain_text('"type":"function"')


def test_the_rest_of_a_resumed_stream_is_not_judged_as_a_whole_one(visit, upstream, tmp_path):
    script(upstream, Reply(exact_stream("One", "Two")))
    with recording(tmp_path, "proxy", upstream.url) as recorder:
        recorder.ask(headers={"tokenwire-stream-key": "k"})
        recorder.server.http.post(
            "/chat/completions", json=CHAT, headers={"tokenwire-stream-key": "k", "tokenwire-stream-after": "2"}
        )
        with visit(recorder.server.root, "#traffic") as page:
            expect(rows(page)).to_have_count(2)
            rows(page).first.click()
            expect(page.locator("#exchange-findings")).to_contain_text(
                "It is the rest of an earlier exchange's stream."
            )
            expect(page.locator("#inspector td").first).to_contain_text("Two")

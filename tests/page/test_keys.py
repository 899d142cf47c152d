"""Whose key is wanted, and whose was refused."""

import pytest
from playwright.sync_api import expect

from tests.page.actions import answered, button, draft, go_to, last_asked, saying, script, send, user
from tests.support.process import running
from tests.support.upstream import HANG, Reply, chunk, json_reply

KEY, OTHER_KEY = "the-right-key", "another-users-key"
UNAUTHORIZED = json_reply({"error": {"message": "Incorrect API key", "code": "invalid_api_key"}}, 401)


@pytest.fixture(scope="module")
def guarded(upstream):
    with running("proxy", upstream.url, "--api-key", KEY, "--api-key", OTHER_KEY, "--resume-grace", 600) as started:
        yield started


def give_key(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    button(page, "Use key").click()


def change_key(page, key):
    button(page, "API key").click()
    give_key(page, key)


def test_an_upstreams_refusal_does_not_blame_the_users_key(visit, upstream, guarded):
    upstream.answer(UNAUTHORIZED)
    with visit(guarded.root, refusals=[401]) as page:
        give_key(page, KEY)
        named = "The upstream refused this server's request. 401: "
        expect(page.locator("#models-note")).to_contain_text(named)
        page.get_by_label("Model name").fill("m")
        send(page, "Hello")
        expect(page.get_by_role("alert")).to_contain_text(named)
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect(draft(page)).to_have_value("Hello")


def test_a_proxy_without_a_key_asks_for_the_upstreams(chat, upstream):
    with chat(UNAUTHORIZED, saying("Hi"), refusals=[401]) as page:
        send(page, "Hello")
        expect(page.get_by_role("dialog")).to_contain_text("The upstream wants a key.")
        give_key(page, "theirs")
        expect(answered(page).locator(".content")).to_have_text("Hi")
        expect(page.locator("#wire-findings")).to_have_text("No findings. The stream is exact.")
        assert last_asked(upstream).headers["authorization"] == "Bearer theirs"

        page.reload()
        expect(answered(page).locator(".content")).to_have_text("Hi")
        assert page.evaluate("localStorage.getItem('tokenwire conversation /')") is None


def test_a_key_that_is_given_in_another_view_lists_the_models(visit, upstream, guarded):
    script(upstream)
    with visit(guarded.root, "#capture", refusals=[401]) as page:
        button(page, "Cancel").click()
        expect(page.locator("#models-note")).to_contain_text("401")
        button(page, "Example").click()
        give_key(page, KEY)
        expect(page.locator("#capture-findings")).to_contain_text("role-repeated")
        go_to(page, "Chat")
        expect(page.locator("#model")).to_have_value("m")
        expect(page.locator("#models-note")).to_be_hidden()


def test_each_key_has_its_own_conversation_draft_and_settings(visit, upstream, guarded):
    def assert_nothing_shows():
        expect(page.locator("body")).not_to_contain_text("Secret")
        expect(draft(page)).to_have_value("")
        expect(page.locator("#system")).to_have_value("")

    script(upstream, saying("Secret answer"), saying("Hi"))
    with visit(guarded.root, refusals=[401]) as page:
        give_key(page, KEY)
        expect(page.locator("#model")).to_have_value("m")
        button(page, "Settings").click()
        page.get_by_label("System prompt").fill("Secret rule")
        send(page, "Secret question")
        expect(page.locator("#wire-findings")).to_contain_text("No findings")
        draft(page).fill("Secret draft")

        change_key(page, OTHER_KEY)
        expect(page.locator("#store-note")).to_contain_text("Each API key has its own conversation.")
        assert_nothing_shows()
        send(page, "Hello")
        answered(page)
        assert last_asked(upstream).json["messages"] == [user("Hello")]
        button(page, "New chat").click()

        page.evaluate("sessionStorage.clear()")  # As in a new tab.
        page.reload()
        expect(page.get_by_role("dialog")).to_be_visible()
        assert_nothing_shows()
        give_key(page, KEY)
        expect(answered(page).locator(".content")).to_have_text("Secret answer")
        expect(page.locator("#wire-state")).to_have_text("Complete · 5 events")
        expect(draft(page)).to_have_value("Secret draft")
        expect(page.locator("#system")).to_have_value("Secret rule")


def test_another_key_cancels_the_running_answer_which_its_own_key_keeps(visit, upstream, guarded):
    script(upstream, Reply([chunk("Half", role="assistant"), HANG]))
    with visit(guarded.root, refusals=[401, 404]) as page:
        give_key(page, KEY)
        expect(page.locator("#model")).to_have_value("m")
        send(page, "Hello")
        expect(page.locator(".content")).to_have_text("Half")
        change_key(page, OTHER_KEY)
        expect(page.locator(".turn")).to_have_count(0)
        assert last_asked(upstream).abandoned.wait(30)
        change_key(page, KEY)
        expect(answered(page).locator(".content")).to_have_text("Half")

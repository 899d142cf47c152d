"""Whose key is wanted, and whose was refused."""

import pytest
from playwright.sync_api import expect

from tests.page.actions import answered, button, draft, go_to, last_asked, saying, script, send
from tests.support.process import running
from tests.support.upstream import json_reply

KEY = "the-right-key"
UNAUTHORIZED = json_reply({"error": {"message": "Incorrect API key", "code": "invalid_api_key"}}, 401)


@pytest.fixture(scope="module")
def guarded(upstream):
    with running("proxy", upstream.url, "--api-key", KEY) as started:
        yield started


def give_key(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    button(page, "Use key").click()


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

import os
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.process import running
from tests.support.upstream import json_reply, scripted

# Chromium calls its maker at start. These stop that, and no name but ours resolves.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-breakpad",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=60_000)


# Not for the session: Playwright keeps an event loop running, and other folders' tests start their own.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The page's tests need chromium.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=OFFLINE) as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens a page. Whatever the test does, it may not log an error or ask for anything outside `root`."""

    @contextmanager
    def visiting(root, fragment="", *, refusals=(), **options):
        complaints, urls = [], []
        with browser.new_context(**options) as context:
            context.set_default_timeout(60_000)
            page = context.new_page()
            page.on("console", lambda said: said.type in ("error", "warning") and complaints.append(said.text))
            page.on("pageerror", lambda error: complaints.append(str(error)))
            page.on("request", lambda request: urls.append(request.url))
            page.goto(f"{root}/{fragment}")
            yield page
        # The browser itself logs each request that fails.
        expected = [rf"Failed to load resource.*{refusal}" for refusal in refusals]
        assert [text for text in complaints if not any(re.match(each, text) for each in expected)] == []
        assert [url for url in urls if not url.startswith((f"{root}/", "blob:")) or "?" in url] == []

    return visiting


@pytest.fixture(scope="module")
def upstream():
    with scripted() as started:
        yield started


@pytest.fixture(scope="module", autouse=True)
def _no_upstream_key():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TOKENWIRE_UPSTREAM_KEY", raising=False)
        yield


@pytest.fixture(scope="module")
def proxy(upstream):
    with running("proxy", upstream.url) as started:
        yield started
        assert "Traceback" not in started.log


@pytest.fixture
def chat(visit, upstream, proxy):
    """Opens the proxy's page, and then has the upstream give these replies."""

    @contextmanager
    def chatting(*replies, models=("m",), **options):
        upstream.answer(json_reply({"data": [{"id": name} for name in models]}))
        with visit(proxy.root, **options) as page:
            expect(page.locator("#model")).to_have_value(models[0])
            upstream.answer(*replies)
            yield page

    return chatting


@pytest.fixture
def capture_page(visit, upstream, proxy):
    upstream.answer(json_reply({"data": []}))
    with visit(proxy.root, "#capture", permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page

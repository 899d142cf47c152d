"""The browser is Chromium, or with PAGE_BROWSER=firefox Debian's firefox-esr."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.actions import IN_FIREFOX, script
from tests.support.needs import missing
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
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "telemetry.fog.test.localhost_port": -1,
    "browser.download.alwaysOpenPanel": False,
    "dom.events.testing.asyncClipboard": True,
}
PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


def launch(playwright, **options):
    if not IN_FIREFOX:
        return playwright.chromium.launch(args=OFFLINE, **options)
    # This channel drives a stock Firefox over WebDriver BiDi. From 1.65 on, Playwright sends a command that 153 lacks.
    return playwright.firefox.launch(channel="moz-firefox", firefox_user_prefs=FIREFOX_PREFERENCES, **options)


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


# Not for the session: Playwright keeps an event loop running, and other folders' tests start their own.
@pytest.fixture(scope="module")
def browser(downloads):
    program = "firefox-esr" if IN_FIREFOX else "chromium"
    if not (path := shutil.which(program)):
        missing(f"The page's tests need {program}.")
    with sync_playwright() as playwright, launch(playwright, executable_path=path, downloads_path=downloads) as started:
        yield started


@pytest.fixture
def visit(browser, downloads):
    """Opens a page. Whatever the test does, it may not log an error or ask for anything outside `root`."""

    @contextmanager
    def visiting(root, fragment="", *, refusals=(), **options):
        complaints, urls = [], []
        permissions = [] if IN_FIREFOX else ["clipboard-read", "clipboard-write"]
        with browser.new_context(permissions=permissions, **options) as context:
            context.set_default_timeout(PATIENCE_MS)
            page = context.new_page()
            page.downloads = downloads
            page.on("console", lambda said: said.type in ("error", "warning") and complaints.append(said.text))
            page.on("pageerror", lambda error: complaints.append(str(error)))
            page.on("request", lambda request: urls.append(request.url))
            page.goto(f"{root}/{fragment}")
            yield page
        # The browser itself logs each request that fails. After a stop, the server may close the stream before it does.
        expected = [rf"Failed to load resource.*{refusal}" for refusal in (*refusals, "INCOMPLETE_CHUNKED")]
        assert [text for text in complaints if not any(re.match(each, text) for each in expected)] == []
        allowed = rf"(blob|data):.*|{re.escape(root)}/([^?]*|traffic\?(&?(faults|before)=[\w.-]+)+)"
        assert [url for url in urls if not re.fullmatch(allowed, url)] == []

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
    """Opens the proxy's page, whose upstream gives these replies."""

    @contextmanager
    def chatting(*replies, models=("m",), **options):
        script(upstream, *replies, models=models)
        with visit(proxy.root, **options) as page:
            expect(page.locator("#model option").first).to_be_attached()
            yield page

    return chatting


@pytest.fixture
def capture_page(visit, upstream, proxy):
    upstream.answer(json_reply({"data": []}))
    with visit(proxy.root, "#capture") as page:
        yield page

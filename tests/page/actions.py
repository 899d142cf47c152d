"""What a user does on the page, and streams to do it with."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import expect

from tests.support.process import eventually
from tests.support.upstream import DONE, Reply, call_chunk, chunk, event, json_reply

IN_FIREFOX = os.environ.get("PAGE_BROWSER") == "firefox"
PHONE = {"width": 380, "height": 740}
CASES = Path(__file__).parent.parent / "wire" / "cases"
MARKUP = '<img src="x" onerror="document.title=1"><b id="injected">`x`</b></textarea><script>document.title=1</script>'
USAGE = event(
    {
        "id": "chatcmpl-1",
        "object": "chat.completion.chunk",
        "created": 1700000000,
        "model": "m",
        "choices": [],
        "usage": {"prompt_tokens": 12, "completion_tokens": 5, "total_tokens": 17},
    }
)


def stream(*chunks, finish="stop"):
    return [chunk("", role="assistant"), *chunks, chunk(finish=finish), USAGE, DONE]


def saying(*texts):
    return Reply(stream(*map(chunk, texts)))


def with_null_usage(step):
    """As an exact server writes its chunks when it is asked for usage, as it is by the page."""
    return step.replace(b'"choices":[{', b'"usage":null,"choices":[{') if isinstance(step, bytes) else step


def script(upstream, *replies, models=("m",)):
    """The upstream lists these models, each a name or an entry, whenever it is asked. The last reply repeats."""
    listing = json_reply({"data": [{"id": each} if isinstance(each, str) else each for each in models]})

    def reply(request):
        if request.method == "GET":
            return listing
        given = replies[min(len(asked(upstream)), len(replies)) - 1]
        return replace(given, body=list(map(with_null_usage, given.body))) if b"usage" in request.body else given

    upstream.answer(reply)


def asked(upstream):
    """The requests for an answer."""
    return [request for request in upstream.requests if request.method == "POST"]


def last_asked(upstream):
    return eventually(lambda: asked(upstream))[-1]


def user(content):
    return {"role": "user", "content": content}


def thought(text):
    return chunk(delta={"reasoning_content": text})


def call(index, name, *arguments):
    return [call_chunk(index, name=name), *(call_chunk(index, piece) for piece in arguments)]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def go_to(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()


def draft(page):
    return page.get_by_label("Message", exact=True)


def send(page, text):
    expect(button(page, "Send")).to_be_visible()
    draft(page).fill(text)
    page.keyboard.press("Enter")


def answered(page, turns=1):
    """The last of so many answers, once it has ended."""
    expect(page.locator(".assistant footer")).to_have_count(turns)
    return page.locator(".assistant").last


def paste(page, text):
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.get_by_label("Captured stream").focus()
    page.keyboard.press("Control+V")


def choose_files(page, name, paths):
    if IN_FIREFOX:  # Playwright often misses its dialog.
        page.locator("main:visible input[type=file]").set_input_files(paths)
        return
    with page.expect_file_chooser() as chooser:
        button(page, name).click()
    chooser.value.set_files(paths)


def open_file(page, path):
    choose_files(page, "Open file", path)


def saved(page, name):
    """The bytes of a download. Playwright does not report Firefox's, so the folder is watched."""

    def finished():
        files = set(page.downloads.iterdir()) - before
        with suppress(FileNotFoundError):
            return (
                len(files) == 1 and (file := files.pop()).suffix not in (".part", ".crdownload") and file.read_bytes()
            )

    before = set(page.downloads.iterdir())
    button(page, name).click()
    return eventually(finished)


def assert_no_markup(page):
    assert page.locator("#injected, main img, main script").count() == 0
    assert page.title() == "tokenwire"


def assert_fits(page):
    """Nothing scrolls sideways but a text field, or an answer's code or table."""
    too_wide = """() => [...document.querySelectorAll("html, body *:not(textarea, select, input, .markdown *)")]
        .filter((each) => each === document.documentElement || getComputedStyle(each).overflowX === "auto")
        .filter((each) => each.scrollWidth > each.clientWidth)
        .map((each) => each.id || each.className || each.tagName)"""
    assert page.evaluate(too_wide) == []

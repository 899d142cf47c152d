"""What a user does on the page, and streams to do it with."""

from pathlib import Path

from playwright.sync_api import expect

from tests.support.upstream import DONE, call_chunk, chunk, event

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


def thought(text):
    return chunk(delta={"reasoning_content": text})


def call(index, name, *arguments):
    return [call_chunk(index, name=name), *(call_chunk(index, piece) for piece in arguments)]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def send(page, text):
    expect(button(page, "Send")).to_be_visible()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def answered(page, turns=1):
    """The last of so many answers, once it has ended."""
    expect(page.locator(".assistant footer")).to_have_count(turns)
    return page.locator(".assistant").last


def paste(page, text):
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.get_by_label("Captured stream").focus()
    page.keyboard.press("Control+V")


def open_file(page, path):
    with page.expect_file_chooser() as chooser:
        button(page, "Open file").click()
    chooser.value.set_files(path)


def saved(page, name):
    with page.expect_download() as download:
        button(page, name).click()
    return download.value.path().read_bytes()


def assert_no_markup(page):
    assert page.locator("#injected, main img, main script").count() == 0
    assert page.title() == "tokenwire"


def assert_fits(page):
    """Nothing scrolls sideways but a text field."""
    too_wide = """() => [...document.querySelectorAll("html, body *:not(textarea, select, input)")]
        .filter((each) => each === document.documentElement || getComputedStyle(each).overflowX === "auto")
        .filter((each) => each.scrollWidth > each.clientWidth)
        .map((each) => each.id || each.className || each.tagName)"""
    assert page.evaluate(too_wide) == []

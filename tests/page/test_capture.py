import json

import pytest
from playwright.sync_api import expect

import tokenwire
from tests.page.actions import (
    CASES,
    MARKUP,
    PHONE,
    assert_fits,
    assert_no_markup,
    button,
    open_file,
    paste,
    saved,
    stream,
)
from tests.support.upstream import DONE, chunk, event, exact_stream

FAULTY = b"".join([chunk("Hé", role="assistant"), chunk("llo", role="assistant"), chunk(finish="stop")])


def rules(page):
    return page.locator("#capture-findings summary b")


def test_a_paste_shows_what_the_library_gives(capture_page):
    page = capture_page
    paste(page, FAULTY.decode())
    expect(rules(page)).to_have_text(["role-repeated", "done-missing"])
    expect(page.locator("#answer .content")).to_have_text("Héllo")
    expect(page.locator("#comparison del")).to_have_text(['"role":"assistant",'])
    expect(page.locator("#comparison ins")).to_have_text(["data: [DONE]"])
    assert saved(page, "Save repaired") == b"".join(tokenwire.repair(FAULTY))
    assert json.loads(saved(page, "Save JSON")) == tokenwire.accumulate(FAULTY)

    page.get_by_role("checkbox", name="Changes only").check()
    expect(page.locator("#comparison tbody th")).to_have_text(["2", ""])
    button(page, "Event 2").click()
    expect(page.locator("#comparison tr:focus")).to_contain_text("llo")


@pytest.mark.parametrize(
    ("name", "finish"), [("responses/indexes-missing", "completed"), ("messages/end-turn-after-tool-use", "tool_use")]
)
def test_a_response_or_a_message_is_recognised_and_shown(capture_page, name, finish):
    page, capture = capture_page, (CASES / f"{name}.sse").read_bytes()
    paste(page, capture.decode())
    expect(page.locator("#answer .content")).to_have_text("Heating it now.")
    expect(page.locator("#answer .call-head b")).to_have_text("set_kettle")
    assert json.loads(page.locator("#answer .arguments").text_content()) == {"degrees": 80}
    expect(page.locator("#answer footer")).to_have_text(f"Finish: {finish}")
    assert set(rules(page).all_text_contents()) == {finding.rule for finding in tokenwire.check(capture)} != set()
    expect(page.locator("#capture-state")).to_contain_text(f"{capture.count(b'data:')} events")
    # Not the library's bytes: a missing `created_at` becomes the time at which each process started.
    assert tokenwire.check(repaired := saved(page, "Save repaired")) == []
    assert json.loads(saved(page, "Save JSON")) == tokenwire.accumulate(repaired)

    paste(page, capture[: capture.rindex(b"event:", 0, capture.index(b"set_kettle"))].decode())
    expect(page.locator("#answer .problem")).to_contain_text("The stream failed")
    expect(page.locator("#answer .content")).to_have_text("Heating it now.")


def test_the_request_informs_the_checker(capture_page):
    page = capture_page
    paste(page, b"".join(exact_stream("Hi")).decode())
    expect(page.locator("#capture-findings")).to_have_text("No findings. The stream is exact.")
    expect(page.locator("#differences")).to_have_text("No event changed")
    page.get_by_text("Request, if you have it").click()
    page.get_by_label("The request's JSON").fill("{")
    button(page, "Inspect").click()
    expect(page.get_by_role("alert")).to_contain_text("The request is not valid JSON")
    page.get_by_label("The request's JSON").fill('{"stream_options": {"include_usage": true}}')
    button(page, "Inspect").click()
    expect(page.locator("#capture-findings")).to_contain_text("usage-missing")


def test_a_file_goes_as_its_bytes(capture_page, tmp_path):
    page = capture_page
    windows = FAULTY.decode().replace("\\u00e9", "é").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (path := tmp_path / encoding).write_bytes(content := windows.encode(encoding))
        open_file(page, path)
        expect(page.locator("#capture-state")).to_have_text(f"3 events · {len(content):,} bytes")
        assert set(rules(page).all_text_contents()) == {finding.rule for finding in tokenwire.check(content)}
        expect(page.locator("#answer .content")).to_have_text("Héllo")
        expect(page.locator("#comparison td").first).to_have_text(windows.partition("\r")[0])


def test_what_cannot_be_inspected_is_said_plainly(capture_page, tmp_path):
    page = capture_page
    button(page, "Inspect").click()
    expect(page.get_by_role("alert")).to_have_text("Paste a stream or open a file first.")
    button(page, "Example").click()
    expect(page.locator("#answer .arguments")).to_have_text('{"city":"Paris"}')
    paste(page, "Dear diary\n")
    expect(page.get_by_role("alert")).to_have_text("This is not an event stream: Dear diary")
    expect(page.locator("#report")).to_be_hidden()
    (large := tmp_path / "large.sse").write_bytes(b" " * 2**24)
    open_file(page, large)
    expect(page.get_by_role("alert")).to_contain_text("up to 16 MiB")


def test_a_capture_stays_text_and_fits_a_narrow_view(capture_page):
    page, long = capture_page, MARKUP + "w" * 300
    page.set_viewport_size(PHONE)
    paste(page, (f"{long}\n".encode() + chunk(long) + event({"error": long})).decode())
    expect(page.locator("#answer .content")).to_have_text(long)
    expect(page.locator("#answer .problem")).to_have_text(f"The stream failed: {long}")
    expect(page.locator("#comparison td").first).to_have_text(long)
    expect(page.locator("#capture-findings")).to_contain_text("<img")
    page.locator("#answer summary", has_text="JSON").click()
    expect(page.locator("#answer pre")).to_contain_text("<script>")
    assert_no_markup(page)
    assert_fits(page)


def test_a_long_paste_is_paged_and_a_finding_leads_to_its_event(capture_page):
    page, chunks = capture_page, [chunk(f" w{number}") for number in range(12_000)]
    chunks[9_000] = chunk(" odd", role="assistant")
    paste(page, b"".join(stream(*chunks)).decode())
    expect(page.locator("#differences")).to_have_text("1 of 12,004 changed")
    assert page.locator("*").count() < 1000
    button(page, "Event 9,002").click()
    expect(page.locator("#comparison tr:focus del")).to_have_text('"role":"assistant",')
    button(page, "Last").click()
    expect(page.locator("#comparison td").last).to_have_text(DONE.decode())


def test_the_comparison_drops_no_line_and_counts_events_as_the_checker_does(capture_page):
    compare = """async (pairs) => {
        const { align, differences } = await import("./page/align.js");
        const { signal } = new AbortController();
        const all = await Promise.all(pairs.map((pair) => align(...pair.map((text) => [{ text }]), signal)));
        return JSON.stringify(all.map((rows) => rows.map(({ original, repaired }) => {
            const sides = differences(original?.raw ?? "", repaired?.raw ?? "");
            return [original?.number, ...sides.map((runs) => runs.map(([text]) => text).join(""))];
        })));
    }"""
    captures = [path.read_bytes() for path in sorted(CASES.glob("*.sse"))]
    # An error, where the checker reads that far, tells how it numbers the last event.
    captures += [capture.rpartition(b"data: [DONE]")[0] + event({"error": "last"}) for capture in captures]
    texts = [[capture.decode(), b"".join(tokenwire.repair(capture)).decode()] for capture in captures]
    numbered = 0
    for capture, pair, rows in zip(captures, texts, json.loads(capture_page.evaluate(compare, texts)), strict=True):
        for side, text in enumerate(pair, 1):
            assert "\n".join(row[side] for row in rows).split() == text.split()
        found = {finding.rule: finding for finding in tokenwire.check(capture)}
        if "stream-failed" in found and found["stream-failed"].actual == "last":
            assert found["stream-failed"].event == max(row[0] or 0 for row in rows), capture
            numbered += 1
    assert numbered > 20


def test_each_call_is_beside_its_own_repair(capture_page):
    page = capture_page
    open_file(page, CASES / "tool-index-missing.sse")
    expect(page.locator("#answer .call")).to_have_count(2)
    rows = page.locator("#comparison tbody tr").evaluate_all("rows => rows.map((row) => row.cells[1].textContent)")
    repairs = page.locator("#comparison td.ins").all_text_contents()
    beside, original = {}, None
    for text, repair in zip(rows, repairs, strict=True):
        original = text or original
        beside[original] = beside.get(original, "") + repair
    for word in ("set_kettle", "degrees", "dim_lamp", "attic"):
        assert [word in text for text in beside] == [word in repair for repair in beside.values()], word


def test_a_report_is_stale_once_its_input_changes(capture_page):
    page, stale = capture_page, capture_page.get_by_text("This report is stale")
    paste(page, FAULTY.decode())
    expect(rules(page)).to_have_count(2)
    expect(stale).to_be_hidden()
    page.keyboard.type(":")
    expect(stale).to_be_visible()
    page.keyboard.press("Backspace")
    expect(stale).to_be_hidden()

    summary = page.locator("#capture-form summary")
    summary.click()
    expect(summary.get_by_text("in use")).to_be_hidden()
    page.get_by_label("The request's JSON").fill('{"n": 2}')
    summary.click()
    expect(summary.get_by_text("in use")).to_be_visible()
    expect(stale).to_be_visible()
    button(page, "Inspect").click()
    expect(page.locator("#report")).to_be_visible()
    expect(stale).to_be_hidden()


@pytest.mark.parametrize("seed", [2**64 - 1, -(2**63), 2**53 + 1])
def test_saved_json_keeps_a_long_number(capture_page, seed):
    capture = b"".join([chunk("Hi", role="assistant", seed=seed), chunk(finish="stop", seed=seed), DONE])
    paste(capture_page, capture.decode())
    assert json.loads(saved(capture_page, "Save JSON"))["seed"] == seed


@pytest.mark.parametrize("size", [PHONE, {"width": 1280, "height": 720}], ids=["phone", "desktop"])
def test_the_next_page_begins_at_its_first_event(capture_page, size):
    page, numbers = capture_page, capture_page.locator("#comparison tbody th")
    page.set_viewport_size(size)
    paste(page, b"".join(stream(*(chunk(f" w{number}") for number in range(400)))).decode())
    for first in ("101", "201"):
        numbers.nth(90).scroll_into_view_if_needed()
        button(page, "Next").click()
        expect(numbers.first).to_have_text(first)
        expect(numbers.first).to_be_in_viewport(ratio=0.9)

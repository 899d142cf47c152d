"""The page in front of the real model, behind a key, and under a prefix."""

import socket
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

import tokenwire
from tests.page.actions import answered, button, go_to, saying, script, send, stream
from tests.support.process import STARTER, eventually, running
from tests.support.upstream import Reply, chunk

KEY = "the-right-key"


@pytest.fixture(scope="module")
def served(model_path):
    with running("serve", STARTER, "--threads", 1, "--context", 2048, "--parallel", 1) as started:
        yield started


def greedy(page, max_tokens):
    expect(page.locator("#model")).to_have_value(STARTER)
    button(page, "Settings").click()
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Max tokens").fill(str(max_tokens))


def test_a_conversation_is_the_one_that_the_api_gives(visit, served):
    messages = []
    with visit(served.root) as page:
        greedy(page, 10)
        for turn, question in enumerate(["What is the capital of France?", "And of Italy?"], 1):
            send(page, question)
            shown = answered(page, turn).locator(".content").inner_text()
            expect(page.locator("#wire-findings")).to_have_text("No findings. The stream is exact.")
            messages.append({"role": "user", "content": question})
            whole = served.client.chat.completions.create(
                model=STARTER, messages=messages, temperature=0, max_tokens=10
            )
            said = whole.choices[0].message.content
            assert shown.split() == said.split()
            expect(page.locator("#usage")).to_have_text(
                f"{whole.usage.prompt_tokens} / {whole.usage.completion_tokens}"
            )
            messages.append({"role": "assistant", "content": said})


def test_the_model_calls_the_example_tool_and_takes_its_result(visit, served):
    with visit(served.root) as page:
        greedy(page, 40)
        button(page, "Add an example tool").click()
        page.get_by_label("Tool choice").select_option("required")
        send(page, "What is the weather in Paris?")
        expect(answered(page).locator(".arguments")).to_contain_text("Paris")
        page.get_by_label("Max tokens").fill("4")
        page.get_by_label("Result of get_weather").fill("Sunny")
        button(page, "Send result").click()
        answered(page, 2)
        expect(page.locator("#wire-state")).to_contain_text("Complete")


def test_a_conversation_that_fills_the_context_says_so(visit, model_path):
    with (
        running("serve", STARTER, "--threads", 1, "--context", 256, "--parallel", 1) as small,
        visit(small.root, refusals=[400]) as page,
    ):
        greedy(page, "")
        expect(button(page, "Attach an image")).to_be_hidden()
        send(page, "One, two, three. " * 30 + "Write a very long story about a dragon.")
        expect(answered(page).locator("footer")).to_contain_text("This conversation is full.")
        send(page, "Go on.")
        expect(page.get_by_role("alert")).to_have_text("This conversation is full. Start a new chat to go on.")


def test_stop_cancels_the_generation(visit, served):
    with visit(served.root) as page:
        greedy(page, 1900)
        before = served.metric("requests_total", outcome="disconnected")
        send(page, "Write a very long story about a dragon.")
        expect(page.locator(".content")).to_be_visible()
        button(page, "Stop").click()
        expect(answered(page)).to_contain_text("Stopped by you")
        expect(page.locator("#wire-findings")).to_have_text("No findings up to where you stopped it.")
        eventually(lambda: served.metric("requests_total", outcome="disconnected") > before)
        eventually(lambda: served.metric("running_requests") == 0)


def test_the_page_asks_for_the_key_and_keeps_it_for_the_tab(visit, upstream):
    script(upstream, saying("Hi"))
    with running("proxy", upstream.url, "--api-key", KEY) as guarded, visit(guarded.root, refusals=[401]) as page:
        dialog = page.get_by_role("dialog")
        expect(dialog).to_contain_text("This server needs an API key.")
        page.keyboard.type("wrong\n")
        expect(dialog).to_contain_text("That key was refused.")
        button(page, "Cancel").click()
        expect(page.locator("#models-note")).to_contain_text("401")

        button(page, "API key").click()
        page.keyboard.type(f"{KEY}\n")
        expect(page.locator("#model")).to_have_value("m")
        page.reload()
        expect(page.locator("#model")).to_have_value("m")
        send(page, "Hello")
        expect(page.locator("#wire-findings")).to_contain_text("No findings")
        page.get_by_role("listbox", name="Events").press("Home")
        expect(page.locator("#event-detail")).to_contain_text("POST")
        assert KEY not in page.content() + page.url + guarded.log
        assert KEY not in page.evaluate("JSON.stringify(localStorage) + document.cookie")

        button(page, "API key").click()
        page.keyboard.press("Enter")
        page.wait_for_function("() => sessionStorage.length === 0")


@contextmanager
def hosting(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def test_it_works_under_a_mount(visit, tmp_path, monkeypatch, upstream):
    monkeypatch.setenv("TOKENWIRE_API_KEY", KEY)
    config = tmp_path / "tokenwire.toml"
    config.write_text(f'[models.small]\nurl = "{upstream.url}"\n')
    upstream.answer(Reply(stream(chunk("Hi"))))
    app = tokenwire.create_app(config)

    @asynccontextmanager
    async def closing(_):
        yield
        await app.life.close()

    host = Starlette(routes=[Mount("/team/llm", app)], lifespan=closing)
    with hosting(host) as origin, visit(f"{origin}/team/llm", refusals=[401]) as page:
        page.get_by_label("Key", exact=True).fill(KEY)
        button(page, "Use key").click()
        expect(page.locator("#model")).to_have_value("small")
        send(page, "Hello")
        expect(answered(page).locator(".content")).to_have_text("Hi")
        go_to(page, "Capture")
        button(page, "Example").click()
        expect(page.locator("#capture-findings")).to_contain_text("role-repeated")

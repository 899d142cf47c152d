"""The chat, behind a relay that cuts its connections."""

import random
import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import tokenwire
from bench.soak.cutting import Cut, CuttingRelay
from tests.page.actions import answered, asked, button, call, last_asked, saved, script, send, stream
from tests.support.process import running
from tests.support.upstream import HANG, Reply, chunk

WORDS = [f"wörd{number}👋 " for number in range(80)]
UNFINISHED = Reply([chunk("Half", role="assistant"), HANG])


class Network(CuttingRelay):
    def __init__(self, server):
        super().__init__(urlsplit(server.root).port)
        self._clients = []

    def process_request(self, request, client_address):
        self._clients.append(request)
        super().process_request(request, client_address)

    def drop(self, then=()):
        """End the connections that the browser has, and make these cuts in its next ones."""
        cuts, clients, self._clients = iter(then), self._clients, []
        self.cuts = lambda _: next(cuts, None)
        for client in clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def chat_over_network(visit, upstream):
    @contextmanager
    def chatting(server, reply):
        script(upstream, reply)
        with Network(server) as network, visit(network.url.removesuffix("/v1"), refusals=["net::ERR", 404]) as page:
            expect(page.locator("#model")).to_have_value("m")
            yield page, network

    return chatting


def test_an_answer_comes_whole_and_once_through_many_cuts(chat_over_network, proxy, upstream):
    chance, go_on = random.Random(1), threading.Event()
    cuts = [Cut(chance.randrange(2500), chance.choice(["close", "reset"])) for _ in range(5)]
    rest = [*map(chunk, WORDS), chunk("End", role="assistant"), *call(0, "f", '{"a":', "1}")]
    with chat_over_network(proxy, Reply(stream(chunk("Start "), go_on, *rest, finish="tool_calls"))) as (page, network):
        send(page, "Hello")
        expect(page.locator(".content")).to_have_text("Start")
        network.drop(then=cuts)
        go_on.set()
        text = f"Start {''.join(WORDS)}End"
        expect(answered(page).locator(".content")).to_have_text(text)
        expect(page.locator(".arguments")).to_have_text('{"a":1}')
        expect(page.locator("#wire-state")).to_have_text("Complete · 89 events")
        assert (len(network.made), len(asked(upstream))) == (len(cuts), 1)
        assert tokenwire.accumulate(saved(page, "Save stream"))["choices"][0]["message"]["content"] == text

        # The upstream's fault came after the first connection had ended.
        expect(page.locator("#wire-findings summary b")).to_have_text(["role-repeated"])
        button(page, "Compare").click()
        expect(page.locator("#inspector .tally")).to_have_text("1 of 89 changed")


def test_a_request_whose_answer_is_lost_before_its_headers_is_not_answered_twice(chat_over_network, proxy, upstream):
    with chat_over_network(proxy, Reply(stream(chunk("Hi", role="assistant")))) as (page, network):
        network.drop(then=[Cut(0, "reset")])
        send(page, "Hello")
        expect(answered(page).locator(".content")).to_have_text("Hi")
        expect(page.locator("#wire-findings summary b")).to_have_text(["role-repeated"])
        assert (len(network.made), len(asked(upstream))) == (1, 1)


def test_the_page_says_that_it_is_reconnecting_and_can_be_stopped(chat_over_network, proxy):
    with chat_over_network(proxy, UNFINISHED) as (page, network):
        send(page, "Hello")
        expect(page.locator(".content")).to_have_text("Half")
        network.drop(then=iter(lambda: Cut(0, "reset"), None))
        expect(page.locator("#reconnecting")).to_be_visible()
        button(page, "Stop").click()
        expect(answered(page)).to_contain_text("Stopped by you")
        expect(page.locator("#reconnecting")).to_be_hidden()


def test_a_server_that_cannot_resume_is_not_asked_again(chat_over_network, upstream):
    with (
        running("proxy", upstream.url, "--resume-grace", 0) as plain,
        chat_over_network(plain, UNFINISHED) as (page, network),
    ):
        send(page, "Hello")
        expect(page.locator(".content")).to_have_text("Half")
        network.drop()
        expect(answered(page).locator(".problem")).to_have_text("The connection was lost before the answer ended.")
        assert last_asked(upstream).abandoned.wait(30)
        assert len(asked(upstream)) == 1

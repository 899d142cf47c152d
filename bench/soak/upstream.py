"""The scripted upstream: `python -m bench.soak.upstream PORT`. It uses nothing from tokenwire.

It prints `began ID` and `ended ID` around each request, and `MISHAP ID` when a script's mishap takes place.
"""

import asyncio
import json
import os
import socket
import sys
from contextlib import suppress
from itertools import count
from random import Random
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from bench.processes import HOST
from bench.soak import bulk
from bench.soak.script import HEADER, TOOL, Answer, Script, flood_piece, padded

Json = dict[str, Any]
# Like a real server it drops idle connections, so the proxy also meets kept ones that are gone.
IDLE_SECONDS = 1
BLOCKED_SECONDS = 1


def say(*words: object) -> None:
    """In one write, which a kill cannot cut. Under PYTHONUNBUFFERED, `print` makes one for each word."""
    os.write(sys.stdout.fileno(), f"{' '.join(map(str, words))}\n".encode())


def _pieces(text: str, random: Random) -> list[str]:
    size = random.randint(2, 9)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _usage(answer: Answer) -> Json:
    return {"prompt_tokens": 9, "completion_tokens": answer.tokens or 1, "total_tokens": 9 + (answer.tokens or 1)}


def _call(index: int, arguments: str) -> Json:
    return {"id": f"call_{index}", "type": "function", "function": {"name": TOOL, "arguments": arguments}}


class _Performance:
    def __init__(self, request: web.Request, script: Script, asked: Json) -> None:
        self._request = request
        self._script = script
        self._asked = asked
        self._chat = "chat" in request.path
        self._random = Random(script.id)
        self._events = count()
        kind = "text/event-stream" if asked.get("stream") else "application/json"
        self._response = web.StreamResponse(headers={"content-type": kind})

    async def give(self) -> web.StreamResponse:
        script = self._script
        if script.mishap == "refuse":
            say("refuse", script.id)
            return web.Response(status=self._random.choice((429, 500, 503)), text="Out of capacity.")
        if script.at == "headers":
            return await self._go_wrong(b"")
        await self._response.prepare(self._request)
        body, ending = self._stream() if self._asked.get("stream") else self._whole()
        if script.mishap in (None, "flood", "endless flood"):
            await self._write(body)
            await self._flood()
            await self._write(ending)
            return self._response
        # Late, so that an answer with calls is cut within their arguments.
        sent = len(body) if script.at == "end" else len(body) - 1 - self._random.randint(0, len(body) // 8)
        await self._write(body[:sent])
        return await self._go_wrong(b"".join([*body[sent:], *ending][:1]))

    async def _write(self, events: list[bytes]) -> None:
        for event in events:
            cut = self._random.randrange(len(event)) if self._random.random() < 0.2 else 0
            for piece in filter(None, (event[:cut], event[cut:])):
                await self._response.write(piece)
                await asyncio.sleep(self._random.choice((0, 0, 0.002, 0.02)))

    async def _go_wrong(self, next_event: bytes) -> web.StreamResponse:
        mishap = self._script.mishap
        say(mishap, self._script.id)
        if mishap == "hold":
            await asyncio.Future()
        elif mishap == "error":
            await self._response.write(b'data: {"error": "The model fell over."}\n\n')
        elif mishap == "die" and (transport := self._request.transport):
            if next_event:
                await self._response.write(next_event[: self._random.randint(1, len(next_event) - 5)])
            transport.close()
        return self._response

    async def _flood(self) -> None:
        """Write until the reader's stall has come all the way back here, and then say how much that took."""
        if not (mishap := self._script.mishap):
            return
        for number in count():
            writing = asyncio.ensure_future(self._response.write(self._event(self._text(flood_piece(number)))))
            try:
                if not (await asyncio.wait([writing], timeout=BLOCKED_SECONDS))[0]:
                    say("flood", self._script.id, number + 1)
                    await writing
                    if mishap == "flood":
                        return
                await writing
                # At full speed, the kernel would grow the proxy's buffer to many megabytes.
                await asyncio.sleep(0.002)
            finally:
                writing.cancel()

    def _whole(self) -> tuple[list[bytes], list[bytes]]:
        answer = padded(self._script.answer, self._script.padding)
        calls = {"tool_calls": [_call(*each) for each in enumerate(answer.calls)]} if answer.calls else {}
        message = {"role": "assistant", "content": answer.text or None, "refusal": None, **calls}
        choice = {"message": message} if self._chat else {"text": answer.text}
        choices = [{"index": 0, **choice, "logprobs": None, "finish_reason": answer.finish}]
        whole = {**self._envelope("chat.completion"), "choices": choices, "usage": _usage(answer)}
        data = json.dumps(whole, ensure_ascii=False).encode()
        return [data[:40], data[40:-20]], [data[-20:]]

    def _stream(self) -> tuple[list[bytes], list[bytes]]:
        answer, quirk = self._script.answer, self._script.quirk
        opening = {"content": ""} if quirk == "role-missing" else {"role": "assistant", "content": ""}
        choices = [{"delta": opening}] if self._chat else []
        choices += map(self._text, _pieces(answer.text, self._random))
        choices += map(self._text, map(flood_piece, range(self._script.padding)))
        for index, arguments in enumerate(answer.calls):
            choices += [{"delta": {"tool_calls": [entry]}} for entry in self._call_entries(index, arguments)]
        body = [self._event(choice) for choice in choices]
        reason = "stop" if quirk == "finish-stop-after-call" else answer.finish
        last = {"delta": {}} if self._chat else {"text": ""}
        if quirk == "usage-beside-choices":
            ending = [self._event(last, reason, _usage(answer))]
        else:
            ending = [self._event(last, reason), self._event(None, usage=_usage(answer))]
        return body, ending if quirk == "done-missing" else [*ending, self._framed(b"[DONE]")]

    def _text(self, piece: str) -> Json:
        role = {"role": "assistant"} if self._script.quirk == "role-repeated" else {}
        return {"delta": {**role, "content": piece}} if self._chat else {"text": piece}

    def _call_entries(self, index: int, arguments: str) -> list[Json]:
        quirk, opening, pieces = self._script.quirk, _call(index, ""), _pieces(arguments, self._random)
        if quirk == "tool-type":
            del opening["type"]
        if quirk == "tool-arguments-cumulative":
            pieces = ["".join(pieces[: end + 1]) for end in range(len(pieces))]
        entries = [opening, *({"function": {"arguments": piece}} for piece in pieces)]
        return [{"index": index + (quirk == "tool-index"), **entry} for entry in entries]

    def _envelope(self, chat_object: str) -> Json:
        suffix = next(self._events) if self._script.quirk == "id-changed" else ""
        kind = chat_object if self._chat else "text_completion"
        return {"id": f"cmpl-{self._script.id}{suffix}", "object": kind, "created": 1700000000, "model": "scripted"}

    def _event(self, choice: Json | None, finish: str | None = None, usage: Json | None = None) -> bytes:
        ending = {"finish_reason": finish} if finish or self._script.quirk != "finish-reason-absent" else {}
        choices = [{"index": 0, **choice, "logprobs": None, **ending}] if choice else []
        chunk = {**self._envelope("chat.completion.chunk"), "choices": choices, "usage": usage}
        return self._framed(json.dumps(chunk, ensure_ascii=False).encode())

    def _framed(self, data: bytes) -> bytes:
        return b"data: " + data + (b"\r\n\r\n" if self._script.quirk == "sse-line-ending" else b"\n\n")


async def _complete(request: web.Request) -> web.StreamResponse:
    if bulk.HEADER in request.headers:
        return await bulk.answer(request)
    body = await request.read()
    if HEADER not in request.headers:
        return web.Response(status=400, text="That is not a request.")
    script = Script.unpack(request.headers[HEADER])
    say("began", script.id)
    try:
        if request.transport:
            request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**15)
        with suppress(ConnectionError):
            return await _Performance(request, script, json.loads(body)).give()
        return web.Response()
    finally:
        say("ended", script.id)


def _dropping_idle_connections() -> Middleware:
    """aiohttp's own timeout also drops a new connection whose first request is late, which would be a real fault."""
    timers: dict[object, asyncio.TimerHandle] = {}

    def drop(transport: asyncio.Transport) -> None:
        del timers[transport]
        transport.close()

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        if timer := timers.pop(transport := request.transport, None):
            timer.cancel()
        try:
            return await handler(request)
        finally:
            if transport:
                timers[transport] = asyncio.get_running_loop().call_later(IDLE_SECONDS, drop, transport)

    return middleware


def main(port: int) -> None:
    app = web.Application(client_max_size=2**24, middlewares=[_dropping_idle_connections()])
    app.add_routes(web.post(path, _complete) for path in ("/v1/chat/completions", "/v1/completions"))
    web.run_app(
        app,
        sock=socket.create_server((HOST, port), reuse_port=True),
        print=lambda _: say("listening", port),
        handler_cancellation=True,
        access_log=None,
    )


if __name__ == "__main__":
    main(int(sys.argv[1]))

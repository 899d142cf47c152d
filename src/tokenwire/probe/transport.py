"""Probes of how answers travel: refusals, writes and timing."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenwire.probe import rules
from tokenwire.probe.apis import MESSAGES, ProbedApi, dig
from tokenwire.probe.endpoint import RecordedReply, parsed
from tokenwire.probe.subject import Skip, Subject
from tokenwire.sse import SSEDecoder
from tokenwire.wire.values import dumps

LONG_ANSWER_TOKENS = 48
MIN_CHARACTERS = 60
NOTICEABLE_S = 0.25
LUMP_SHARE = 0.05


async def error_envelopes(subject: Subject) -> None:
    wrong_type = dumps(subject.api.write(subject.chat(messages=7)))
    for name, body in (("a number for the conversation", wrong_type), ("broken JSON", b'{"model": ')):
        reply = await subject.post(body)
        if not 400 <= reply.status < 500:
            subject.note(rules.ERROR_STATUS, f"HTTP {reply.status} for {name}")
        if reply.status >= 400 and (fault := _envelope_fault(reply.json(), subject.api)):
            subject.note(rules.ERROR_ENVELOPE, f"{fault} in {reply.body.decode(errors='replace') or 'an empty body'}")


def _envelope_fault(body: Any, api: ProbedApi) -> str | None:
    if not isinstance(error := dig(body, "error"), dict):
        return "no `error` object"
    if api is MESSAGES and body.get("type") != "error":
        return 'no `"type": "error"`'
    for key, nullable in api.error_fields.items():
        if key not in error:
            return f"no `{key}`"
        if not (isinstance(error[key], str) or (nullable and error[key] is None)):
            return f"a `{key}` that is no string"
    return None


async def whole_writes(subject: Subject) -> None:
    reply = (await subject.streamed(subject.chat())).reply
    if not reply.chunked:
        raise Skip("the body has no plain HTTP chunks, and TCP reads say nothing about writes")
    decoder, events, start = SSEDecoder(), 0, 0
    for end in (read.end for read in reply.reads if read.ends_chunk and read.end < len(reply.body)):
        events += len(decoder.feed(reply.body[start:end]))
        start = end
        if _ends_inside_event(reply.body[:end]):
            subject.note(rules.EVENT_CUT, f"an HTTP chunk that ends in {reply.body[:end][-40:]!r}", events + 1)
            return


def _ends_inside_event(body: bytes) -> bool:
    last_line = body.splitlines()[-1] if body else b""
    return bool(last_line) and not last_line.startswith(b":")


class Arrival(NamedTuple):
    """Seconds from the request to the first and the last text."""

    first: float
    last: float

    def is_lump(self) -> bool:
        return self.last - self.first < LUMP_SHARE * self.last

    def was_held(self, one_token_s: float) -> bool:
        """A fast server's text comes in a lump too, but no later than its one-token answer does."""
        return self.is_lump() and self.first - one_token_s > max(NOTICEABLE_S, one_token_s / 2)


async def buffering(subject: Subject) -> None:
    for _ in range(2):  # One stall may be the network's, or a queue's.
        arrival = _arrival((await subject.streamed(subject.chat(tokens=LONG_ANSWER_TOKENS))).reply, subject.api)
        if not arrival.is_lump():
            return
        one_token_s = (await subject.streamed(subject.chat(tokens=1))).reply.reads[-1].seconds
        if not arrival.was_held(one_token_s):
            raise Skip("the answer came too fast to tell")
    subject.note(
        rules.STREAM_BUFFERED,
        f"nothing for {arrival.first:.2f} s, then all the text in {arrival.last - arrival.first:.3f} s; "
        f"one token takes {one_token_s:.2f} s",
    )


def _arrival(reply: RecordedReply, api: ProbedApi) -> Arrival:
    pieces = list(_timed_text(reply, api))
    if sum(len(text) for _, text in pieces) < MIN_CHARACTERS:
        raise Skip("the model wrote too little to time")
    return Arrival(pieces[0][0], pieces[-1][0])


def _timed_text(reply: RecordedReply, api: ProbedApi) -> Iterator[tuple[float, str]]:
    decoder, start = SSEDecoder(), 0
    for read in reply.reads:
        for event in decoder.feed(reply.body[start : read.end]):
            if text := api.delta_text(parsed(event.data)):
                yield read.seconds, text
        start = read.end

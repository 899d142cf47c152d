"""`POST /inspect`: what `check`, `repair` and `accumulate` make of one stream. Private to the page.

The body is a line of JSON, `_Options`, and then the stream's bytes as they came or were saved.
"""

import io
from concurrent.futures import ThreadPoolExecutor

import msgspec

from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json, count_values
from tokenwire.core.offload import checkpoint, in_pool
from tokenwire.core.response import Whole
from tokenwire.server.http.body import MAX_VALUES
from tokenwire.server.http.router import Call
from tokenwire.upstream.translation.overflow import read_overflow
from tokenwire.wire import api, rules
from tokenwire.wire.apis import ALL_RULES
from tokenwire.wire.errors import StreamError
from tokenwire.wire.values import dumps

# Repair gives every chunk its envelope, so a small capture can have a huge repair. Small reads notice in time.
MAX_REPAIRED_BYTES = 64 * 2**20
_PIECE_BYTES = 1024
# A report can take many seconds, so it has a thread that no model's request waits for.
_POOL = ThreadPoolExecutor(1, "tokenwire-inspect")
# A reader that leaves causes one of these failures, or else it misses what follows the finish.
_CUT_SHORT = {rule.name for rule in (rules.TRUNCATED, rules.UNREADABLE)}
_END_UNSEEN = {rule.name for rule in (rules.DONE_MISSING, rules.USAGE_MISSING)}


class _Options(msgspec.Struct, forbid_unknown_fields=True):
    request: Json | None = None
    live: bool = False
    """It is as it came off the wire, and the page has its repair already."""
    stopped: bool = False
    """The reader left before the end, perhaps inside an event. That is no fault of the stream's."""


class _Capture(io.BytesIO):
    """A file, so that it is read as `tokenwire check` reads one. It ends early once nobody waits for the report."""

    def read1(self, size: int | None = -1, /) -> bytes:
        checkpoint()
        return super().read1(_PIECE_BYTES)


async def inspect(call: Call) -> Whole:
    return Whole(await in_pool(lambda: _report(call.body.data), _POOL))


def _report(body: bytes) -> bytes:
    head, _, capture = body.partition(b"\n")
    try:
        if count_values(head.decode(), MAX_VALUES) > MAX_VALUES:
            raise ValueError(f"it holds more than {MAX_VALUES:,} JSON values")
        options = msgspec.json.decode(head, type=_Options)
    except (ValueError, RecursionError) as error:
        raise ApiError(f"The body must start with a line of options, as the page sends it: {error}") from None

    if options.stopped:
        capture = max((b"".join(capture.rpartition(blank)[:2]) for blank in (b"\n\n", b"\r\n\r\n")), key=len)
    repaired = None if options.live else _repaired(_Capture(capture), options.request)
    findings = api.check(_Capture(capture), options.request, live=options.live)
    try:
        answer, failure = api.accumulate(_Capture(capture), options.request), None
    except StreamError as failed:
        answer, failure = failed.partial, failed.error
    if options.stopped:
        failure = None if any(finding.rule in _CUT_SHORT for finding in findings) else failure
        findings = [finding for finding in findings if finding.rule not in _CUT_SHORT | _END_UNSEEN]
    findings.sort(key=lambda finding: finding.severity != "error")
    listed = [{**vars(finding), "repair": ALL_RULES[finding.rule].repair} for finding in findings]
    overflow = bool(failure and read_overflow(failure, 400))
    return dumps({"findings": listed, "answer": answer, "error": failure, "overflow": overflow, "repaired": repaired})


def _repaired(capture: _Capture, request: Json | None) -> str:
    repaired = bytearray()
    for events in api.repair(capture, request):
        repaired += events
        if len(repaired) > MAX_REPAIRED_BYTES:
            message = f"The repaired stream is larger than {MAX_REPAIRED_BYTES >> 20} MiB. Use `tokenwire repair`."
            raise ApiError(message, status=413, code="request_too_large")
    return repaired.decode(errors="replace")

"""A loopback server that answers whatever the probes ask, exactly, apart from the quirks that it is given."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STORY = [f" {word}{lap}" for lap in range(6) for word in "the keeper lit her lamp at dusk each day".split()]  # noqa: SIM905
COUNTS = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
CALL = {"id": "call_1", "type": "function", "function": {"name": "get_weather", "arguments": '{"city":"Paris"}'}}


def envelope(message):
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def has(self, quirk):
        return quirk in self.server.quirks

    def do_GET(self):
        self.server.seen.append((self.headers, None))
        self.answer(*(self.server.always or (200, {"data": [{"id": "first"}, {"id": "second"}]})))

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(raw) if raw.endswith(b"}") else {}
        self.server.seen.append((self.headers, request))
        if not (self.server.always or self.path.endswith("/completions")):
            return self.answer(*self.server.other_routes)
        if refusal := self.server.always or self.refusal(request):
            return self.answer(*refusal)
        tokens, finish = self.generate(request)
        if not request.get("stream"):
            return self.answer(200, self.whole(request, tokens, finish))
        if self.has("buffers") and len(tokens) > 40:
            time.sleep(1)
        with suppress(ConnectionError):  # The checker hangs up at [DONE].
            return self.stream(list(self.chunks(request, tokens, finish)))

    def refusal(self, request):
        if not isinstance(request.get("messages"), list) and "prompt" not in request:
            return (500, {"detail": "Oops"}) if self.has("crashes on bad input") else (400, envelope("Bad body"))
        if request["model"] not in ("first", "second"):
            return 404, envelope("No such model")
        if self.has("names no tool") and isinstance(request.get("tool_choice"), dict):
            return 400, envelope("Only auto or required")
        for field in request:
            if self.has(f"refuses {field}"):
                return 400, envelope(f"Unsupported: {field}")
            if self.has(f"limits {field}"):
                return 429, envelope("Slow down")
            if self.has(f"fails on {field}"):
                return 500, envelope("Oops")
        return None

    def generate(self, request):
        streamed, limit = request.get("stream"), request.get("max_tokens") or request["max_completion_tokens"]
        if "tools" in request and not self.has("ignores tools"):
            return [], "stop" if isinstance(request["tool_choice"], dict) else "tool_calls"
        if "🦜" in str(request) and not self.has("no emoji"):
            emoji = "\ufffd\ufffd" if self.has("breaks emoji") else "" if self.has("drops emoji") else "🦜"
            return [" Here ", emoji if streamed else "🦜", " it is"], "stop"
        tokens = STORY[:limit]
        if self.has("random"):
            tokens[0] = f" {len(self.server.seen)}"
        if streamed and self.has("rounds"):
            tokens[5:] = [token.upper() + "!" for token in tokens[5:]]
        if streamed and self.has("loses a token"):
            del tokens[5:6]
        for stop in () if self.has("ignores stop") else request.get("stop", ()):
            before, found, _ = "".join(tokens).partition(stop)
            if found:
                return [before + stop[:2] * self.has("leaks stop")], "stop"
        return tokens, "length"

    def whole(self, request, tokens, finish):
        choice, text = {"index": 0, "logprobs": None, "finish_reason": finish}, "".join(tokens)
        if "prompt" in request:
            kind, choice["text"] = "text_completion", text
        else:
            kind, choice["message"] = "chat.completion", {"role": "assistant", "content": None, "refusal": None}
            choice["message"] |= {self.text_field: text} if tokens else {"tool_calls": [CALL]}
        choices = [] if self.has("no whole answer") else [choice]
        return {"id": "c", "object": kind, "created": 1, "model": "first", "choices": choices, "usage": COUNTS}

    @property
    def text_field(self):
        return "reasoning_content" if self.has("thinks") else "content"

    def chunks(self, request, tokens, finish):
        kind = "text_completion" if "prompt" in request else "chat.completion.chunk"
        head = {"id": "c", "object": kind, "created": 1, "model": "first"}
        head |= {"usage": None} if "stream_options" in request else {}
        for part in self.parts(request, tokens, finish):
            for index in range(1 if self.has("ignores n") else request.get("n", 1)):
                yield {**head, "choices": [{"index": index, "logprobs": None, "finish_reason": None, **part}]}
        if "stream_options" in request and not self.has("ignores usage"):
            yield {**head, "choices": [], "usage": COUNTS | ({"total_tokens": 4} if self.has("miscounts") else {})}

    def parts(self, request, tokens, finish):
        if "prompt" in request:
            yield from ({"text": token} for token in tokens[:-1])
            yield {"text": tokens[-1], "finish_reason": finish}
            return
        yield {"delta": {"role": "assistant"}}
        if not tokens:
            opening = {**CALL, "index": 0, "function": {**CALL["function"], "arguments": ""}}
            rest = {"index": 0, "function": {"arguments": CALL["function"]["arguments"]}}
            yield from ({"delta": {"tool_calls": [entry]}} for entry in (opening, rest))
        for token in tokens:
            part = {"delta": {self.text_field: token} | ({"role": "assistant"} if self.has("repeats role") else {})}
            if request.get("logprobs") and not self.has("ignores logprobs"):
                entry = {"token": token, "logprob": -1.0, "bytes": list(token.encode())}
                part["logprobs"] = {"content": [{**entry, "top_logprobs": [entry]}], "refusal": None}
            yield part
        yield {"delta": {}, "finish_reason": finish}

    def stream(self, chunks):
        writes = [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks] + [b"data: [DONE]\n\n"]
        writes[1:2] = [writes[1][:30], writes[1][30:]] if self.has("cuts") else [b": ping\n", writes[1]]
        self.start(200, "text/plain" if self.has("mislabels") else "text/event-stream", "Transfer-Encoding", "chunked")
        for write in writes[:3] if self.has("dies") else [*writes, b""]:
            framed = b"%x\r\n%s\r\n" % (len(write), write)
            # Two segments for each HTTP chunk, as a network may deliver it.
            self.wfile.write(framed[:20])
            if self.has("paces") and len(writes) > 40:
                time.sleep(0.01)
            self.wfile.write(framed[20:])

    def answer(self, status, body, *headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.start(status, "application/json", "Content-Length", len(data), *headers)
        self.wfile.write(data)

    def start(self, status, content_type, *headers):
        self.send_response(status)
        for name, value in [("Content-Type", content_type), *zip(headers[::2], headers[1::2], strict=True)]:
            self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()


@contextmanager
def pretender(*quirks, always=None, other_routes=(404, b"Not found")):
    """`always` is a status, a body and any header names and values, with which to answer every request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.quirks, server.always, server.seen = quirks, always, []
        server.other_routes = other_routes
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()

"""Server-sent events, as bytes."""

DONE = b"data: [DONE]\n\n"
# No blank line follows: some SDK releases take that for an empty event and crash.
KEEP_ALIVE = b": ping\n"


def encode_event(data: bytes) -> bytes:
    """One event. `data` is a single line."""
    return b"data: " + data + b"\n\n"

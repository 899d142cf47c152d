"""An upstream that falls silent before and within each answer, and a proxy that fills the silences with events."""

import sys

from tests.support.upstream import DONE, Reply, call_chunk, chunk

TEXTS = ["It is ", "23 degrees."]
TEXT = "".join(TEXTS)
SILENCE = 1.0
# The command, with pings so frequent that a short silence has a keep-alive event.
PROGRAM = (
    sys.executable,
    "-c",
    "from tokenwire.server.http import exchange; exchange.KEEP_ALIVE_SECONDS = 0.05\n"
    "from tokenwire.cli.main import main; main()",
)
_USAGE = chunk(choices=[], usage={"prompt_tokens": 11, "completion_tokens": 3, "total_tokens": 14})


def model(request):
    """Calls `get_weather` if it can and has not yet, and otherwise says `TEXT`."""
    body = request.json
    if body.get("tools") and body["messages"][-1]["role"] != "tool":
        first, second, finish = call_chunk(0, '{"city":', name="get_weather"), call_chunk(0, '"Paris"}'), "tool_calls"
    else:
        first, second, finish = chunk(TEXTS[0]), chunk(TEXTS[1]), "stop"
    return Reply([chunk("", role="assistant"), SILENCE, first, SILENCE, second, chunk(finish=finish), _USAGE, DONE])

"""A chat upstream that acts like the starter model, and gets the wire wrong in ways that real servers do."""

from tests.support.upstream import DIE, Reply, canned, event

TEXTS = [["Red, ", "grün ", "and 青 🌍"], ["Black ", "and ", "white"]]
REPORT = ["It is ", "23 ", "degrees."]
USAGE = {"prompt_tokens": 11, "completion_tokens": 3, "total_tokens": 14}


def _stream(steps, finish):
    """No role, a new id and running usage on every chunk, the finish beside a delta, and no [DONE]."""
    last = {index: position for position, (index, _) in enumerate(steps)}
    for position, (index, delta) in enumerate(steps):
        choice = {"index": index, "delta": delta, "finish_reason": finish if last[index] == position else ""}
        head = {"id": f"chatcmpl-{position}", "object": "chat.completion.chunk", "created": 1700000000, "model": "m"}
        so_far = {"prompt_tokens": 11, "completion_tokens": 1, "total_tokens": 12}
        yield event({**head, "choices": [choice], "usage": USAGE if position == len(steps) - 1 else so_far})


def _calls(cities):
    """Interleaved, counted from 1, with no type, and with the id and name in every fragment."""
    for part in range(3):
        for index, city in enumerate(cities, 1):
            function = {"name": "get_weather", "arguments": ['{"city":', f' "{city}', '"}'][part]}
            yield index, {"index": index, "id": f"call_{index}", "function": function}


def _reply(events):
    return canned(b"".join(events), cut=37)


def calling(*cities, interleaved=False):
    entries = list(_calls(cities))
    if not interleaved:
        entries.sort(key=lambda entry: entry[0])
    return _reply(_stream([(0, {"tool_calls": [entry]}) for _, entry in entries], "stop"))


def _saying(texts):
    steps = [(index, {"content": text}) for row in zip(*texts, strict=True) for index, text in enumerate(row)]
    return list(_stream(steps, "eos"))


def model(request):
    body = request.json
    if "prompt" in body:
        choices = [{"text": text} for text in TEXTS[0]] + [{"text": "", "finish_reason": "stop"}]
        return _reply(event({"object": "text_completion", "choices": [choice]}) for choice in choices)
    if body["messages"][-1]["role"] == "tool":
        return _reply(_saying([REPORT]))
    if body.get("tools"):
        return calling("Paris")
    return _reply(_saying(TEXTS[: body.get("n", 1)]))


def dying():
    return Reply([*_saying(TEXTS[:1])[:-1], DIE])

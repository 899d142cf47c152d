"""Reading a stream as the strictest client would. It uses nothing from tokenwire."""

import json

from tests.support.shared import validate


def events(body):
    """The JSON of each event, and whether `[DONE]` ended them."""
    assert body.endswith(b"\n\n")
    blocks = body.replace(b": ping\ndata: ", b"data: ").split(b"\n\n")[:-1]
    payloads = []
    for block in blocks:
        *comments, line = block.split(b"\n")
        assert set(comments) <= {b": ping"}
        assert line.startswith(b"data: ")
        payloads.append(line.removeprefix(b"data: "))
    done = payloads[-1] == b"[DONE]"
    return [json.loads(payload) for payload in payloads[: -1 if done else None]], done


def exact_chunks(body):
    """The chunks of a complete stream, after checking every rule that holds for all of them."""
    chunks, done = events(body)
    assert done, chunks[-1]
    assert len({(chunk["id"], chunk["object"], chunk["created"], chunk["model"]) for chunk in chunks}) == 1
    chat = chunks[0]["object"] == "chat.completion.chunk"
    opened, finished = set(), set()
    for chunk in chunks:
        assert chunk["choices"] or chunk in chunks[-2 if "moderation" in chunks[-1] else -1 :]
        for choice in chunk["choices"]:
            assert choice["index"] not in finished
            if chat:
                assert choice["delta"].get("role") == (None if choice["index"] in opened else "assistant")
                assert choice["finish_reason"] is None or choice["delta"] == {}
            opened.add(choice["index"])
            if choice["finish_reason"] is not None:
                finished.add(choice["index"])
        if chat:
            # OpenAI departs from its own schema with a null fingerprint.
            validate(
                {**chunk, "system_fingerprint": chunk.get("system_fingerprint") or ""},
                "CreateChatCompletionStreamResponse",
            )
        else:
            validate(_as_the_schema_has_it(chunk), "CreateCompletionResponse")
    assert opened == finished == set(range(len(opened)))
    return chunks


def _as_the_schema_has_it(chunk):
    """OpenAI's legacy chunks depart from its schema with a null finish and a null usage."""
    choices = [{**choice, "finish_reason": choice["finish_reason"] or "stop"} for choice in chunk["choices"]]
    return {key: value for key, value in {**chunk, "choices": choices}.items() if value is not None}


def texts(chunks, index=0):
    """The non-empty pieces of one choice's text."""
    choices = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
    pieces = [choice["delta"].get("content") if "delta" in choice else choice["text"] for choice in choices]
    return [piece for piece in pieces if piece]


def finish(chunks, index=0):
    reasons = [choice["finish_reason"] for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
    return reasons[-1]

"""Writing Responses streams, and reading them as the strictest client and the official SDK would."""

import json

import httpx2
import openai

import tokenwire

USAGE = {
    "input_tokens": 9,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 6,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 15,
}
# For each type of part: its list, its index, the events of the part and of its text, and its text's field.
PARTS = {
    "output_text": ("content", "content_index", "content_part", "output_text", "text"),
    "refusal": ("content", "content_index", "content_part", "refusal", "refusal"),
    "reasoning_text": ("content", "content_index", "content_part", "reasoning_text", "text"),
    "summary_text": ("summary", "summary_index", "reasoning_summary_part", "reasoning_summary_text", "text"),
}
CALLS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


def response(status="in_progress", output=(), **fields):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m"}
    return {**head, "status": status, "output": list(output), **fields}


def message(*texts, name="msg_1"):
    content = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    return {"id": name, "type": "message", "status": "completed", "role": "assistant", "content": content}


def reasoning(summary, name="rs_1"):
    parts = [{"type": "summary_text", "text": summary}]
    return {"id": name, "type": "reasoning", "summary": parts, "encrypted_content": "c2VhbGVk"}


def call(arguments='{"a":1}', number=1):
    head = {"id": f"fc_{number}", "type": "function_call", "status": "completed"}
    return {**head, "call_id": f"call_{number}", "name": "f", "arguments": arguments}


def event(kind, **fields):
    return {"type": f"response.{kind}", **json.loads(json.dumps(fields))}


def item_events(item, index, cut=list):
    """The exact events of an item. `cut` splits a text into deltas."""
    place, inner = {"item_id": item["id"], "output_index": index}, []
    empty = {key: [] if key in ("content", "summary") else value for key, value in item.items()}
    if item["type"] in CALLS:
        name, field = CALLS[item["type"]]
        empty[field] = ""
        inner += [event(f"{name}.delta", **place, delta=piece) for piece in cut(item[field])]
        inner.append(event(f"{name}.done", **place, **{field: item[field]}))
    for position, part in [*enumerate(item.get("summary", ())), *enumerate(item.get("content", ()))]:
        _, key, frame, name, field = PARTS[part["type"]]
        at = {**place, key: position}
        inner.append(event(f"{frame}.added", **at, part={**part, field: ""}))
        inner += [event(f"{name}.delta", **at, delta=piece) for piece in cut(part[field])]
        inner += [event(f"{name}.done", **at, **{field: part[field]}), event(f"{frame}.done", **at, part=part)]
    empty |= {"status": "in_progress"} if "status" in item else {}
    added = event("output_item.added", output_index=index, item=empty)
    return [added, *inner, event("output_item.done", output_index=index, item=item)]


def answer(*items, status="completed", cut=list):
    """The events of an exact stream, without their numbers."""
    inner = [each for index, item in enumerate(items) for each in item_events(item, index, cut)]
    details = {"reason": "max_output_tokens"} if status == "incomplete" else None
    last = event(status, response=response(status, items, usage=USAGE, incomplete_details=details))
    return [event("created", response=response()), event("in_progress", response=response()), *inner, last]


def stream(events):
    """Numbered and spaced, which shows that the bytes themselves pass, not an encoding of them."""
    numbered = [{"sequence_number": number, **each} for number, each in enumerate(events)]
    return "".join(f"event: {each.get('type')}\ndata: {json.dumps(each)}\n\n" for each in numbered).encode()


def parsed(data):
    return [json.loads(line[5:]) for line in data.split(b"\n") if line.startswith(b"data: {")]


def repaired(data):
    return b"".join(tokenwire.repair([data], api="responses"))


def findings(data):
    return {finding.rule: finding for finding in tokenwire.check([data], api="responses")}


def outcome(pieces):
    try:
        return tokenwire.accumulate(pieces, api="responses"), None
    except tokenwire.StreamError as failure:
        return failure.partial, failure.error


def said(whole):
    """Each item's kind and text, and a call's id and name."""
    parts = []
    for item in whole["output"]:
        if item["type"] in CALLS:
            parts.append(("call", item["call_id"], item["name"], item[CALLS[item["type"]][1]]))
        elif item["type"] in ("message", "reasoning"):
            listed = [*(item.get("summary") or ()), *(item.get("content") or ())]
            parts.append((item["type"], "".join(part.get("text") or part.get("refusal") or "" for part in listed)))
    return parts


def through_the_sdk(data):
    """The last response that the SDK's stream helper gives. It raises on a failure."""
    reply = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=data)
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: reply))
    client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=http)
    with client.responses.stream(model="m", input="") as events:
        *_, last = events
        # The helper has no final response for an incomplete one.
        final = last.response if last.type == "response.incomplete" else events.get_final_response()
    return final.model_dump(warnings=False)


def assert_exact(data):
    """The events of a stream, after checking its grammar with nothing from tokenwire."""
    blocks = [[line for line in block.split(b"\n") if not line.startswith(b":")] for block in data.split(b"\n\n")]
    events = parsed(data)
    assert [lines[0] for lines in blocks[:-1]] == [f"event: {each['type']}".encode() for each in events]
    numbers = [(each["sequence_number"], at) for at, each in enumerate(events) if "sequence_number" in each]
    assert all(number == at for number, at in numbers)
    first, last = events[0], events[-1]
    assert (first["type"], first["response"]["output"]) == ("response.created", [])
    assert first["response"]["id"] == last["response"]["id"] != ""
    assert last["type"] == f"response.{last['response']['status']}"
    assert (events[-2]["type"] == "error") == (last["type"] == "response.failed")
    added, done = _walk_items(events[1:-1])
    if last["type"] != "response.failed":
        listed = {item.get("id"): item for item in last["response"]["output"]}
        assert len(last["response"]["output"]) == len(added)
        assert all(item.get("id") in listed for item in added)
        assert all(index in done or item["type"] == "function_call" for index, item in enumerate(added))
        assert len(done) == len(added) or last["type"] == "response.incomplete"
    return events


def _walk_items(events):
    added, done, parts = [], {}, {}
    texts = {name: (key, kind) for kind, (_, key, _, name, _) in PARTS.items()}
    for each in events:
        name, _, step = each["type"].removeprefix("response.").rpartition(".")
        index = each.get("output_index")
        if name == "output_item" and step == "added":
            assert index == len(added)
            added.append(each["item"])
            assert each["item"]["type"] not in CALLS or (each["item"]["name"] and each["item"]["call_id"])
        elif name == "output_item" and step == "done":
            assert index not in done
            assert all(each["item"].get(key) == added[index][key] for key in ("id", "type") if added[index].get(key))
            assert all(part["closed"] for (at, _), listed in parts.items() if at == index for part in listed)
            done[index] = each["item"]
        elif name in (*texts, "content_part", "reasoning_summary_part", *dict(CALLS.values())):
            if step not in ("added", "delta", "done"):
                continue
            assert (each["item_id"], index in done) == (added[index]["id"], False)
            if name in dict(CALLS.values()):
                assert CALLS[added[index]["type"]][0] == name
                continue
            key = "summary_index" if "summary" in name else "content_index"
            listed = parts.setdefault((index, key), [])
            if step == "added" and name not in texts:
                assert each[key] == len(listed)
                listed.append({"type": each["part"]["type"], "closed": False})
            part = listed[each[key]]
            assert not part["closed"]
            assert name not in texts or part["type"] == texts[name][1]
            part["closed"] = step == "done" and name not in texts
    calls = [item["call_id"] for item in added if item["type"] in CALLS]
    assert len(set(calls)) == len(calls)
    return added, done

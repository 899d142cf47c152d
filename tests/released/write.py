"""Has a released tokenwire write the files of a new folder here. Never run it on a folder that exists.

git archive COMMIT src | tar -x -C CHECKOUT
PYTHONPATH=CHECKOUT/src python -m tests.released.write tests/released/COMMIT
"""

import json
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from tests.local.store.stand_in import Hub
from tests.local.store.tiny import write_checkpoint
from tests.support.process import running, tokenwire
from tests.support.tools import WEATHER
from tests.support.upstream import DONE, Reply, call_chunk, chunk, scripted

_IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,iVBORw0KGgo=", "detail": "low"}
_TOOLS = [{"type": "function", **WEATHER["function"]}, {"type": "custom", "name": "note"}]


def _reply(*chunks, finish="stop"):
    usage = chunk(choices=[], usage={"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12})
    return Reply([chunk("", role="assistant"), *chunks, chunk(finish=finish), usage, DONE])


def _write_conversations(folder, home):
    thought = chunk(delta={"reasoning_content": "Zürich, I think. 🤔"})
    calls = call_chunk(0, '{"city":"Zürich"}', name="get_weather"), call_chunk(1, '{"input":"Asked."}', name="note")
    with scripted() as upstream, running("proxy", upstream.url, "--keep-responses", 36500) as proxy:

        def respond(reply, key="first-key", **fields):
            upstream.answer(reply)
            body = {"model": "m", "tools": _TOOLS, "include": ["reasoning.encrypted_content"], **fields}
            return proxy.http.post("/responses", json=body, headers=_as(key)).raise_for_status().json()

        question = [{"role": "user", "content": [{"type": "input_text", "text": "How warm is it here?"}, _IMAGE]}]
        first = respond(_reply(thought, *calls, finish="tool_calls"), input=question, metadata={"topic": "weather"})
        results = [
            {"type": "function_call_output", "call_id": "call_0", "output": "23 degrees"},
            {"type": "custom_tool_call_output", "call_id": "call_1", "output": "Noted."},
        ]
        deleted = respond(_reply(chunk("It is 23 degrees.")), input=results, previous_response_id=first["id"])
        last = respond(_reply(chunk("You are welcome.")), input="Thanks.", previous_response_id=deleted["id"])
        other = respond(_reply(chunk("Hello.")), "second-key", input="Hi.")
        proxy.http.delete(f"/responses/{deleted['id']}", headers=_as("first-key")).raise_for_status()
        items = proxy.http.get(f"/responses/{last['id']}/input_items?order=asc", headers=_as("first-key")).json()

        upstream.answer(_reply(thought, calls[0], finish="tool_calls"))
        body = {"model": "m", "max_tokens": 2000, "messages": [{"role": "user", "content": "How warm is it?"}]}
        thinking = {"type": "enabled", "budget_tokens": 1024, "display": "omitted"}
        message = proxy.http.post("/messages", json={**body, "thinking": thinking}).raise_for_status().json()
    answers = {"first": first, "deleted": deleted, "last": last, "other": other, "items": items, "message": message}
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
    shutil.copy(home / "responses.sqlite3", folder / "home")


def _as(key):
    return {"authorization": f"Bearer {key}"}


def _write_models(folder, home):
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "tie_word_embeddings": True}
    write_checkpoint(checkpoint := home / "checkpoint", **small)
    with Hub() as hub:
        hub.repos["acme/tiny"] = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
        hub.repos["acme/split"] = {f"m-Q2_K-0000{part}-of-00002.gguf": b"GGUF" for part in (1, 2)}
        hub.repos["acme/split"] |= {"m-Q8_0.gguf": b"GGUF"}
        os.environ.update(HF_ENDPOINT=hub.url, HF_HOME=str(home / "hub"), HF_HUB_DISABLE_XET="1")
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        for model in ("acme/tiny", "acme/split:Q2_K"):
            tokenwire("pull", model).check_returncode()
    shutil.copytree(home / "models", folder / "home" / "models", ignore=shutil.ignore_patterns(".work"))


def main(folder):
    (folder / "home").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("TOKENWIRE_UPSTREAM_KEY", None)
        os.environ.update(TOKENWIRE_HOME=home, HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
        _write_conversations(folder, Path(home))
        _write_models(folder, Path(home))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

import asyncio
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import openai
import pytest

from tests.dialects.responses.scripted import kinds, serving
from tests.support.api import refusal
from tokenwire.server import response_store
from tokenwire.server.response_store import ResponseStore


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENWIRE_HOME", str(tmp_path))
    return tmp_path / "responses.sqlite3"


@pytest.fixture
def api(path):
    with serving() as served:
        yield served


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def chain(api, *texts):
    ids = [None]
    for text in texts:
        ids.append(api.post(input=text, previous_response_id=ids[-1], instructions="Only now.").json()["id"])
    return ids[1:]


def said(api, **fields):
    return [message.content for message in api.conversation(**fields).messages]


def test_a_chain_brings_its_items_but_not_its_instructions_and_can_fork(api):
    first, second = chain(api, "a", "b")
    assert said(api, previous_response_id=second, input="c") == ["a", "Hello", "b", "Hello", "c"]
    assert said(api, previous_response_id=first, input="d", instructions="New.") == ["New.", "a", "Hello", "d"]


def test_a_reference_stands_for_a_stored_item(api):
    item_id = api.whole()["output"][0]["id"]
    question = {"role": "user", "content": "b"}
    for reference in {"type": "item_reference", "id": item_id}, {"id": item_id}:
        assert said(api, input=[reference, question]) == ["Hello", "b"]
    assert refusal(api.post(input=[{"id": "msg_0"}]), 404)["param"] == "input[0].id"


def test_a_reference_that_has_expired_leaves_the_conversation_going(api, path):
    reference = {"type": "item_reference", "id": api.whole()["output"][0]["id"]}
    sql(path, "UPDATE responses SET expires = 0")
    history = [{"role": "user", "content": "a"}, reference, {"role": "user", "content": "b"}]
    assert said(api, input=history) == ["a", "b"]


def test_input_items_come_in_pages(api):
    *_, last = chain(api, "a", "b", "c")
    for order, step in ("asc", 1), ("desc", -1):
        items = api.client.responses.input_items.list(last, limit=2, order=order)
        assert [item.content[0].text for item in items] == ["a", "Hello", "b", "Hello", "c"][::step]
    for name, value in ("limit", "0"), ("limit", "x"), ("order", "up"), ("after", "msg_0"):
        assert refusal(api.http.get(f"/responses/{last}/input_items", params={name: value}))["param"] == name


def test_another_key_finds_nothing_and_the_file_holds_no_key(api, path):
    response = api.whole()
    url = f"/responses/{response['id']}"
    api.http.headers["authorization"] = "Bearer second-key"
    for reply in api.http.get(url), api.http.get(f"{url}/input_items"), api.http.delete(url):
        refusal(reply, 404)
    refusal(api.post(input=[{"id": response["output"][0]["id"]}]), 404)
    assert refusal(api.post(previous_response_id=response["id"]))["code"] == "previous_response_not_found"
    assert api.client.responses.retrieve(response["id"]).output_text == "Hello"
    assert b"first-key" not in path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


def test_deleting_keeps_later_responses_whole_and_erases_the_text_with_the_last(api, path):
    first, second, third = chain(api, "a secret", "b", "c")
    api.client.responses.delete(first)
    api.client.responses.delete(second)
    with pytest.raises(openai.NotFoundError):
        api.client.responses.retrieve(first)
    refusal(api.post(previous_response_id=second))
    assert said(api, previous_response_id=third, store=False)[0] == "a secret"
    api.client.responses.delete(third)
    assert not any(b"a secret" in file.read_bytes() for file in path.parent.iterdir())


def test_a_response_outlives_a_predecessor_deleted_while_it_was_written(api, path):
    (first,) = chain(api, "a")
    api.backend.meanwhile = lambda: ResponseStore(path, 30, "first-key").delete(first)
    second = api.whole(input="b", previous_response_id=first)["id"]
    assert said(api, previous_response_id=second, input="c") == ["a", "Hello", "b", "Hello", "c"]


def test_responses_expire_but_not_from_under_a_chain_that_goes_on(api, path):
    (lone,), (first, second) = chain(api, "lone"), chain(api, "a", "b")
    assert sql(path, "SELECT min(expires) FROM responses")[0][0] == pytest.approx(time.time() + 30 * 86400, abs=3600)
    sql(path, f"UPDATE responses SET expires = 1 WHERE id != '{second}'")
    for expired in lone, first:
        refusal(api.http.get(f"/responses/{expired}"), 404)
    assert said(api, previous_response_id=second)[0] == "a"
    assert b"lone" not in path.read_bytes()


def test_nothing_is_written_when_the_server_or_the_request_says_so(api, path):
    assert api.whole(store=False)["store"] is False
    with serving(keep_responses=0) as forgetful:
        response = forgetful.whole()
        assert response["store"] is False
        refusal(forgetful.http.get(f"/responses/{response['id']}"), 404)
        assert "stores nothing" in refusal(forgetful.post(previous_response_id=response["id"]))["message"]
    assert list(path.parent.iterdir()) == []


def test_a_long_chain_takes_linear_space(api, path):
    chain(api, *["x" * 5000] * 60)
    assert path.stat().st_size < 3 * 5000 * 60


def test_references_cannot_multiply_past_the_limit(api, monkeypatch):
    monkeypatch.setattr(response_store, "MAX_RECALLED_BYTES", 3000)
    first = api.whole(input=[{"id": "msg_big", "role": "user", "content": "x" * 2000}])["id"]
    refusal(api.post(input=[{"id": "msg_big"}] * 2), 413)
    second = api.whole(input=[{"id": "msg_big"}], previous_response_id=first)["id"]
    refusal(api.post(previous_response_id=second), 413)


def test_a_newer_or_damaged_store_is_refused_before_generating_and_left_alone(api, path):
    api.whole()
    sql(path, "PRAGMA user_version = 2")
    for content, words in (path.read_bytes(), "newer tokenwire"), (b"not a database" * 99, "cannot be used"):
        path.write_bytes(content)
        assert words in refusal(api.post(stream=True), 500)["message"]
        assert path.read_bytes() == content
    assert len(api.backend.requests) == 1
    assert api.whole(store=False)["status"] == "completed"


def test_a_response_that_cannot_be_stored_fails(api, path):
    api.whole()
    sql(path, "CREATE TRIGGER full BEFORE INSERT ON items BEGIN SELECT RAISE(ABORT, 'disk full'); END")
    assert refusal(api.post(), 500)["code"] == "store_unavailable"
    stream = api.streamed()
    assert kinds(stream)[-3:] == ["output_item.done", "error", "failed"]
    assert sql(path, "SELECT count(*) FROM responses") == [(1,)]


WRITER = """
import asyncio, itertools, pathlib, sys
from tokenwire.server.response_store import ResponseStore
store, previous = ResponseStore(pathlib.Path(sys.argv[1]), 1, ""), None
print(flush=True)
sys.stdin.readline()
for number in itertools.count():
    name = f"{sys.argv[2]}-{number}"
    response = {"id": name, "previous_response_id": previous, "output": [{"id": name}]}
    asyncio.run(store.save(response, [], [{"id": "x" * 9000}]))
    print(previous := name, flush=True)
"""


def test_processes_share_a_new_store_and_a_kill_loses_nothing_that_was_acknowledged(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, name], **pipes) for name in "abc"]
    saved = []
    try:
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            print(file=writer.stdin, flush=True)
        for writer in writers:
            lines = [writer.stdout.readline() for _ in range(10)]
            writer.kill()
            assert all(lines)
            saved.append("".join([*lines, writer.stdout.read()]).split())
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    for names in saved:
        items = asyncio.run(ResponseStore(path, 1, "").conversation(names[-1]))
        assert [item["id"] for item in items[1::2]] == names
    assert sql(path, "SELECT count(*) FROM items") == sql(path, "SELECT 2 * count(*) FROM responses")


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "Basic {}"},
        {"authorization": "{}"},
        {"authorization": "Bearer unused", "api-key": "{}"},
        {"authorization": "Bearer unused", "x-api-key": "{}"},
    ],
)
def test_every_kind_of_credential_keeps_callers_apart(api, headers):
    def become(key):
        api.http.headers.update({name: value.format(key) for name, value in headers.items()})

    become("YTpi")
    url = f"/responses/{api.whole()['id']}"
    assert api.http.get(url).status_code == 200
    become("Yzpk")
    refusal(api.http.get(url), 404)

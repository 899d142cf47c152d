"""Whatever a client replays, the starter model answers."""

import pytest

from tests.dialects.histories import CASES, CHAT, FILE_BY_ID, IMAGE, MESSAGES, RESPONSES, body, replayed, said, text
from tests.support.api import complete, whole
from tests.support.process import STARTER

ROUTES = [CHAT, RESPONSES, MESSAGES]
COUNTING = {RESPONSES: "/responses/input_tokens", MESSAGES: "/messages/count_tokens"}


@pytest.mark.parametrize("name", CASES)
def test_a_reported_request(server, name):
    response = server.http.post(server.root + CASES[name]["path"], json=CASES[name]["body"] | {"model": STARTER})
    assert response.status_code == 200, response.text
    if "image" in name:
        assert "Leaving out content of type 'image'" in server.log


@pytest.mark.parametrize("route", ROUTES)
def test_every_fault_in_one_history_is_answered_and_counted(server, route):
    fields = body(route, [message for history, _ in replayed(route).values() for message in history[1:]], STARTER)
    for path in filter(None, [route, COUNTING.get(route)]):
        response = server.http.post(path, json=fields)
        assert response.status_code == 200, response.text


@pytest.mark.parametrize("route", ROUTES)
def test_what_the_model_cannot_read_is_refused_in_the_question_alone(server, route):
    for part in IMAGE[route], FILE_BY_ID[route], {"type": "hologram"}:
        history = [said("user", [text("See"), part])]
        response = server.http.post(route, json=body(route, history, STARTER))
        assert response.status_code == 400
        assert "[0].content[1]" in response.json()["error"]["message"]
        assert server.http.post(route, json=body(route, [*history, said("user", "Hi")], STARTER)).status_code == 200


@pytest.mark.parametrize("route", ROUTES)
def test_minus_one_is_no_limit(server, route):
    stop = {"stop_sequences" if route == MESSAGES else "stop": [" "], "temperature": 0}
    fields = body(route, [said("user", "Say hello.")], STARTER, limit=-1) | stop
    assert "Hello" in server.http.post(route, json=fields).raise_for_status().text
    assert server.http.post(route, json=body(route, [said("user", "Hi")], STARTER, limit=-2)).status_code == 400


def test_minus_one_lifts_the_legacy_default(server):
    answer = whole(server, complete("1, 2, 3, 4,", max_tokens=-1, stop="12"))
    assert answer["choices"][0]["finish_reason"] == "stop"
    assert answer["usage"]["completion_tokens"] > 16

"""Short ways to ask the starter model."""

from tests.support.exact import exact_chunks
from tests.support.process import STARTER
from tests.support.shared import validate

CHAT, LEGACY = "/chat/completions", "/completions"
USAGE = {"stream_options": {"include_usage": True}}


def ask(text="Name three colours.", **fields):
    messages = [{"role": "user", "content": text}]
    return {"model": STARTER, "messages": messages, "temperature": 0, "max_tokens": 24, **fields}


def complete(prompt="The capital of France is", **fields):
    return {"model": STARTER, "prompt": prompt, "temperature": 0, **fields}


def route(body):
    return LEGACY if "prompt" in body else CHAT


def streamed(server, body):
    response = server.http.post(route(body), json={**body, "stream": True})
    assert response.status_code == 200, response.text
    return exact_chunks(response.content)


def whole(server, body):
    response = server.http.post(route(body), json=body)
    assert response.status_code == 200, response.text
    if not (body.get("echo") and "logprobs" in body):  # There OpenAI too sends nulls that its schema forbids.
        validate(response.json(), "CreateCompletionResponse" if "prompt" in body else "CreateChatCompletionResponse")
    return response.json()


def content(server, body):
    return whole(server, body)["choices"][0]["message"]["content"]


def refusal(response, status=400):
    assert response.status_code == status, response.text
    assert list(response.json()["error"]) == ["message", "type", "param", "code"]
    validate(response.json(), "ErrorResponse")
    return response.json()["error"]

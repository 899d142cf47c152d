"""Speculation as a client and an operator see it, on the real server."""

import json

import pytest

from tests.support.api import USAGE, ask, complete, content, refusal, route, streamed, whole
from tests.support.exact import finish, texts
from tests.support.llama_source import vocabulary_path
from tests.support.process import STARTER, running, tokenwire

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
COUNTING = "one, two, three, four, five, six, seven, eight, nine, ten, "
GO_ON = complete(COUNTING * 3 + "one,", max_tokens=60)


@pytest.fixture(scope="module")
def plain(model_path):
    with running("serve", STARTER, "--context", 1024, "--parallel", 2, "--no-speculation") as started:
        yield started


def drafting(server, body):
    """A request's chunks, and how many of its tokens were drafted and accepted."""
    before = server.metric("drafted_tokens_total"), server.metric("accepted_tokens_total")
    chunks = streamed(server, body | USAGE)
    return chunks, server.metric("drafted_tokens_total") - before[0], server.metric("accepted_tokens_total") - before[1]


def test_a_copy_is_drafted_and_still_comes_a_token_a_chunk(server, plain):
    chunks, drafted, accepted = drafting(server, GO_ON)
    expected, none, _ = drafting(plain, GO_ON)
    assert (none, 30 < accepted <= drafted) == (0, True)
    assert texts(chunks) == texts(expected) and len(texts(chunks)) == 60
    assert chunks[-1]["usage"]["completion_tokens"] == 60
    assert "speculation off" in plain.banner()


def test_a_stop_in_the_middle_of_a_draft_ends_the_answer_and_its_usage_there(server, plain):
    body = GO_ON | {"stop": "ght, ni", "n": 2, "logprobs": 1}
    fast, expected = whole(server, body), whole(plain, body)
    assert fast["usage"]["completion_tokens"] == expected["usage"]["completion_tokens"]
    for choice in fast["choices"]:
        assert (choice["text"], choice["finish_reason"]) == (" two, three, four, five, six, seven, ei", "stop")
        assert choice["logprobs"]["tokens"] == expected["choices"][0]["logprobs"]["tokens"]


def test_a_prediction_that_breaks_the_schema_is_not_followed(server):
    schema = {"type": "array", "items": {"enum": ["red", "green"]}, "minItems": 6, "maxItems": 6}
    answer_format = {"type": "json_schema", "json_schema": {"name": "colours", "schema": schema}}
    prediction = {"type": "content", "content": json.dumps(["red", "green", "blue"] * 4)}
    colours = json.loads(content(server, ask(response_format=answer_format, prediction=prediction, max_tokens=60)))
    assert len(colours) == 6 and set(colours) <= {"red", "green"}


@pytest.mark.parametrize("parts", [False, True])
def test_usage_counts_a_predictions_accepted_and_rejected_tokens(server, plain, parts):
    body = ask("Count from one to ten in words.", max_tokens=12)
    text = content(plain, body)

    def details(on, predicted):
        given = [{"type": "text", "text": part} for part in (predicted[:5], predicted[5:])] if parts else predicted
        answer = on.client.chat.completions.create(**body, prediction={"type": "content", "content": given})
        assert answer.choices[0].message.content == text
        counts = answer.usage.completion_tokens_details
        return counts.accepted_prediction_tokens, counts.rejected_prediction_tokens

    for each in server, plain:
        assert details(each, text) == (12, 0)
        assert details(each, text + " house" * 4) == (12, 4)
    assert "accepted_prediction_tokens" not in whole(server, body)["usage"]["completion_tokens_details"]


def test_a_prediction_is_drafted_from(server):
    body = ask("Describe the sea.", max_tokens=50, ignore_eos=True)
    chunks, _, accepted = drafting(server, body | {"prediction": {"type": "content", "content": content(server, body)}})
    assert accepted > 5 and finish(chunks) == "length"


@pytest.mark.parametrize("prediction", [7, {"type": "content"}, {"content": [{"type": "image_url"}]}])
def test_a_malformed_prediction_is_named(server, prediction):
    body = ask(prediction=prediction)
    assert refusal(server.http.post(route(body), json=body))["param"].startswith("prediction")


def test_a_draft_model_beside_the_config_is_used_and_counted_as_memory(tiny_models, model_path, tmp_path):
    (tmp_path / "small.gguf").symlink_to(tiny_models["dense"])
    models = "".join(
        f"[models.{name}]\nsource = '{model_path}'\ncontext = 512\nparallel = 1\ncache_ram = 0\n{more}\n"
        for name, more in {"drafted": "draft = 'small.gguf'", "alone": ""}.items()
    )
    (tmp_path / "config.toml").write_text(models)
    with running("serve", "--config", tmp_path / "config.toml") as server:
        answers = {whole(server, GO_ON | {"model": name})["choices"][0]["text"] for name in ("drafted", "alone")}
        more = server.metric("model_memory_bytes", model="drafted") - server.metric("model_memory_bytes", model="alone")
    assert len(answers) == 1 and more >= tiny_models["dense"].stat().st_size / 2


def test_a_draft_model_that_cannot_draft_is_one_line_at_start_up(model_path):
    for draft, cause in (vocabulary_path("phi-3"), "does not match"), (EMBEDDER, "cannot be a draft model"):
        done = tokenwire("serve", STARTER, "--draft", draft, "--port", 0)
        assert done.returncode == 1 and "Traceback" not in done.stderr
        assert cause in done.stderr.splitlines()[-1]

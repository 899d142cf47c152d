"""The starter model thinks when a template shows it how."""

import json

import pytest

from tests.support.api import USAGE, ask, streamed, whole
from tests.support.exact import finish, texts
from tests.support.process import STARTER, running

TEMPLATE = """
{%- for thing, colour in [("grass", "green"), ("snow", "white"), ("coal", "black")] -%}
{{ "<|im_start|>user\\nWhat colour is " ~ thing ~ "?<|im_end|>\\n<|im_start|>assistant\\n" -}}
{{ "<think>\\nThe user asks about " ~ thing ~ ".\\n</think>\\n\\nIt is " ~ colour ~ ".<|im_end|>\\n" -}}
{%- endfor -%}
{%- for message in messages -%}
{{ "<|im_start|>" ~ message.role ~ "\\n" ~ message.content ~ "<|im_end|>\\n" -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
{{ "<|im_start|>assistant\\n" -}}
{%- if enable_thinking is false -%}{{ "<think>\\n\\n</think>\\n\\n" -}}
{%- elif opened is not false -%}{{ "<think>\\n" -}}
{%- endif -%}
{%- endif -%}
"""


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("thinking") / "template.jinja"
    path.write_text(TEMPLATE)
    return path


@pytest.fixture(scope="module")
def thinker(model_path, template):
    with running("serve", STARTER, "--context", 1024, "--parallel", 1, "--chat-template", template) as server:
        yield server


def question(**fields):
    return ask("What colour is milk?", **{"max_tokens": 80, **fields})


def thoughts(chunks, field="reasoning_content"):
    return [choice["delta"][field] for chunk in chunks for choice in chunk["choices"] if field in choice["delta"]]


@pytest.mark.parametrize("opened", [True, False])
def test_thinking_has_a_field_of_its_own_and_is_counted(thinker, opened):
    body = question(chat_template_kwargs={"opened": opened})
    chunks, answer = streamed(thinker, body | USAGE), whole(thinker, body)
    message, usage = answer["choices"][0]["message"], chunks[-1]["usage"]
    assert ("".join(thoughts(chunks)), "".join(texts(chunks))) == (message["reasoning_content"], message["content"])
    assert message["reasoning_content"] == "The user asks about milk."
    assert message["content"].startswith("It is")
    counted = usage["completion_tokens_details"]["reasoning_tokens"]
    assert len(thoughts(chunks)) <= counted <= usage["completion_tokens"] - len(texts(chunks))


def test_thinking_that_the_limit_cuts_is_still_not_content(thinker):
    chunks = streamed(thinker, question(max_tokens=3, **USAGE))
    assert (len(thoughts(chunks)), texts(chunks), finish(chunks)) == (3, [], "length")
    assert chunks[-1]["usage"]["completion_tokens_details"] == {"reasoning_tokens": 3}


def test_an_effort_of_none_switches_thinking_off(thinker):
    answer = whole(thinker, question(reasoning_effort="none"))
    assert "reasoning_content" not in answer["choices"][0]["message"]
    assert answer["usage"]["completion_tokens_details"] == {"reasoning_tokens": 0}


def test_a_grammar_starts_after_the_thinking(thinker):
    schema = {"type": "json_schema", "json_schema": {"name": "colour", "schema": {"enum": ["white", "red"]}}}
    message = whole(thinker, question(response_format=schema))["choices"][0]["message"]
    assert "milk" in message["reasoning_content"]
    assert json.loads(message["content"]) in ("white", "red")


def test_a_setting_renames_the_field(model_path, template):
    options = ["--context", 512, "--parallel", 1, "--chat-template", template, "--reasoning-field", "reasoning"]
    with running("serve", STARTER, *options) as server:
        chunks = streamed(server, question())
        assert thoughts(chunks, "reasoning") and not thoughts(chunks)
        assert "milk" in whole(server, question())["choices"][0]["message"]["reasoning"]


def test_thinking_that_the_limit_cut_goes_on_when_it_is_sent_back(thinker):
    cut = whole(thinker, body := question(max_tokens=3))["choices"][0]["message"]
    rest = whole(thinker, body | {"messages": [*body["messages"], cut], "max_tokens": 80})["choices"][0]["message"]
    assert cut["reasoning_content"] + rest["reasoning_content"] == "The user asks about milk."
    assert rest["content"].startswith("It is")

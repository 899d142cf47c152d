import pytest

from tests.local.chat.real_templates import ASK, FAMILY, TOOLS, calling, request, result
from tests.support.llama_source import template_source
from tokenwire.local.chat_format import ChatSettings, chat_formats
from tokenwire.local.prompt import Prompter

HERMES = "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"
KNOW_NO_TOOLS = (
    "HuggingFaceTB-SmolLM3-3B Qwen3-ASR google-gemma-2-2b-it llama-cpp-rwkv-world microsoft-Phi-3.5-mini-instruct"
)
PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}<file_sep>{% endfor %}"


@pytest.fixture
def prompter(vocabulary, monkeypatch):
    def make(default, tool_use, **settings):
        monkeypatch.setattr(vocabulary, "chat_template", lambda name=None: tool_use if name else default)
        return Prompter(vocabulary, ChatSettings(**settings), 4096)

    return make


@pytest.fixture
def shown(vocabulary):
    def run(prompter, messages, **fields):
        asked = request(messages, **fields)
        (prompt,) = prompter.build(asked)
        assert prompter.count(asked.input) == len(prompt.tokens)
        return b"".join(vocabulary.pieces[token] for token in prompt.tokens).decode()

    return run


def test_a_tool_use_template_is_for_requests_with_tools(prompter, shown):
    both = prompter(PLAIN, template_source(HERMES))
    assert shown(both, [ASK]) == shown(both, [ASK], tools=TOOLS, tool_choice="none") == "user: Ask1<file_sep>"
    assert "You are a function calling AI model" in shown(both, [ASK], tools=TOOLS)


def test_past_calls_keep_their_format_without_tools(prompter, shown):
    text = shown(prompter(PLAIN, template_source("Qwen3-Coder")), [ASK, calling("Oslo"), result("Oslo", "Rain1")])
    assert text.startswith("user: Ask1<file_sep>assistant: <tool_call>\n<function=weather>")
    assert text.endswith("tool: Rain1<file_sep>")


def test_each_template_has_its_own_end_of_turn(prompter, vocabulary):
    both, separator = prompter(PLAIN, template_source(HERMES)), vocabulary.markers.tokens["<file_sep>"]
    ends = [both.build(request([ASK], **fields))[0].end_tokens for fields in ({}, {"tools": TOOLS})]
    assert [separator in tokens for tokens in ends] == [True, False]


@pytest.mark.parametrize("default", [None, "chatml"])
def test_a_tool_use_template_that_is_alone_serves_every_request(prompter, shown, default):
    assert "Ask1" in shown(prompter(default, template_source(HERMES)), [ASK])


def test_a_given_template_replaces_both(prompter, shown):
    given = prompter(template_source("Qwen3-Coder"), template_source(HERMES), template=PLAIN)
    assert all(shown(given, [ASK], **fields).endswith("user: Ask1<file_sep>") for fields in ({}, {"tools": TOOLS}))


@pytest.mark.parametrize("name", [*(name for name in FAMILY if FAMILY[name] == "built-in"), HERMES, "Qwen3-Coder"])
def test_which_formats_are_unknown(vocabulary, name):
    unknown = chat_formats(vocabulary, ChatSettings(template_source(name))).with_tools.unknown_calls
    assert unknown == (FAMILY[name] == "built-in" and name not in KNOW_NO_TOOLS.split())


@pytest.mark.parametrize(("width", "family"), [("576", "smollm2-small"), ("960", "smollm2-small"), ("2048", "smollm2")])
def test_only_the_largest_smollm2_was_trained_on_calls(vocabulary, monkeypatch, width, family):
    real = vocabulary.metadata
    assert real("llama.embedding_length") == "576"
    monkeypatch.setattr(vocabulary, "metadata", lambda key: width if key == "llama.embedding_length" else real(key))
    assert chat_formats(vocabulary, ChatSettings()).with_tools.renderer.family.name == family


@pytest.mark.parametrize("chosen", ["built-in", "hermes"])
def test_a_chosen_format_is_never_unknown(vocabulary, chosen):
    assert not chat_formats(vocabulary, ChatSettings(template_source("tencent-Hy3"), chosen)).with_tools.unknown_calls

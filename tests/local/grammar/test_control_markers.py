"""A format whose markers are control tokens, as Mistral's and DeepSeek's are, in the starter's vocabulary."""

import json
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from tests.local.chat.real_templates import ASK, request, tool
from tokenwire.core import events
from tokenwire.local.batch import Feed
from tokenwire.local.chat_format import ChatSettings
from tokenwire.local.choice import ChoiceWriter
from tokenwire.local.engine.constraint import Compiler, Constraint
from tokenwire.local.engine.job import Job
from tokenwire.local.generation import LocalGeneration
from tokenwire.local.grammar.build import build_grammar
from tokenwire.local.prompt import Prompter
from tokenwire.markup.families import FAMILIES

CALLS, ARGS = "<repo_name>", "<file_sep>"


@pytest.fixture
def answer(vocabulary, monkeypatch):
    markup = {"opens": (CALLS,), "leads": (CALLS,), "after_name": (ARGS,), "name_ends": (ARGS,), "again": None}
    monkeypatch.setitem(FAMILIES, "mistral", replace(FAMILIES["mistral"], **markup))
    prompter = Prompter(vocabulary, ChatSettings(tool_format="mistral"), 2048)

    def run(**fields):
        """The tokens and events of a model with no preference, so all that it writes is the grammar's doing."""
        asked = request([ASK], temperature=0, max_tokens=60, **fields)
        (prompt,), worker = prompter.build(asked), Mock(**{"loaded.context": 2048, "listen.return_value": 0})
        prompt = replace(prompt, grammar=build_grammar(prompt.grammar_spec))
        LocalGeneration(asked, [prompt], vocabulary).start(worker)
        (submit,) = worker.submit.call_args.args
        job, choice = Job(submit, 0, vocabulary.size), ChoiceWriter(0, asked, prompt, vocabulary)
        matcher = Compiler(vocabulary, prompter.markers).compile(submit.grammar.source)
        job.constraint = Constraint(matcher, submit.end_tokens)
        tokens, found = [], []
        while not choice.finished:
            output = job.advance(Feed(0, len(prompt.tokens), [0], 1), np.zeros((1, vocabulary.size), np.float32), 0)
            tokens += output.tokens
            found += choice.add(output)
        return tokens, "".join(event.text for event in found if isinstance(event, events.PartDelta)), found[-1].reason

    return run


@pytest.mark.parametrize("stop", [None, CALLS])
def test_a_forced_call_is_written_in_the_marker_tokens_whatever_the_stop(answer, vocabulary, stop):
    tokens, arguments, reason = answer(tools=[tool("now")], tool_choice="required", stop=stop)
    assert [vocabulary.spelling(token) for token in tokens if token in vocabulary.control] == [CALLS, ARGS]
    assert (arguments, reason) == ("{}", "tool_calls")


def test_a_marker_in_a_json_string_keeps_its_text(answer):
    _, text, _ = answer(response_format={"type": "json_object", "schema": {"const": f"a {CALLS} b"}})
    assert json.loads(text) == f"a {CALLS} b"
